//! Launching `step.sh` on a host and following it to its end.

use std::cell::Cell;
use std::time::Duration;

use funicular_core::{Failure, Result, TurnAway};
use funicular_engine::{Context, Seen};
use funicular_release::machine::Rebooting;
use funicular_ssh::Script;

use super::step_inputs::{HostStep, Inputs};
use super::{Acting, Claim};
use crate::action::{FIREWALL_RULE, HOST_UNIT, REBOOT};
use crate::observe::all_of;
use crate::snapshot::Host;
use crate::{HOSTS_AT_ONCE, Member, each, scripts};

/// A step for systemd to run on a host.
pub struct Launch<'a> {
    /// By name within the step's folder, with `step.sh` and its `settings` among them.
    pub files: Vec<(String, String)>,
    /// Lines of checksum and path.
    pub unchanged: String,
    /// What it changes for a while.
    pub changes: &'a [&'a str],
}

impl Launch<'_> {
    pub async fn run(self, host: &funicular_ssh::Host, claim: &Claim, cx: &Context) -> Result<()> {
        let id = claim.step_id(cx);
        let parts = [scripts::COMMON, scripts::LAUNCHED, scripts::FENCE, scripts::LAUNCH];
        let launch = Script::new("launch the step", &parts)
            .set("ID", &id)
            .set("UNCHANGED", self.unchanged)
            .arguments(self.files.iter().flat_map(|(name, content)| [name, content]));
        for change in self.changes {
            cx.will_change(change).await?;
        }
        host.run(&claim.fenced(launch)).await?;
        let reboots = self.changes.contains(&REBOOT);
        let record = follow(host, reboots, cx).await.map_err(|failure| {
            let failure = if reboots { not_back(host.name(), &failure) } else { failure };
            failure.or_remedy(format!("The step finishes or reverts without funicular; see `journalctl -u funicular-step` on {}.", host.name()))
        })?;
        for change in self.changes {
            cx.undid(change).await;
        }
        outcome(host.name(), &id, &record)
    }
}

