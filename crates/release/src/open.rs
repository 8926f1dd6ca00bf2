//! From a release's name to what it holds: read, prove whole and trusted, and only then render.

use std::path::{Path, PathBuf};

use funicular_core::{Failure, Finding, Image, Knowledge, Problem, Result};
use funicular_oci::{Presence, Registries};

use crate::archive::index::{self, Index};
use crate::archive::parts::{self, Parts, Refusal};
use crate::rules::{IMAGE_ABSENT, IMAGE_UNSEEN};
use crate::{Helm, MEDIA_TYPE, Payload, TrustedKeys, render};

pub struct Opener<'a> {
    pub keys: TrustedKeys,
    pub helm: &'a Helm,
    pub registries: &'a Registries,
    pub knowledge: &'a Knowledge,
    /// Where downloads are kept.
    pub cache: PathBuf,
}

pub struct Opened {
    pub findings: Vec<Finding>,
    /// Unless a finding stands in the way.
    pub payload: Option<Payload>,
    /// The id of the trusted key.
    pub signed_by: Option<String>,
}

impl Opener<'_> {
    /// The artifact that `source` names, if it names one.
    pub fn artifact(source: &str) -> Result<Option<Image>> {
        let name = ["docker://", "oci://"].iter().find_map(|scheme| source.strip_prefix(scheme));
        name.map(|name| name.parse().map_err(Failure::new)).transpose()
    }

    /// `source` is a folder, an archive, or `docker://NAME`.
    pub async fn open(&self, source: &str) -> Result<Opened> {
        let path = match Self::artifact(source)? {
            Some(image) => self.registries.pull_file(&image, MEDIA_TYPE, &self.cache).await?,
            None => source.into(),
        };
        let mut opened = Opened { findings: Vec::new(), payload: None, signed_by: None };
        let (parts, index) = match self.prove(&path, &mut opened) {
            Ok(proved) => proved,
            Err(Refusal::Unreadable(failure)) => return Err(failure),
            Err(Refusal::Found(finding)) => {
                return Ok(Opened { findings: vec![*finding], ..opened });
            }
        };
        if !opened.findings.iter().any(Finding::stands_in_the_way) {
            let (payload, findings) = render::all(parts, index, self.helm, self.knowledge).await?;
            opened.findings.extend(findings);
            opened.payload =
                Some(payload).filter(|_| !opened.findings.iter().any(Finding::stands_in_the_way));
        }
        Ok(opened)
    }

    fn prove(&self, path: &Path, opened: &mut Opened) -> Result<(Parts, Option<Index>), Refusal> {
        let parts = parts::read(path, &self.cache)?;
        let bytes = |name| parts.get(name).map(|part| part.small_bytes().unwrap_or_default());
        let (listed, signature) = (bytes(index::FILE), bytes(index::SIGNATURE));
        let (signer, said) = self.keys.judge(
            listed.as_deref().unwrap_or_default(),
            listed.as_ref().and(signature.as_deref()),
        );
        match said {
            Some(finding) if finding.stands_in_the_way() => return Err(finding.into()),
            said => opened.findings.extend(said),
        }
        let index = listed.as_deref().map(Index::parse).transpose()?;
        let differences: Vec<_> =
            index.iter().flat_map(|index| index.differences(&parts)).collect();
        opened.signed_by = signer.filter(|_| differences.is_empty());
        opened.findings.extend(differences);
        Ok((parts, index))
    }
}

impl Payload {
    /// Asks for every image that the release does not carry.
    pub async fn ask_registries(&self, registries: &Registries) -> Vec<Finding> {
        let mut findings = Vec::new();
        for image in self.contents.images.iter().filter(|it| !it.is_packed).map(|it| &it.image) {
            let problem = |message: &str, remedy| Problem::new(image.as_str(), message, remedy);
            findings.extend(match registries.presence(image).await {
                Presence::There => None,
                Presence::Missing => Some(IMAGE_ABSENT.found(problem(
                    "its registry does not have it",
                    "Push it, or correct its name.",
                ))),
                Presence::Unknown(why) => Some(
                    IMAGE_UNSEEN
                        .found(problem(&why, "Check the way to the registry, and the login.")),
                ),
            });
        }
        findings
    }
}
