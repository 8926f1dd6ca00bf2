//! `funicular.yaml`. Every key is optional, and a flag wins over its key.
//!
//! The types whose names end in `Keys` mirror the file, and their comments are its schema's
//! descriptions.

mod embedded;
mod file;
pub mod fleet;
mod gates;
mod hooks;
mod openshift;
mod operators;
mod pools;
mod probes;
mod releases;
mod shape;
mod values;
mod windows;

use std::path::{Path, PathBuf};
use std::time::Duration;

use funicular_core::{Knowledge, Pool, Result, TurnAway};
use funicular_files::mistake::yaml;
use funicular_files::read_text;
use funicular_policy::Policy;

use crate::file::FileKeys;
pub use crate::openshift::OpenShift;
pub use crate::operators::Operators;
pub use crate::releases::Releases;
use crate::values::Folder;

const DEFAULT_FILES: [&str; 2] = ["funicular.yaml", "funicular.yml"];
const LARGEST_FILE: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    pub inventory: Vec<PathBuf>,
    pub ssh: Option<PathBuf>,
    pub ssh_user: Option<String>,
    pub knowledge: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub binaries: Option<String>,
    pub accept: Vec<String>,
    pub groups: Groups,
    pub timeouts: Timeouts,
    /// In the file's order. [`Pool::REST`] is among them only if the file has it.
    pub pools: Vec<Pool>,
    pub policy: Policy,
    pub turn_away: Option<TurnAway>,
    pub pause_for_handover: bool,
    pub wait_for_workloads: bool,
    pub steer: bool,
    pub openshift: OpenShift,
    pub operators: Operators,
    pub releases: Releases,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups {
    pub control_plane: Vec<String>,
    pub etcd: Vec<String>,
    pub worker: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub idle: Option<Duration>,
    pub limit: Option<Duration>,
    pub balancer: Option<Duration>,
}

impl Config {
    /// A file that was asked for must exist; the default one need not.
    pub fn load(asked: Option<&Path>) -> Result<Self> {
        let usual = || DEFAULT_FILES.map(Path::new).into_iter().find(|path| path.exists());
        let Some(path) = asked.or_else(usual) else { return Ok(Self::default()) };
        let text = read_text(path, LARGEST_FILE)?;
        Self::parse(&text, path)
    }

    /// Errors name `path`, and relative paths start from its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let folder = Folder(path.parent().unwrap_or(Path::new("")));
        let config = yaml::<FileKeys>(text).and_then(|keys| keys.into_config(folder));
        config.map_err(|mistake| mistake.in_file(path, "`funicular schema` describes every key"))
    }
}

/// A file of tables to add to the built-in ones.
pub fn read_knowledge(path: &Path) -> Result<Knowledge> {
    let knowledge = yaml(&read_text(path, LARGEST_FILE)?);
    knowledge
        .map_err(|mistake| mistake.in_file(path, "`funicular knowledge` prints the built-in one"))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            inventory: Vec::new(),
            ssh: None,
            ssh_user: None,
            knowledge: Vec::new(),
            state_dir: None,
            binaries: None,
            accept: Vec::new(),
            groups: Groups::default(),
            timeouts: Timeouts::default(),
            pools: Vec::new(),
            policy: Policy::default(),
            turn_away: None,
            pause_for_handover: true,
            wait_for_workloads: true,
            steer: true,
            openshift: OpenShift::default(),
            operators: Operators::default(),
            releases: Releases::default(),
        }
    }
}

/// The file's JSON Schema, derived from the types that read it.
pub fn schema() -> serde_json::Value {
    let generator = schemars::generate::SchemaSettings::draft2020_12().into_generator();
    generator.into_root_schema_for::<FileKeys>().to_value()
}
