//! The `gates` section.

use funicular_core::Pool;
use funicular_policy::{Gate, Probe};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::{HttpKeys, ObjectKeys, PromqlKeys};
use crate::shape::{At, OneOrMany, items};
use crate::values::{CommandLine, Folder, Name, Time};
use funicular_files::mistake::{Mistake, unknown};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Gate", extend("oneOf" = [
    { "required": ["command"] },
    { "required": ["http"] },
    { "required": ["promql"] },
    { "required": ["object"] },
]))]
pub struct GateKeys {
    /// Unique. Shown in the plan, and when the gate objects.
    name: Name,
    /// Passes on exit status 0. Runs on this machine, from the file's folder.
    command: Option<CommandLine>,
    /// Passes when a GET request has the expected answer.
    http: Option<HttpKeys>,
    /// Passes when an instant query has the expected result.
    promql: Option<PromqlKeys>,
    /// Passes when some objects match, and all of them meet the requirement.
    object: Option<ObjectKeys>,
    /// How long the gate may object before the run stops. Default: 5m.
    timeout: Option<Time>,
    /// The pause between tries. Default: 2s.
    interval: Option<Time>,
    /// How long one try may take. Default: 30s, or the timeout if that is less.
    try_timeout: Option<Time>,
    /// The pools that it guards, `workers` and `control-plane` among them. Default: all.
    pools: Option<OneOrMany<String>>,
}

pub fn read(
    given: Vec<At<GateKeys>>,
    pools: &[Pool],
    folder: Folder,
) -> Result<Vec<Gate>, Mistake> {
    let named = pools.iter().map(|pool| pool.name.as_str()).filter(|name| *name != Pool::REST);
    let known: Vec<_> = named.chain([Pool::REST, Pool::CONTROL_PLANE]).collect();
    let mut gates: Vec<Gate> = Vec::new();
    for At { line, value } in given {
        let name = value.name.0.clone();
        let mistake = |message: &str| Mistake { line, message: format!("gate {name}: {message}") };
        let gate = value.into_gate(folder).map_err(mistake)?;
        if gates.iter().any(|other| other.name == name) {
            return Err(mistake("another gate has the same name"));
        }
        if let Some(pool) = gate.pools.iter().find(|pool| !known.contains(&pool.as_str())) {
            return Err(mistake(&unknown("pool", pool, &known)));
        }
        gates.push(gate);
    }
    Ok(gates)
}

impl GateKeys {
    fn into_gate(self, folder: Folder) -> Result<Gate, &'static str> {
        let probe = match (self.command, self.http, self.promql, self.object) {
            (Some(line), None, None, None) => Probe::Command(folder.command(line)),
            (None, Some(http), None, None) => http.into_probe(folder)?,
            (None, None, Some(promql), None) => promql.into_probe(folder)?,
            (None, None, None, Some(object)) => object.into_probe()?,
            _ => return Err("it needs exactly one of command, http, promql and object"),
        };
        let usual = Gate::new(&self.name.0, probe);
        let timeout = self.timeout.map_or(usual.timeout, |time| time.0);
        Ok(Gate {
            timeout,
            interval: self.interval.map_or(usual.interval, |time| time.0),
            try_timeout: self.try_timeout.map_or(usual.try_timeout.min(timeout), |time| time.0),
            pools: items(self.pools),
            ..usual
        })
    }
}
