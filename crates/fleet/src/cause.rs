//! Findings that are alike across clusters.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;

use funicular_core::{Finding, text};
use serde::{Deserialize, Serialize};

use crate::{Record, gist};

/// Families of findings whose subject is a part of the platform, and no name that an owner chose.
const OF_PARTS: [&str; 2] = ["operator-", "alert-"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// The same for the same trouble on any cluster.
    pub key: String,
    #[serde(flatten)]
    pub finding: Finding,
}

/// One cause, as the first of its clusters has it.
#[derive(Debug, Serialize)]
pub struct Group<'a> {
    #[serde(flatten)]
    pub cause: &'a Cause,
    pub clusters: Vec<&'a str>,
}

impl Cause {
    pub fn new(member: &str, finding: Finding) -> Self {
        let Finding { id, subject, message, .. } = &finding;
        let names: Vec<_> = subject.split('/').chain(member.split('/')).collect();
        let part = if OF_PARTS.iter().any(|it| id.starts_with(it)) { subject.as_str() } else { "" };
        let essence = [id.as_str(), finding.standing(), part, &gist(message, &names)].join("\n");
        Self { key: text::sha256(essence.as_bytes())[..8].to_owned(), finding }
    }

    /// Without consequences, and each cause once.
    pub fn roots(member: &str, findings: Vec<Finding>) -> Vec<Self> {
        let mut keys = HashSet::new();
        let roots = findings.into_iter().filter(|it| it.caused_by.is_none());
        roots.map(|it| Self::new(member, it)).filter(|it| keys.insert(it.key.clone())).collect()
    }

    /// By its key, or by its finding's id.
    pub fn is_called(&self, name: &str) -> bool {
        self.key == name || self.id == name
    }
}

impl Deref for Cause {
    type Target = Finding;

    fn deref(&self) -> &Finding {
        &self.finding
    }
}

impl<'a> Group<'a> {
    /// The gravest first, and among equals the most common.
    pub fn all(records: impl IntoIterator<Item = &'a Record>) -> Vec<Self> {
        let mut by_key = BTreeMap::new();
        for record in records {
            for cause in &record.causes {
                let group =
                    by_key.entry(&cause.key).or_insert(Self { cause, clusters: Vec::new() });
                group.clusters.push(&record.name);
            }
        }
        let mut groups: Vec<_> = by_key.into_values().collect();
        groups.sort_by_key(|it| {
            (!it.cause.stands_in_the_way(), it.cause.severity, Reverse(it.clusters.len()))
        });
        groups
    }

    /// Such as "cause 9fa03571, as on berlin", since names and numbers differ on the others.
    pub fn caption(&self) -> String {
        match self.clusters[..] {
            [first, _, ..] => format!("cause {}, as on {first}", self.cause.key),
            _ => format!("cause {}", self.cause.key),
        }
    }
}
