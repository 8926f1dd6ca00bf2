//! Machine config pools.

use funicular_core::{Finding, Problem, Rule, Severity, text};

use super::oc;
use crate::snapshot::{Pool, Snapshot};

const POOL_DEGRADED: Rule = Rule::blocker(
    "pool-degraded",
    "A machine config pool cannot render its config, or has a degraded node. Any such pool keeps the \
     machine-config operator, and so the update, from finishing.",
)
.waivable()
.passing();
const POOL_HELD: Rule = Rule::new(
    Severity::Warning,
    "pool-held",
    "A machine config pool is paused. Its nodes get no update, and the cluster calls itself updated all the same.",
);
pub const POOL_UPDATING: Rule = Rule::blocker(
    "pool-updating",
    "A pool's nodes are still rebooting into a new config. If this is accepted, a worker pool is waited for first.",
)
.waivable()
.passing();
const MASTERS_PAUSED: Rule = Rule::blocker(
    "master-pool-paused",
    "The master pool is paused. An update waits for that pool, and so could never end.",
);

pub const RULES: &[Rule] = &[POOL_DEGRADED, POOL_HELD, POOL_UPDATING, MASTERS_PAUSED];

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    snapshot.pools.iter().flat_map(of_pool).collect()
}

/// What matters only to a new request.
pub fn pending_changes(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let rolling =
        snapshot.pools.iter().filter(|pool| pool.is_rolling() && !snapshot.is_updating()).map(
            |pool| {
                let left = pool
                    .machines
                    .iter()
                    .filter(|it| it.config != pool.config || it.is_changing())
                    .count();
                let message = format!(
                    "{} of {} have yet to get {}",
                    text::count(left, "node"),
                    pool.machines.len(),
                    pool.config
                );
                POOL_UPDATING.found(Problem::new(
                    &pool.name,
                    message,
                    "Wait for it; `funicular status --watch` shows how far it is.",
                ))
            },
        );
    let masters = snapshot.control_plane_pools().filter(|pool| pool.pause.is_on);
    rolling.chain(masters.map(|pool| {
        MASTERS_PAUSED.found(Problem::new(
            &pool.name,
            "this pool of the control plane is paused",
            unpause(pool),
        ))
    }))
}

fn unpause(pool: &Pool) -> String {
    let name = text::shell_word(&pool.name);
    format!(
        r#"If it is to be updated: `oc patch mcp {name} --type=merge -p '{{"spec":{{"paused":false}}}}'`."#
    )
}

fn of_pool(pool: &Pool) -> impl Iterator<Item = Finding> {
    let fault = ["RenderDegraded", "NodeDegraded", "Degraded"]
        .into_iter()
        .find_map(|kind| pool.conditions.at(kind, true));
    let degraded = fault.map(|it| {
        let remedy = format!("Mend what it names; {} says more.", oc("describe mcp", &pool.name));
        POOL_DEGRADED.found(Problem::new(
            &pool.name,
            format!("the pool is degraded: {}", it.why()),
            remedy,
        ))
    });
    let held =
        (pool.pause.is_on && !pool.is_control_plane && !pool.machines.is_empty()).then(|| {
            let (by, remedy) = if pool.pause.is_marked {
                (
                    " by funicular",
                    "`funicular upgrade` releases it in its turn, and `funicular abort` at once."
                        .into(),
                )
            } else {
                ("", unpause(pool))
            };
            let message = format!(
                "the pool is paused{by}, so its {} will not be updated",
                text::count(pool.machines.len(), "node")
            );
            let found = POOL_HELD.found(Problem::new(&pool.name, message, remedy));
            Finding {
                severity: if pool.pause.is_marked { Severity::Info } else { found.severity },
                ..found
            }
        });
    degraded.into_iter().chain(held)
}
