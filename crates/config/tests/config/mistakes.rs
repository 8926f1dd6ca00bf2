use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parse, published};

/// Each text is put on the second line.
fn assert_named(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, words)| {
        let message = parse(&format!("\n{text}")).err().map(|failure| failure.message);
        let right = message.as_ref().is_some_and(|message| {
            message.starts_with("site/f.yaml:2: ")
                && message.contains(words)
                && !message.contains("hunter")
        });
        (!right).then(|| format!("{text}\n  gave {message:?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_unknown_word_gets_the_nearest_right_one() {
    assert_named(&[
        ("sshconfig: x", "unknown key `sshconfig`; did you mean `sshConfig`?"),
        ("wait_for_workloads: true", "mean `waitForWorkloads`"),
        ("timeout: {}", "mean `timeouts`"),
        ("groups: {workers: a}", "mean `worker`"),
        ("pools: [{name: a, MAX_UNAVAILABLE: 2}]", "mean `maxUnavailable`"),
        ("pools: [{name: a, canary: 2}]", "mean `canaries`"),
        ("gates: [{name: a, http: {ulr: x}}]", "mean `url`"),
        ("gates: [{name: a, http: {headers: {A: {File: x}}}}]", "mean `file`"),
        ("hooks: {afterRun: [{comand: x}]}", "mean `command`"),
        ("timeouts: {drain: 5m}", "unknown key `drain`; the keys here are idle, limit, balancer"),
        ("turnAway: Forward", "mean `forward`"),
        ("turnAway: drop", "the values here are forward, refuse, none"),
        ("gates: [{name: a, promql: {expect: non-zero}}]", "mean `nonZero`"),
        ("gates: [{name: a, command: x, pools: worker}]", "mean `workers`"),
        ("gates: [{name: a, command: x, pools: gpu}]", "are workers, control-plane"),
        ("windows: [{timezone: UTC}]", "mean `timeZone`"),
        ("windows: [{days: [mon, wensday]}]", "mean `wednesday`"),
        ("windows: [{days: xyz}]", "mon, tue"),
        ("windows: [{timeZone: Europe/Berln}]", "mean `Europe/Berlin`"),
        ("windows: [{timeZone: New York}]", "mean `America/New_York`"),
        ("windows: [{timeZone: GMT+2}]", "use an IANA name"),
    ]);
}

#[test]
fn a_bad_value_is_explained() {
    assert_named(&[
        ("timeouts: {idle: 300}", "such as 90s"),
        ("timeouts: {idle: -5m}", "such as 90s"),
        ("timeouts: {idle: 0s}", "such as 90s"),
        ("inventory: {a: b}", "a text or a list"),
        ("steer: maybe", "true or false"),
        ("{steer: true, steer: false}", "`steer` is given twice"),
        ("pools: {name: a}", "expected a list"),
        ("pools: [a]", "expected keys"),
        ("pools: [{order: 1}]", "`name` is missing"),
        ("pools: [{name: a, order: first}]", "whole number"),
        ("pools: [{name: a b}]", "letters, digits"),
        ("pools: [{name: control-plane}]", "reserved"),
        ("pools: [{name: a, groups: x}, {name: a}]", "the same name"),
        ("pools: [{name: a}, {name: b, groups: x, paused: true}]", "pool b: it would be empty"),
        ("pools: [{name: workers, groups: x}]", "no labels or groups"),
        ("pools: [{name: a, maxUnavailable: 0}]", "from 1"),
        ("pools: [{name: a, maxUnavailable: 101%}]", "to 100%"),
        ("pools: [{name: a, canaries: 10%}]", "a count, or a list"),
        ("gates: [{name: a}]", "exactly one"),
        ("gates: [{name: a, command: x, http: {url: 'http://h'}}]", "exactly one"),
        ("gates: [{name: a, command: x}, {name: a, command: x}]", "the same name"),
        ("gates: [{name: a, command: ' '}]", "expected a command"),
        ("gates: [{name: a, command: []}]", "expected a command"),
        ("gates: [{name: a, http: {status: 2000}}]", "100 to 599"),
        ("gates: [{name: a, object: {apiVersion: v1, kind: K, field: f}}]", "field and equals"),
        ("gates: [{name: a, object: {apiVersion: v1, kind: K, name: n, selector: s}}]", "not both"),
        ("gates: [{name: a, object: {equals: 1.10}}]", "in quotes"),
        ("hooks: {beforeRun: [curl, -f, x]}", "{command: [...]}"),
        ("windows: [{days: sat}]", "`timeZone` is missing"),
        ("windows: [{days: []}]", "is empty"),
        ("windows: [{days: 'sat, sun'}]", "[sat, sun]"),
        ("windows: [{hours: 22-4}]", "such as 09:00-17:00"),
    ]);
}

#[test]
fn a_misplaced_credential_is_not_repeated() {
    assert_named(&[
        ("gates: [{name: a, http: {url: 'bob:hunter2@h/x'}}]", "starts with http"),
        ("gates: [{name: a, http: 'https://h/?k=hunter2'}]", "expected keys"),
        ("gates: [{name: a, http: {bearerToken: hunter2}}]", "{env: NAME}"),
        ("gates: [{name: a, http: {bearerToken: {hunter}}}]", "env, file"),
        ("gates: [{name: a, http: {bearerToken: {env: hunter.2}}}]", "name of a variable"),
        ("gates: [{name: a, http: {headers: [hunter2]}}]", "expected keys"),
        (
            "gates: [{name: a, http: {url: 'http://h', headers: {Bearer hunter2: x}}}]",
            "header's name",
        ),
        ("hooks: {beforeRun: [curl -u hunter2 -H A: b]}", "unknown key"),
        ("binaries: *hunter2", ""),
        ("binaries: \"hunter2\\q\"", "not valid YAML"),
    ]);
}

#[test]
fn the_line_is_that_of_the_mistake() {
    for (text, line) in [
        ("gates:\n  - name: a\n    http:\n      url: http://h\n\n      contain: x\n", 6),
        ("hooks:\n  afterRun:\n    - a\n    - command: b\n      timout: 1s\n", 5),
        ("pools:\n  - name: a\n    groups: x\n  - name: a\n", 4),
        ("pools:\n  - name: a\n    groups: x\n    soak: long\n", 4),
        ("windows:\n  - timeZone: UTC\n    days:\n      - mon\n      - x\n", 5),
    ] {
        let message = parse(text).unwrap_err().message;
        assert!(message.starts_with(&format!("site/f.yaml:{line}: ")), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_damage_to_an_example_panics(
        example in prop::sample::select(published::examples()),
        place in any::<prop::sample::Index>(),
        cut in 0..6_usize,
        junk in "[-:%&*!é–'{}\\[\\] \n0-9a]{0,4}",
    ) {
        let mut chars: Vec<_> = example.chars().collect();
        let start = place.index(chars.len());
        chars.splice(start..chars.len().min(start + cut), junk.chars());
        if let Ok(config) = parse(&String::from_iter(chars)) {
            config.policy.describe();
        }
    }
}
