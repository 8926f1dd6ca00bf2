//! Checks on what the upgrade would bring, once the target has been staged and rendered.

use funicular_core::{Check, Problem, Rule, Severity, text};

use super::Look;
use crate::edits;
use crate::manifest::Component;
use crate::scripts::KUBELET_CONFIG;
use crate::snapshot::Host;
use crate::work::Work;

pub(super) const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "manifest-edit-lost",
            "A static pod's manifest is not what kubeadm would have written from kubeadm-config: it \
             was edited, or patched, or kubeadm-config was changed and never applied. The new \
             manifest comes from kubeadm-config alone, so the difference would be lost.",
        )
        .waivable(),
        look: Look::Work(manifest_edits),
    },
    Check {
        rule: Rule::blocker(
            "kubelet-edit-lost",
            "A node's kubelet configuration has settings that the ConfigMap kubelet-config lacks. \
             kubeadm replaces the node's file with that ConfigMap.",
        )
        .waivable(),
        look: Look::Work(kubelet_edits),
    },
    Check {
        rule: Rule::blocker(
            "image-missing",
            "The registry says that it has no such image. Accept this if the container runtime \
             pulls through a mirror that has it: every pull still comes before the first change.",
        )
        .waivable(),
        look: Look::Work(missing_images),
    },
    Check {
        rule: Rule::blocker(
            "etcd-version-path",
            "etcd only moves forwards, one minor at a time, and only from a patch that its guide \
             calls safe.",
        ),
        look: Look::Work(etcd_path),
    },
    Check {
        rule: Rule::blocker(
            "binary-packaged",
            "The binary belongs to an apt or dnf package, and funicular replaces the file itself. If \
             this is accepted, the package database goes on listing the old version, and \
             reinstalling that package would put the old binary back.",
        )
        .waivable(),
        look: Look::Work(packaged),
    },
    Check {
        rule: Rule::new(
            Severity::Info,
            "addon-left-alone",
            "CoreDNS or kube-proxy is absent, switched off in kubeadm-config, or labelled as \
             another tool's. funicular does not touch it.",
        ),
        look: Look::Work(foreign_addons),
    },
];

fn manifest_edits(work: &Work) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (host, plane) in work.snapshot.control_planes() {
        let manifests = work.manifests(host);
        for component in Component::ALL {
            let Some(&(_, next)) = manifests.iter().find(|&&(written, _)| written == component)
            else {
                continue;
            };
            let on_disk = &plane.manifests[&component];
            let originals =
                plane.rendered.originals.iter().filter_map(|original| original.get(&component));
            // After a partial upgrade there are two candidates for the original. With none, nothing
            // can be told from an edit.
            let lost = |original: &crate::manifest::Manifest| {
                edits::lost_from_manifest(&original.pod, &on_disk.pod, &next.pod)
            };
            let lost = originals.map(lost).min_by_key(Vec::len).unwrap_or_else(|| lost(next));
            if !lost.is_empty() {
                let remedy = "Put the setting in kubeadm-config (extraArgs, extraVolumes, extraEnvs), so that kubeadm renders it.";
                problems.push(
                    Problem::new(
                        &host.name,
                        format!("{} would lose a hand edit", component.path()),
                        remedy,
                    )
                    .detail(&lost),
                );
            }
        }
    }
    problems
}

fn kubelet_edits(work: &Work) -> Vec<Problem> {
    let problem = |host: &Host| {
        let lost = edits::lost_from_kubelet_config(
            &host.kubelet.config,
            work.snapshot.shared_kubelet_config.as_ref()?,
        );
        let remedy = "Put the setting in the ConfigMap kubelet-config, or in a flag in /etc/default/kubelet.";
        (!lost.is_empty()).then(|| {
            Problem::new(&host.name, format!("{KUBELET_CONFIG} would lose a hand edit"), remedy)
                .detail(&lost)
        })
    };
    work.kubelets().filter_map(problem).collect()
}

fn missing_images(work: &Work) -> Vec<Problem> {
    let missing = work.snapshot.target.iter().flat_map(|target| &target.missing_images);
    let problem = |image: &funicular_core::Image| {
        let or_else = if image.short_name() == "etcd" {
            ", or choose a tag that it has with --etcd-version"
        } else {
            ""
        };
        Problem::new(
            image.as_str(),
            "the registry does not have this image",
            format!("Push it to the registry{or_else}."),
        )
    };
    missing.map(problem).collect()
}

fn etcd_path(work: &Work) -> Vec<Problem> {
    let Some(wanted) = work.wanted_etcd().filter(|_| work.goal.scope.covers_control_plane()) else {
        return Vec::new();
    };
    let running: Vec<_> = work
        .snapshot
        .control_planes()
        .filter_map(|(_, plane)| plane.version_of(Component::Etcd))
        .collect();
    let (Some(&oldest), Some(&newest)) = (running.iter().min(), running.iter().max()) else {
        return Vec::new();
    };
    let (message, remedy) = if wanted.version < newest && work.goal.release.etcd.is_some() {
        (
            format!("{wanted} would be a downgrade from {newest}"),
            format!("Choose {newest} or later, or leave --etcd-version out."),
        )
    } else if wanted.version.minor.ahead_of(oldest.minor) > 1 {
        (
            format!("it cannot go from {oldest} to {wanted} in one step"),
            format!("Name a tag of {} with --etcd-version first.", oldest.minor.next()),
        )
    } else {
        return Vec::new();
    };
    vec![Problem::new("etcd", message, remedy)]
}

fn packaged(work: &Work) -> Vec<Problem> {
    let hosts: Vec<_> = work
        .kubelets()
        .filter(|host| host.binaries.values().any(|binary| binary.is_packaged))
        .map(|host| &host.name)
        .collect();
    let message = "kubeadm, kubelet or kubectl there belongs to a package, which would go on listing the old version";
    let remedy = "Hold the packages (`apt-mark hold kubeadm kubelet kubectl`), so that nothing reinstalls them, and accept this.";
    (!hosts.is_empty())
        .then(|| Problem::new(&text::list(hosts), message, remedy))
        .into_iter()
        .collect()
}

fn foreign_addons(work: &Work) -> Vec<Problem> {
    let images = work.images(work.goal.version()).filter(|_| work.goal.scope.covers_workers());
    let listed = images.into_iter().flat_map(|images| images.addons.keys());
    let problem = |addon: &crate::snapshot::Addon| {
        Problem::new(
            addon.name(),
            "kubeadm does not look after it here, so it is left alone",
            "If it is installed, upgrade it with the tool that owns it.",
        )
    };
    listed.filter(|addon| !work.snapshot.addons.contains_key(addon)).map(problem).collect()
}
