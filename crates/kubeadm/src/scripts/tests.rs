use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::*;

#[test]
fn a_noted_checksum_does_not_hide_a_change() {
    let scenario = r#"
        printf old >file; sum=$(checksum file); note_checksum "$sum" file
        has_checksum "$sum" file && echo same
        has_checksum "0$sum" file || echo other
        # Written in place, at the same size and with the old time of modification.
        cp -p file before
        until [ -n "$(find file -cnewer file.verified)" ]; do printf new 1<>file; done
        touch -r before file
        has_checksum "$sum" file || echo changed
        note_checksum "$sum" file
        has_checksum "$sum" file && echo unread
        touch -d '61 minutes ago' file.verified
        has_checksum "$sum" file || echo expired
    "#;
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    let output = shell.arg("-c").arg([COMMON, scenario].concat()).current_dir(&folder).output();
    assert_eq!(output.unwrap().stdout, b"same\nother\nchanged\nunread\nexpired\n");
}

#[test]
fn work_stops_at_its_first_failure_and_putting_back_does_not() {
    let scenario = r#"
        visit() { printf %s "$1"; [ "$1" != b ]; }
        lines=$(printf 'a\n\nb\nc')
        each "$lines" visit || echo ' failed'
        each_regardless "$lines" visit || echo ' failed'
        each '' visit && each a visit && echo ' whole'
    "#;
    let script = [include_str!("step/basics.sh"), scenario].concat();
    let output = Command::new("sh").arg("-c").arg(script).output().unwrap();
    assert_eq!(output.stdout, b"ab failed\nabc failed\na whole\n");
}

#[test]
fn a_revert_reboots_again_unless_the_quorum_needs_the_member() {
    let scenario = r#"
        ETCD_URL=own ETCD_PEERS=peer REBOOT=yes FILES= BINARIES= CONTROL_PLANE= KUBELET_VERSION= ETCD_VERSION=
        member_is_healthy() { [ "$1" != "$DOWN" ]; }
        prove_return() { echo rebooted; }
        for real in doing revert_machine stop_kubelet prove_node; do eval "$real() { :; }"; done
        for DOWN in none own peer; do
            rm -f returning; touch machine-changed; echo earlier >booted
            revert || grep -o 'the quorum needs its member' cause
        done
    "#;
    let (folder, script) =
        (tempfile::tempdir().unwrap(), [STEP.strip_suffix("main\n").unwrap(), scenario].concat());
    let output = Command::new("sh").arg("-c").arg(script).current_dir(&folder).output().unwrap();
    assert_eq!(output.stdout, b"rebooted\nrebooted\nthe quorum needs its member\n");
}

/// `pause.sh`, with a `sleep` for its API server and a background job for systemd.
struct Pause {
    server: Child,
    script: Child,
    _folder: tempfile::TempDir,
}

impl Pause {
    fn begin(longest: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Command::new("sleep").arg("600").spawn().unwrap();
        let id = server.id();
        for (name, line) in [
            ("pgrep", format!("echo {id}")),
            ("systemd-run", "shift 2; \"$@\" >/dev/null 3<&- &".into()),
        ] {
            // A file that this process wrote could be open in another test's fork, and so "busy".
            let write = format!("printf '#!/bin/sh\\n%s\\n' \"$0\" >{name} && chmod +x {name}");
            let mut shell = Command::new("sh");
            assert!(
                shell.args(["-c", &write, &line]).current_dir(&folder).status().unwrap().success()
            );
        }
        let setting = format!("exec 3<&0; PATH=$PWD:$PATH ROOT=$PWD MARK=600 LONGEST={longest}\n");
        let mut shell = Command::new("sh");
        shell.arg("-euc").arg([COMMON, &setting, PAUSE].concat()).current_dir(&folder);
        let mut script = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(script.stdout.take().unwrap()).lines();
        assert_eq!(said.next().unwrap().unwrap(), "ready");
        script.stdin.as_ref().unwrap().write_all(b"pause\n").unwrap();
        assert_eq!(said.next().unwrap().unwrap(), "paused");
        Self { server, script, _folder: folder }
    }

    fn await_server(&self, state: &str) {
        let is_so = |_| {
            std::thread::sleep(Duration::from_millis(10));
            fs::read_to_string(format!("/proc/{}/status", self.server.id()))
                .unwrap()
                .contains(state)
        };
        assert!((0..3000).any(is_so), "the server never became {state}");
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        for child in [&mut self.server, &mut self.script] {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[test]
fn a_pause_ends_with_its_input() {
    let mut pause = Pause::begin("600");
    pause.await_server("(stopped)");
    drop(pause.script.stdin.take());
    pause.await_server("(sleeping)");
}

#[test]
fn a_pause_ends_by_itself_when_funicular_falls_silent() {
    Pause::begin("0.05").await_server("(sleeping)");
}

#[test]
fn a_pause_ends_although_its_script_is_killed() {
    let mut pause = Pause::begin("600");
    pause.await_server("(stopped)");
    pause.script.kill().unwrap();
    pause.await_server("(sleeping)");
}
