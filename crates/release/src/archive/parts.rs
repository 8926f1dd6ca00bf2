//! The files of a release, from a folder or an archive. Nothing is ever unpacked by its own name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use funicular_core::{Failure, Finding, Problem, Result, text};

use super::index;
use crate::rules::{ALTERED, UNSAFE_ENTRY};
use crate::{Blob, definition};

pub const BLOBS: &str = "blobs/sha256/";
const BLOCK: u64 = 512;
const SOURCES: [&str; 4] = [definition::FILE, "manifests", "machine-config", "charts"];
/// A part up to this size is read once, so what is checked is what is used.
const SMALL: u64 = 16 << 20;
const MOST_IN_MEMORY: u64 = 256 << 20;
const MOST_PARTS: usize = 50_000;
const DEEPEST: usize = 32;
const LARGEST_UNPACKED: u64 = 64 << 30;

#[derive(Clone)]
pub struct Part {
    pub blob: Blob,
    pub sha256: String,
}

/// By path, with `/` between its folders.
pub type Parts = BTreeMap<String, Part>;

/// Why there are no parts.
pub enum Refusal {
    Found(Box<Finding>),
    Unreadable(Failure),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Unreadable(failure)
    }
}

impl From<Finding> for Refusal {
    fn from(finding: Finding) -> Self {
        Self::Found(finding.into())
    }
}

impl Part {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { sha256: text::sha256(&bytes), blob: Blob::of(bytes) }
    }

    pub fn small_bytes(&self) -> Result<Vec<u8>, String> {
        if self.blob.size() > SMALL {
            return Err(format!("it exceeds the limit of {}", text::bytes(SMALL)));
        }
        self.blob.to_vec().map_err(|error| error.to_string())
    }

    pub fn text(&self) -> Result<String, String> {
        funicular_files::decode_text(&self.small_bytes()?)
            .map_err(|line| format!("line {line} is not UTF-8 or UTF-16 text"))
    }
}

fn unsafe_entry(name: &str, why: &str) -> Refusal {
    let remedy = "Do not use this release. If it is yours, put the file itself in its folder.";
    UNSAFE_ENTRY.found(Problem::new(&text::shorten(name, 200), why, remedy)).into()
}

/// `scratch` is a folder with room for a compressed archive's content.
pub fn read(path: &Path, scratch: &Path) -> Result<Parts, Refusal> {
    let unreadable = |error: io::Error| {
        Failure::cannot(format!("read {}", path.display()), &error)
            .remedy("Name a release's folder, its archive, or docker://NAME.")
    };
    let mut blobs = BTreeMap::new();
    if path.metadata().map_err(unreadable)?.is_dir() {
        walk(&path.canonicalize().map_err(unreadable)?, "", &mut blobs)?;
    } else if path.file_name().is_some_and(|name| name == definition::FILE) {
        return read(path.parent().filter(|it| *it != "").unwrap_or(Path::new(".")), scratch);
    } else if funicular_files::is_archive(path) {
        blobs = without_top_folder(entries(path, scratch)?);
    }
    let is_packed = blobs.contains_key(index::FILE);
    if !is_packed && !blobs.contains_key(definition::FILE) {
        let what =
            format!("{} is no folder or tar archive with a {}", path.display(), definition::FILE);
        return Err(Failure::new(what).remedy("Make one with `funicular release new`.").into());
    }
    // What is left of a packed release must not pass for a source.
    if !is_packed && blobs.contains_key(index::SUMS) && !path.is_dir() {
        return Err(index::altered(index::FILE, "it is missing").into());
    }
    blobs.retain(|name, _| is_packed || is_source(name));

    let (mut parts, mut held) = (Parts::new(), 0);
    for (name, mut blob) in blobs {
        if blob.size() <= SMALL && !name.starts_with(BLOBS) {
            held += blob.size();
            if held > MOST_IN_MEMORY {
                return Err(too_large(path, &text::bytes(MOST_IN_MEMORY)).into());
            }
            blob = Blob::of(blob.to_vec().map_err(|error| unreadable(error).about(&name))?);
        }
        let sha256 = blob.sha256().map_err(|error| unreadable(error).about(&name))?;
        parts.insert(name, Part { blob, sha256 });
    }
    Ok(parts)
}

fn too_large(path: &Path, limit: &str) -> Failure {
    Failure::new(format!("{} exceeds the limit of {limit}", path.display()))
        .remedy("Look for a wrong path, or for files that do not belong in it.")
}

/// The part of a source that a name at its top was meant to be, however it is spelt.
pub fn meant(top: &str) -> Option<&'static str> {
    let bare = |name: &str| name.to_ascii_lowercase().replace(['-', '_', ' ', 's'], "");
    let by_name = SOURCES.into_iter().find(|it| bare(it) == bare(top));
    by_name.or(top.starts_with("0000_").then_some("manifests"))
}

/// What is misnamed is read too, to be refused. Editors, version control and archivers leave hidden
/// files about.
fn is_source(name: &str) -> bool {
    meant(name.split('/').next().unwrap_or_default()).is_some()
        && name.split('/').all(|part| !part.starts_with('.') || part == ".helmignore")
}

