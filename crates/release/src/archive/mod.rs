//! A release as one file: a plain tar, so that its parts can be sent from where they lie.

pub mod index;
pub mod parts;
pub mod signature;
pub mod stamp;

use std::io::{self, BufWriter, Read};
use std::path::Path;

use funicular_core::{Failure, Result};
use serde::Serialize;

use self::index::Index;
use self::parts::{BLOBS, Part, Parts};
use crate::{Blob, Payload, SigningKey, Sources};

/// Of the archive, in a registry.
pub const MEDIA_TYPE: &str = "application/vnd.funicular.release.v1+tar";

#[derive(Serialize)]
pub struct Packed {
    pub bytes: u64,
    pub binaries: usize,
    pub images: usize,
    /// The id of the key.
    pub signed_by: Option<String>,
}

/// Without `sources`, no binary or image is added. An earlier `file` stays whole until the new one is.
pub async fn pack(
    payload: &Payload,
    sources: Option<&Sources<'_>>,
    key: Option<&SigningKey>,
    file: &Path,
) -> Result<Packed> {
    let version = &payload.definition.version;
    let unwritable = |error: io::Error| {
        Failure::cannot(format!("write {}", file.display()), &error)
            .remedy("Make room, or pass another --out.")
    };
    let folder = file.parent().filter(|it| *it != "").unwrap_or(Path::new("."));
    // First, so that a wrong path does not cost a download.
    let partial = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;

    let mut parts = payload.parts.clone();
    parts.retain(|name, _| ![index::FILE, index::SIGNATURE, index::SUMS].contains(&name.as_str()));
    for name in &payload.templates {
        let text = parts[name].text().map_err(|why| Failure::new(why).about(name))?;
        parts.insert(name.clone(), Part::of(stamp::put(&text, version).into()));
    }
    let mut index = payload.index.clone().unwrap_or_default();
    if let Some(sources) = sources.filter(|_| index.binaries.is_empty()) {
        for (sha256, blob) in sources.gather(payload, &mut index).await? {
            parts.insert(format!("{BLOBS}{sha256}"), Part { blob, sha256 });
        }
    }
    let index = Index {
        funicular_release: index::FORMAT,
        version: version.clone(),
        parts: parts.iter().map(|(name, part)| (name.clone(), part.sha256.clone())).collect(),
        ..index
    };
    let listed = serde_json::to_vec_pretty(&index).map_err(|error| unwritable(error.into()))?;
    if let Some(key) = key {
        parts.insert(index::SIGNATURE.into(), Part::of(key.sign(&listed, version)?.into()));
    }
    parts.insert(index::FILE.into(), Part::of(listed));
    parts.insert(index::SUMS.into(), Part::of(index::sums(&parts).into()));

    let bytes = write(&parts, partial.as_file()).map_err(unwritable)?;
    partial.persist(file).map_err(|error| unwritable(error.error))?;
    let (binaries, images) = (index.binaries.len(), index.images.len());
    Ok(Packed { bytes, binaries, images, signed_by: key.map(SigningKey::id) })
}

/// With no time or owner in it, so the same source packs to the same parts.
fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_mtime(0);
    header.set_uid(0);
    header.set_gid(0);
    header.set_entry_type(tar::EntryType::Regular);
    header
}

fn write(parts: &Parts, file: &std::fs::File) -> io::Result<u64> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, file));
    for (name, Part { blob, .. }) in parts {
        let content = io::BufReader::with_capacity(1 << 18, blob.reader());
        archive.append_data(&mut header(blob.size()), name, content)?;
    }
    archive.into_inner()?.into_inner()?.sync_all()?;
    Ok(file.metadata()?.len())
}

/// A tar archive that exists only as it is read. No name may be longer than a header holds.
pub fn streamed(entries: Vec<(String, Blob)>) -> io::Result<impl Read> {
    let mut pieces = Vec::new();
    for (name, blob) in entries {
        let mut header = header(blob.size());
        header.set_path(name)?;
        header.set_cksum();
        let padding = usize::try_from(blob.size().wrapping_neg() % 512).unwrap_or(0);
        pieces.extend([Blob::of(*header.as_bytes()), blob, Blob::of(vec![0; padding])]);
    }
    pieces.push(Blob::of([0; 1024]));
    pieces.reverse();
    Ok(Pieces(pieces))
}

/// The last is read first.
struct Pieces(Vec<Blob>);

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_if(|piece| piece.size() == 0).is_some() {}
        self.0.last_mut().map_or(Ok(0), |piece| piece.read(buffer))
    }
}
