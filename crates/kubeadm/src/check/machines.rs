//! Checks on a release's machine configuration, on reboots, and on images that are to be sent.

use funicular_core::{Check, Pool, Problem, Rule, Severity, text};
use funicular_release::machine::Change;

use super::{Look, by_kind};
use crate::manifest::Component;
use crate::scripts::ROOT;
use crate::snapshot::{Host, Snapshot};
use crate::work::Work;

pub(super) const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "machine-edited",
            "A file that funicular wrote has been changed on the host, and this run would overwrite or \
             remove it. If this is accepted, the host keeps a copy of the edited file.",
        )
        .waivable(),
        look: Look::Work(edited),
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "machine-file-replaced",
            "The release names a file that the host has already, with other content. The host keeps \
             the present one, and puts it back if a later release drops the file.",
        ),
        look: Look::Work(replaced),
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "machine-drift",
            "A file, unit, sysctl, module or package is no longer as the host's machine configuration has it.",
        ),
        look: Look::Both(drift),
    },
    Check {
        rule: Rule::blocker(
            "machine-pool-unknown",
            "The release has configuration for a pool that this cluster does not have. That is usually \
             a typing mistake, and the hosts that were meant would go without.",
        )
        .waivable(),
        look: Look::Work(unknown_pools),
    },
    Check {
        rule: Rule::blocker(
            "machine-change-refused",
            "The host cannot take this change, or could not come back from it as it is now.",
        ),
        look: Look::Work(refusals),
    },
    Check {
        rule: Rule::new(
            Severity::Unknown,
            "reboot-need-unknown",
            "The host has neither /run/reboot-required nor a package manager that says whether it needs \
             a reboot. If this is accepted, it gets none.",
        )
        .waivable(),
        look: Look::Work(unknown_needs),
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "image-not-sent",
            "The release carries its images, but a host needs one that it does not carry, or has no \
             containerd to hand one to. That host pulls from a registry, before anything is changed.",
        ),
        look: Look::Work(unsent),
    },
];

fn changes<'a>(work: &'a Work) -> impl Iterator<Item = (&'a Host, Change)> {
    work.snapshot.hosts.iter().filter_map(|host| Some((host, work.machine_change(host)?)))
}

fn edited(work: &Work) -> Vec<Problem> {
    let mut found = Vec::new();
    for (host, change) in changes(work) {
        let is_lost = |path: &&String| {
            let wanted = work.desired_config(host).and_then(|it| it.files.get(*path));
            change.config.is_some()
                && wanted.map_or(host.setup.files.contains_key(*path), |it| {
                    !host.setup.has_file(path, it)
                })
        };
        for path in host.setup.edited_files().filter(is_lost) {
            let (file, ours) = (
                host.setup.files.get(path),
                host.setup.current.as_ref().map(|it| &it.files[path].sha256),
            );
            let how = match file {
                None => "removed",
                Some(file) if Some(&file.sha256) == ours => "given another mode or owner",
                Some(_) => "edited",
            };
            found.push((
                (path, how, file.map(|it| &it.diff[..]).unwrap_or_default()),
                host.name.as_str(),
            ));
        }
    }
    let problem = |((path, how, diff), hosts): (_, String)| {
        let remedy = format!(
            "Put the change into the release, or undo it. Otherwise a copy of any edited file stays under {ROOT}/machine/edited."
        );
        Problem::new(
            &hosts,
            format!("{path} was {how} on the host, and this run would undo that"),
            remedy,
        )
        .detail(diff)
    };
    by_kind(found).map(problem).collect()
}

fn replaced(work: &Work) -> Vec<Problem> {
    let mut found = Vec::new();
    for (host, change) in changes(work) {
        let Some(desired) = work.desired_config(host) else { continue };
        let is_new =
            |path: &str| host.setup.current.as_ref().is_none_or(|it| !it.files.contains_key(path));
        let replaced = host.setup.files.iter().filter(|&(path, file)| {
            change.write.contains(path)
                && is_new(path)
                && !file.is_folder
                && file.sha256 != desired.files[path].sha256
        });
        found.extend(replaced.map(|(path, file)| ((path, &file.diff), host.name.as_str())));
    }
    let problem = |((path, diff), hosts): ((_, &Vec<_>), String)| {
        Problem::new(
            &hosts,
            format!("the release replaces the host's own {path}"),
            "Make sure that the release has whatever of it is needed.",
        )
        .detail(diff)
    };
    by_kind(found).map(problem).collect()
}

