//! Members that are files: the kubeconfigs beneath a folder, or its saved clusters.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use funicular_core::{Failure, Result};

/// A loop of links ends here.
const DEEPEST: usize = 8;
const LARGEST_KUBECONFIG: usize = 4 << 20;
/// Parts of a path that say what the file is, and not whose.
const GENERIC: [&str; 6] = ["kubeconfig", "config", "admin", "auth", ".kube", ""];
const ENDINGS: [&str; 9] = [
    ".yaml",
    ".yml",
    ".json",
    ".conf",
    ".config",
    ".kubeconfig",
    "-kubeconfig",
    "_kubeconfig",
    "-admin",
];
const SAVED: [&str; 8] = [".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar", ".json", ".yaml", ".yml"];

/// Each with a name made from its path.
pub fn kubeconfigs(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    find(folder, 0, &mut files)?;
    let relative =
        |file: &Path| file.strip_prefix(folder).unwrap_or(file).to_string_lossy().into_owned();
    let names = files.into_iter().map(|file| (short_name(&relative(&file)), relative(&file), file));
    Ok(distinct(names.collect()))
}

/// Each sub-folder, archive and file of objects.
pub fn saved(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let named = entries(folder)?.into_iter().filter_map(|path| {
        let whole = path.file_name()?.to_string_lossy().into_owned();
        let short = if path.is_dir() {
            &whole
        } else {
            SAVED.iter().find_map(|it| whole.strip_suffix(it))?
        };
        Some((short.to_owned(), whole, path))
    });
    Ok(distinct(named.collect()))
}

/// The short name, unless it is empty or another's too.
fn distinct(named: Vec<(String, String, PathBuf)>) -> Vec<(String, PathBuf)> {
    let mut uses = HashMap::new();
    for (short, ..) in &named {
        *uses.entry(short.clone()).or_insert(0) += 1;
    }
    let choose = |(short, whole, path): (String, _, _)| {
        (if short.is_empty() || uses[&short] > 1 { whole } else { short }, path)
    };
    named.into_iter().map(choose).collect()
}

fn short_name(path: &str) -> String {
    let stem = ENDINGS.iter().fold(path, |path, ending| path.strip_suffix(ending).unwrap_or(path));
    let mut parts: Vec<_> = stem.split('/').collect();
    while parts.pop_if(|part| GENERIC.contains(part)).is_some() {}
    parts.join("/")
}

fn find(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    for path in entries(folder)? {
        if !path.is_dir() {
            files.extend(is_kubeconfig(&path, depth == 0).then_some(path));
        } else if depth < DEEPEST {
            let before = files.len();
            find(&path, depth + 1, files)?;
            // A site whose kubeconfig is missing must be reported, and not missed.
            files.extend((depth == 0 && files.len() == before).then(|| path.join("kubeconfig")));
        } else {
            return Err(Failure::new(format!("{} is over {DEEPEST} folders deep", path.display()))
                .remedy("Look for a loop of links, or name a smaller folder."));
        }
    }
    Ok(())
}

/// One that only its name gives away counts too, so that a broken one is reported and not missed.
fn is_kubeconfig(path: &Path, is_at_top: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_leftover = ["~", ".bak", ".old", ".orig", ".lock"].iter().any(|it| name.ends_with(it));
    let is_special = path.metadata().is_ok_and(|it| !it.is_file());
    let reads_as_one = || {
        let text = funicular_files::read_text(path, LARGEST_KUBECONFIG).unwrap_or_default();
        let has = |key: &str| {
            text.contains(&format!("\"{key}\""))
                || text.lines().any(|it| it.starts_with(&format!("{key}:")))
        };
        let is_cut_short =
            (text.trim().is_empty() || has("clusters") || text.contains("certificate-authority"))
                && ENDINGS.iter().any(|it| name.ends_with(it));
        (has("clusters") && has("contexts")) || (is_at_top && is_cut_short)
    };
    !is_leftover
        && !is_special
        && (name.ends_with("kubeconfig") || name.starts_with("kubeconfig") || reads_as_one())
}

/// In order of name, without the hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| {
        Failure::cannot(format!("read the folder {}", folder.display()), &error)
            .remedy("Name a folder with one entry for each cluster, and check its permissions.")
    })?;
    entries.retain(|it| {
        it.file_name()
            .is_some_and(|name| name == ".kube" || !name.as_encoded_bytes().starts_with(b"."))
    });
    entries.sort();
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_named_after_what_sets_its_path_apart() {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("sno00423/kubeconfig", ""),
            ("sno00423/kubeconfig.bak", ""),
            ("sno00423/kubeadmin-password", "secret"),
            ("sno00423/install-config.yaml", "clusters: []"),
            ("east/a/auth/kubeconfig", ""),
            ("b.yaml", "clusters:\ncontexts:\n"),
            ("c-admin-kubeconfig", ""),
            ("d/.kube/config", r#"{"clusters": [], "contexts": []}"#),
            ("e/kubeconfig", ""),
            ("e/auth/kubeconfig", ""),
            (".git/kubeconfig", ""),
            ("empty.yaml", ""),
            ("fleet.yaml", "members: []"),
            ("half.yaml", "clusters:\n- cluster:"),
            ("lost/notes", ""),
        ] {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let names: Vec<_> =
            kubeconfigs(folder.path()).unwrap().into_iter().map(|it| it.0).collect();
        assert_eq!(
            names,
            [
                "b",
                "c",
                "d",
                "e/auth/kubeconfig",
                "e/kubeconfig",
                "east/a",
                "empty",
                "half",
                "lost",
                "sno00423"
            ]
        );
    }
}
