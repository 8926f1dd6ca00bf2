//! What stands between clients and the API servers: whether a host can forward to its peer, and
//! whether the cluster's endpoint leads to a server again.

use std::time::Duration;

use funicular_core::{Failure, Result, TurnAway, text};
use funicular_engine::{Context, Seen};
use funicular_ssh::Script;

use super::Acting;
use crate::action::{FIREWALL_RULE, OUT_OF_ROTATION, Restart};
use crate::manifest::Component;
use crate::scripts;
use crate::snapshot::Host;

/// Above the ports that Linux hands out by itself, so that no real client is caught in a trial.
const TRIAL_PORTS: (u16, u16) = (61000, 61099);
const KNOCK: &str = r#"
curl --silent --insecure --globoff --noproxy '*' --max-time 1 --output /dev/null \
    --interface "$FROM" --local-port "$PORTS" "$URL/livez" || true
sleep 0.1"#;
/// New connections for each API server, after which a balancer that uses one has surely picked it.
const TRIES_EACH: usize = 8;

impl Acting<'_> {
    pub(super) async fn try_forwarding(&self, host: &Host, cx: &Context) -> Result<()> {
        let no_peer = || Failure::new(format!("{} has nowhere to forward to", host.name));
        let plane = host.control_plane.as_ref().ok_or_else(no_peer)?;
        let (peer, peer_plane) = self
            .snapshot
            .control_planes()
            .find(|(other, _)| other.name != host.name)
            .ok_or_else(no_peer)?;
        let (to, (low, high)) = (peer_plane.api_server().advertised(), TRIAL_PORTS);
        let parts = [scripts::COMMON, scripts::FENCE, scripts::FIREWALL, scripts::TRY_FORWARDING];
        let trial = Script::new("try forwarding", &parts)
            .set("FIREWALL", &plane.firewall.as_ref().ok_or_else(no_peer)?.program)
            .set("API_PORT", plane.api_server().endpoint(Component::ApiServer).port)
            .set("PEER", &to.address)
            .set("PEER_PORT", to.port)
            .set("PORTS", format!("{low}:{high}"));
        let keep_knocking = async {
            loop {
                // A forwarded knock arrives just as the last trial's own did, if their ports are the
                // same. The peer still remembers that connection, and does not answer.
                let first =
                    i32::from(low) + cx.events.now().subsec_microsecond() % i32::from(high - low);
                let knock = Script::new("knock", &[KNOCK])
                    .set("FROM", &to.address)
                    .set("PORTS", format!("{first}-{high}"))
                    .set("URL", plane.api_server().advertised().url("https"));
                self.platform.host(&peer.name)?.run(&knock).await?;
            }
        };

        cx.will_change(FIREWALL_RULE).await?;
        let trial = self.claim.fenced(trial);
        let output = tokio::select! {
            output = self.platform.host(&host.name)?.run(&trial) => output?,
            failed = keep_knocking => Result::<_>::map_err(failed, |failure| failure.about("cannot try forwarding"))?,
        };
        cx.undid(FIREWALL_RULE).await;
        let works = output.text().trim() == "works";
        if !works {
            let why = output.stderr.lines().next().unwrap_or("no answer came back");
            cx.note(format!(
                "{} cannot forward to {} ({why}), so it will refuse connections instead",
                host.name, peer.name
            ))
            .await;
        }
        self.platform.done.borrow_mut().forwarding.insert(host.name.clone(), works);
        Ok(())
    }

    /// Call it before any hook has taken the host out of its balancer.
    pub(super) async fn note_rotation(&self, host: &str) -> Result<()> {
        if !self.in_rotation.borrow().contains_key(host) {
            let is_used = self.has_balancer() && self.endpoint_leads_to(host).await?;
            self.in_rotation.borrow_mut().insert(host.to_owned(), is_used);
        }
        Ok(())
    }

    /// The next server must not leave, nor the run go on, before this one is back in use.
    pub(super) async fn await_rotation(
        &self,
        host: &str,
        restart: Restart,
        cx: &Context,
    ) -> Result<()> {
        let patience = self.goal.rollout.balancer_patience;
        if self.in_rotation.borrow().get(host) == Some(&true) {
            return self.await_known_rotation(host, cx).await;
        }
        // A standby, or a balancer that ends TLS itself, cannot be watched. If connections were
        // forwarded and no hook ran, it never saw the server leave.
        let has_noticed =
            restart.turn_away != TurnAway::Forward || self.goal.rollout.tells_balancer;
        if self.has_balancer() && has_noticed && self.links.planes.len() > 1 {
            cx.doing(format!(
                "giving the balancer {}, as its choices cannot be seen",
                text::duration(patience)
            ))
            .await;
            cx.stop.sleep(patience).await?;
        }
        Ok(())
    }

    /// For a server that the endpoint is known to have led to.
    pub(super) async fn await_known_rotation(&self, host: &str, cx: &Context) -> Result<()> {
        let is_used = async || {
            let is_used = self.endpoint_leads_to(host).await?;
            Ok(Seen::unless((!is_used).then(|| "it sends no connection there".into())))
        };
        let patient = cx.for_at_most(self.goal.rollout.balancer_patience);
        patient.wait("the balancer to use its API server again", is_used).await.map_err(
            |failure| {
                failure
                    .about(host)
                    .remedy("Put it back in the balancer, or raise `timeouts.balancer`.")
            },
        )?;
        cx.undid(OUT_OF_ROTATION).await;
        Ok(())
    }

    fn has_balancer(&self) -> bool {
        self.snapshot.config.endpoint().is_some() && self.snapshot.moving_address().is_none()
    }

    /// Connects from each control plane in turn, for a balancer that chooses by the client's address.
    async fn endpoint_leads_to(&self, host: &str) -> Result<bool> {
        let planes: Vec<_> = self.snapshot.control_planes().collect();
        let own = planes.iter().find(|(other, _)| other.name == host);
        let (Some((_, plane)), Some((address, port))) = (own, self.snapshot.config.endpoint())
        else {
            return Ok(false);
        };
        let own = plane.api_server().endpoint(Component::ApiServer);
        let credentials = &self.links.plane(host)?.credentials;
        let wanted = credentials
            .server_behind(self.platform.host(host)?.tunnel(&own.address, own.port))
            .await?;
        let search = async {
            for (from, _) in planes.iter().cycle().take(TRIES_EACH * planes.len()) {
                let tunnel =
                    self.platform.host(&from.name)?.tunnel(address, port.unwrap_or(own.port));
                if credentials.server_behind(tunnel).await.is_ok_and(|shown| shown == wanted) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        tokio::time::timeout(Duration::from_secs(5), search).await.unwrap_or(Ok(false))
    }
}
