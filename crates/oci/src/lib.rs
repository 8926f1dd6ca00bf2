//! Container registries: whether an image is there, the files in it, and copies of it.

mod copy;
mod layers;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use docker_credential::DockerCredential;
use funicular_core::{Failure, Image, Result, fields};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::Value;
use tempfile::TempDir;

pub use crate::copy::Saved;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// Between two bytes of an answer.
const SILENCE: Duration = Duration::from_secs(30);

/// Logins are Podman's or Docker's.
#[derive(Clone, Debug, Default)]
pub struct Registries {
    /// Those that speak no TLS, besides any on loopback.
    pub plain: Vec<String>,
    /// None may be asked anything.
    pub are_off: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    There,
    Missing,
    /// Why the registry did not say.
    Unknown(String),
}

/// An image whose layers have yet to be fetched.
pub struct Opened {
    image: Image,
    client: Client,
    reference: Reference,
    manifest: OciImageManifest,
    pub labels: BTreeMap<String, String>,
}

impl Registries {
    pub async fn presence(&self, image: &Image) -> Presence {
        let (client, reference, login) = match self.client(image) {
            Ok(parts) => parts,
            Err(failure) => return Presence::Unknown(failure.message),
        };
        match client.fetch_manifest_digest(&reference, &login).await {
            Ok(_) => Presence::There,
            Err(error) if is_missing(&error) => Presence::Missing,
            Err(error) => Presence::Unknown(failure(image, &error).message),
        }
    }

    pub async fn open(&self, image: &Image) -> Result<Opened> {
        let (client, reference, login) = self.client(image)?;
        let (manifest, _, config) = client
            .pull_manifest_and_config(&reference, &login)
            .await
            .map_err(|error| failure(image, &error))?;
        let config: Value = serde_json::from_str(&config).unwrap_or_default();
        let labels = config["config"]["Labels"].as_object().into_iter().flatten();
        let labels = labels.map(|(key, value)| (key.clone(), fields::word(value))).collect();
        Ok(Opened { image: image.clone(), client, reference, manifest, labels })
    }

    fn client(&self, image: &Image) -> Result<(Client, Reference, RegistryAuth)> {
        if self.are_off {
            return Err(Failure::new(format!(
                "{image} is not fetched, as registries are not to be asked"
            )));
        }
        let reference: Reference = image
            .as_str()
            .parse()
            .map_err(|error| Failure::cannot(format!("read the name {image}"), &error))?;
        let registry = reference.resolve_registry();
        let is_plain = is_loopback(registry) || self.plain.iter().any(|it| it == registry);
        funicular_tls::install();
        let config = ClientConfig {
            protocol: if is_plain {
                ClientProtocol::HttpsExcept(vec![registry.to_owned()])
            } else {
                ClientProtocol::Https
            },
            platform_resolver: Some(Box::new(any_linux)),
            connect_timeout: Some(CONNECT_WITHIN),
            read_timeout: Some(SILENCE),
            ..ClientConfig::default()
        };
        let stored = docker_credential::get_podman_credential(registry)
            .or_else(|_| docker_credential::get_credential(registry));
        let login = match stored {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            _ => RegistryAuth::Anonymous,
        };
        Ok((Client::try_from(config).map_err(|error| failure(image, &error))?, reference, login))
    }
}

impl Opened {
    /// The plain files below `folder`, as the layers leave them, at their paths from that folder.
    pub async fn unpack(&self, folder: &str) -> Result<TempDir> {
        let no_room = |error| {
            Failure::cannot(format!("unpack {}", self.image), &error)
                .remedy("Set TMPDIR to a folder with room, or fetch the image again.")
        };
        let (tree, layer) = (
            funicular_files::private_folder().map_err(no_room)?,
            tempfile::NamedTempFile::new().map_err(no_room)?,
        );
        let folder: PathBuf = Path::new(folder.trim_start_matches(['/', '.'])).into();
        for descriptor in &self.manifest.layers {
            let file = tokio::fs::File::create(layer.path()).await.map_err(no_room)?;
            self.client
                .pull_blob(&self.reference, descriptor, file)
                .await
                .map_err(|error| failure(&self.image, &error))?;
            let paths = (layer.path().to_owned(), folder.clone(), tree.path().to_owned());
            let laid =
                tokio::task::spawn_blocking(move || layers::lay(&paths.0, &paths.1, &paths.2));
            laid.await.unwrap_or_else(|error| Err(error.into())).map_err(no_room)?;
        }
        Ok(tree)
    }
}

fn is_loopback(registry: &str) -> bool {
    let host =
        registry.rsplit_once(':').map_or(registry, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// What is read from an image is the same for every architecture.
fn any_linux(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_linux =
        |it: &&ImageIndexEntry| it.platform.as_ref().is_none_or(|it| it.os.to_string() == "linux");
    entries.iter().find(is_linux).map(|it| it.digest.clone())
}

fn is_missing(error: &Error) -> bool {
    match error {
        Error::ImageManifestNotFoundError(_) | Error::ServerError { code: 404, .. } => true,
        Error::RegistryError { envelope, .. } => envelope
            .errors
            .iter()
            .any(|it| matches!(it.code, OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown)),
        _ => false,
    }
}

fn failure(image: &Image, error: &Error) -> Failure {
    match error {
        _ if is_missing(error) => Failure::new(format!("its registry has no image {image}"))
            .remedy("Check the name and the tag."),
        // These can quote what a token service answered.
        Error::AuthenticationFailure(_)
        | Error::UnauthorizedError { .. }
        | Error::RegistryTokenDecodeError(_) => {
            Failure::new(format!("the registry of {image} refuses this user"))
                .remedy("Log in with podman or docker, or set REGISTRY_AUTH_FILE to a pull secret.")
        }
        _ => match Failure::cannot(format!("fetch {image}"), error) {
            // What rustls makes of an answer in plain HTTP.
            it if it.message.contains("InvalidContentType") => Failure::new(format!(
                "the registry of {image} does not speak TLS, and --plain-http does not name it"
            )),
            it => it.remedy("Check the way to its registry."),
        },
    }
}
