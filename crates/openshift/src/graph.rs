//! The update graph, and the risks on its edges.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{Failure, Result, Version};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::snapshot::{ClusterVersion, Offer};
use funicular_core::fields::{items, prose, version, word};

const CHANNELS: &str = "io.openshift.upgrades.graph.release.channels";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    pub releases: BTreeMap<Version, Release>,
    /// From, to, and the places of the edge's risks. Every edge leads to a newer version.
    pub edges: BTreeMap<Version, BTreeMap<Version, BTreeSet<usize>>>,
    pub risks: Vec<Risk>,
    /// Its source says which channels releases are in, so one that names none is in none.
    pub has_channels: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    pub image: String,
    /// Empty if the graph does not say.
    pub channels: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Risk {
    pub name: String,
    pub message: String,
    pub url: String,
    pub rules: Vec<Matching>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matching {
    Always,
    Promql(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    Clear,
    Exposed,
    /// And why.
    Unknown(String),
}

/// By query, because one risk's name can have other rules on other edges.
pub type Exposures = BTreeMap<String, Exposure>;

impl Risk {
    /// Rules of a type that is not known are passed over, as the cluster does.
    pub fn read(risk: &Value) -> Self {
        let rule = |it: &Value| match it["type"].as_str()? {
            "Always" => Some(Matching::Always),
            "PromQL" => Some(Matching::Promql(word(&it["promql"]["promql"]))),
            _ => None,
        };
        Self {
            name: prose(&risk["name"]),
            message: prose(&risk["message"]),
            url: prose(&risk["url"]),
            rules: items(&risk["matchingRules"]).iter().filter_map(rule).collect(),
        }
    }

    /// The id of its finding.
    pub fn id(&self) -> String {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
        "risk-".chars().chain(self.name.chars().filter(is_plain)).collect()
    }

    pub fn queries(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().filter_map(|rule| match rule {
            Matching::Promql(query) => Some(query),
            Matching::Always => None,
        })
    }

    /// The first rule that can be evaluated decides.
    pub fn exposure(&self, known: &Exposures) -> Exposure {
        let mut last = Exposure::Unknown("the cluster's metrics were not asked".into());
        for rule in &self.rules {
            match rule {
                Matching::Always => return Exposure::Exposed,
                Matching::Promql(query) => match known.get(query) {
                    Some(unknown @ Exposure::Unknown(_)) => last = unknown.clone(),
                    Some(decided) => return decided.clone(),
                    None => {}
                },
            }
        }
        last
    }
}

/// What the cluster's operator has worked out. Its message quotes each risk that is not clear.
pub fn exposures_in(offers: &[Offer]) -> Exposures {
    let mut known = Exposures::new();
    for Offer { risks, recommended, .. } in offers {
        let is_quoted = |risk: &Risk| recommended.message.contains(&risk.message);
        let is_whole = risks.iter().any(is_quoted) && !recommended.message.ends_with('…');
        for risk in risks {
            let failed =
                recommended.message.contains(&format!("Exposure to {} is unknown", risk.name));
            let exposure = match recommended.status {
                Some(true) => Exposure::Clear,
                Some(false) if !failed && (is_quoted(risk) || risks.len() == 1) => {
                    Exposure::Exposed
                }
                _ if !failed && !is_quoted(risk) && is_whole => Exposure::Clear,
                _ => continue,
            };
            if let Some(query) = risk.queries().next() {
                let slot = known.entry(query.clone()).or_insert(Exposure::Clear);
                if exposure == Exposure::Exposed {
                    *slot = exposure;
                }
            }
        }
    }
    known
}

impl Graph {
    /// Adds an update service's answer. Of one that mixes architectures, only `architecture` counts.
    pub fn add_json(&mut self, json: &str, architecture: &str) -> Result<()> {
        let graph: Value = serde_json::from_str(json)
            .map_err(|error| Failure::new(format!("it is not JSON: {error}")))?;
        if !graph["nodes"].is_array() || graph.get("edges").is_none() {
            return Err(Failure::new("it is not an update graph: it lacks `nodes` or `edges`"));
        }
        let ours = |name: &Value| {
            let is_ours =
                name.as_str()?.split_once('+').is_none_or(|(_, built)| built == architecture);
            version(name).filter(|_| is_ours)
        };
        let nodes = items(&graph["nodes"]);
        for (version, node) in nodes.iter().filter_map(|node| Some((ours(&node["version"])?, node)))
        {
            let release = self.releases.entry(version).or_default();
            release.image = word(&node["payload"]);
            let channels = word(&node["metadata"][CHANNELS]);
            self.has_channels |= !channels.is_empty();
            release
                .channels
                .extend(channels.split(',').filter(|it| !it.is_empty()).map(str::to_owned));
        }
        for edge in items(&graph["edges"]) {
            let node = |end: usize| nodes.get(usize::try_from(edge[end].as_u64()?).ok()?);
            let (from, to) = node(0)
                .zip(node(1))
                .ok_or_else(|| Failure::new("an edge names a node that it lacks"))?;
            self.connect(ours(&from["version"]), ours(&to["version"]), &[]);
        }
        for group in items(&graph["conditionalEdges"]) {
            let risks: Vec<_> =
                items(&group["risks"]).iter().map(|it| self.place(Risk::read(it))).collect();
            for edge in items(&group["edges"]) {
                self.connect(ours(&edge["from"]), ours(&edge["to"]), &risks);
            }
        }
        Ok(())
    }

    /// Adds the edges that the cluster lists.
    pub fn add_offers(&mut self, cluster: &ClusterVersion) {
        for Offer { payload, channels, risks, .. } in &cluster.offers {
            let release = self.releases.entry(payload.version).or_default();
            release.image.clone_from(&payload.image);
            release.channels.extend(channels.iter().cloned());
            let risks: Vec<_> = risks.iter().map(|risk| self.place(risk.clone())).collect();
            self.connect(Some(cluster.desired.version), Some(payload.version), &risks);
        }
    }

    fn place(&mut self, risk: Risk) -> usize {
        self.risks.iter().position(|known| *known == risk).unwrap_or_else(|| {
            self.risks.push(risk);
            self.risks.len() - 1
        })
    }

    fn connect(&mut self, from: Option<Version>, to: Option<Version>, risks: &[usize]) {
        if let Some((from, to)) =
            from.zip(to).filter(|(from, to)| from < to && self.releases.contains_key(to))
        {
            self.edges.entry(from).or_default().entry(to).or_default().extend(risks);
        }
    }

    pub fn risks_of(&self, from: Version, to: Version) -> impl Iterator<Item = &Risk> {
        let places = self.edges.get(&from).and_then(|edges| edges.get(&to));
        places.into_iter().flatten().filter_map(|&place| self.risks.get(place))
    }
}
