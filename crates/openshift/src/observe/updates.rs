//! Adding to the updates that the cluster lists, from a file or an update service.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use funicular_core::{Failure, Minor, Result, Wanted};
use funicular_policy::{Address, Endpoint, Header, Secret};

use crate::channel;
use crate::snapshot::Snapshot;

const USUAL_SERVICE: &str = "https://api.openshift.com/api/upgrades_info/v1/graph";
const LARGEST_FILE: usize = 64 << 20;
/// More than have been released, so only a mistyped target is cut short.
const MOST_MINORS: usize = 30;

/// Each answer is kept, so that a release published during a run does not change its way.
#[derive(Default)]
pub struct Updates {
    /// A file or a URL that the operator has named.
    given: Option<String>,
    /// By channel; a file's has none.
    answers: RefCell<BTreeMap<String, String>>,
}

impl Updates {
    pub fn new(given: Option<String>) -> Self {
        Self { given, answers: RefCell::default() }
    }

    /// Unless a source was named, the cluster's own service is asked only if `may_ask`, and only
    /// for a target that the cluster does not list.
    pub async fn complete(
        &self,
        snapshot: &mut Snapshot,
        wanted: Wanted,
        channel: Option<&str>,
        may_ask: bool,
    ) -> Result<()> {
        let cluster = &snapshot.version;
        let known =
            cluster.offers.iter().map(|it| it.payload.version).chain([cluster.desired.version]);
        let mut known = known.chain(cluster.request.as_ref().and_then(|it| it.version));
        let is_listed = known.any(|it| wanted.admits(it)) && self.answers.borrow().is_empty();
        match self.given.as_deref() {
            Some(file) if !file.contains("://") => self.add_file(snapshot, file),
            Some(url) => self.add_service(snapshot, url, wanted.minor(), channel).await,
            None if may_ask && !is_listed && wanted.minor() >= cluster.desired.version.minor => {
                let url = cluster.upstream.clone().unwrap_or_else(|| USUAL_SERVICE.into());
                let added = self.add_service(snapshot, &url, wanted.minor(), channel).await;
                snapshot.graph_fault = added.err().map(|failure| failure.message);
                Ok(())
            }
            None => {
                let is_all = may_ask || is_listed || snapshot.graph.edges.len() > 1;
                snapshot.graph_fault = snapshot
                    .graph_fault
                    .take()
                    .or((!is_all).then(|| "only the cluster's own next hops were saved".into()));
                Ok(())
            }
        }
    }

    fn add_file(&self, snapshot: &mut Snapshot, file: &str) -> Result<()> {
        if self.answers.borrow().is_empty() {
            self.answers
                .borrow_mut()
                .insert(String::new(), funicular_files::read_text(Path::new(file), LARGEST_FILE)?);
        }
        self.add_answers(snapshot).map_err(|failure| failure.about(file))
    }

    async fn add_service(
        &self,
        snapshot: &mut Snapshot,
        url: &str,
        target: Minor,
        channel: Option<&str>,
    ) -> Result<()> {
        let address: Address =
            url.parse().map_err(|why| Failure::new(format!("the update service: {why}")))?;
        let json = Header::new("accept", Secret::Value("application/json".into()));
        let service = Endpoint::new(address.clone(), json.into_iter().collect(), None);
        let kind = channel.or(snapshot.version.channel.as_deref()).unwrap_or(channel::USUAL);
        let minors =
            std::iter::successors(Some(snapshot.version.completed().minor), |it| Some(it.next()));
        let minors = minors
            .take_while(|it| it.0 == target.0 && *it < target)
            .take(MOST_MINORS)
            .chain([target]);
        let minors = minors.chain([snapshot.version.completed().minor]);
        for name in minors.map(|minor| channel::for_minor(kind, minor)).collect::<BTreeSet<_>>() {
            if !self.answers.borrow().contains_key(&name) {
                let answer = service
                    .fetch("", &[("channel", &name), ("arch", &architecture(snapshot))])
                    .await;
                let answer = answer.map_err(|failure| {
                    failure.remedy(
                        "Save the graph on a machine that can, and pass the file with --graph.",
                    )
                })?;
                self.answers.borrow_mut().insert(name, answer);
            }
        }
        self.add_answers(snapshot).map_err(|failure| failure.about(address))
    }

    fn add_answers(&self, snapshot: &mut Snapshot) -> Result<()> {
        let architecture = architecture(snapshot);
        for json in self.answers.borrow().values() {
            snapshot.graph.add_json(json, &architecture).map_err(|failure| {
                failure.remedy("Name an update service, or a file of its answer.")
            })?;
        }
        // The cluster's word on a release comes last, as it knows its own architecture best.
        snapshot.graph.add_offers(&snapshot.version);
        Ok(())
    }
}

fn architecture(snapshot: &Snapshot) -> String {
    let mut all: BTreeSet<_> =
        snapshot.machines().filter_map(|it| it.labels.get("kubernetes.io/arch")).collect();
    let is_multi = snapshot.version.is_multi_arch || all.len() > 1;
    if is_multi { "multi" } else { all.pop_first().map_or("amd64", String::as_str) }.to_owned()
}
