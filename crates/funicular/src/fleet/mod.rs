//! From flags and files to the selected members of a fleet, and its policy.

mod folders;
mod sources;

use std::collections::HashSet;
use std::mem::take;

use funicular_config::fleet::{Cgu, FleetFile};
use funicular_core::{Failure, Finding, Result, text};
use funicular_fleet::{Maintenance, Member, Policy, Record, Selection, State};

use crate::arguments::fleet::{Members, Order};
use crate::setup::{Setup, Way};

pub struct Fleet {
    /// In order of name.
    pub members: Vec<Member>,
    pub ways: Vec<Way>,
    pub policy: Policy,
    pub cgu: Option<Cgu>,
    /// What the flags do not say of where the members are from.
    pub origin: Option<String>,
    maintenance: Maintenance,
}

impl Fleet {
    /// With every member of the source, until [`Fleet::select`].
    pub async fn gather(setup: &Setup, flags: &Members, order: &Order) -> Result<Self> {
        let accepted = setup.accepted(&order.asked.accept)?;
        let mut file = flags.fleet.as_deref().map(FleetFile::load).transpose()?.unwrap_or_default();
        let mut policy = take(&mut file.policy);
        let read = |path| Cgu::load(path, order.pace.name.as_deref(), &mut policy);
        let mut cgu = flags.policy.as_deref().map(read).transpose()?;
        if let Some(Cgu { findings, .. }) = &mut cgu {
            *findings = Finding::weigh(take(findings), &accepted);
        }
        order.pace.apply(&mut policy).map_err(|why| Failure::new(format!("--webhook: {why}")))?;
        policy.patience = setup.config().timeouts.idle.unwrap_or(policy.patience);

        let maintenance = take(&mut file.maintenance);
        let hub = if flags.hub { Some(setup.login().await?) } else { None };
        let origin = sources::origin(setup, flags, &file, hub.as_ref());
        let (members, ways) = sources::members(setup, flags, file.members, &maintenance, hub)
            .await?
            .into_iter()
            .unzip();
        Ok(Self { members, ways, policy, cgu, origin, maintenance })
    }

    /// A mistyped one would leave a cluster in.
    pub fn vet_exceptions(&self, flags: &Members, begun: &[Record]) -> Result<()> {
        let begun: Vec<_> = begun.iter().map(|it| Member::named(&it.name)).collect();
        Selection::by_name(&flags.except).vet(self.members.iter().chain(&begun))
    }

    /// A member that has `begun` stays, whatever its labels have become, and so do its failure and its slot.
    pub fn select(&mut self, flags: &Members, begun: &[Record]) -> Result<()> {
        let (except, named) =
            (Selection::by_name(&flags.except), Selection::by_name(&flags.cluster));
        let labelled = flags
            .selector
            .clone()
            .map(|it| Selection { selectors: vec![it], ..Selection::default() });
        let of_cgu = self.cgu.as_ref().map(|it| &it.selection);
        let wanted = [of_cgu, Some(&named).filter(|it| !it.names.is_empty()), labelled.as_ref()];
        if let Some(Err(failure)) = of_cgu.map(|it| it.vet(self.members.iter())) {
            return Err(failure.about("the ClusterGroupUpgrade"));
        }
        named.vet(self.members.iter())?;

        if begun.is_empty() {
            let vetted = self.maintenance.vet(&self.policy, &self.members);
            vetted.map_err(|failure| failure.about("the fleet's file"))?;
        }

        let is_gone =
            |name: &String| self.members.binary_search_by(|it| it.name.cmp(name)).is_err();
        let unfinished = begun.iter().filter(|it| it.state != State::Done).map(|it| &it.name);
        let lost: Vec<_> =
            unfinished.filter(|name| is_gone(name) && !except.takes_name(name)).collect();
        if !lost.is_empty() {
            return Err(Failure::new(format!(
                "the rollout has not finished with {}, which its source no longer has",
                text::list(lost)
            ))
            .remedy("Put it back, or give it up with --except."));
        }
        self.policy.retain_canaries(|name| !except.takes_name(name));
        let (number, begun) =
            (self.members.len(), begun.iter().map(|it| &it.name).collect::<HashSet<_>>());
        let is_taken = |(member, _): &(Member, Way)| {
            !except.takes(member)
                && (begun.contains(&member.name)
                    || wanted.iter().flatten().all(|it| it.takes(member)))
        };
        (self.members, self.ways) =
            take(&mut self.members).into_iter().zip(take(&mut self.ways)).filter(is_taken).unzip();
        if self.members.is_empty() {
            return Err(Failure::new(format!("the selection takes none of the {number} members"))
                .remedy("Labels come from a hub or a fleet's file. `funicular fleet check -o csv` lists them."));
        }
        Ok(())
    }

    /// What is to be said of the policy itself.
    pub fn findings(&self) -> &[Finding] {
        self.cgu.as_ref().map_or(&[], |it| &it.findings)
    }
}
