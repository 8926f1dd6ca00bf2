//! One member's journal, in the hub's API.
//!
//! Every write replaces the head as it was read, so one by a replica that has been taken over fails.
//! A head that has grown is first copied to a page, which then never changes.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::call;
use funicular_core::{Event, Failure, Result};
use funicular_engine::{Journal, Run};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::api::{DeleteParams, PostParams};
use tokio::time::sleep;

use crate::Hub;
use crate::resources::{FleetMember, JournalSpec, MemberJournal, full_name, name_of, namespace_of};

/// Each event rewrites the head, so it is kept small.
const PAGE_BYTES: usize = 16 << 10;
const KEPT_RUNS: usize = 5;
const PAUSES: [Duration; 4] = [
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(8),
];

/// The heads that this process holds, by their full names.
pub type Held = Rc<RefCell<HashSet<String>>>;

pub struct HubJournal {
    hub: Rc<Hub>,
    member: Arc<FleetMember>,
    /// This replica. One that only reads has no name.
    me: String,
    client: String,
    /// By cluster, as this journal last wrote them.
    heads: RefCell<HashMap<String, MemberJournal>>,
}

struct Hold(Held, String);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.borrow_mut().remove(&self.1);
    }
}

impl HubJournal {
    /// A replica that takes a run over must be the same `client`, or it would wait for its own Lease.
    pub fn new(hub: Rc<Hub>, member: Arc<FleetMember>, me: &str, client: &str) -> Self {
        Self { hub, member, me: me.into(), client: client.into(), heads: RefCell::default() }
    }

    /// Lets other replicas hold what this one has held. They can anyway once it is gone.
    pub async fn release(&self) -> Result<()> {
        for cluster in self.heads.take().into_keys() {
            let release = async || match self.read_head(&cluster).await? {
                mut head
                    if head.spec.replica == self.me
                        && !self.hub.held.borrow().contains(&full_name(&head)) =>
                {
                    head.spec.replica.clear();
                    self.write(&head).await.map(drop)
                }
                _ => Ok(()),
            };
            persist(release).await?;
        }
        Ok(())
    }

    fn api(&self) -> kube::Api<MemberJournal> {
        self.hub.api(namespace_of(&*self.member))
    }

    async fn read(&self, name: &str) -> Result<Option<MemberJournal>> {
        call("read the journal", self.api().get_opt(name)).await
    }

    /// One that does not exist yet has no revision.
    async fn read_head(&self, cluster: &str) -> Result<MemberJournal> {
        let new = MemberJournal::head(&self.member, cluster);
        Ok(self.read(name_of(&new)).await?.unwrap_or(new))
    }

    async fn write(&self, head: &MemberJournal) -> Result<MemberJournal> {
        let (api, params) = (self.api(), PostParams::default());
        match head.metadata.resource_version {
            Some(_) => call("write the journal", api.replace(name_of(head), &params, head)).await,
            None => call("write the journal", api.create(&params, head)).await,
        }
    }

    /// The page may exist, from a write whose head never followed. A successor takes the head before
    /// it writes a page, so a page that was read while the head was still ours is none of its.
    async fn copy_to_page(&self, head: &MemberJournal) -> Result<()> {
        let mut page = head.page(&self.member);
        let earlier = self.read(name_of(&page)).await?;
        page.metadata.resource_version = earlier.and_then(|it| it.metadata.resource_version);
        let live = self.read_head(&head.spec.cluster).await?;
        if live.metadata.resource_version != head.metadata.resource_version {
            return Err(Failure::transient("the journal has changed since it was read"));
        }
        self.write(&page).await.map(drop)
    }

    async fn take(&self, cluster: &str) -> Result<bool> {
        let mut head = self.read_head(cluster).await?;
        if head.spec.replica != self.me && self.hub.replicas.is_alive(&head.spec.replica).await? {
            return Ok(false);
        }
        head.spec.replica.clone_from(&self.me);
        let head = self.write(&head).await?;
        self.heads.borrow_mut().insert(cluster.to_owned(), head);
        Ok(true)
    }

