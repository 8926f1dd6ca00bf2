use serde_json::json;

use super::*;
use crate::read::Builder;
use crate::{Entry, Property};

/// A line for each bundle, each replacing the one before it: `package major [word...]`, with words
/// such as `needs=yoke@>=2.0.0`, `range=<3.0.0`, `min=1.34.0` and `max=4.15`.
fn catalog(lines: &[&str]) -> [Arc<Catalog>; 1] {
    let (mut builder, mut channels) = (Builder::default(), BTreeMap::<&str, Vec<Entry>>::new());
    for line in lines {
        let [package, major, words @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (name, entries) = (format!("{package}.v{major}"), channels.entry(package).or_default());
        let mut entry = Entry {
            name: name.clone(),
            replaces: entries.last().map(|it| it.name.clone()),
            ..Entry::default()
        };
        let mut properties = vec![Property::new(
            "olm.package",
            json!({ "packageName": package, "version": format!("{major}.0.0") }),
        )];
        for (key, value) in words.iter().filter_map(|word| word.split_once('=')) {
            match (key, value.split_once('@')) {
                ("range", _) => entry.skip_range = value.parse().ok(),
                ("min", _) => properties
                    .push(Property::new("olm.csv.metadata", json!({ "minKubeVersion": value }))),
                (_, Some((name, range))) => properties.push(Property::new(
                    "olm.package.required",
                    json!({ "packageName": name, "versionRange": range }),
                )),
                _ => properties.push(Property::new("olm.maxOpenShiftVersion", json!(value))),
            }
        }
        entries.push(entry);
        builder.bundle("", Bundle::new(&name, properties).unwrap(), None);
    }
    for (package, entries) in channels {
        builder.package("", package, "stable");
        builder.channel("", package, "stable", entries);
    }
    [Arc::new(builder.finish("test"))]
}

fn at(catalogs: &[Arc<Catalog>], package: &str, major: u64) -> (String, Choice) {
    (
        package.into(),
        catalogs[0]
            .choice(&catalogs[0].packages[package].former(&Version::new(major, 0, 0)), "stable"),
    )
}

fn shown(hop: &Hop) -> String {
    hop.iter().map(|it| it.to.bundle.name.as_str()).collect::<Vec<_>>().join(" ")
}

/// From version 1 of each of `installed`, on OpenShift 4.15: the hops, then the shortfalls.
fn route(lines: &[&str], mover: Mover, installed: &[&str], aim: Aim) -> String {
    let catalogs = &catalog(lines);
    let router =
        Router { catalogs, mover, platform: Some(Platform::of("4.15.2".parse().unwrap())) };
    let mut members = installed.iter().map(|package| at(catalogs, package, 1)).collect();
    let route = router.route(
        &mut members,
        &Aims { named: [("mesh".into(), aim)].into(), ..Aims::default() },
        None,
    );
    route
        .hops
        .iter()
        .map(shown)
        .chain(route.shortfalls.into_iter().map(|it| it.why))
        .collect::<Vec<_>>()
        .join(" | ")
}

const PINNED: &[&str] = &[
    "mesh 1 needs=yoke@1.0.0",
    "mesh 2 needs=yoke@3.0.0",
    "yoke 1",
    "yoke 2",
    "yoke 3",
    "yoke 4",
    "idle 1",
    "idle 2",
];

#[test]
fn a_dependency_moves_first_along_its_own_edges_and_no_further_than_it_must() {
    assert_eq!(
        route(PINNED, Mover::Funicular, &["mesh", "yoke", "idle"], Aim::Newest),
        "yoke.v2 yoke.v3 mesh.v2"
    );
    assert_eq!(route(PINNED, Mover::Funicular, &[], Aim::Newest), "yoke.v3 mesh.v2");
}

#[test]
fn olm_moves_whatever_can_move_and_nothing_by_two_hops() {
    assert_eq!(
        route(PINNED, Mover::Olm, &["mesh", "yoke", "idle"], Aim::Newest),
        "mesh 2.0.0 comes next. mesh 2.0.0 needs yoke 3.0.0, but yoke 1.0.0 is installed and can move only to 2.0.0."
    );
    let loose =
        ["mesh 1", "mesh 2 needs=yoke@>=3.0.0", "yoke 1", "yoke 2", "yoke 3", "idle 1", "idle 2"];
    assert_eq!(
        route(&loose, Mover::Olm, &["mesh", "yoke", "idle"], Aim::Newest),
        "idle.v2 yoke.v2 | yoke.v3 mesh.v2"
    );
}

#[test]
fn a_target_that_olm_would_jump_over_is_refused_and_funicular_reaches_it() {
    let (lines, two) =
        (["mesh 1", "mesh 2", "mesh 3 range=<3.0.0"], || Aim::Exactly(Version::new(2, 0, 0)));
    assert_eq!(route(&lines, Mover::Funicular, &["mesh"], two()), "mesh.v2");
    assert_eq!(route(&lines, Mover::OlmV1, &["mesh"], two()), "mesh.v2");
    assert_eq!(
        route(&lines, Mover::Olm, &["mesh"], two()),
        "OLM would go from mesh 1.0.0 to 3.0.0, and from there no way leads to 2.0.0."
    );
}

#[test]
fn the_clusters_version_bounds_the_way() {
    let lines =
        ["mesh 1 max=4.15", "mesh 2 max=4.15", "mesh 3 max=4.16", "mesh 4", "mesh 5 min=1.30.0"];
    let next = || Aim::Allowing(Platform::of("4.16.0".parse().unwrap()));
    for mover in [Mover::Olm, Mover::OlmV1, Mover::Funicular] {
        assert_eq!(route(&lines, mover, &["mesh"], next()), "mesh.v2 | mesh.v3");
        let newest = route(&lines, mover, &["mesh"], Aim::Newest);
        assert!(
            newest.starts_with("mesh.v2 | mesh.v3 | mesh.v4 | ")
                && newest.ends_with("needs Kubernetes 1.30.0."),
            "{newest}"
        );
    }
    assert!(
        route(&["mesh 1 max=4.15", "mesh 2 min=1.29.0"], Mover::Funicular, &["mesh"], next())
            .contains("runs both here and on OpenShift 4.16.0")
    );
}

#[test]
fn going_back_takes_dependents_first_and_only_what_it_must() {
    let catalogs = &catalog(PINNED);
    let members =
        [at(catalogs, "mesh", 2), at(catalogs, "yoke", 3), at(catalogs, "idle", 2)].into();
    let earlier = |package: &str, majors: &[u64]| {
        (package.to_owned(), majors.iter().map(|&it| at(catalogs, package, it).1).collect())
    };
    let targets = [at(catalogs, "mesh", 1)].into();
    assert_eq!(
        shown(
            &back(&members, &[earlier("yoke", &[2, 1]), earlier("idle", &[1])].into(), &targets)
                .unwrap()
        ),
        "mesh.v1 yoke.v1"
    );
    assert!(
        back(&members, &[earlier("yoke", &[2])].into(), &targets)
            .unwrap_err()
            .contains("only 3.0.0, 2.0.0 of it can be had")
    );
}
