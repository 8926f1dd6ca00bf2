//! `operators`.

mod assess;
mod catalogs;

use funicular_cluster::{Reach, Source};
use funicular_core::{Failure, Goal, Purpose, Release, Result, Version};
use funicular_operators::{Operators, State, Verb, Wish};

pub(super) use self::assess::assess;
use super::interruptibly;
use crate::Exit;
use crate::arguments::Consent;
use crate::arguments::operators::{Change, Operators as Command, Sources, Which};
use crate::operators::connect;
use crate::setup::Setup;

pub async fn operators(setup: &Setup, command: Command, mut sources: Sources) -> Result<Exit> {
    if let Command::Catalog { named } = &command {
        sources.catalog.extend(named.iter().cloned());
    }
    let (library, needs_one) = (setup.library(&sources), "Name the operator's package.");
    let (wish, consent) = match command {
        Command::Catalog { .. } => return interruptibly(catalogs::list(setup, &library)).await,
        Command::Path(way) => return interruptibly(catalogs::path(setup, &library, &way)).await,
        Command::Check { which, accept } => {
            let wish = which.wish(Verb::Check)?;
            return interruptibly(assess::check(setup, &library, wish, &accept)).await;
        }
        Command::Plan { change, supposed, accept } => {
            let wish = change.wish(Verb::InstallOrUpgrade)?;
            return interruptibly(assess::plan(setup, &library, wish, &supposed, &accept)).await;
        }
        Command::Abort { .. } => {
            let (cluster, name) = connect(setup).await?;
            let operators =
                Operators::new(&*cluster, name, library, Wish::default(), setup.repairs()?);
            return super::abort::abort_on(setup, &operators, "operators check").await;
        }
        Command::Install { change, consent } => {
            (named(change.wish(Verb::Install)?, needs_one)?, consent)
        }
        Command::Upgrade { change, all: true, consent } => (change.wish(Verb::Upgrade)?, consent),
        Command::Upgrade { change, consent, .. } => {
            (named(change.wish(Verb::Upgrade)?, "Name its package, or pass --all.")?, consent)
        }
        Command::Repair { which, consent } => (which.wish(Verb::Repair)?, consent),
        Command::Rollback { which, consent } => {
            (named(which.wish(Verb::Rollback)?, needs_one)?, consent)
        }
    };
    let Consent { accept, yes } = consent;
    setup.accepted(&accept)?;
    let (cluster, name) = connect(setup).await?;
    let goal = live_goal(setup, &*cluster, &wish, &accept).await?;
    let operators = Operators::new(&*cluster, name, library, wish, setup.repairs()?);
    Box::pin(super::run::run(setup, &operators, &goal, yes)).await
}

pub(super) async fn live_goal(
    setup: &Setup,
    cluster: &dyn Reach,
    wish: &Wish,
    accept: &[String],
) -> Result<Goal> {
    goal(
        setup,
        &funicular_operators::read(Source::Live(&cluster.reach().await?)).await?,
        wish,
        accept,
    )
}

/// The cluster stays at its version. Files may not say which that is, and nothing is run from them.
fn goal(setup: &Setup, state: &State, wish: &Wish, accept: &[String]) -> Result<Goal> {
    let version =
        state.platform.map_or(Version::new(0, 0, 0), funicular_catalog::Platform::version);
    Ok(Goal {
        purpose: Purpose::Operators,
        task: Some(wish.to_string()),
        accepted: setup.accepted(accept)?,
        ..setup.plain_goal(Release::of(version))
    })
}

fn named(wish: Wish, remedy: &str) -> Result<Wish> {
    Some(wish)
        .filter(|it| !it.packages.is_empty())
        .ok_or_else(|| Failure::new("no operator is named").remedy(remedy))
}

impl Which {
    pub(super) fn wish(self, verb: Verb) -> Result<Wish> {
        let mut wish = Wish { namespace: self.namespace, ..Wish::to(verb) };
        let packages = [self.packages, self.package].concat();
        if self.to.is_some() && !matches!(&packages[..], [only] if only.version.is_none()) {
            return Err(Failure::new(
                "--to is for exactly one package, without a version of its own",
            )
            .remedy("Write each as PACKAGE@VERSION."));
        }
        for package in packages {
            if wish
                .packages
                .insert(package.name.clone(), package.version.or(self.to.clone()))
                .is_some()
            {
                return Err(Failure::new(format!("{} is named twice", package.name))
                    .remedy("Name it once."));
            }
        }
        Ok(wish)
    }
}

impl Change {
    pub(super) fn wish(self, verb: Verb) -> Result<Wish> {
        let wish = Wish { channel: self.channel, watched: self.watch, ..self.which.wish(verb)? };
        if wish.channel.is_some() || !wish.watched.is_empty() {
            return named(wish, "--channel and --watch are for the packages that you name.");
        }
        Ok(wish)
    }
}
