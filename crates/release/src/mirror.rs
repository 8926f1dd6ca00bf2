//! Kubernetes binaries, from the official download site or anything laid out like it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use funicular_core::{Failure, Result, Version, Wanted};
use tokio::sync::Mutex;

use crate::{Blob, Payload};

const OFFICIAL: &str = "https://dl.k8s.io";
/// A mirror has what lies beneath this in its folder `etcd`.
const OFFICIAL_ETCD: &str = "https://github.com/etcd-io/etcd/releases/download";
/// A checksum or a version is one line; anything much longer is some other page.
const SMALL_FILE: usize = 4096;

pub struct Mirror {
    source: Source,
    /// Where downloads are kept, each under its digest.
    cache: PathBuf,
    artifacts: RefCell<HashMap<String, Artifact>>,
    /// Files already proved whole. Holding the lock keeps two hosts from fetching one file twice.
    verified: Mutex<HashMap<String, Blob>>,
}

enum Source {
    /// A release carries its binaries, and nobody has named a mirror for any that it lacks.
    Nowhere,
    Folder(PathBuf),
    /// The client is made when first needed, so that a machine with no trust store can do the rest.
    Site {
        base: String,
        client: OnceCell<Result<reqwest::Client>>,
    },
}

/// One binary for one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    /// Within the mirror.
    path: String,
    pub sha256: String,
}

impl Mirror {
    /// `location` is a folder or an HTTP(S) URL; without one, the official site is used.
    pub fn new(location: Option<&str>, cache: PathBuf) -> Result<Self> {
        let location = location.unwrap_or(OFFICIAL);
        let source = if location.starts_with("http://") || location.starts_with("https://") {
            Source::Site {
                base: location.trim_end_matches('/').to_owned(),
                client: OnceCell::new(),
            }
        } else {
            let folder = Path::new(location.strip_prefix("file://").unwrap_or(location));
            if !folder.join("release").is_dir() {
                return Err(Failure::new(format!("{location} has no folder named release")).remedy(
                    "Give --binaries a URL, or a folder that holds release/vX.Y.Z/bin/linux/ARCH/.",
                ));
            }
            Source::Folder(folder.to_owned())
        };
        Ok(Self { source, cache, artifacts: RefCell::default(), verified: Mutex::default() })
    }

    /// The same, with the checksums that a release pins and the binaries that it carries.
    pub fn for_release(location: Option<&str>, cache: PathBuf, payload: &Payload) -> Result<Self> {
        let mut mirror = Self::new(location, cache)?;
        let packed = payload.index.iter().flat_map(|index| &index.binaries);
        for (key, sha256) in payload.definition.binaries.iter().chain(packed.clone()) {
            let artifact = Self::listed(key, sha256);
            mirror.artifacts.get_mut().insert(artifact.path.clone(), artifact);
        }
        for (_, sha256) in packed {
            mirror.verified.get_mut().insert(sha256.clone(), payload.file(sha256)?.clone());
            if location.is_none() {
                mirror.source = Source::Nowhere;
            }
        }
        Ok(mirror)
    }

    /// `key` is `VERSION/ARCH/NAME`.
    pub(crate) fn listed(key: &str, checksum: &str) -> Artifact {
        Artifact {
            path: format!("release/v{}", key.replacen('/', "/bin/linux/", 1)),
            sha256: checksum.trim_start_matches("sha256:").to_owned(),
        }
    }

    pub async fn resolve(&self, wanted: Wanted) -> Result<Version> {
        let minor = match wanted {
            Wanted::Exactly(version) => return Ok(version),
            Wanted::NewestOf(minor) => minor,
        };
        let path = format!("release/stable-{minor}.txt");
        let named = self.read_small(&path).await?.and_then(|text| text.parse::<Version>().ok());
        named.filter(|version| version.minor == minor).ok_or_else(|| {
            Failure::new(format!(
                "unknown version {minor}: {} is missing, or names no release of it",
                self.show(&path)
            ))
            .remedy(format!("Check the version, or name the patch, as in --to {minor}.0."))
        })
    }

    /// Looks up a binary's checksum, without fetching the binary.
    pub async fn artifact(&self, version: Version, arch: &str, name: &str) -> Result<Artifact> {
        let path = format!("release/v{version}/bin/linux/{arch}/{name}");
        if let Some(known) = self.artifacts.borrow().get(&path) {
            return Ok(known.clone());
        }
        let listed = format!("{path}.sha256");
        let checksum = self.read_small(&listed).await?.ok_or_else(|| {
            Failure::new(format!(
                "unknown version {version} for {arch}: there is no {}",
                self.show(&listed)
            ))
            .remedy("Check the version, or add that file and its binary to the mirror.")
        })?;
        self.record(path, &listed, &checksum)
    }

    /// One of etcd's own release archives.
    pub async fn etcd_archive(&self, version: Version, arch: &str) -> Result<Artifact> {
        let (folder, name) =
            (format!("etcd/v{version}"), format!("etcd-v{version}-linux-{arch}.tar.gz"));
        let listed = format!("{folder}/SHA256SUMS");
        let sums = self.read_small(&listed).await?.unwrap_or_default();
        let line = sums.lines().find(|line| line.trim_end().ends_with(&name)).ok_or_else(|| {
            Failure::new(format!(
                "unknown etcd {version}: {} does not list {name}",
                self.show(&listed)
            ))
            .remedy("Check the version, or copy both files from etcd's releases to the mirror.")
        })?;
        self.record(format!("{folder}/{name}"), &listed, line)
    }

