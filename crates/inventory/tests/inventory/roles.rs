use funicular_inventory::{
    Inventory,
    Role::{self, ControlPlane, Etcd, Worker},
    RoleGroups,
};

use crate::{Folder, read};

fn roles(inventory: &Inventory) -> Vec<&[Role]> {
    inventory.hosts.iter().map(|host| &*host.roles).collect()
}

#[test]
fn usual_group_names_give_roles() {
    let cases: [(&str, &[Role]); 4] = [
        ("kube_control_plane kube-master Masters controlplane rke2_servers", &[ControlPlane]),
        ("etcd k8s_etcd etcd_nodes", &[Etcd]),
        ("kube_node kube-node nodes workers worker_nodes k3s_agent", &[Worker]),
        ("bastion lb servers agents slurm-master openstack_control_plane k8s_cluster", &[]),
    ];
    for (groups, expected) in cases {
        for group in groups.split(' ') {
            assert_eq!(roles(&read(format!("[{group}]\nh"))), [expected], "{group}");
        }
    }
}

#[test]
fn roles_come_through_ancestors_and_variables() {
    let inventory = read("[masters]\na\n[etcd:children]\nmasters\n[pi]\nb kubernetes_role=node");
    assert_eq!(roles(&inventory), [&[ControlPlane, Etcd][..], &[Worker]]);
}

#[test]
fn vague_names_count_only_inside_a_cluster() {
    let inventory = read("[server]\na\nb\n[k3s_cluster]\na");
    assert_eq!(roles(&inventory), [&[ControlPlane][..], &[]]);
    let inventory = read("[kube_master]\na\n[master]\ndatabase");
    assert_eq!(roles(&inventory), [&[ControlPlane][..], &[]]);
}

#[test]
fn chosen_groups_replace_the_usual_ones_for_their_role() {
    let folder = Folder::hosts("[masters]\na\n[nodes]\nb kubernetes_role=node\n[gpu]\nc");
    let workers = |group: &str| RoleGroups { worker: vec![group.into()], ..RoleGroups::default() };
    let inventory = folder.try_load(&["hosts"], &workers("gpu")).unwrap();
    assert_eq!(roles(&inventory), [&[ControlPlane][..], &[], &[Worker]]);
    assert_eq!(
        folder.try_load(&["hosts"], &workers("gpus")).unwrap_err().to_string(),
        r#"the inventory has no group "gpus", named for the worker role"#
    );
}

#[test]
fn likely_omissions_are_warnings() {
    assert_eq!(
        read("[bastion]\ngate\n[master]\na\n[prod]\nb").warnings,
        [
            "no host has the worker role; if b or another host should, name its group under \
             `groups` in funicular.yaml",
            "gate is used as a jump host only if ansible_ssh_common_args or your SSH \
             configuration says so",
        ]
    );
}