fn drift(snapshot: &Snapshot, work: Option<&Work>) -> Vec<Problem> {
    let stays = |host: &&Host| {
        work.is_none_or(|work| work.desired_config(host).is_none() || !work.covers(host))
    };
    let drifts =
        snapshot.hosts.iter().filter(stays).map(|host| (host.setup.drift(), host.name.as_str()));
    let problem = |(drift, hosts): (Vec<String>, String)| {
        Problem::new(
            &hosts,
            format!("changed on the host: {}", text::list(drift)),
            "See how with `funicular nodes apply --release RELEASE`, which can also undo it.",
        )
    };
    by_kind(drifts.filter(|(drift, _)| !drift.is_empty())).map(problem).collect()
}

fn unknown_pools(work: &Work) -> Vec<Problem> {
    let known: Vec<_> = work
        .goal
        .rollout
        .pools
        .all()
        .iter()
        .map(|pool| pool.name.as_str())
        .chain([Pool::CONTROL_PLANE])
        .collect();
    let named = work.goal.contents().into_iter().flat_map(|it| it.machines.keys());
    let problem = |pool: &String| {
        let remedy = format!(
            "Define it under `pools` in the config file, or name the folder all, {}.",
            text::list(&known)
        );
        Problem::new(
            pool,
            format!("the release has machine-config/{pool}, and there is no such pool"),
            remedy,
        )
    };
    named.filter(|pool| !known.contains(&pool.as_str())).map(problem).collect()
}

fn refusals(work: &Work) -> Vec<Problem> {
    let refusal = |host: &Host, change: &Change| {
        let desired = work.desired_config(host);
        let has_other_manifest = host.control_plane.iter().any(|plane| {
            Component::ALL[1..]
                .iter()
                .any(|&it| plane.version_of(it).is_some_and(|running| !plane.is_at(it, running)))
        });
        let would_move = (host.installed("kubelet") != host.kubelet.running || has_other_manifest)
            && !work.upgrades_kubelet(host);
        let ending =
            if host.setup.package_manager.as_deref() == Some("apt") { ".deb" } else { ".rpm" };
        let is_foreign = |name: &&String| {
            desired
                .and_then(|it| it.packages[*name].file.as_ref())
                .is_some_and(|it| !it.ends_with(ending))
        };
        if let Some(path) = change
            .write
            .iter()
            .find(|&path| host.setup.files.get(path).is_some_and(|it| it.is_folder))
        {
            Some((format!("{path} is a folder"), "Move it away, or correct the release."))
        } else if change.touches_packages() && host.setup.package_manager.is_none() {
            Some((
                "it has neither apt nor dnf".into(),
                "Put it in a pool whose configuration has no packages.",
            ))
        } else if let Some(name) = change.install.iter().find(is_foreign) {
            Some((
                format!("the release's file of {name} is no {ending}"),
                "Give each pool the package for its own system.",
            ))
        } else if change.disrupts() && host.etcd.is_some() && host.control_plane.is_none() {
            Some(("it runs a member of etcd but no API server, and funicular stops a member only with its control plane".into(), "Put it in a paused pool, and change it yourself."))
        } else {
            (change.disrupts() && would_move).then(|| {
                (
                    "another version of Kubernetes is installed on it than runs, and would start"
                        .into(),
                    "Finish its upgrade first, with `funicular upgrade`.",
                )
            })
        }
    };
    let found = changes(work)
        .filter_map(|(host, change)| Some((refusal(host, &change)?, host.name.as_str())));
    by_kind(found).map(|((message, remedy), hosts)| Problem::new(&hosts, message, remedy)).collect()
}

fn unknown_needs(work: &Work) -> Vec<Problem> {
    let is_asked = work.goal.reboot.as_ref().is_some_and(|it| it.if_required);
    let silent = work
        .snapshot
        .hosts
        .iter()
        .filter(|host| is_asked && work.covers(host) && host.setup.needs_reboot.is_none());
    let problem = |((), hosts): ((), String)| {
        Problem::new(
            &hosts,
            "it does not say whether it needs a reboot",
            "Install dnf's needs-restarting plugin, or leave --if-required out.",
        )
    };
    by_kind(silent.map(|host| ((), host.name.as_str()))).map(problem).collect()
}

fn unsent(work: &Work) -> Vec<Problem> {
    if !work.goal.contents().is_some_and(funicular_core::Contents::carries_images) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (host, images) in work.images_to_pull() {
        let unsent = images.into_iter().filter(|image| !work.sends(host, image));
        let why = |image| host.has_ctr.then_some(image);
        found.extend(
            unsent
                .map(why)
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .map(|it| (it, host.name.as_str())),
        );
    }
    let problem = |(image, hosts): (Option<_>, String)| match image {
        Some(image) => Problem::new(
            &hosts,
            format!("the release does not carry {image}"),
            "Add it to `images` and pack again, unless the host can reach a registry.",
        ),
        None => Problem::new(
            &hosts,
            "it has no containerd with `ctr`, to hand images to",
            "Make sure that it can reach a registry.",
        ),
    };
    by_kind(found).map(problem).collect()
}
