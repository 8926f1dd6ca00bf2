//! What `--from` names: a saved snapshot, an OpenShift cluster's capture, or files of objects.

use std::fmt;
use std::fs::{self, OpenOptions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use funicular_cluster::{Documents, Objects};
use funicular_core::{Failure, Release, Result, Scope, Version};
use funicular_openshift::Capture;
use funicular_operators::State;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;
const MARK: &str = r#""funicularSnapshot""#;
const LARGEST_FILE: usize = 512 << 20;
const MOST_FILES: usize = 100_000;
/// Below the kernel's own limit on symbolic links, so that a loop is reported and not cut short.
const DEEPEST_FOLDER: usize = 16;

/// All that was observed of one cluster.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen {
    Api {
        version: Option<Version>,
        objects: Box<Objects>,
        #[serde(default, skip_serializing_if = "funicular_addons::Snapshot::is_empty")]
        addons: Box<funicular_addons::Snapshot>,
    },
    Kubeadm {
        staged: Option<Staged>,
        snapshot: Box<funicular_kubeadm::Snapshot>,
        #[serde(default, skip_serializing_if = "funicular_addons::Snapshot::is_empty")]
        addons: Box<funicular_addons::Snapshot>,
    },
    #[serde(rename = "openshift")]
    OpenShift { snapshot: Box<funicular_openshift::Snapshot> },
}

/// The upgrade that a snapshot was staged for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub release: Release,
    pub scope: Scope,
    pub via: Vec<Version>,
}

/// As the flags that ask for it.
impl fmt::Display for Staged {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.release.contents {
            Some(contents) => write!(f, "the release {}", contents.name)?,
            None => write!(f, "--to {}", self.release.version)?,
        }
        self.via.iter().try_for_each(|via| write!(f, " --via {via}"))?;
        self.release.etcd.iter().try_for_each(|tag| write!(f, " --etcd-version {tag}"))?;
        f.write_str(match self.scope {
            Scope::Everything => "",
            Scope::ControlPlane => " --only control-plane",
            Scope::Nodes => " --only nodes",
            Scope::Kubelets => " --only kubelets",
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Saved<S, O> {
    #[serde(rename = "funicularSnapshot")]
    format: u64,
    seen: S,
    operators: Option<O>,
}

pub enum Offline {
    Snapshot(Seen, Box<State>),
    Objects(Documents),
    OpenShift(Capture),
}

pub fn read(path: &Path) -> Result<Offline> {
    let is_archive = funicular_files::is_archive(path);
    if is_archive || Capture::has_layout(path) {
        let capture = Capture::read(path)?;
        if capture.is_openshift() {
            return Ok(Offline::OpenShift(capture));
        } else if is_archive {
            return Err(Failure::new(format!(
                "{} is no must-gather, inspect or Insights archive with a ClusterVersion",
                path.display()
            ))
            .remedy(
                "Take one with `oc adm must-gather`. Unpack other files, and name their folder.",
            ));
        }
    }
    let mut files = Vec::new();
    if path.is_dir() {
        find(path, 0, &mut files)?;
    } else if path == Path::new("-") {
        files.push("/dev/stdin".into());
    } else {
        files.push(path.to_owned());
    }
    let mut loose = Capture::default();
    for file in &files {
        let text = funicular_files::read_text(file, LARGEST_FILE)?;
        if !text.contains(MARK) {
            loose.add_loose(&file.display().to_string(), &text)?;
        } else if files.len() == 1 {
            return snapshot(file, &text);
        }
    }
    if loose.is_openshift() {
        return Ok(Offline::OpenShift(loose));
    }
    if loose.documents.is_empty() {
        return Err(Failure::new(format!("{} holds no Kubernetes objects", path.display())).remedy(
            "Name an archive itself, one file of `funicular snapshot`, or YAML or JSON such as `kubectl get nodes,pods,pdb -A -o yaml` prints.",
        ));
    }
    Ok(Offline::Objects(loose.documents))
}

fn snapshot(file: &Path, text: &str) -> Result<Offline> {
    let damaged = |error: serde_json::Error| {
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        Failure::new(format!(
            "{}:{}: the snapshot is damaged: {cause}",
            file.display(),
            error.line()
        ))
        .remedy("Take it again with `funicular snapshot`.")
    };
    let Saved::<IgnoredAny, IgnoredAny> { format, .. } =
        serde_json::from_str(text).map_err(damaged)?;
    if format != FORMAT {
        return Err(Failure::new(format!(
            "{}: snapshots of format {format} are not known; {FORMAT} is",
            file.display()
        ))
        .remedy("Read it with the funicular that took it, or a newer one."));
    }
    let Saved { seen, operators, .. } = serde_json::from_str(text).map_err(damaged)?;
    Ok(Offline::Snapshot(seen, operators.unwrap_or_default()))
}

/// The YAML and JSON files beneath a folder, in order of name.
fn find(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let unreadable = |error| {
        Failure::cannot(format!("read {}", folder.display()), &error)
            .remedy("Check its permissions.")
    };
    let entries =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
    entries.retain(|path| {
        path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    entries.sort();
    for path in entries {
        if depth == DEEPEST_FOLDER || files.len() == MOST_FILES {
            let limits = format!("{MOST_FILES} files, {DEEPEST_FOLDER} folders deep");
            return Err(Failure::new(format!("{}: exceeds the limit of {limits}", path.display()))
                .remedy("Look for a loop of links, or name a smaller folder."));
        }
        let is_listed = |ending: &std::ffi::OsStr| {
            ["yaml", "yml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it))
        };
        if path.is_dir() {
            find(&path, depth + 1, files)?;
        } else if path.is_file() && path.extension().is_some_and(is_listed) {
            files.push(path);
        }
    }
    Ok(())
}

/// An earlier file of that name stays whole until the new one is.
pub fn write(path: &Path, seen: &Seen, operators: Option<&State>) -> Result<()> {
    let write = |file: fs::File| {
        let mut file = BufWriter::new(file);
        serde_json::to_writer_pretty(&mut file, &Saved { format: FORMAT, seen, operators })?;
        writeln!(file).and_then(|()| file.flush())
    };
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    let written = if path.exists() && !path.is_file() {
        options.open(path).and_then(write)
    } else {
        let partial = path.with_added_extension(format!("{}.part", std::process::id()));
        let written = options
            .create_new(true)
            .open(&partial)
            .and_then(write)
            .and_then(|()| fs::rename(&partial, path));
        written.inspect_err(|_| drop(fs::remove_file(&partial)))
    };
    written.map_err(|error| {
        Failure::cannot(format!("write {}", path.display()), &error).remedy("Pass another --out.")
    })
}
