//! Users' files, however an editor saved them, and our own temporary ones.

pub mod mistake;
mod scratch;
mod text;
mod tree;

use std::borrow::Cow;

pub use scratch::{private_folder, private_folder_in};
pub use text::{decode_text, read_text};
pub use tree::{Visitor, is_archive, unpacker, visit_tree};

/// YAML forbids indenting with tabs, but a file that indents with nothing else is unambiguous.
pub fn untabify(text: &str) -> Cow<'_, str> {
    let has_spaces = |line: &str| {
        line.starts_with(' ') && !matches!(line.trim_start().chars().next(), None | Some('#'))
    };
    if !text.contains("\n\t") || text.lines().any(has_spaces) {
        return text.into();
    }
    let lines = text.split_inclusive('\n').map(|line| {
        let content = line.trim_start_matches('\t');
        "  ".repeat(line.len() - content.len()) + content
    });
    lines.collect::<String>().into()
}
