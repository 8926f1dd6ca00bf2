//! OpenShift's updates, against a real API server and a stand-in for its operators.

mod cluster;
mod faults;
mod objects;
mod operators;
mod risks;
mod together;
mod updates;

use self::operators::Stage;

const POOLS: &[(&str, usize)] = &[("master", 3), ("worker", 2)];
const GATES: [(&str, &str); 2] =
    [("4.14", "ack-4.14-api-removals"), ("4.15", "ack-4.15-api-removals")];

fn stage() -> Stage {
    let edges = vec![
        ("4.14.1", "4.14.2"),
        ("4.14.1", "4.15.3"),
        ("4.14.2", "4.15.3"),
        ("4.15.3", "4.16.4"),
        ("4.16.4", "4.17.5"),
    ];
    Stage { edges, ..Stage::default() }
}

fn reboots_of<'a>(log: &'a [String], node: &str) -> Vec<&'a str> {
    log.iter()
        .filter_map(|line| line.strip_prefix(node)?.strip_prefix(' '))
        .filter(|it| !it.starts_with("pod"))
        .collect()
}
