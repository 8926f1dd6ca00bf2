//! `controller`: the hub's rollouts, carried out by the same code as a fleet's.

mod member;
mod order;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use funicular_cluster::Kubeconfig;
use funicular_core::{Failure, Result};
use funicular_engine::Stop;
use funicular_fleet::{Clusters, Notice, Record};
use funicular_hub::resources::{Order, namespace_of};
use funicular_hub::{Brief, Hub, Options, Overlook, Work};
use jiff::Timestamp;

use self::member::{Member, Round};
use super::run::two_interruptions;
use super::{Interruptions, machine_name, until_interrupted};
use crate::Exit;
use crate::arguments::Format;
use crate::arguments::serve::Controller;
use crate::setup::Setup;
use crate::show::fleet::View;
use crate::show::{self, Page};
use crate::web::{Detail, Server, Source};

struct Crew<'a> {
    setup: &'a Setup,
    /// Each lasts while one of its members is being worked on.
    rounds: RefCell<HashMap<String, Weak<Round>>>,
}

pub async fn controller(setup: &Setup, flags: Controller) -> Result<Exit> {
    let common = setup.flags();
    if setup.from().is_some() || !common.inventory.is_empty() {
        return Err(Failure::new("the controller takes its members from the hub's FleetMembers")
            .remedy("Leave --from and -i out, and name the hub with --kubeconfig."));
    }
    if flags.listen.is_none()
        && (flags.door.token_file.is_some() || !flags.door.allow_host.is_empty())
    {
        return Err(Failure::new("--token-file and --allow-host are for the dashboard")
            .remedy("Add --listen ADDRESS."));
    }
    setup.state_dir().and(setup.trusted_keys())?;
    let server = flags.listen.map(|address| Server::new(address, &flags.door)).transpose()?;
    super::fleet::allow_all_open_files();
    let options = Options {
        namespace: flags.namespace,
        lease_namespace: flags.lease_namespace,
        lease_duration: flags.lease_duration,
        machine: machine_name(),
        trusted: flags.allow_commands.into_iter().collect(),
        config: setup.config().clone(),
    };
    let server = server.map(Server::open).transpose()?;
    let kubeconfig =
        Kubeconfig::file_or_pod(common.kubeconfig.as_deref(), common.context.as_deref());
    let Some(hub) = until_interrupted(Hub::connect(kubeconfig, options)).await? else {
        return Ok(Exit::Success);
    };

    let (crew, stop) = (Crew { setup, rounds: RefCell::default() }, Stop::default());
    let dashboard = async {
        match server {
            Some(server) => server.serve(&hub).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        () = Box::pin(hub.run(&crew, &stop)) => Ok(Exit::Success),
        () = two_interruptions(Interruptions::listen()?, &stop, |line| crew.log(line)) => Ok(Exit::Stopped),
        failure = dashboard => Err(failure),
    }
}

impl Work for Crew<'_> {
    fn describe(&self, order: &Order, accept: &[String], is_trusted: bool) -> Result<String> {
        let task = order::task(self.setup, order, accept, is_trusted)?;
        Ok(order.release.as_ref().map_or_else(|| task.describe(), |it| format!("upgrade to {it}")))
    }

    fn clusters(&self, brief: Brief) -> impl Clusters {
        let mut rounds = self.rounds.borrow_mut();
        rounds.retain(|_, it| it.strong_count() > 0);
        let round = rounds.get(&brief.round).and_then(Weak::upgrade).unwrap_or_else(|| {
            let round = Rc::new(Round::new(self.setup.for_round(namespace_of(&*brief.member))));
            rounds.insert(brief.round.clone(), Rc::downgrade(&round));
            round
        });
        Member::new(round, brief)
    }

    fn tell(&self, notice: &Notice) {
        match self.setup.format() {
            Format::Json => show::json_line(notice),
            _ => self.log(&format!("{}: {}", notice.rollout, notice.news.sentence())),
        }
    }

    fn log(&self, line: &str) {
        log(line);
    }

    fn warning(&self) -> fn(&str) {
        |message| log(&format!("warning: {message}"))
    }
}

fn log(line: &str) {
    let line = funicular_core::text::scrub(line);
    Page::stderr().verbatim(&format!("{:.0} {line}", Timestamp::now())).print();
}

impl Source for Rc<Hub> {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.rollouts())
    }

    async fn view(&self, name: &str) -> Result<Option<View>> {
        Ok(self.overlook(name).map(|Overlook { heading, state, records, activities }| View {
            rollout: Some((heading, state)),
            title: None,
            records,
            activities,
        }))
    }

    async fn detail(&self, name: &str, record: &Record) -> Result<Detail> {
        Ok(Detail { run: self.last_run(name, record).await?, findings: None })
    }
}
