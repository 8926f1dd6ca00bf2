//! A fleet's file, and a `ClusterGroupUpgrade` in its place.

use std::path::Path;
use std::time::Duration;

use funicular_config::fleet::{Cgu, FleetFile};
use funicular_core::Canaries;
use funicular_fleet::{Amount, Member, Policy};

const CGU: &str = "
kind: ClusterGroupUpgrade
metadata: {name: du, namespace: ztp}
spec:
  clusters: [a]
  clusterSelector: [old=yes]
  clusterLabelSelectors: [{matchExpressions: [{key: new, operator: Exists}]}]
  blockingCRs: [{name: first, namespace: ztp}]
  batchTimeoutAction: Abort
  preCaching: true
  remediationStrategy: {canaries: [a], maxConcurrency: 50, timeout: 90}
";

fn fleet(text: &str) -> funicular_core::Result<FleetFile> {
    FleetFile::parse(text, Path::new("site/fleet.yaml"))
}

fn cgu(text: &str) -> funicular_core::Result<(Cgu, Policy)> {
    let mut policy = Policy::default();
    Ok((Cgu::parse(text, Path::new("cgu.yaml"), None, &mut policy)?, policy))
}

#[test]
fn the_manuals_example_is_read() {
    let manual = include_str!("../../../../docs/fleets.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let FleetFile { members, maintenance, policy } = fleet(example).unwrap();
    assert_eq!(members[0].kubeconfig.as_deref(), Some(Path::new("site/berlin/kubeconfig")));
    assert_eq!((members.len(), maintenance.0.len(), policy.waves.len()), (3, 1, 2));
    assert_eq!((policy.limits["site"], policy.failure_budget), (1, Amount::Share(500)));
}

#[test]
fn names_and_labels_keep_the_text_that_was_written() {
    let file = fleet("members: [{name: 00423, labels: {v: 4.10, on: yes, bare: }}]").unwrap();
    let labels: Vec<_> = file.members[0].labels.values().collect();
    assert_eq!(format!("{} {labels:?}", file.members[0].name), r#"00423 ["", "yes", "4.10"]"#);
}

#[test]
fn a_mistake_in_a_fleets_file_is_named_with_its_line() {
    for (text, complaint) in [
        ("members:\n- name: a\n- name: a", "same name"),
        ("members:\n- name: a\n- {name: b, from: x, context: y}", "both `from`"),
        ("rollout:\n  soak: 1h\n  maxConcurency: 1", "maxConcurency"),
        ("rollout:\n  soak: 1h\n  maxConcurrency: 0", "from 1"),
        ("rollout:\n  soak: 1h\n  failureBudget: 101%", "percentage"),
        ("\n\nformat: 2", "format 2"),
    ] {
        let message = fleet(text).err().unwrap().message;
        assert!(message.contains("fleet.yaml:3") && message.contains(complaint), "{message}");
    }
}

#[test]
fn a_cluster_group_upgrade_gives_selection_and_pace() {
    let (cgu, policy) = cgu(CGU).unwrap();
    assert!(cgu.is_enabled && cgu.pre_pulls && !cgu.backs_up && cgu.findings.is_empty());
    let takes = |(name, key): (&str, &str)| {
        let labels = [(key.into(), "yes".into())].into();
        cgu.selection.takes(&Member { name: name.into(), labels, ..Member::default() })
    };
    assert_eq!(
        [("a", "x"), ("b", "old"), ("c", "new"), ("d", "x")].map(takes),
        [true, true, true, false]
    );
    assert_eq!(
        (policy.name.as_deref(), &policy.after[..]),
        (Some("ztp/du"), &["ztp/first".into()][..])
    );
    assert_eq!((policy.max_concurrency, policy.timeout), (50, Duration::from_mins(90)));
    assert!(policy.halts_on_timeout && policy.canaries == Canaries::Named(vec!["a".into()]));
}

#[test]
fn no_field_of_one_is_ignored() {
    let (read, _) = cgu(&CGU.replace(
        "timeout: 90",
        "timout: 90}\n  actions: {beforeEnable: {addClusterLabels: {a: b}}",
    ))
    .unwrap();
    let named: Vec<_> =
        read.findings.iter().map(|it| format!("{} {}", it.id, it.subject)).collect();
    let expected = [
        "policy-field-not-honoured spec.actions.beforeEnable.addClusterLabels",
        "policy-field-unknown spec.remediationStrategy.timout",
    ];
    assert_eq!(named, expected);
    assert_eq!(cgu(&format!("{CGU}enable: false")).unwrap().0.findings[0].subject, "enable");
    for (old, new) in
        [("Abort", "abort"), ("50", "0"), ("true", "[]"), ("Exists", "Is"), ("name: du, ", "")]
    {
        assert!(cgu(&CGU.replace(old, new)).is_err(), "{new}");
    }
}
