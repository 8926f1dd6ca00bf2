//! The stages of a rollback: an upgrade's in reverse, so that no client is ever newer than a server.

use funicular_core::{Step, text};

use super::control_plane::{in_restart_order, swap};
use super::{CONTROL_PLANES, Steps, nodes, our_cordons, push_last, waves};
use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::Host;
use crate::work::Work;

pub fn stages(work: &Work) -> Vec<(String, Steps)> {
    let (snapshot, version) = (work.snapshot, work.goal.version());
    let cordoned = our_cordons(snapshot);
    let is_cordoned = |host: &Host| cordoned.contains(&host.node);

    // What the upgrade left in place would keep evicted pods from the nodes that are good.
    let idle =
        snapshot.hosts.iter().filter(|host| is_cordoned(host) && !work.upgrades_kubelet(host));
    let is_steered = snapshot.objects.nodes.iter().any(|node| node.is_avoided);
    let tidy = idle
        .map(|host| Action::Uncordon { host: host.name.clone() })
        .chain(is_steered.then_some(Action::Steer { version, avoid: false }));
    let mut stages = vec![("leftovers".to_owned(), tidy.map(Step::new).collect())];

    // Soaks are left out: nobody needs to learn whether the old version works.
    for together in waves::to(work, version).into_iter().rev() {
        let name = format!("nodes: {}", text::list(together.iter().map(|wave| &wave.name)));
        let mut steps = Steps::new();
        for mut wave in together {
            wave.hosts.reverse();
            wave.hosts.sort_by_key(|host| !is_cordoned(host));
            let limit = nodes::limit(wave.pool);
            let step = |host| nodes::upgrade(work, host, version).limited_by(&limit);
            steps.extend(wave.hosts.into_iter().map(step));
        }
        stages.push((text::scrub(&name), steps));
    }

    let planes = in_restart_order(snapshot).into_iter().map(|(host, _)| host);
    let mut planes: Vec<_> = planes.filter(|host| work.upgrades_kubelet(host)).collect();
    planes.sort_by_key(|host| !is_cordoned(host));
    let kubelet = |host| nodes::upgrade(work, host, version).limited_by(CONTROL_PLANES);
    stages.push(("last kubelets".into(), planes.into_iter().map(kubelet).collect()));

    let mut addons = Steps::new();
    for (addon, image) in work.addons(version) {
        let image = image.clone();
        push_last(
            &mut addons,
            Action::UpgradeAddon { addon, version, image, image_only: true, corefile: None },
        );
        push_last(&mut addons, Action::AwaitAddon { addon, version });
    }
    stages.push(("add-ons".into(), addons));
    stages.push(("control plane".into(), control_planes(work)));
    stages
}

fn control_planes(work: &Work) -> Steps {
    let version = work.goal.version();
    let (mut ahead, mut servers) = (Steps::new(), Steps::new());
    let planes = in_restart_order(work.snapshot);
    for &(host, plane) in &planes {
        // Controllers behind a balancer can reach any API server, so they go before all of them.
        let goes_ahead =
            |it: &Component| it.is_controller() && !plane.controllers_are_local && planes.len() > 1;
        let (first, rest): (Vec<_>, Vec<_>) =
            work.components(host, version).into_iter().partition(goes_ahead);
        for (pass, components) in [(&mut ahead, first), (&mut servers, rest)] {
            let rendered = |it| Some((it, plane.rendered.next.get(&version)?.get(&it)?.into()));
            pass.extend(swap(work, host, plane, components.into_iter().filter_map(rendered)));
        }
    }
    let servers: Steps = servers.into_iter().map(|step| step.after(&ahead)).collect();
    let mut steps: Steps = ahead.into_iter().chain(servers).collect();
    if work.reconciles(version) {
        push_last(&mut steps, Action::Reconcile { version });
    }
    steps
}
