//! What is rendered for the pools, and from what.

use funicular_core::{Finding, Problem, Rule, text};

use crate::snapshot::{Operator, Snapshot};

const IMAGES_MISMATCH: Rule = Rule::blocker(
    "release-images-mismatch",
    "A list of images that the machine-config operator renders from is of another release. Entries \
     that the release has added are then empty, and a static pod can be rendered without an image.",
);
const IMAGE_EMPTY: Rule = Rule::blocker(
    "rendered-image-empty",
    "A pool's rendered config has a static pod without an image. The pod stops on each node that gets \
     it, and the rollout may go on to the next. If it is etcd, that costs the quorum.",
);

pub const RULES: &[Rule] = &[IMAGES_MISMATCH, IMAGE_EMPTY];

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    foreign_images(snapshot).chain(imageless(snapshot)).collect()
}

fn foreign_images(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let cluster = &snapshot.version;
    let operator = snapshot.operators.iter().find(|it| it.name == Operator::MACHINE_CONFIG);
    let refuses = operator
        .is_some_and(|it| it.conditions.all().any(|it| it.message.contains("refusing to read")));
    // During an update a list is of the old release until its turn comes, and that may be an
    // update that never finished.
    let since_completed =
        cluster.history.iter().position(|entry| entry.is_completed).map_or(0, |place| place + 1);
    let earlier = cluster.history[..since_completed]
        .iter()
        .filter_map(|entry| entry.version)
        .filter(|_| !refuses);
    let expected: Vec<_> =
        earlier.chain([cluster.desired.version]).map(|it| it.to_string()).collect();
    snapshot.image_lists.iter().filter(move |(_, release)| !expected.contains(release)).map(|(name, release)| {
        let file = if name.ends_with("images") { "its images.json" } else { "it" };
        let message = format!("{file} is of release {release}, and the cluster is at {}", cluster.desired.version);
        let remedy = "Pause the master pool. The cluster version operator writes this ConfigMap: remove any override of it, \
                      see `oc -n openshift-cluster-version logs deploy/cluster-version-operator`, and unpause once it is right.";
        IMAGES_MISMATCH.found(Problem::new(name, message, remedy))
    })
}

fn imageless(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    snapshot.pools.iter().filter_map(|pool| {
        let faults = snapshot.imageless.get(&pool.config)?;
        let remedy = format!(
            r#"Keep it from further nodes: `oc patch mcp {} --type=merge -p '{{"spec":{{"paused":true}}}}'`. Unpause once the pool has a config with every image."#,
            text::shell_word(&pool.name)
        );
        let message = format!("{} has a static pod with an empty image", pool.config);
        Some(IMAGE_EMPTY.found(Problem::new(&pool.name, message, remedy).detail(faults)))
    })
}