    fn record(&self, path: String, listed: &str, checksum: &str) -> Result<Artifact> {
        let sha256 =
            checksum.trim_start_matches('\u{feff}').split_whitespace().next().unwrap_or_default();
        if sha256.len() != 64 || !sha256.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(Failure::new(format!("{} is not a SHA-256 checksum", self.show(listed)))
                .remedy("Copy it again from the official download site."));
        }
        let artifact = Artifact { path: path.clone(), sha256: sha256.to_ascii_lowercase() };
        self.artifacts.borrow_mut().insert(path, artifact.clone());
        Ok(artifact)
    }

    /// The artifact's content, proved against its checksum.
    pub async fn fetch(&self, artifact: &Artifact) -> Result<Blob> {
        let mut verified = self.verified.lock().await;
        if let Some(file) = verified.get(&artifact.sha256) {
            return Ok(file.clone());
        }
        let file = match &self.source {
            Source::Folder(folder) => {
                let file = folder.join(&artifact.path);
                self.compare(artifact, &digest_of(&file).await?)?;
                file
            }
            Source::Site { .. } | Source::Nowhere => {
                let file = self.cache.join(&artifact.sha256);
                if digest_of(&file).await.ok().as_ref() != Some(&artifact.sha256) {
                    self.download(artifact, &file).await?;
                }
                file
            }
        };
        let blob = Blob::file(&file)?;
        verified.insert(artifact.sha256.clone(), blob.clone());
        Ok(blob)
    }

    async fn download(&self, artifact: &Artifact, file: &Path) -> Result<()> {
        let unwritable = |error: io::Error| {
            Failure::cannot(format!("save a download in {}", self.cache.display()), &error)
                .remedy("Make room there, or pass another --state-dir.")
        };
        let path = &artifact.path;
        let mut response = self.get(path).await?.ok_or_else(|| {
            Failure::new(format!("there is no {}", self.show(path))).remedy("Add it to the mirror.")
        })?;
        std::fs::create_dir_all(&self.cache).map_err(unwritable)?;
        let mut partial = tempfile::NamedTempFile::new_in(&self.cache).map_err(unwritable)?;
        while let Some(chunk) = response.chunk().await.map_err(|e| self.unreachable(path, e))? {
            partial.write_all(&chunk).map_err(unwritable)?;
        }
        self.compare(artifact, &digest_of(partial.path()).await?)?;
        partial.persist(file).map(drop).map_err(|error| unwritable(error.error))
    }

    fn compare(&self, artifact: &Artifact, actual: &str) -> Result<()> {
        if actual == artifact.sha256 {
            return Ok(());
        }
        Err(Failure::new(format!("wrong checksum for {}", self.show(&artifact.path)))
            .detail(&format!("expected {}\nfound    {actual}", artifact.sha256))
            .remedy("Do not use this file. Copy it and its .sha256 again from the official site."))
    }

    /// `None` if the mirror has no such file.
    async fn read_small(&self, path: &str) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        if let Source::Folder(folder) = &self.source {
            match std::fs::read(folder.join(path)) {
                Ok(content) => bytes = content,
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => {
                    return Err(Failure::cannot(format!("read {}", self.show(path)), &error));
                }
            }
        } else {
            let Some(mut response) = self.get(path).await? else { return Ok(None) };
            while bytes.len() < SMALL_FILE
                && let Some(chunk) =
                    response.chunk().await.map_err(|e| self.unreachable(path, e))?
            {
                bytes.extend(chunk);
            }
        }
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    async fn get(&self, path: &str) -> Result<Option<reqwest::Response>> {
        let Source::Site { client, .. } = &self.source else {
            return Err(Failure::new(format!("the release does not carry {}", path.trim_end_matches(".sha256")))
                .remedy("Add to its `via` or `architectures` and pack it again, or pass a mirror as --binaries."));
        };
        let client = client.get_or_init(http_client).clone()?;
        match client.get(self.show(path)).send().await {
            Ok(response) if response.status() == reqwest::StatusCode::NOT_FOUND => Ok(None),
            answer => answer
                .and_then(reqwest::Response::error_for_status)
                .map(Some)
                .map_err(|error| self.unreachable(path, error)),
        }
    }

    fn unreachable(&self, path: &str, error: reqwest::Error) -> Failure {
        let failure =
            Failure::cannot(format!("download {}", self.show(path)), &error.without_url()).remedy(
                "Check the network and HTTPS_PROXY, or pass a mirror as --binaries DIR|URL.",
            );
        Failure { transient: true, is_of_download: true, ..failure }
    }

    fn show(&self, path: &str) -> String {
        match &self.source {
            Source::Nowhere => path.to_owned(),
            Source::Folder(folder) => folder.join(path).display().to_string(),
            Source::Site { base, .. } => match path.strip_prefix("etcd/") {
                Some(within) if base == OFFICIAL => format!("{OFFICIAL_ETCD}/{within}"),
                _ => format!("{base}/{path}"),
            },
        }
    }
}

fn http_client() -> Result<reqwest::Client> {
    funicular_tls::install();
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_mins(1));
    client.build().map_err(|error| Failure::cannot("set up an HTTP client", &error))
}

async fn digest_of(path: &Path) -> Result<String> {
    let digest = Blob::file(path)?.sha256_aside().await;
    digest.map_err(|error| Failure::cannot(format!("read {}", path.display()), &error))
}
