//! Real catalogs and bundles.

use std::sync::Arc;

use funicular_catalog::{Succession, read};
use serde_json::Value;

use super::{data, ending_in, entries};

fn hops(said: &Value) -> Vec<&str> {
    said["hops"].as_array().unwrap().iter().map(|it| it["bundle"].as_str().unwrap()).collect()
}

#[test]
fn every_bundle_reaches_the_head_of_each_channel_or_is_told_why_not() {
    let Some(folder) = data("olm") else { return };
    let (mut bundles, mut stranded) = (0, 0);
    for path in entries(&folder.join("catalogs")).into_iter().chain([folder.join("bundles")]) {
        let catalog = read::catalog("real", &path).unwrap();
        assert_eq!(catalog.faults().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
        for package in catalog.packages.values() {
            bundles += package.bundles.len();
            for (name, channel) in &package.channels {
                for (bundle, rule) in package.bundles.values().flat_map(|it| {
                    [(it, Succession::NearestHead), (it, Succession::HighestVersion)]
                }) {
                    let end: &Arc<_> = package.path(channel, bundle, rule).pop().unwrap_or(bundle);
                    let why = package.why_stranded(name, channel, end, rule);
                    assert_eq!(
                        why.is_none(),
                        end.name == channel.head().name,
                        "{bundle} in {name}"
                    );
                    let is_member = channel.entries().iter().any(|it| it.name == bundle.name);
                    stranded +=
                        usize::from(why.is_some() && is_member && rule == Succession::NearestHead);
                }
            }
        }
    }
    assert_eq!(bundles, 803 + 45 + 25 + 8 + 29);
    println!("{stranded} times, a bundle has no way to the head of a channel that lists it");
}

#[test]
fn pinned_dependencies_and_prerelease_ranges_resolve() {
    let Some(folder) = data("olm") else { return };
    let plan = |arguments: &str, catalog| {
        ending_in(&format!("operators plan {arguments} --catalog"), &folder.join(catalog))
    };
    let (status, said) = plan("kuadrant-operator@0.5.0 --cluster-version 1.33", "bundles");
    assert_eq!(
        (status, hops(&said)),
        (
            0,
            vec![
                "authorino-operator.v0.10.0",
                "limitador-operator.v0.7.0",
                "kuadrant-operator.v0.5.0"
            ]
        )
    );
    let (status, said) = plan("kuadrant-operator@0.5.0 authorino-operator@0.9.0", "bundles");
    assert!(
        status == 3 && said["findings"].to_string().contains("needs authorino-operator 0.10.0"),
        "{said:#}"
    );

    let (status, said) = plan("odf-operator", "catalogs/okderators");
    let built = |name: &&str| name.ends_with("4.15.0-2024-10-16-184240");
    assert!(status == 0 && hops(&said).len() == 4 && hops(&said).iter().all(built), "{said:#}");
}

#[test]
fn a_path_follows_replaces_or_leaps_by_a_range() {
    let Some(folder) = data("olm") else { return };
    let path = |arguments: &str, catalog| {
        ending_in(&format!("operators path --package {arguments} --catalog"), &folder.join(catalog))
    };
    assert_eq!(
        hops(&path("kiali --installed 1.36.0", "catalogs/community-kiali").1),
        ["kiali-operator.v2.0.0"]
    );
    let said = path("cert-utils-operator --installed 1.0.4", "bundles").1;
    assert_eq!(hops(&said), ["cert-utils-operator.v1.0.5", "cert-utils-operator.v1.0.6"]);
    let (status, said) = path("kuadrant-operator --installed 0.3.1", "bundles");
    assert!(status == 3 && said["reason"].as_str().unwrap().contains("nothing in channel stable"));
    let said = path(
        "test-package --installed 0.2.0",
        "deprecation-fixtures/example-operator.v0.3.0-deprecations.yaml",
    )
    .1;
    assert_eq!(
        (hops(&said), said["deprecations"].as_array().unwrap().len()),
        (vec!["example-operator.v0.3.0"], 2)
    );
}
