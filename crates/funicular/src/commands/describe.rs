//! `inventory`, `explain`, `schema` and `knowledge`, which connect to no host.

use funicular_core::{Failure, Result, Rule};
use serde_json::json;

use crate::Exit;
use crate::arguments::Format;
use crate::setup::Setup;
use crate::show::{self, Page};

pub async fn inventory(setup: &Setup, format: Format) -> Result<Exit> {
    let hosts = setup.hosts().await?;
    match format {
        Format::Json => show::json(json!({ "hosts": hosts })),
        _ => {
            let row = |host: &funicular_inventory::Host| {
                let roles: Vec<_> = host.roles.iter().map(ToString::to_string).collect();
                let port = host.port.map(|port| port.to_string()).unwrap_or_default();
                vec![
                    host.name.clone(),
                    host.address.clone(),
                    port,
                    host.user.clone().unwrap_or_default(),
                    roles.join(","),
                    host.groups.join(","),
                ]
            };
            Page::stdout()
                .table(
                    &["HOST", "ADDRESS", "PORT", "USER", "ROLES", "GROUPS"],
                    hosts.iter().map(row),
                )
                .print();
        }
    }
    Ok(Exit::Success)
}

pub fn explain(id: Option<&str>, format: Format) -> Result<Exit> {
    let rules = match id {
        Some(id) => vec![rule(id)?],
        None => rules().collect(),
    };
    match format {
        Format::Json => {
            let entry = |rule: &&Rule| json!({ "id": rule.id, "severity": rule.severity, "waivable": rule.waivable, "explanation": rule.explanation });
            show::json(json!({ "rules": rules.iter().map(entry).collect::<Vec<_>>() }));
        }
        _ => rules.into_iter().fold(Page::stdout(), Page::rule).print(),
    }
    Ok(Exit::Success)
}

pub fn schema() -> Exit {
    Page::stdout().verbatim(&format!("{:#}", funicular_config::schema())).print();
    Exit::Success
}

pub fn knowledge() -> Exit {
    Page::stdout().verbatim(funicular_core::knowledge::BUILT_IN).print();
    Exit::Success
}

fn rules() -> impl Iterator<Item = &'static Rule> {
    funicular_kubeadm::rules()
        .chain(funicular_release::rules())
        .chain(funicular_addons::rules())
        .chain(funicular_openshift::rules())
        .chain(funicular_operators::rules())
        .chain(funicular_fleet::rules::all())
}

pub fn rule(id: &str) -> Result<&'static Rule> {
    let found = rules().find(|rule| rule.covers(id));
    found.ok_or_else(|| {
        Failure::new(format!("no finding has the id {id:?}"))
            .remedy("`funicular explain` lists them all.")
    })
}
