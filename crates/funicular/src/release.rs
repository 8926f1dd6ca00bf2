//! From flags to a release that has been opened, and to the cluster that is to get it.

use std::rc::Rc;

use funicular_addons::{Addons, Live};
use funicular_cluster::Reach;
use funicular_core::{Finding, Result, Verdict, Version, Wanted};
use funicular_kubeadm::Kubeadm;
use funicular_oci::Registries;
use funicular_release::{Opened, Opener, Payload, TrustedKeys};
use funicular_together::Released;
use serde_json::json;

use crate::Exit;
use crate::arguments::{Asked, Format};
use crate::setup::Setup;
use crate::show::{self, Page};

pub type WithRelease<'a> = Released<'a, Kubeadm, Live<'a>>;

/// What a command is to bring, if it is more than a version.
#[derive(Clone, Default)]
pub struct Cargo {
    pub payload: Option<Rc<Payload>>,
    /// What is worth saying of it, though it stops nothing.
    pub findings: Vec<Finding>,
}

pub async fn open(
    setup: &Setup,
    source: &str,
    keys: TrustedKeys,
    registries: &Registries,
) -> Result<Opened> {
    let helm = &setup.helm();
    let opener =
        Opener { keys, helm, registries, knowledge: setup.knowledge(), cache: setup.downloads()? };
    let release = Box::pin(opener.open(source)).await?;
    Ok(Opened { findings: Finding::weigh(release.findings, &[].into()), ..release })
}

/// A release that cannot be used is shown here, and the error is then how the command ends.
pub async fn load(
    setup: &Setup,
    source: Option<&str>,
    registries: &Registries,
) -> Result<Result<Cargo, Exit>> {
    let Some(source) = source else { return Ok(Ok(Cargo::default())) };
    let Opened { findings, payload, .. } =
        open(setup, source, setup.trusted_keys()?, registries).await?;
    Ok(match payload {
        Some(payload) => Ok(Cargo { payload: Some(payload.into()), findings }),
        None => Err(refuse(setup.format(), &findings)),
    })
}

pub async fn load_asked(setup: &Setup, asked: &Asked) -> Result<Result<Cargo, Exit>> {
    let registries = setup.registries(&asked.sources.plain_http, asked.sources.no_registries);
    load(setup, asked.release.as_deref(), &registries).await
}

pub fn refuse(format: Format, findings: &[Finding]) -> Exit {
    let (verdict, conclusion) = (Verdict::of(findings), show::verdict(findings, None, None));
    match format {
        Format::Json => {
            show::json_line(&show::versioned(json!({ "verdict": verdict, "findings": findings })))
        }
        Format::Text => Page::stdout().findings(findings).conclusion(findings, conclusion).print(),
        format => crate::commands::for_pipelines(format, findings, conclusion),
    }
    verdict.into()
}

impl Cargo {
    pub fn wanted(&self) -> Option<Wanted> {
        Some(Wanted::Exactly(self.payload.as_ref()?.definition.kubernetes))
    }

    /// For a command whose standard output is a stream of events.
    pub fn tell(&self) {
        Page::stderr().findings(&self.findings).print();
    }

    pub fn on<'a>(&self, setup: &Setup, cluster: &'a Kubeadm) -> WithRelease<'a> {
        Released {
            cluster,
            addons: Addons::new(Live::new(cluster, setup.helm()), self.payload.clone()),
        }
    }
}

/// Through any way to the API. What cannot be read is a finding, and no error.
pub async fn glance(
    setup: &Setup,
    cluster: &dyn Reach,
    version: Option<Version>,
) -> funicular_addons::Snapshot {
    let addons = Addons::new(Live::new(cluster, setup.helm()), None);
    let looked = Box::pin(addons.look(None, version)).await;
    looked.unwrap_or_else(|failure| funicular_addons::Snapshot::unseen(failure.message))
}
