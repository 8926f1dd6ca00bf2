use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use funicular_policy::{About, Command, Gate, Hook, Hooks, Line, Moment, Policy, Probe};

use crate::{ask, assert_says, objection};

fn shell(line: &str, folder: &Path) -> Command {
    Command { line: Line::Shell(line.into()), folder: folder.into() }
}

fn probe(line: &str) -> Probe {
    Probe::Command(shell(line, Path::new("")))
}

fn hooks(moment: Moment, lines: &[&str], folder: &Path) -> Hooks {
    let hook = |line: &&str| Hook { moment, command: shell(line, folder), timeout: Hook::TIMEOUT };
    lines.iter().map(hook).collect()
}

fn fifo(folder: &Path) -> std::path::PathBuf {
    let path = folder.join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

#[tokio::test]
async fn status_zero_passes_and_input_is_closed() {
    assert_eq!(objection(probe("cat")).await, None);
}

#[tokio::test]
async fn an_objection_quotes_the_end_of_both_streams_plainly() {
    let line =
        r"seq 200000; printf '\033[1;31mHEALTH_WARN\033[0m\a\n' >&2; echo token=hunter2; exit 3";
    assert_eq!(
        objection(probe(line)).await.unwrap(),
        "`seq …` exited with status 3: 200000 | HEALTH_WARN | token=[redacted]"
    );
    assert!(objection(probe("seq 99999 | tr '\n' ' '; false")).await.unwrap().len() < 300);
    assert_says(objection(probe("kill -9 $$")).await, "signal 9");
}

#[tokio::test]
async fn a_list_runs_without_a_shell_from_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("sh")).unwrap();
    let direct = |program: &str| {
        let arguments = ["-c", "test -L sh && test \"$0\" = '$HOME; x'", "$HOME; x"];
        let line =
            Line::Direct { program: program.into(), arguments: arguments.map(String::from).into() };
        Probe::Command(Command { line, folder: folder.path().into() })
    };
    assert_eq!(objection(direct("./sh")).await, None);
    assert_says(objection(direct("./missing")).await, "cannot start `./missing …`");
}

#[tokio::test]
async fn a_try_is_bounded() {
    let gate =
        Gate { try_timeout: Duration::from_millis(50), ..Gate::new("slow", probe("sleep 600")) };
    assert_says(ask(&gate).await, "did not finish");
}

#[tokio::test]
async fn dropping_a_try_kills_its_grandchildren() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = fifo(folder.path());
    let probe = Probe::Command(shell("while :; do sleep 1; done > fifo & wait", folder.path()));
    let mut held = tokio::select! {
        answer = objection(probe) => panic!("{answer:?}"),
        opened = tokio::task::spawn_blocking(|| fs::File::open(fifo)) => opened.unwrap().unwrap(),
    };
    // The pipe ends only when no process has it open.
    held.read_to_end(&mut Vec::new()).unwrap();
}

#[tokio::test]
async fn a_background_process_is_neither_waited_for_nor_killed() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = fifo(folder.path());
    assert_eq!(objection(Probe::Command(shell("echo alive > fifo &", folder.path()))).await, None);
    assert_eq!(fs::read_to_string(fifo).unwrap(), "alive\n");
}

#[tokio::test]
async fn a_hook_learns_its_subject_from_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let about = About {
        cluster: "c".into(),
        target: "1.34.3".into(),
        host: Some("$(echo x); y".into()),
        address: Some("a".into()),
        node: Some("n".into()),
        pool: None,
    };
    let hooks = hooks(Moment::AfterNode, &["env | grep ^FUNICULAR_ | sort > seen"], folder.path());
    assert!(hooks.has(Moment::AfterNode) && !hooks.has(Moment::BeforeNode));
    hooks.run(Moment::AfterNode, &about, Some(false)).await.unwrap();
    let seen = fs::read_to_string(folder.path().join("seen")).unwrap();
    for pair in [
        "ADDRESS=a",
        "CLUSTER=c",
        "HOOK=afterNode",
        "HOST=$(echo x); y",
        "NODE=n",
        "OUTCOME=failed",
        "TARGET=1.34.3",
    ] {
        assert!(seen.contains(&format!("FUNICULAR_{pair}\n")), "{seen}");
    }
    assert!(!seen.contains("FUNICULAR_POOL"));
}

#[tokio::test]
async fn a_failure_ends_before_hooks_but_not_after_hooks() {
    for (moment, goes_on) in [(Moment::BeforeNode, false), (Moment::AfterNode, true)] {
        let folder = tempfile::tempdir().unwrap();
        let hooks = hooks(moment, &["echo no route; exit 7", "touch second; false"], folder.path());
        let failure = hooks.run(moment, &About::default(), Some(true)).await.unwrap_err();
        assert_eq!(
            failure.message,
            format!("hook {moment} (1 of 2): `echo …` exited with status 7")
        );
        assert_eq!(failure.detail, ["no route"]);
        assert_eq!(folder.path().join("second").exists(), goes_on);
    }
}

#[test]
fn arguments_and_assignments_are_never_shown() {
    let lines = ["curl -u bob:hunter2 x", "PW=hunter2 ./tell"];
    let policy =
        Policy { hooks: hooks(Moment::BeforeRun, &lines, Path::new("")), ..Policy::default() };
    assert_eq!(policy.describe()[0], "hook beforeRun: runs `curl …`, for at most 5m00s");
    assert!(!format!("{policy:?} {:?}", policy.describe()).contains("hunter2"));
}

#[test]
fn a_gate_applies_to_its_pools_or_to_all() {
    let all = Gate::new("all", probe("true"));
    let gpu = Gate { pools: vec!["gpu".into()], ..all.clone() };
    for (pool, applies) in [(Some("gpu"), true), (Some("workers"), false), (None, false)] {
        let about = About { pool: pool.map(String::from), ..About::default() };
        assert!(all.applies_to(&about));
        assert_eq!(gpu.applies_to(&about), applies);
    }
}