impl Acting<'_> {
    pub(super) async fn run_host_step(
        &self,
        host: &Host,
        step: &HostStep<'_>,
        cx: &Context,
    ) -> Result<()> {
        let Inputs { settings, mut files, unchanged, .. } = self.inputs(host, step, cx)?;
        files.push(("settings".into(), settings));
        files.push(("step.sh".into(), scripts::STEP.into()));
        let turns_away = step.restart.is_some_and(|restart| restart.turn_away != TurnAway::None);
        let reboots = step.machine.is_some_and(|change| change.reboot != Rebooting::No);
        let changes =
            [Some(HOST_UNIT), turns_away.then_some(FIREWALL_RULE), reboots.then_some(REBOOT)];
        let changes = &changes.into_iter().flatten().collect::<Vec<_>>();
        cx.stop.check()?;
        Launch { files, unchanged, changes }
            .run(self.platform.host(&host.name)?, &self.claim, cx)
            .await
    }

    /// Fails if a step or a newer run may be working on the host.
    pub(super) async fn require_idle(&self, host: &str) -> Result<()> {
        let is_idle =
            Script::new("find it idle", &[scripts::COMMON, r#"[ ! -d "$STEP" ]"#, scripts::FENCE]);
        self.platform.host(host)?.run(&self.claim.fenced(is_idle)).await.map(drop)
    }
}

fn not_back(host: &str, failure: &Failure) -> Failure {
    Failure { cut_short: failure.cut_short, ..Failure::new(format!("{host} has not come back: {failure}")) }.remedy(format!(
        "Look at its console. It stays cordoned, and no further host is begun. If it boots and is not healthy, it puts itself back; its earlier files are under {}/step/before.",
        scripts::ROOT
    ))
}

/// Waits until no host has a step under way, and returns whether one had.
pub async fn settle(members: impl Iterator<Item = &Member>, cx: &Context) -> Result<bool> {
    let settle = async |&Member { ssh: ref host, may_be_rebooting, .. }: &Member| {
        match look(host, "").await {
            Ok(Seen::Done(_)) => return Ok(false),
            Err(failure) if !may_be_rebooting => return Err(failure),
            _ => {}
        }
        let cx = cx.about(host.name());
        cx.note("an earlier run left a step under way; waiting for it").await;
        let followed = follow(host, may_be_rebooting, &cx).await.map(|_| true);
        followed.map_err(
            |failure| if may_be_rebooting { not_back(host.name(), &failure) } else { failure },
        )
    };
    Ok(all_of(each(HOSTS_AT_ONCE, members, settle).await)?.contains(&true))
}

/// Returns the record of the host's last step, once there is none under way.
async fn follow(host: &funicular_ssh::Host, reboots: bool, cx: &Context) -> Result<String> {
    // The step has the same patience as we do, and needs time to revert after that.
    let mut cx = cx.clone();
    let boot = if reboots { cx.patience.idle * 3 } else { Duration::ZERO };
    cx.patience.idle += boot.max(Duration::from_mins(3));
    let (mut known, is_lost) = (String::new(), Cell::new(false));
    // A look itself waits for news, so only a failed one needs a pause.
    let pause = async || tokio::time::sleep(Duration::from_secs(is_lost.get().into())).await;
    let look = async || {
        // A host that is starting or stopping turns a login away in many ways.
        let seen =
            look(host, &known).await.map_err(|it| if reboots { it.into_transient() } else { it });
        is_lost.set(seen.is_err());
        if let Ok(Seen::Doing(activity)) = &seen {
            known.clone_from(activity);
        }
        seen
    };
    cx.wait_between("the step on the host", pause, look).await
}

async fn look(host: &funicular_ssh::Host, known: &str) -> Result<Seen<String>> {
    let script = Script::new("follow the step", &[scripts::COMMON, scripts::FOLLOW])
        .set("KNOWN", known)
        .timeout(Duration::from_secs(20));
    let output = host.run(&script).await?.text();
    Ok(match output.strip_prefix("running\n").map(str::trim) {
        Some("") => Seen::NotYet("it is starting".into()),
        Some(activity) => Seen::Doing(activity.to_owned()),
        None => Seen::Done(output),
    })
}

/// Reads `last-step`: its version, the step's id, the outcome, the cause, then evidence.
fn outcome(host: &str, id: &str, record: &str) -> Result<()> {
    let mut lines = record.splitn(5, '\n');
    let [version, recorded, outcome, cause, evidence] =
        [(); 5].map(|()| lines.next().unwrap_or_default());
    let failed = |state: &str| Failure::new(format!("{host}: {cause}; {state}")).detail(evidence);
    match outcome {
        _ if (version, recorded) != ("v1", id) => Err(Failure::new(format!("{host}: the step left no record of how it ended"))),
        "done" if cause.is_empty() => Ok(()),
        "done" => Err(failed("what it was given works, and stays").remedy("Mend the cause. The next run upgrades this node again.")),
        "reverted" => Err(failed("the host was put back as it was").remedy("Mend the cause. No other host was touched after this one.")),
        _ => Err(failed("the host was NOT brought back to health").remedy(format!(
            "Mend {host} first: `journalctl -u funicular-step` there tells what happened, and its earlier files are under {}/undo.",
            scripts::ROOT
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_steps_own_success_counts() {
        assert_eq!(outcome("cp1", "run a", "v1\nrun a\ndone\n"), Ok(()));
        for record in ["", "v1\nrun b\ndone\n", "v2\nrun a\ndone\n", "v1\nrun a\n"] {
            assert!(outcome("cp1", "run a", record).is_err(), "{record:?}");
        }
    }

    #[test]
    fn a_revert_carries_the_cause_and_the_last_lines() {
        let failure =
            outcome("cp1", "a", "v1\na\nreverted\netcd keeps crashing\none\ntwo\n").unwrap_err();
        assert_eq!(failure.message, "cp1: etcd keeps crashing; the host was put back as it was");
        assert_eq!(failure.detail, ["one", "two"]);
    }
}
