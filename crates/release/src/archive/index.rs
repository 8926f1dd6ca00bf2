//! `contents.json`: the list of a packed release's parts, which is what its signature is over.

use std::collections::BTreeMap;

use funicular_core::{Failure, Finding, Image, Problem, text};
use funicular_oci::Saved;
use serde::{Deserialize, Serialize};

use super::parts::{BLOBS, Parts, Refusal};
use super::stamp;
use crate::rules::ALTERED;

pub const FILE: &str = "contents.json";
pub const SIGNATURE: &str = "contents.json.minisig";
/// For `sha256sum -c`. It also shows damage to the two above, where no key would.
pub const SUMS: &str = "SHA256SUMS";
pub const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    pub funicular_release: u32,
    pub version: String,
    /// Checksums, by path.
    pub parts: BTreeMap<String, String>,
    /// Checksums of parts under `blobs/`, by `VERSION/ARCH/NAME`.
    pub binaries: BTreeMap<String, String>,
    pub images: BTreeMap<Image, Saved>,
}

pub fn altered(part: &str, how: &str) -> Finding {
    let remedy = "Do not use this release. Fetch it again, or pack it again from its source.";
    ALTERED.found(Problem::new(part, how, remedy))
}

pub fn sums(parts: &Parts) -> String {
    text::lines(
        parts
            .iter()
            .filter(|(name, _)| *name != SUMS)
            .map(|(name, part)| format!("{}  {name}", part.sha256)),
    )
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let format = serde_json::from_slice::<serde_json::Value>(bytes).unwrap_or_default();
        match format["funicularRelease"].as_u64() {
            Some(newer) if newer > FORMAT.into() => Err(Failure::new(format!(
                "the release is packed in format {newer}, and only {FORMAT} is known"
            ))
            .remedy("Use a newer funicular.")
            .into()),
            _ => {
                serde_json::from_slice(bytes).map_err(|_| altered(FILE, "it cannot be read").into())
            }
        }
    }

    /// Every way in which `parts` are not what it lists.
    pub fn differences(&self, parts: &Parts) -> Vec<Finding> {
        let is_listed =
            |name: &str| self.parts.contains_key(name) || [FILE, SIGNATURE, SUMS].contains(&name);
        let foreign =
            |name: &str| stamp::foreign(name, &parts.get(name)?.text().ok()?, &self.version);
        let listed = self.parts.iter().filter_map(|(name, sha256)| match parts.get(name) {
            None => Some((name, "it is missing")),
            Some(part) => {
                (part.sha256 != *sha256).then_some((name, "its checksum is not the listed one"))
            }
        });
        let added =
            parts.keys().filter(|name| !is_listed(name)).map(|name| (name, "it is not listed"));
        let mut findings: Vec<_> = listed
            .chain(added)
            .map(|(name, how)| foreign(name).unwrap_or_else(|| altered(name, how)))
            .collect();

        let images = self
            .images
            .values()
            .flat_map(|image| image.blobs.values().flatten().chain([&image.sha256]));
        let mut needed =
            self.binaries.values().chain(images).map(|sha256| (format!("{BLOBS}{sha256}"), sha256));
        if let Some((name, _)) = needed.find(|(name, sha256)| self.parts.get(name) != Some(sha256))
        {
            findings.push(altered(&name, "it is needed, and not listed"));
        }
        // A signature may have been added since, by the `minisign` program.
        let mut unsigned = parts.clone();
        unsigned.remove(SIGNATURE);
        let is_right = |listed: Vec<u8>| {
            [parts, &unsigned].into_iter().any(|it| listed == sums(it).as_bytes())
        };
        let has_right_sums = parts.get(SUMS).is_none_or(|it| it.blob.to_vec().is_ok_and(is_right));
        if findings.is_empty() && !has_right_sums {
            findings.push(altered(SUMS, "it does not match the release's files"));
        }
        findings
    }
}
