//! States that the real OLM wrote.

use funicular_lab::Bundle;

use super::{blockers, data, entries, findings, funicular};

/// Each file's findings, causes first, and whether they block.
const CAPTURED: [(&str, &[&str], bool); 17] = [
    ("healthy", &[], false),
    ("healthy-stale-resolution-failed", &["resolution-failed-stale lost-replaces/bellow"], false),
    ("held-back-dependency-pin", &["operator-pinned pinned/yoke"], false),
    // Only a catalog shows this one.
    ("held-back-missing-dependency", &[], false),
    (
        "installplan-failed-cr-validation",
        &["resource-fails-schema cr-validation/jig", "install-plan-failed cr-validation/jig"],
        true,
    ),
    (
        "installplan-failed-stored-version",
        &[
            "crd-drops-stored-version stored-version/ingot",
            "install-plan-failed stored-version/ingot",
        ],
        true,
    ),
    ("installplan-missing", &["install-plan-missing cr-validation/jig"], true),
    (
        "manual-plan-two-operators",
        &["approval-pending shared/kiln", "approval-pending shared/lathe"],
        false,
    ),
    (
        "operator-condition-not-upgradeable",
        &["operator-condition-holds lost-replaces2/chisel"],
        true,
    ),
    ("owner-conflict-leftover-copy", &["csv-leftover-copy global-operators/sextant"], true),
    ("owner-conflict-leftover-copy-pending", &["csv-leftover-copy global-operators/sextant"], true),
    ("owner-conflict-lost-replaces", &["csv-replaces-lost lost-replaces/bellow"], true),
    ("owner-conflict-lost-replaces-pending", &["csv-replaces-lost lost-replaces/bellow"], true),
    ("replacing-pending-min-kube-version", &["csv-requirement-unmet min-kube/mallet"], true),
    ("replacing-successor-deleted", &["csv-successor-deleted cr-validation3/rasp"], true),
    (
        "resolution-failed-dependency",
        &["resolution-failed dependency/ferrule", "resolution-held-up dependency/quern"],
        true,
    ),
    ("resolution-failed-unreferenced-csv", &["subscription-link-lost unreferenced/dowel"], true),
];

#[test]
fn every_captured_state_gets_its_one_diagnosis() {
    let Some(folder) = data("captured") else { return };
    let is_olms = |name: &&str| !name.starts_with("cvo-") && *name != "README";
    for file in entries(&folder) {
        let Some(name) = file.file_stem().and_then(|it| it.to_str()).filter(is_olms) else {
            continue;
        };
        let (_, expected, blocks) = CAPTURED.into_iter().find(|it| it.0 == name).expect(name);
        let (status, said) = funicular("operators check", &file);
        assert_eq!(findings(&said, |it| it["id"] != "catalog-not-seen"), expected, "{name}");
        assert_eq!(
            (status, blockers(&said).is_empty()),
            if blocks { (3, false) } else { (0, true) },
            "{name}"
        );
        let of_cluster = findings(&funicular("check", &file).1, |_| true);
        assert!(!blocks || of_cluster.contains(&expected[0].to_owned()), "{name}: {of_cluster:?}");
    }
}

#[test]
fn a_catalog_shows_what_olm_passes_over_in_silence() {
    let Some(folder) = data("captured") else { return };
    let [gimlet, winch, yoke] = ["gimlet", "winch", "yoke"].map(|it| Bundle::new(it, "1.0.0"));
    let bundles = [
        gimlet.next("1.1.0").needing(&[("bit", ">=1.0.0")]),
        gimlet,
        winch.needing(&[("yoke", "<2.0.0")]),
        yoke.next("2.0.0"),
        yoke,
    ];
    let catalog = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&catalog, Bundle::catalog(&bundles, false)).unwrap();
    for (name, words) in
        [("missing-dependency", "needs bit >=1.0.0"), ("dependency-pin", "needs yoke <2.0.0")]
    {
        let check = format!("operators check --catalog {}", catalog.path().display());
        let (status, said) = funicular(&check, &folder.join(format!("held-back-{name}.yaml")));
        let held = findings(&said, |it| {
            it["id"] == "operator-held-back" && it["message"].as_str().unwrap().contains(words)
        });
        assert_eq!((status, held.len()), (0, 1), "{said:#}");
    }
}

#[test]
fn a_subscription_by_itself_says_what_it_can() {
    let Some(folder) = data("olm/cluster-dumps/subscriptions") else { return };
    for file in entries(&folder) {
        let expected = match file.file_stem().unwrap().to_str().unwrap() {
            "catalog_sources_unhealthy" | "resolution_failed" => "catalog-unhealthy",
            "install_plan_failed" => "install-plan-failed",
            "install_plan_missing" => "install-plan-missing",
            _ => "",
        };
        let found = blockers(&funicular("operators check", &file).1).concat();
        assert_eq!(found.split(' ').next(), Some(expected), "{}", file.display());
    }
}
