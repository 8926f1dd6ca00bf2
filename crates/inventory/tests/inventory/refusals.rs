use std::{fmt::Write, os::unix::fs::symlink};

use crate::Folder;

fn assert_refused(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(Folder::hosts(text).refusal("hosts"), *expected, "{text:.200}");
    }
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).fold(String::new(), |mut text, index| {
        writeln!(text, "{}", line(index)).expect("a string takes any write");
        text
    })
}

#[test]
fn malformed_ini_gives_file_line_and_cause() {
    assert_refused(&[
        ("a\n[g:kids]", "hosts:2: malformed section header"),
        ("[two words]", "hosts:1: malformed section header"),
        ("[masters\na", "hosts:1: a `[` is not closed"),
        ("a x='hunter2", "hosts:1: a quote is not closed"),
        ("a ansible_password=my hunter2", "hosts:1: expected name=value after the host"),
        ("[g]\nansible_password=hunter2", "hosts:2: found a variable where a host was expected"),
        ("[all:vars]\nhunter2", "hosts:2: expected name=value"),
        ("[g:children]\nx=hunter2", "hosts:2: expected the name of a group"),
        ("[g:children]\ntypo", "hosts:2: group typo is not defined"),
        ("[typo:vars]\nx=1", "hosts:1: group typo is not defined"),
        ("[a:children]\nb\n[b:children]\na", "hosts:2: group b contains itself"),
        ("[a:children]\nall", "hosts:2: group all contains itself"),
        ("n[3:1]", "hosts:1: malformed range: it ends before it starts"),
        ("n[1:3:0]", "hosts:1: malformed range: its step must be a positive number"),
        ("n[1-3]", "hosts:1: malformed range: expected first:last"),
        ("a:65536", "hosts:1: ansible_port of host a is not a port"),
        ("abc\nd\0", "hosts:2: not UTF-8 or UTF-16 text"),
    ]);
}

#[test]
fn malformed_yaml_gives_file_line_and_cause() {
    assert_refused(&[
        ("- a", "hosts:1: expected a mapping of groups"),
        ("g:\n  hosts:\n    a: x=hunter2", "hosts:3: expected a mapping of variables"),
        ("g:\n  vars:\n    x: {{ y }}", "hosts:3: a key is not text"),
        ("a:\n---\nb:", "hosts:3: a second YAML document"),
    ]);
    let refusal = Folder::hosts("g:\n  vars:\n    x: hunter2: y").refusal("hosts");
    assert!(refusal.starts_with("hosts:3: invalid YAML or JSON: "), "{refusal}");
}

#[test]
fn sources_that_need_ansible_are_named() {
    for (text, what) in [
        ("#!/bin/sh\necho {}", "an inventory script"),
        ("plugin: aws_ec2", "the configuration of an inventory plugin"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", "encrypted with Ansible Vault"),
    ] {
        assert_refused(&[(
            text,
            &format!("hosts: this file is {what}, which only Ansible can read"),
        )]);
    }
    assert!(Folder::hosts("").refusal("absent").starts_with("absent: cannot be read: "));
}

#[test]
fn addresses_and_users_cannot_become_options_or_shell_syntax() {
    let punctuation = "holds white space, a control character or shell punctuation";
    assert_refused(&[
        ("-v", "hosts:1: the name of host -v starts with `-`"),
        ("a ansible_host=-v", "hosts:1: ansible_host of host a starts with `-`"),
        ("a ansible_user=-v", "hosts:1: ansible_user of host a starts with `-`"),
        ("a ansible_user='b c'", &format!("hosts:1: ansible_user of host a {punctuation}")),
        ("a ansible_host=$(id)", &format!("hosts:1: ansible_host of host a {punctuation}")),
        ("a ansible_host=b\x1b", &format!("hosts:1: ansible_host of host a {punctuation}")),
        ("a\x1b ansible_host=b", "hosts:1: malformed host name"),
    ]);
}

#[test]
fn limits_are_enforced() {
    let aliases = lines(9, |n| format!("a{}: &a{0} [{}]", n + 1, format!("*a{n},").repeat(10)));
    let hosts = "exceeds the limit of 20000 hosts";
    assert_refused(&[
        ("node[0:99999999]", &format!("hosts:1: {hosts}")),
        ("n[0:18446744073709551615]", &format!("hosts:1: {hosts}")),
        ("n[0:999][0:999]", &format!("hosts:1: {hosts}")),
        ("a[1:20000]\nb", &format!("hosts:2: {hosts}")),
        (&"a".repeat(256), "hosts:1: exceeds the limit of 255 bytes in a name"),
        (&"#".repeat((16 << 20) + 1), "hosts: exceeds the limit of 16777216 bytes in a file"),
        (
            &format!("a: {}{}", "[".repeat(101), "]".repeat(101)),
            "hosts:1: exceeds the limit of 100 levels of nesting",
        ),
        (
            &format!("a0: &a0 x\n{aliases}"),
            "hosts:8: exceeds the limit of 2000000 YAML nodes, with aliases expanded",
        ),
        (
            &(lines(40, |n| format!("[g{n}:children]\ng{}", n + 1)) + "[g40]"),
            "hosts:60: exceeds the limit of 30 levels of groups",
        ),
    ]);
}

#[test]
fn a_loop_of_links_is_refused() {
    let folder = Folder::new(&[("site/hosts", "a")]);
    symlink(".", folder.path("site/again")).unwrap();
    assert_eq!(folder.refusal("site"), "site: exceeds the limit of 16 levels of folders");
}
