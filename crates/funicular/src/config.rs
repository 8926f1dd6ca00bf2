//! `funicular.yaml`. Every key is optional, and a flag wins over its key.

use std::path::{Path, PathBuf};
use std::time::Duration;

use funicular_core::{Failure, Result};
use funicular_engine::Patience;
use serde::Deserialize;

const DEFAULT_FILE: &str = "funicular.yaml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    #[serde(deserialize_with = "one_or_many")]
    pub inventory: Vec<PathBuf>,
    #[serde(rename = "sshConfig")]
    pub ssh: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub binaries: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub accept: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub groups: Groups,
    #[serde(deserialize_with = "or_default")]
    timeouts: Timeouts,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Groups {
    #[serde(deserialize_with = "one_or_many")]
    pub control_plane: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub etcd: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub worker: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Timeouts {
    idle: Option<Timeout>,
    limit: Option<Timeout>,
    balancer: Option<Timeout>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Timeout(Duration);

impl Config {
    /// A file that was asked for must exist; the default one need not.
    pub fn load(asked: Option<&Path>) -> Result<Self> {
        let path = asked.unwrap_or(Path::new(DEFAULT_FILE));
        if asked.is_none() && !path.exists() {
            return Ok(Self::default());
        }
        let text = funicular_inventory::read_text(path).map_err(|error| {
            Failure::new(error.to_string()).remedy("Check the path given to --config.")
        })?;
        Self::parse(&text, path.parent().unwrap_or(Path::new("")))
            .map_err(|failure| failure.about(path.display()))
    }

    /// Relative paths start from `folder`.
    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let options = serde_saphyr::options! { with_snippet: false };
        let config: Option<Self> =
            serde_saphyr::from_str_with_options(text, options).map_err(|error| {
                Failure::new(error.to_string())
                    .remedy("Correct the file. Its keys are inventory, sshConfig, binaries, stateDir, accept, groups and timeouts.")
            })?;
        let mut config = config.unwrap_or_default();
        let resolve = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.join(path),
        };
        for path in config.inventory.iter_mut().chain(&mut config.ssh).chain(&mut config.state_dir)
        {
            *path = resolve(path);
        }
        if let Some(mirror) = config.binaries.as_mut().filter(|mirror| !mirror.contains("://")) {
            *mirror = resolve(Path::new(mirror)).display().to_string();
        }
        Ok(config)
    }

    pub fn balancer_delay(&self) -> Option<Duration> {
        self.timeouts.balancer.map(|timeout| timeout.0)
    }

    pub fn patience(&self) -> Patience {
        let usual = Patience::default();
        let idle = self.timeouts.idle.map_or(usual.idle, |timeout| timeout.0);
        Patience {
            idle,
            limit: self.timeouts.limit.map_or(usual.limit.max(idle), |timeout| timeout.0),
        }
    }
}

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let duration = text
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| Duration::try_from(signed).ok());
        let sensible = |duration: &Duration| {
            (Duration::from_secs(1)..=Duration::from_hours(168)).contains(duration)
        };
        duration
            .filter(sensible)
            .map(Self)
            .ok_or(format!("{text:?} is not a time from 1s to 168h, such as 90s, 5m or 2h"))
    }
}

/// A section whose lines are all commented out is null.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a text or a list of texts")]
    enum Given<T> {
        One(T),
        Many(Vec<T>),
    }
    Ok(match Option::deserialize(deserializer)? {
        Some(Given::One(one)) => vec![one],
        Some(Given::Many(many)) => many,
        None => Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, Path::new("site"))
    }

    #[test]
    fn paths_start_from_the_file_and_urls_stay_as_they_are() {
        let config =
            parse("inventory: hosts.ini\nsshConfig: /etc/ssh/x\nbinaries: mirror").unwrap();
        assert_eq!(config.inventory, [PathBuf::from("site/hosts.ini")]);
        assert_eq!(config.ssh, Some("/etc/ssh/x".into()));
        assert_eq!(config.binaries.as_deref(), Some("site/mirror"));
        assert_eq!(
            parse("binaries: http://m/k8s").unwrap().binaries.as_deref(),
            Some("http://m/k8s")
        );
    }

    #[test]
    fn an_empty_file_or_section_means_the_defaults() {
        for text in ["", "# nothing yet\n", "accept:\ngroups:\ntimeouts:\n"] {
            assert_eq!(parse(text).unwrap().patience().idle, Patience::default().idle, "{text:?}");
        }
    }

    #[test]
    fn a_long_idle_time_raises_the_limit_with_it() {
        assert_eq!(
            parse("timeouts: {idle: 2h}").unwrap().patience().limit,
            Duration::from_hours(2)
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, named) in [
            ("\nsshconfig: x", "sshconfig"),
            ("timeouts: {idle: 300}", "such as 90s"),
            ("timeouts: {idle: -5m}", "such as 90s"),
            ("inventory: {a: b}", "a text or a list"),
        ] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains(named), "{message}");
        }
    }
}