fn walk(top: &Path, within: &str, blobs: &mut BTreeMap<String, Blob>) -> Result<(), Refusal> {
    let folder = top.join(within);
    let unreadable = |error: io::Error| {
        Failure::cannot(format!("read {}", folder.display()), &error)
            .remedy("Check its permissions.")
    };
    let is_packed = top.join(index::FILE).exists();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = format!("{within}{}", entry.file_name().to_string_lossy());
        if !is_packed && !is_source(&name) {
            continue;
        }
        if blobs.len() == MOST_PARTS || name.matches('/').count() == DEEPEST {
            return Err(
                too_large(top, &format!("{MOST_PARTS} files, {DEEPEST} folders deep")).into()
            );
        }
        match entry.path().canonicalize() {
            Ok(real) if !real.starts_with(top) => {
                return Err(unsafe_entry(
                    &name,
                    "it is a link that leads out of the release's folder",
                ));
            }
            Ok(real)
                if real.is_dir()
                    && !folder.canonicalize().map_err(unreadable)?.starts_with(&real) =>
            {
                walk(top, &format!("{name}/"), blobs)?;
            }
            Ok(real) if real.is_file() => drop(blobs.insert(name, Blob::file(&real)?)),
            _ => {
                return Err(unsafe_entry(
                    &name,
                    "it is neither a file nor a folder, or leads in a circle",
                ));
            }
        }
    }
    Ok(())
}

fn entries(path: &Path, scratch: &Path) -> Result<BTreeMap<String, Blob>, Refusal> {
    // The library's messages can quote a whole header.
    let damaged = |error: io::Error| {
        let cause = text::shorten(error.to_string().split(':').next().unwrap_or_default(), 80);
        let problem = Problem::new(
            &path.display().to_string(),
            format!("the archive is damaged or cut short: {cause}"),
            "Fetch it again.",
        );
        Refusal::from(ALTERED.found(problem))
    };
    let file = Arc::new(match funicular_files::unpacker(path)? {
        None => File::open(path).map_err(damaged)?,
        Some(content) => {
            let no_room = |error: io::Error| {
                Failure::cannot(
                    format!("unpack {} in {}", path.display(), scratch.display()),
                    &error,
                )
                .remedy("Make room there, or pass another --state-dir.")
            };
            std::fs::create_dir_all(scratch).map_err(no_room)?;
            let mut plain = tempfile::tempfile_in(scratch).map_err(no_room)?;
            match io::copy(&mut content.take(LARGEST_UNPACKED), &mut plain) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    return Err(no_room(error).into());
                }
                copied => copied.and_then(|_| plain.rewind()).map_err(damaged)?,
            }
            plain
        }
    });
    let size = file.metadata().map_err(damaged)?.len();
    let require_blank = |from: u64, to: u64| {
        let is_blank = to <= size
            && to - from <= SMALL
            && Blob::within(&file, from, to - from).to_vec()?.iter().all(|&byte| byte == 0);
        is_blank
            .then_some(())
            .ok_or_else(|| io::Error::other("its padding or its end mark is wrong"))
    };

    let (mut blobs, mut end) = (BTreeMap::new(), 0);
    for entry in tar::Archive::new(&*file).entries_with_seek().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let written = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (kind, start) = (entry.header().entry_type(), entry.raw_file_position());
        if written.starts_with('/') || written.split(['/', '\\']).any(|part| part == "..") {
            return Err(unsafe_entry(&written, "this entry leads out of the release's folder"));
        }
        let stop = start.saturating_add(entry.size()).min(size + 1);
        end = stop.next_multiple_of(BLOCK);
        require_blank(stop, end).map_err(damaged)?;
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        if !kind.is_file() {
            return Err(unsafe_entry(&written, "this entry is a link or a device"));
        }
        let name: Vec<_> = written.split('/').filter(|part| !["", "."].contains(part)).collect();
        if blobs.insert(name.join("/"), Blob::within(&file, start, entry.size())).is_some() {
            return Err(unsafe_entry(&written, "this entry is there twice"));
        } else if blobs.len() > MOST_PARTS {
            return Err(too_large(path, &format!("{MOST_PARTS} files")).into());
        }
    }
    require_blank(end, size.max(end + 2 * BLOCK)).map_err(damaged)?;
    Ok(blobs)
}

/// As `tar -cf release.tar FOLDER` leaves it.
fn without_top_folder(blobs: BTreeMap<String, Blob>) -> BTreeMap<String, Blob> {
    let top = blobs.keys().find_map(|name| name.strip_suffix(definition::FILE));
    let top = top.filter(|top| top.ends_with('/') && !blobs.contains_key(definition::FILE));
    let Some(top) = top.map(str::to_owned) else { return blobs };
    let inside =
        |(name, blob): (String, Blob)| (name.strip_prefix(&top).unwrap_or(&name).to_owned(), blob);
    blobs.into_iter().map(inside).collect()
}
