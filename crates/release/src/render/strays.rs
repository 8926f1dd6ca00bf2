//! Parts that nothing would use, or that must not be shipped. Passing over a misnamed folder would
//! prune all that it holds.

use std::collections::BTreeMap;

use super::Rendering;
use crate::archive::{index, parts};

const LARGEST_KEY: u64 = 1024;

impl Rendering<'_> {
    pub(super) fn strays(&mut self) {
        let charts: Vec<_> =
            self.definition.charts.iter().map(|(name, keys)| keys.place(name)).collect();
        let mut faults = BTreeMap::new();
        for (name, part) in self.parts {
            let mut folders = name.split('/');
            let (top, second) =
                (folders.next().unwrap_or_default(), folders.next().unwrap_or_default());
            let is_of = |chart: &String| name == chart || name.starts_with(&format!("{chart}/"));
            let is_key = |text: String| {
                text.lines().next().is_some_and(|it| {
                    it.starts_with("untrusted comment:") && it.ends_with("secret key")
                })
            };
            if let Some(meant) = parts::meant(top).filter(|&it| it != top) {
                faults.insert(
                    top.to_owned(),
                    (
                        "nothing reads it under this name or in this place",
                        format!("Move it to {meant}."),
                    ),
                );
            } else if top == "charts" && !second.starts_with("README") && !charts.iter().any(is_of)
            {
                let remedy = "Give it an entry, with a `namespace`, under `charts` in release.yaml, or take it out.";
                faults
                    .insert(format!("{top}/{second}"), ("no cluster would get it", remedy.into()));
            } else if part.blob.size() <= LARGEST_KEY
                && name != index::SIGNATURE
                && part.text().is_ok_and(is_key)
            {
                faults.insert(
                    name.clone(),
                    ("it is a secret signing key", "Keep it outside the release.".into()),
                );
            }
        }
        for (place, (message, remedy)) in faults {
            self.invalid(&place, message, &remedy);
        }
    }
}
