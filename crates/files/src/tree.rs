//! The files of a folder or a tar archive, read in one pass and never unpacked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use funicular_core::{Failure, Result, text};

const BLOCK: usize = 512;
const BUFFER: usize = 256 << 10;

/// Decides from a file's name what to make of it, and then takes its content.
pub trait Visitor {
    type Role;

    /// `None` for a file that is not needed. `name` is from the top of the tree.
    fn role(&self, name: &str) -> Option<Self::Role>;
    fn take(&mut self, name: &str, role: Self::Role, content: &str) -> Result<()>;
}

#[derive(Clone, Copy)]
enum Packing {
    Plain,
    Gzip,
    Xz,
    Other(&'static str),
}

impl Packing {
    fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            [b'P', b'K', 3, 4, ..] => Some(Self::Other("zip")),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Other("zstd")),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Self::Other("bzip2")),
            _ => (start.get(257..262)? == b"ustar").then_some(Self::Plain),
        }
    }
}

/// By its content, whatever its name. A pipe is never taken for one, as looking would use it up.
pub fn is_archive(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && File::open(path).and_then(|file| file.take(BLOCK as u64).read_to_end(&mut start)).is_ok()
        && Packing::of(&start).is_some()
}

/// What a compressed file holds, or `None` if it is not compressed.
pub fn unpacker(path: &Path) -> Result<Option<Box<dyn Read>>> {
    let file = path.display();
    let unreadable = |error| {
        Failure::cannot(format!("read {file}"), &error)
            .remedy("Check the path and its permissions.")
    };
    let mut packed = BufReader::with_capacity(BUFFER, File::open(path).map_err(unreadable)?);
    Ok(match Packing::of(packed.fill_buf().map_err(unreadable)?) {
        Some(Packing::Gzip) => Some(Box::new(MultiGzDecoder::new(packed))),
        Some(Packing::Xz) => Some(Box::new(lzma_rust2::XzReader::new(packed, true))),
        Some(Packing::Other(name)) => {
            return Err(Failure::new(format!(
                "{file} is packed with {name}, and only tar, gzip and xz are read"
            ))
            .remedy("Unpack it, and name the folder."));
        }
        Some(Packing::Plain) | None => None,
    })
}

/// Links are not followed. A needed file may have `most` bytes.
pub fn visit_tree(path: &Path, most: usize, visitor: &mut impl Visitor) -> Result<()> {
    if path.is_dir() {
        visit_folder(path, most, visitor)
    } else {
        visit_archive(path, most, visitor)
    }
}

fn visit_folder(top: &Path, most: usize, visitor: &mut impl Visitor) -> Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let list = |entries: fs::ReadDir| {
            entries
                .map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?))))
                .collect()
        };
        let mut entries: Vec<_> =
            fs::read_dir(top.join(&folder)).and_then(list).map_err(|error| {
                Failure::cannot(format!("read {}", top.join(&folder).display()), &error)
                    .remedy("Check its permissions.")
            })?;
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (name, kind) in entries {
            let path = folder.join(name);
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file()
                && let Some(role) = visitor.role(&path.to_string_lossy())
            {
                let content = crate::read_text(&top.join(&path), most)?;
                visitor.take(&path.to_string_lossy(), role, &content)?;
            }
        }
    }
    Ok(())
}

fn visit_archive(path: &Path, most: usize, visitor: &mut impl Visitor) -> Result<()> {
    let file = path.display();
    // The library's messages can quote a whole header of whatever the file really is.
    let damaged = |error: io::Error| {
        let cause = error.to_string();
        let cause = text::shorten(cause.split(':').next().unwrap_or_default(), 80);
        Failure::new(format!("{file} is cut short, damaged, or no tar archive: {cause}"))
            .remedy("Fetch it again, and try it with `tar -tf`.")
    };
    let unpacked = match unpacker(path)? {
        Some(unpacked) => unpacked,
        None => Box::new(File::open(path).map_err(damaged)?),
    };
    let mut archive = tar::Archive::new(BufReader::with_capacity(BUFFER, unpacked));
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let Some(role) = visitor.role(&name).filter(|_| entry.header().entry_type().is_file())
        else {
            continue;
        };
        if entry.size() > most as u64 {
            return Err(Failure::new(format!(
                "{file}: {name} exceeds the limit of {most} bytes in a file"
            ))
            .remedy("Pack the archive again without it."));
        }
        let mut bytes = Vec::new();
        if entry.read_to_end(&mut bytes).map_err(damaged)? as u64 != entry.size() {
            return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
        }
        let content = crate::decode_text(&bytes).map_err(|line| {
            Failure::new(format!("{file}: {name}:{line}: not UTF-8 or UTF-16 text"))
                .remedy("Fetch the archive again.")
        })?;
        visitor.take(&name, role, &content)?;
    }
    // The rest holds the second half of tar's end mark, and the checksum of all that came before.
    if io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)? < BLOCK as u64 {
        return Err(damaged(io::Error::other("it lacks its end mark")));
    }
    Ok(())
}
