use crate::{Folder, read, summary};

#[test]
fn each_level_overrides_those_before_it() {
    // The file, and what to append to it, from the weakest level to the strongest.
    let levels = [
        ("hosts", "[all:vars]\nansible_user=USER\n"),
        ("hosts", "[z_parent:vars]\nansible_user=USER\n"),
        ("hosts", "[b:vars]\nansible_user=USER\n"),
        ("hosts", "[c:vars]\nansible_user=USER\n"),
        ("hosts", "[a:vars]\nansible_group_priority=2\nansible_user=USER\n"),
        ("group_vars/all", "ansible_user: USER"),
        ("group_vars/z_parent.json", r#"{"ansible_user": "USER"}"#),
        ("group_vars/b/1.yml", "ansible_user: USER"),
        ("group_vars/b/2/deep.yaml", "ansible_user: USER"),
        ("hosts", "[all]\nh ansible_user=USER\n"),
        ("host_vars/h.yaml", "ansible_user: USER"),
    ];
    let mut hosts = "[c]\nh\n[b]\nh\n[a]\nh\n[z_parent:children]\na\nb\nc\n".to_owned();
    let mut files = Vec::new();
    for (level, (file, text)) in levels.into_iter().enumerate() {
        let user = format!("user{level}");
        let text = text.replace("USER", &user);
        if file == "hosts" {
            hosts += &text;
            files.push((file, hosts.clone()));
        } else {
            files.push((file, text));
        }
        assert_eq!(Folder::new(&files).load(&["hosts"]).hosts[0].user, Some(user));
    }
}

#[test]
fn later_paths_win() {
    let folder = Folder::new(&[
        ("one/hosts", "[g]\nh ansible_port=1"),
        ("one/group_vars/g.yml", "ansible_user: one"),
        ("two/hosts", "h ansible_port=2"),
        ("two/group_vars/g.yml", "ansible_user: two"),
    ]);
    assert_eq!(summary(&folder.load(&["one/hosts", "two"])), ["h two@h:2 [g]"]);
    assert_eq!(summary(&folder.load(&["two", "one/hosts"])), ["h one@h:1 [g]"]);
}

#[test]
fn ungrouped_holds_only_hosts_without_another_group() {
    let inventory = read("a\nb\n[g]\nb\n[ungrouped:vars]\nansible_port=22 # default");
    assert_eq!(summary(&inventory), ["a a:22 []", "b b [g]"]);
}

#[test]
fn legacy_names_win_at_any_level() {
    let inventory = read(
        "h ansible_user=new ansible_ssh_host=old.example ansible_ssh_port=2\n\
         [all:vars]\nansible_ssh_user=old",
    );
    assert_eq!(summary(&inventory), ["h old@old.example:2 []"]);
}

#[test]
fn ssh_settings_are_split_and_resolved() {
    let folder = Folder::hosts(
        r#"h.example ansible_connection=local ansible_host="{{ inventory_hostname_short }}.{{zone}}"
[all:vars]
zone=internal
jump=ops@gate.{{ zone }}
ansible_ssh_common_args='-o ProxyCommand="ssh -W %h:%p {{ jump }}"'
ansible_ssh_extra_args=-4
ansible_private_key_file={{ inventory_dir }}/key
"#,
    );
    let host = &folder.load(&["hosts"]).hosts[0];
    assert_eq!(host.address, "h.internal");
    assert_eq!(host.ssh_args, ["-o", "ProxyCommand=ssh -W %h:%p ops@gate.internal", "-4"]);
    assert_eq!(host.identity_file, Some(folder.path("key")));
    assert!(host.local);
}

#[test]
fn templates_and_secrets_that_are_not_needed_are_no_error() {
    let folder = Folder::new(&[
        ("hosts", "[masters]\na ansible_password=hunter2\n[nodes]\nb\n[db]\nc ansible_host={{x}}"),
        ("group_vars/all/main.yml", "token: !vault |\n  00\nurl: \"{{ lookup('env', 'URL') }}\""),
        ("group_vars/all/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n00"),
        ("group_vars/unused.yml", "{ broken"),
    ]);
    let inventory = folder.load(&["hosts"]);
    assert!(!format!("{inventory:?}").contains("hunter2"));
    assert_eq!(
        inventory.warnings,
        [
            "group_vars/all/vault.yml: encrypted, so its variables are not used",
            "hosts: ansible_password is ignored: funicular uses SSH keys or an agent",
            "hosts:6: cannot resolve ansible_host of host c: it refers to x, which no unencrypted \
             inventory file defines; ignored, because the host has no role",
        ]
    );
}

#[test]
fn a_needed_value_that_cannot_be_resolved_is_named_and_can_be_overridden() {
    for (value, why) in [
        ("!vault hunter2", "needs a value that is encrypted with Ansible Vault"),
        ("\"{{ x | default('hunter2') }}\"", "holds Jinja other than a plain {{ name }}"),
        ("'{{ ansible_password }}'", "refers to a password"),
        ("[hunter2]", "is a list or a mapping"),
        (
            "'{{ ansible_user }}'",
            "refers to itself, or exceeds the limit of 32 references to other variables",
        ),
    ] {
        let vars = format!("ansible_password: hunter2\nansible_user: {value}");
        let folder = Folder::new(&[
            ("hosts", "h"),
            ("host_vars/h", &vars),
            ("fix/host_vars/h.yml", "ansible_user: ops"),
        ]);
        let expected = format!("host_vars/h:2: cannot resolve ansible_user of host h: it {why}");
        assert_eq!(folder.refusal("hosts"), expected);
        assert_eq!(summary(&folder.load(&["hosts", "fix"])), ["h ops@h []"]);
    }
}

#[test]
fn a_name_cannot_lead_out_of_host_vars() {
    let folder =
        Folder::new(&[("hosts", "../x"), ("host_vars/y", ""), ("x.yml", "ansible_port: 1")]);
    assert_eq!(folder.load(&["hosts"]).hosts[0].port, None);
}
