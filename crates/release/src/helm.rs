//! Running the real Helm, apart from whatever this machine's user has set it up for.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use funicular_core::{Failure, HelmRelease, ObjectName, Result, fields, text};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::Blob;

pub struct Helm {
    program: PathBuf,
}

/// It has no `Debug`, because its values may hold secrets.
#[derive(Clone)]
pub struct Chart {
    pub release: HelmRelease,
    /// What it made when it was rendered without a cluster, but for its hooks.
    pub objects: Vec<ObjectName>,
    /// By their paths, all of which start with `top`.
    pub(crate) files: Vec<(String, Blob)>,
    pub(crate) top: String,
    pub(crate) values: Value,
}

impl Chart {
    /// The objects of a rendered chart that outlast its hooks. `None` if it cannot be read.
    pub fn objects_in(rendered: &str, namespace: &str) -> Option<Vec<ObjectName>> {
        let within = |object: &Value| {
            let name = ObjectName::of(object);
            if name.namespace.is_empty() {
                ObjectName { namespace: namespace.to_owned(), ..name }
            } else {
                name
            }
        };
        let objects = crate::render::objects::parse(rendered).ok()?;
        Some(
            objects
                .iter()
                .filter(|it| fields::annotation(it, "helm.sh/hook").is_null())
                .map(within)
                .collect(),
        )
    }
}

impl Helm {
    pub fn new(program: Option<PathBuf>) -> Self {
        Self { program: program.unwrap_or_else(|| "helm".into()) }
    }

    pub async fn major_version(&self) -> Result<u32> {
        let said = self.run(&["version", "--short"], None, None, Duration::from_mins(1)).await?;
        let major =
            said.trim_start_matches('v').split('.').next().and_then(|major| major.parse().ok());
        major.filter(|&major| major >= 3).ok_or_else(|| {
            Failure::new(format!("{} is not Helm 3 or later", self.program.display()))
                .remedy("Install a newer one, or set `releases.helm`.")
        })
    }

    /// Returns what it prints. A `chart` is its last argument, and `server` is a URL that needs no login.
    pub async fn run(
        &self,
        arguments: &[&str],
        chart: Option<&Chart>,
        server: Option<&str>,
        limit: Duration,
    ) -> Result<String> {
        let cannot = |error: io::Error| {
            Failure::cannot(format!("run {}", self.program.display()), &error)
                .remedy("Install Helm, or name it in `releases.helm`.")
        };
        let home = funicular_files::private_folder().map_err(cannot)?;
        let mut command = tokio::process::Command::new(&self.program);
        command.args(arguments).env_clear().env("HOME", home.path()).env("KUBECONFIG", "/dev/null");
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Without a server, a client of Kubernetes tries one on localhost.
        command.env("HELM_KUBEAPISERVER", server.unwrap_or("http://127.0.0.1:0"));
        let mut values = String::new();
        if let Some(chart) = chart {
            for (name, blob) in &chart.files {
                let file = home.path().join(name);
                std::fs::create_dir_all(file.parent().unwrap_or(home.path())).map_err(cannot)?;
                std::fs::write(file, blob.to_vec().map_err(cannot)?).map_err(cannot)?;
            }
            command.arg(home.path().join(&chart.top));
            // On standard input, they are in no file and no process list.
            command.args(["--values", "-", "--namespace", &chart.release.namespace]);
            values = chart.values.to_string();
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C does not stop it half-way.
        let mut child = command.process_group(0).kill_on_drop(true).spawn().map_err(cannot)?;
        let input = child.stdin.take();
        let send = async {
            if let Some(mut input) = input {
                let _ = input.write_all(values.as_bytes()).await;
            }
        };
        let verb = arguments.first().copied().unwrap_or_default();
        let ended =
            tokio::time::timeout(limit, async { tokio::join!(send, child.wait_with_output()).1 })
                .await;
        let late =
            |_| Failure::new(format!("helm {verb} has not ended after {}", text::duration(limit)));
        let output = ended.map_err(late)?.map_err(cannot)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr)
            .replace(&format!("{}/", home.path().display()), "");
        let said = server.map_or(said.clone(), |server| said.replace(server, ""));
        let cause = said.split_once("Error: ").map_or(said.as_str(), |(_, cause)| cause);
        let cause = cause
            .split("Use --debug")
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Err(Failure::new(format!(
            "helm {verb} failed: {}",
            text::shorten(without_secrets(&cause), 600)
        )))
    }
}

/// The API quotes what it refuses, so the words about a Secret end where that would begin.
fn without_secrets(cause: &str) -> &str {
    let quotes = ["Invalid value", ", got ", "cannot be handled"];
    let end = quotes.iter().filter_map(|it| Some(cause.find(it)? + it.len())).min();
    end.filter(|_| cause.contains("Secret")).map_or(cause, |end| &cause[..end])
}