    async fn add(&self, cluster: &str, run: &str, position: i64, line: &str) -> Result<()> {
        // After a write whose outcome is not known, there is none.
        let known = self
            .heads
            .borrow_mut()
            .insert(cluster.into(), MemberJournal::head(&self.member, cluster));
        let mut head = match known.filter(|it| it.metadata.resource_version.is_some()) {
            Some(head) => head,
            None => self.read_head(cluster).await?,
        };
        let JournalSpec { events, earlier, replica, .. } = &head.spec;
        let (is_same, count) =
            (head.spec.run == run, i64::try_from(events.len()).unwrap_or(i64::MAX));
        let length = if is_same { earlier.saturating_add(count) } else { 0 };
        if length == position + 1 && events.last().is_some_and(|it| it == line) {
            return Ok(());
        } else if *replica != self.me || length != position {
            return Err(Failure::new(format!("another replica has taken over run {run}"))
                .remedy("Let it finish; its MemberRun shows how far it is."));
        }

        let is_full = events.iter().map(String::len).sum::<usize>() + line.len() > PAGE_BYTES;
        if !events.is_empty() && (is_full || !is_same) {
            self.copy_to_page(&head).await?;
            head.spec.pages = head.spec.pages.saturating_add(1);
            (head.spec.events, head.spec.earlier) = (Vec::new(), position);
        }
        let mut forgotten = 0..0;
        if !is_same {
            let JournalSpec { first_pages, pages, .. } = &mut head.spec;
            first_pages.push(*pages);
            if first_pages.len() > KEPT_RUNS {
                forgotten = first_pages.remove(0)..first_pages[0];
            }
            head.spec.run = run.to_owned();
        }
        head.spec.events.push(line.to_owned());
        let head = self.write(&head).await?;
        for name in forgotten.map(|it| head.page_name(it)) {
            // What stays goes with its member.
            if call("prune the journal", self.api().delete(&name, &DeleteParams::default()))
                .await
                .is_err()
            {
                break;
            }
        }
        self.heads.borrow_mut().insert(cluster.to_owned(), head);
        Ok(())
    }

    async fn last_run(&self, cluster: &str) -> Result<Option<Run>> {
        let head = self.read_head(cluster).await?;
        let Some(&first) = head.spec.first_pages.last() else { return Ok(None) };
        let spoilt = |what: &str| {
            Failure::new(format!("the journal {} {what}", name_of(&head)))
                .remedy("Delete that MemberJournal: a run resumes without it.")
        };
        let mut lines = Vec::new();
        for number in first..head.spec.pages {
            let page = self.read(&head.page_name(number)).await?;
            lines.extend(page.ok_or_else(|| spoilt("has lost a page"))?.spec.events);
        }
        let events = lines.iter().chain(&head.spec.events).map(|it| serde_json::from_str(it));
        let events = events
            .collect::<Result<_, _>>()
            .map_err(|_| spoilt("has an event that cannot be read"))?;
        Ok(Some(Run { id: head.spec.run.clone(), events }))
    }
}

/// The engine takes a journal's failure for final, so a moment without the hub is waited out here.
pub async fn persist<T>(work: impl AsyncFn() -> Result<T>) -> Result<T> {
    for pause in PAUSES {
        match work().await {
            Err(failure) if failure.transient => sleep(pause).await,
            result => return result,
        }
    }
    work().await
}

impl Journal for HubJournal {
    fn append<'a>(
        &'a self,
        cluster: &'a str,
        run: &'a str,
        position: usize,
        event: &'a Event,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let line = serde_json::to_string(event)
                .map_err(|error| Failure::cannot("write an event", &error))?;
            let position = i64::try_from(position)
                .map_err(|error| Failure::cannot("write an event", &error))?;
            persist(async || self.add(cluster, run, position, &line).await).await
        })
    }

    fn hold<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Box<dyn Any>>>> {
        Box::pin(async move {
            let name = full_name(&MemberJournal::head(&self.member, cluster));
            if !self.hub.held.borrow_mut().insert(name.clone()) {
                return Ok(None);
            }
            let hold: Box<dyn Any> = Box::new(Hold(self.hub.held.clone(), name));
            Ok(persist(async || self.take(cluster).await).await?.then_some(hold))
        })
    }

    fn latest<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Run>>> {
        Box::pin(persist(async move || self.last_run(cluster).await))
    }

    fn client(&self) -> LocalBoxFuture<'_, Result<String>> {
        std::future::ready(Ok(self.client.clone())).boxed_local()
    }
}
