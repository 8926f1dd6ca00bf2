//! Text files, however an editor saved them.

use std::{fs::File, io::Read, path::Path};

use crate::{Error, error::Place, limits};

/// Reads at most 16 MiB of UTF-8 or UTF-16, drops a byte-order mark and ends lines with `\n`.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let file = Place::file(path);
    let mut bytes = Vec::new();
    // Pipes report no size, so the limit applies to the read itself.
    File::open(path)
        .and_then(|source| source.take(limits::FILE_BYTES.max as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::unreadable(path, &error))?;
    limits::FILE_BYTES.check(bytes.len()).map_err(|error| error.at(&file))?;

    let text = decode(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let text = text.replace('\r', "\n");
    match text.lines().position(is_garbled) {
        None => Ok(text),
        Some(index) => Err(Error::new("not UTF-8 or UTF-16 text", "Save the file as UTF-8.")
            .at(&file.line(index + 1))),
    }
}

fn decode(bytes: &[u8]) -> String {
    // Without a byte-order mark, the zero half of a first ASCII character gives UTF-16 away.
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let units = pairs.iter().copied().map(unit).chain(odd_byte.iter().map(|_| 0xfffd));
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

/// A comment in a legacy encoding does no harm.
fn is_garbled(line: &str) -> bool {
    let code = line.split(" #").next().unwrap_or(line).trim_start();
    line.contains('\0') || (!code.starts_with(['#', ';']) && code.contains('\u{fffd}'))
}
