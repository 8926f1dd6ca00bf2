use std::sync::Arc;

use super::*;
use crate::{Api, Test, Version};

fn api(number: u8) -> Api {
    Api { group: "example.com".into(), version: "v1".into(), kind: format!("Kind{number}") }
}

fn choice(package: &str, major: u64, provides: Vec<Api>, tests: Vec<Test>) -> Choice {
    let needs = tests.into_iter().map(|test| Need { test, message: None }).collect();
    let bare = Bundle::bare(&format!("{package}.v{major}"), package, Version::new(major, 0, 0));
    Choice {
        bundle: Arc::new(Bundle { provides, needs, ..bare }),
        channel: String::new(),
        catalog: String::new(),
    }
}

fn package(name: &str, range: &str) -> Test {
    Test::Package { name: name.into(), range: range.parse().unwrap() }
}

/// Five packages of up to three versions each, the newest first.
fn generate(random: &mut fastrand::Rng) -> Vec<Vec<Choice>> {
    let simple = |random: &mut fastrand::Rng| match random.u8(..3) {
        0 => Test::Api(api(random.u8(..5))),
        _ => package(
            &format!("p{}", random.u8(..5)),
            &format!("{}{}.0.0", ["", ">=", "<", "!"][random.usize(..4)], random.u8(1..4)),
        ),
    };
    let bundle = |random: &mut fastrand::Rng, name: &str, major| {
        let provides = (0..5).filter(|_| random.u8(..6) == 0).map(api).collect();
        let test = |_| match random.u8(..8) {
            0 => Test::Any(vec![simple(random), simple(random)]),
            1 => Test::All(vec![simple(random), Test::Not(vec![simple(random)])]),
            _ => simple(random),
        };
        let count = [0, 1, 1, 2][usize::try_from(major).unwrap() % 4];
        choice(name, major, provides, (0..count).map(test).collect())
    };
    (0..5)
        .map(|n| {
            (1..=random.u64(1..5))
                .rev()
                .map(|major| bundle(random, &format!("p{n}"), major))
                .collect()
        })
        .collect()
}

fn fits(set: &[&Choice]) -> bool {
    let is_met = |need: &Need| set.iter().any(|it| need.is_met_by(&it.bundle));
    let mut owned = BTreeSet::new();
    set.iter().all(|it| {
        it.bundle.needs.iter().all(is_met) && it.bundle.provides.iter().all(|api| owned.insert(api))
    })
}

/// The first that fits, of all sets in order of preference.
fn brute_force<'a>(
    packages: &'a [Vec<Choice>],
    required: usize,
    set: &mut Vec<&'a Choice>,
) -> bool {
    let Some((first, rest)) = packages.split_first() else { return fits(set) };
    for option in first {
        set.push(option);
        if brute_force(rest, required.saturating_sub(1), set) {
            return true;
        }
        set.pop();
    }
    required == 0 && brute_force(rest, 0, set)
}

#[test]
fn agrees_with_brute_force_on_generated_catalogs() {
    let mut solved = 0;
    for seed in 0..1000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (packages, required) = (generate(random), random.usize(1..4));
        let slots: Vec<_> = packages[..required]
            .iter()
            .map(|it| Slot { options: it.clone(), reason: "asked for".into() })
            .collect();
        let mut best = Vec::new();
        let is_solvable = brute_force(&packages, required, &mut best);
        match solve(&slots, Shelf { choices: &packages.concat(), platform: None }) {
            Ok(ours) => {
                let ours: Vec<_> = ours.iter().collect();
                assert!(
                    is_solvable && fits(&ours) && ours[..required] == best[..required],
                    "seed {seed}"
                );
                let names: BTreeSet<_> = ours.iter().map(|it| &it.bundle.package).collect();
                assert_eq!(names.len(), ours.len(), "seed {seed}");
                for added in required..ours.len() {
                    assert!(
                        !fits(&[&ours[..added], &ours[added + 1..]].concat()),
                        "seed {seed}: one is spare"
                    );
                }
                solved += 1;
            }
            Err(sentences) => assert!(!is_solvable && sentences.len() >= 2, "seed {seed}"),
        }
    }
    assert!((200..800).contains(&solved), "the catalogs are too easy or too hard: {solved}");
}

#[test]
fn a_conflict_is_told_without_what_has_no_part_in_it() {
    let slot = |choice: &Choice| Slot {
        options: vec![choice.clone()],
        reason: format!("{} is asked for", choice.bundle),
    };
    let why = |slots: &[&Choice], choices: &[Choice]| {
        let slots: Vec<_> = slots.iter().map(|it| slot(it)).collect();
        solve(&slots, Shelf { choices, platform: None }).unwrap_err().join(" ")
    };
    let (mesh, idle) = (
        choice("mesh", 2, vec![], vec![package("yoke", ">=2.0.0")]),
        choice("idle", 1, vec![], vec![]),
    );
    let yokes = [2, 1].map(|major| choice("yoke", major, vec![api(0)], vec![]));
    assert_eq!(
        why(&[&mesh, &idle], &[]),
        "mesh 2.0.0 is asked for. mesh 2.0.0 needs yoke >=2.0.0, but no catalog has yoke."
    );
    assert!(
        why(&[&mesh], &yokes[1..])
            .ends_with("but no catalog has such a version; the newest is 1.0.0.")
    );
    assert_eq!(
        why(&[&idle, &mesh, &choice("winch", 1, vec![], vec![package("yoke", "<2.0.0")])], &yokes),
        "mesh 2.0.0 is asked for. winch 1.0.0 is asked for. mesh 2.0.0 needs yoke >=2.0.0. winch 1.0.0 needs yoke <2.0.0."
    );
    assert!(
        why(&[&mesh, &choice("rival", 1, vec![api(0)], vec![])], &yokes)
            .ends_with("Only one of rival, yoke may own the API Kind0.example.com.")
    );
}
