//! From an inventory, or from the Nodes, to a kubeadm cluster's hosts.

use std::collections::BTreeSet;
use std::path::PathBuf;

use funicular_cluster::{Node, Source};
use funicular_core::{Failure, Result};
use funicular_engine::Run;
use funicular_inventory::{Host, Inventory, Role, RoleGroups};
use funicular_kubeadm::{Kubeadm, Member, REBOOT};
use funicular_ssh::{Destination, Switchboard};

use super::Setup;
use crate::release::Cargo;
use crate::show;

impl Setup {
    fn inventory_paths(&self) -> &[PathBuf] {
        if self.flags.inventory.is_empty() { &self.config.inventory } else { &self.flags.inventory }
    }

    fn ssh_user(&self) -> Option<&str> {
        self.flags.ssh_user.as_deref().or(self.config.ssh_user.as_deref())
    }

    pub fn has_hosts(&self) -> bool {
        !self.inventory_paths().is_empty() || self.ssh_user().is_some()
    }

    pub fn require_hosts(&self) -> Result<()> {
        self.require_cluster()?;
        self.has_hosts().then_some(()).ok_or_else(|| {
            Failure::new("this command needs the cluster's hosts")
                .remedy("Pass an Ansible inventory, as in -i inventory.ini, or a kubeconfig and --ssh-user.")
        })
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        self.require_hosts()?;
        let mut hosts = if self.inventory_paths().is_empty() {
            self.hosts_of_nodes().await?
        } else {
            self.inventory()?.hosts
        };
        if let Some(user) = self.ssh_user() {
            if !funicular_inventory::is_plain_word(user) {
                return Err(Failure::new("--ssh-user is not a user's name")
                    .remedy("Pass one such as root or ops."));
            }
            hosts
                .iter_mut()
                .filter(|host| host.user.is_none())
                .for_each(|host| host.user = Some(user.into()));
        }
        Ok(hosts)
    }

    async fn hosts_of_nodes(&self) -> Result<Vec<Host>> {
        let nodes = Node::all(Source::Live(&self.api().await?)).await?;
        if let Some((node, name)) =
            nodes.iter().find_map(|node| Some((&node.name, node.distribution.as_ref()?)))
        {
            return Err(funicular_kubeadm::foreign(node, name));
        }
        // A kubelet writes its own address, so it gets no more trust than an inventory's.
        let host = |Node { name, address, is_control_plane, .. }| {
            let address =
                address.filter(|it| funicular_inventory::is_plain_word(it)).ok_or_else(|| {
                    Failure::new(format!("node {name} has no usable address"))
                        .remedy("Pass an inventory with -i.")
                })?;
            let roles = vec![if is_control_plane { Role::ControlPlane } else { Role::Worker }];
            Ok(Host { name, address, roles, ..Host::default() })
        };
        nodes.into_iter().map(host).collect()
    }

    fn inventory(&self) -> Result<Inventory> {
        let groups = &self.config.groups;
        let roles = RoleGroups {
            control_plane: groups.control_plane.clone(),
            etcd: groups.etcd.clone(),
            worker: groups.worker.clone(),
        };
        let inventory = funicular_inventory::load(self.inventory_paths(), &roles)
            .map_err(|error| Failure::new(error.to_string()).remedy(error.remedy()))?;
        let is_local = |host: &&Host| host.identity_file.is_some() || !host.ssh_args.is_empty();
        if let Some(host) = inventory.hosts.iter().find(is_local).filter(|_| self.is_confined()) {
            return Err(Failure::new(format!("the inventory names a key file or arguments of ssh for {}", host.name))
                .remedy("Take them out and use sshSecret, or start the controller with --allow-commands for this namespace."));
        }
        inventory.warnings.iter().for_each(|warning| show::warning(warning));
        Ok(inventory)
    }

    pub async fn kubeadm(&self) -> Result<Kubeadm> {
        self.kubeadm_with(&Cargo::default(), &BTreeSet::new()).await
    }

    /// It waits for the hosts that an interrupted run had told to reboot.
    pub async fn kubeadm_for_run(&self, cargo: &Cargo) -> Result<Kubeadm> {
        // Without a screening, which cluster the hosts are is not known until they answer.
        let clusters: BTreeSet<_> = match (self.screened_id(), self.existing_journal()?) {
            (Some(id), _) => [id.to_owned()].into(),
            (None, Some(journal)) => {
                journal.index()?.into_iter().map(|(cluster, _)| cluster).collect()
            }
            (None, None) => BTreeSet::new(),
        };
        let mut rebooting = BTreeSet::new();
        for cluster in clusters {
            let run = self.unfinished_run(&cluster).await?;
            let open =
                run.iter().flat_map(Run::open_changes).filter(|&(_, change)| change == REBOOT);
            rebooting.extend(open.filter_map(|(host, _)| host.map(str::to_owned)));
        }
        self.kubeadm_with(cargo, &rebooting).await
    }

    pub async fn kubeadm_with(
        &self,
        cargo: &Cargo,
        rebooting: &BTreeSet<String>,
    ) -> Result<Kubeadm> {
        let has_node_role = |host: &Host| host.roles.iter().any(|&role| role != Role::Etcd);
        let mut hosts = self.hosts().await?;
        let has_roles = hosts.iter().any(has_node_role);
        hosts.retain(|host| !has_roles || !host.roles.is_empty());
        if hosts.is_empty() {
            return Err(Failure::new("the inventory lists no hosts")
                .remedy("See how it was read with `funicular inventory`."));
        }
        let config_file = self.flags.ssh_config.as_ref().or(self.config.ssh.as_ref());
        let switchboard = Switchboard::new();
        let connect = |host: Host| {
            let is_node = !has_roles || has_node_role(&host);
            let may_be_rebooting = rebooting.contains(&host.name);
            let destination = Destination {
                name: host.name,
                address: host.address,
                port: host.port,
                user: host.user,
                identity_file: host.identity_file,
                config_file: config_file.cloned(),
                extra_arguments: host.ssh_args,
            };
            Member {
                ssh: funicular_ssh::Host::new(destination, &switchboard),
                groups: host.groups,
                is_node,
                may_be_rebooting,
            }
        };
        let cluster = Kubeadm::new(
            hosts.into_iter().map(connect).collect(),
            self.mirror(cargo.payload.as_deref())?,
            cargo.payload.clone(),
            self.backups()?,
            self.knowledge.clone(),
        );
        if (self.names_a_kubeconfig() || self.inventory_paths().is_empty())
            && self.api().await?.cluster_id().await? != cluster.cluster_id().await?
        {
            return Err(Failure::new("the inventory and the kubeconfig are of different clusters")
                .remedy("Correct one of them. With an inventory, no kubeconfig is needed."));
        }
        Ok(cluster)
    }
}
