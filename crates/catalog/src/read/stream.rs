//! The documents of a YAML or JSON file, one at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use funicular_core::{Failure, Result, text};
use serde::Deserialize;
use serde_json::Value;

/// Of one document, or of a file that must be read whole.
const LARGEST: usize = 256 << 20;
const DEEPEST: usize = 100;
const MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Document<'a> {
    file: &'a str,
    /// Those of the file that come before it.
    lines_before: usize,
    pub text: &'a str,
    pub is_json: bool,
}

pub fn is_listed(path: &Path) -> bool {
    let is_known = |ending: &std::ffi::OsStr| {
        ["yaml", "yml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it))
    };
    path.is_file() && path.extension().is_some_and(is_known)
}

impl<'a> Document<'a> {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.lines_before + 1)
    }

    /// `None` for one that is empty.
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<Option<T>> {
        let (line, cause) = if self.is_json {
            match serde_json::from_str(self.text) {
                Ok(value) => return Ok(value),
                Err(error) => (error.line(), error.to_string()),
            }
        } else {
            // The size of the text bounds what is written out. Aliases keep the parser's own bounds.
            let options = serde_saphyr::options! {
                with_snippet: false,
                duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
                budget: serde_saphyr::budget! {
                    max_depth: DEEPEST,
                    max_events: usize::MAX,
                    max_nodes: usize::MAX,
                    max_total_scalar_bytes: self.text.len().saturating_add(16 << 20),
                },
            };
            match serde_saphyr::from_str_with_options(self.text, options) {
                Ok(value) => return Ok(value),
                Err(error) => (
                    error.location().and_then(|at| at.line().try_into().ok()).unwrap_or(1),
                    error.to_string(),
                ),
            }
        };
        let cause = text::shorten(cause.split(" at line ").next().unwrap_or_default(), 200);
        let form = if self.is_json { "JSON" } else { "YAML" };
        Err(Failure::new(format!(
            "{}:{}: cannot be read as {form}: {cause}",
            self.file,
            self.lines_before + line
        ))
        .remedy("Correct the file, or list it in a .indexignore."))
    }
}

/// Errors call the file `name`.
pub fn each(name: &str, path: &Path, visit: impl FnMut(&Document) -> Result<()>) -> Result<()> {
    let mut reader = BufReader::with_capacity(
        64 << 10,
        File::open(path).map_err(|error| unreadable(name, &error))?,
    );
    let start = reader.fill_buf().map_err(|error| unreadable(name, &error))?;
    let start = &start[..start.len().min(4096)];
    // UTF-16, and lines that end in CR alone, are rare enough to be read whole.
    if start.contains(&0) || (start.contains(&b'\r') && !start.contains(&b'\n')) {
        return split(name, Cursor::new(funicular_files::read_text(path, LARGEST)?), visit);
    }
    split(name, reader, visit)
}

/// The values in a text of YAML or JSON.
pub fn objects(name: &str, text: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    split(name, Cursor::new(text), |document| document.parse().map(|it| objects.extend(it)))?;
    Ok(objects)
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::cannot(format!("read {name}"), error).remedy("Check the path and its permissions.")
}

fn split(
    file: &str,
    mut reader: impl BufRead,
    mut visit: impl FnMut(&Document) -> Result<()>,
) -> Result<()> {
    let unreadable = |error| unreadable(file, &error);
    if reader.fill_buf().map_err(unreadable)?.starts_with(MARK) {
        reader.consume(MARK.len());
    }
    let mut start =
        reader.fill_buf().map_err(unreadable)?.iter().filter(|byte| !byte.is_ascii_whitespace());
    let is_json = matches!(
        (start.next(), start.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{'))
    );
    let (mut bytes, mut lines_before) = (Vec::new(), 0);
    loop {
        let length = if is_json {
            next_json(&mut reader, &mut bytes)
        } else {
            next_yaml(&mut reader, &mut bytes)
        };
        let (own, line) = (&bytes[..length.map_err(unreadable)?], lines_before + 1);
        if own.is_empty() {
            return Ok(());
        } else if own.len() > LARGEST {
            return Err(Failure::new(format!(
                "{file}:{line}: a document exceeds the limit of {LARGEST} bytes"
            ))
            .remedy("Look for a wrong path."));
        }
        let repaired;
        let text = match str::from_utf8(own) {
            Ok(text) if !text.contains("\n\t") || is_json => text,
            _ => {
                let text = funicular_files::decode_text(own).map_err(|within| {
                    Failure::new(format!(
                        "{file}:{}: not UTF-8 or UTF-16 text",
                        lines_before + within
                    ))
                    .remedy("Save the file as UTF-8.")
                })?;
                repaired = funicular_files::untabify(&text).into_owned();
                &repaired
            }
        };
        if !text.trim().is_empty() {
            visit(&Document { file, lines_before, text, is_json })?;
        }
        lines_before += text.matches('\n').count();
        bytes.drain(..own.len());
    }
}

/// Adds lines up to the start of another document, and returns the length without that start.
fn next_yaml(reader: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let mut has_content = !bytes.is_empty();
    loop {
        let end = bytes.len();
        if end > LARGEST || reader.by_ref().take(LARGEST as u64).read_until(b'\n', bytes)? == 0 {
            return Ok(end);
        }
        match bytes[end..] {
            [b'-', b'-', b'-', b' ' | b'\t' | b'\r' | b'\n', ..] | [b'-', b'-', b'-']
                if has_content =>
            {
                return Ok(end);
            }
            [b'#' | b'%' | b'\r' | b'\n', ..] => {}
            _ => has_content = true,
        }
    }
}

/// Adds bytes up to the end of the next object, wherever its lines end. Those of an array count singly.
fn next_json(reader: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let (mut depth, mut in_text, mut is_escaped, mut has_ended) = (0usize, false, false, false);
    while !has_ended && bytes.len() <= LARGEST {
        let chunk = reader.fill_buf()?;
        let mut used = 0;
        for &byte in chunk {
            used += 1;
            bytes.push(if depth == 0 && b"[],".contains(&byte) { b' ' } else { byte });
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = in_text,
                b'"' => in_text = !in_text,
                b'{' if !in_text => depth += 1,
                b'}' if !in_text => (has_ended, depth) = (depth <= 1, depth.saturating_sub(1)),
                _ => {}
            }
            if has_ended {
                break;
            }
        }
        has_ended |= used == 0;
        reader.consume(used);
    }
    Ok(bytes.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_of_joining_documents_reads_alike() {
        for text in [
            "a: '}\"'\n---\nb: 2",
            "\u{feff}%YAML 1.2\n# a comment\n---\r\na: |-\r\n  }\"\r\n...\r\n--- # another\r\n---\n{b: 2}\n---",
            r#"{"a": "}\""}{"b": 2}"#,
            "[\n {\"a\": \"}\\\"\"},\n {\"b\": 2}\n]\n",
        ] {
            assert_eq!(
                objects("f", text).unwrap(),
                [json!({ "a": "}\"" }), json!({ "b": 2 })],
                "{text}"
            );
        }
    }

    #[test]
    fn a_mistake_has_the_line_of_its_file() {
        for (text, said) in [
            ("a: 1\n---\nb: 1\n c: 2\n", "f:4: cannot be read as YAML"),
            ("{\"a\": 1}\n{\"b\":\n", "f:3: cannot be read as JSON"),
        ] {
            let message = objects("f", text).unwrap_err().message;
            assert!(message.starts_with(said), "{message}");
        }
    }
}
