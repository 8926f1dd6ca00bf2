//! The images of the lab's registry, made from the cached binaries.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::oci::Blob;
pub use super::oci::Store;
use super::{KUBERNETES_VERSIONS, debian, etcd, kubernetes};
use crate::process::{Run, announce};
use crate::{cache, files};

/// The tag of the sandbox image in every host's containerd configuration.
pub const SANDBOX_TAG: &str = "3.10";

/// kubeadm's health check runs `pause -v` and expects it to exit.
const PAUSE: &str = "[ $# = 0 ] || exit 0; trap 'exit 0' INT TERM; busybox sleep 9999d & wait";

/// Called with `-conf FILE`. CoreDNS 1.8 cannot parse the `disable` lines of kubeadm's Corefile.
const COREDNS: &str = "busybox grep -v 'disable ' $2 >/dev/shm/Corefile; \
                       exec coredns -conf /dev/shm/Corefile";

/// The folders that, laid over each other, are the storage of a registry with these versions.
pub fn storage(versions: &[&str]) -> Result<Vec<PathBuf>> {
    let older = versions.iter().filter(|version| !KUBERNETES_VERSIONS.contains(version));
    let mut parts = older.map(|version| part(&[version], &[])).collect::<Result<Vec<_>>>()?;
    parts.push(part(KUBERNETES_VERSIONS, &etcd::etcd_tags()?)?);
    parts.push(super::operators::storage()?);
    Ok(parts)
}

/// A storage folder with every image that a cluster at one of `versions` needs, but for etcd's,
/// which are those of `etcd_tags`.
fn part(versions: &[&str], etcd_tags: &[String]) -> Result<PathBuf> {
    let name = format!("images-{}", files::fingerprint(&versions.join(" ")));
    cache::entry(&name, |dir| {
        let root = debian::root_filesystem()?;
        let coredns = kubernetes::coredns()?;
        let asked_for = images_kubeadm_asks_for(versions)?;
        announce("building images");
        let store = Store::new(dir);

        let shell = store.layer(|tree| add_shell(&root, tree))?;
        store.image("busybox", "1", &[&shell], &[])?;
        let coredns = program_layer(&store, &[coredns])?;
        for (name, tag) in &asked_for {
            match name.as_str() {
                "pause" => store.image(name, tag, &[&shell], &["sh", "-c", PAUSE, name])?,
                "coredns" => {
                    store.image(name, tag, &[&shell, &coredns], &["sh", "-c", COREDNS, name])?;
                }
                _ => {}
            }
        }

        // The Go programs look static, but ask for the loader and the C library.
        let libc =
            store.layer(|tree| add_with_libraries(&root, &["/usr/bin/true".into()], tree))?;
        for tag in etcd_tags {
            let programs = program_layer(&store, &files::children(&etcd::directory(tag)?))?;
            store.image("etcd", tag, &[&libc, &programs], &[])?;
        }
        let iptables = store.layer(|tree| add_iptables(&root, tree))?;
        for version in versions {
            for name in kubernetes::IMAGE_PROGRAMS {
                let base = if name == "kube-proxy" { &iptables } else { &libc };
                let program = program_layer(&store, &[kubernetes::binaries(version)?.join(name)])?;
                store.image(name, &format!("v{version}"), &[base, &program], &[])?;
            }
        }
        Ok(())
    })
}

/// Names and tags, from each version's own kubeadm.
fn images_kubeadm_asks_for(versions: &[&str]) -> Result<BTreeSet<(String, String)>> {
    let mut images = BTreeSet::from([("pause".to_owned(), SANDBOX_TAG.to_owned())]);
    for version in versions {
        let list = Command::new(kubernetes::binaries(version)?.join("kubeadm"))
            .args(["config", "images", "list", "--kubernetes-version", version])
            .run()?;
        let names = list.lines().filter_map(|image| image.rsplit('/').next()?.split_once(':'));
        images.extend(names.map(|(name, tag)| (name.to_owned(), tag.to_owned())));
    }
    Ok(images)
}

pub(super) fn program_layer(store: &Store, programs: &[PathBuf]) -> Result<Blob> {
    store.layer(|tree| {
        let bin = tree.join("usr/local/bin");
        programs.iter().try_for_each(|file| files::hard_link(file, &bin.join(files::name(file))))
    })
}

pub(super) fn add_shell(root: &Path, tree: &Path) -> Result<()> {
    files::hard_link(&root.join("bin/busybox"), &tree.join("bin/busybox"))?;
    files::symlink("busybox", &tree.join("bin/sh"))?;
    files::create_dir(&tree.join("tmp"))?;
    Ok(fs::set_permissions(tree.join("tmp"), Permissions::from_mode(0o1777))?)
}

fn add_iptables(root: &Path, tree: &Path) -> Result<()> {
    let extensions = format!("{}/xtables", debian::library_dir());
    let mut wanted = vec!["/usr/sbin/xtables-nft-multi".into(), "/usr/sbin/conntrack".into()];
    for extension in files::children(&root.join(&extensions)) {
        wanted.push(format!("/{extensions}/{}", files::name(&extension)));
    }
    add_with_libraries(root, &wanted, tree)?;
    for family in ["iptables", "ip6tables"] {
        for verb in ["", "-save", "-restore"] {
            files::symlink("xtables-nft-multi", &tree.join(format!("usr/sbin/{family}{verb}")))?;
        }
    }
    Ok(())
}

/// Adds files of the root filesystem to `tree`, with every library that they load.
pub(super) fn add_with_libraries(root: &Path, wanted: &[String], tree: &Path) -> Result<()> {
    let inside = |program: &str| {
        let mut command = Command::new("chroot");
        command.arg(root).arg(program);
        command
    };
    let report = inside("/usr/bin/ldd").args(wanted).run()?;
    let libraries = report.split_whitespace().filter(|w| w.starts_with('/') && !w.ends_with(':'));
    let paths: BTreeSet<_> = wanted.iter().map(String::as_str).chain(libraries).collect();
    // Absolute symbolic links resolve correctly only from inside.
    let targets = inside("/usr/bin/realpath").args(&paths).run()?;
    for (path, target) in paths.iter().zip(targets.lines()) {
        files::hard_link(&root.join(&target[1..]), &tree.join(&path[1..]))?;
    }
    Ok(())
}
