use funicular_inventory::RoleGroups;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;

use crate::{
    Folder,
    formats::{INI, JSON, YAML},
    names, read, summary,
};

const SYNTAX: &[&str] = &[
    "[", "]", ":", "::", "=", "'", "\"", "\\", "#", ";", " ", "\t", "\n", "{{", "}}", "{", "}",
    "-", ",", "&a ", "*a", "<<: ", "!vault ", "---\n", "0", "[1:3]", "é", "\u{feff}", "all",
    ":vars",
];

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Either outcome is fine, as long as it is no panic and no host that `ssh` would misread.
fn assert_handled(bytes: &[u8]) {
    let result = Folder::hosts(bytes).try_load(&["hosts"], &RoleGroups::default());
    for host in result.iter().flat_map(|inventory| &inventory.hosts) {
        for word in host.user.iter().chain([&host.address]) {
            assert!(!word.is_empty() && !word.starts_with('-'), "{word:?}");
            assert!(!word.contains(|c: char| c.is_whitespace() || c.is_control()), "{word:?}");
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_bytes_are_handled(bytes in vec(any::<u8>(), 0..64)) {
        assert_handled(&bytes);
    }

    #[test]
    fn any_run_of_syntax_is_handled(tokens in vec(select(SYNTAX), 0..16)) {
        assert_handled(tokens.concat().as_bytes());
    }

    #[test]
    fn damaged_inventories_are_handled(
        text in select(&[INI, YAML, JSON][..]),
        edits in vec((any::<Index>(), 0..4_usize, select(SYNTAX)), 1..4),
    ) {
        let mut bytes = text.as_bytes().to_vec();
        for (position, removed, inserted) in edits {
            let start = position.index(bytes.len() - removed);
            bytes.splice(start..start + removed, inserted.bytes());
        }
        assert_handled(&bytes);
    }

    #[test]
    fn a_range_names_each_step(first in 0..500_usize, span in 0..40_usize, step in 1..9_usize) {
        let last = first + span;
        let expected: Vec<_> = (first..=last).step_by(step).map(|n| format!("n{n:03}")).collect();
        let inventory = read(format!("n[{first:03}:{last:03}:{step}]"));
        prop_assert_eq!(names(&inventory), expected);
    }

    #[test]
    fn ini_and_json_agree(hosts in btree_map("h[a-z0-9.-]{0,8}", ("[a-z]{1,8}", 1..=u16::MAX), 1..6)) {
        let mut ini = vec!["[g]".to_owned()];
        let mut tree = json!({});
        for (name, (user, port)) in &hosts {
            ini.push(format!("{name}:{port} ansible_user='{user}'"));
            tree["g"]["hosts"][name] = json!({"ansible_user": user, "ansible_port": port});
        }
        prop_assert_eq!(summary(&read(ini.join("\n"))), summary(&read(tree.to_string())));
    }
}
