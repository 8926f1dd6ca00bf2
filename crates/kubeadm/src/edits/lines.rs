//! Differences between two texts of any format, without what looks like a secret.

use funicular_core::text::{self, REDACTED};

const MOST_LINES: usize = 30;

pub fn diff(before: &str, after: &str) -> Vec<String> {
    let [before, after] = [before, after].map(|text| format!("{}\n", text.trim_end_matches('\n')));
    let patch = diffy::create_patch(&before, &after);
    let changed = patch.hunks().iter().flat_map(diffy::Hunk::lines).filter_map(|line| match line {
        diffy::Line::Delete(line) => Some(format!("- {}", redacted(line))),
        diffy::Line::Insert(line) => Some(format!("+ {}", redacted(line))),
        diffy::Line::Context(_) => None,
    });
    let mut lines: Vec<_> = changed.collect();
    if let Some(more @ 1..) = lines.len().checked_sub(MOST_LINES) {
        lines.splice(MOST_LINES.., [format!("and {} more", text::count(more, "line"))]);
    }
    lines
}

/// Nothing is shown of a line from the first word on that names a secret, or could be one.
fn redacted(line: &str) -> String {
    let mut shown = String::new();
    for piece in line.trim_end().split_inclusive([' ', '\t', '=', ':']) {
        let word = piece.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        if word.len() >= 40
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "+/_-".contains(c))
            && word.matches('/').count() < 4
        {
            return text::scrub(&(shown + REDACTED));
        }
        shown.push_str(piece);
        if text::is_secret(word, "")
            || ["auth", "authorization", "bearer", "psk"].contains(&word.to_lowercase().as_str())
        {
            return text::scrub(&format!(
                "{} {REDACTED}",
                shown.trim_end_matches([' ', '\t', '='])
            ));
        }
    }
    text::shorten(&text::scrub(&shown), 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_what_differs_but_no_secret() {
        assert_eq!(diff("a\nsize = 1", "a\nsize = 2\n"), ["- size = 1", "+ size = 2"]);
        let key = "hunter2".repeat(9);
        for line in [
            "password = \"hunter2\"",
            "  \"auth\": \"hunter2\"",
            "API_TOKEN=hunter2",
            "proxy https://me:hunter2@host/",
            &key,
        ] {
            assert!(!diff("", line).concat().contains("hunter2"), "{line}");
        }
        assert_eq!(diff("", &"x\n".repeat(99)).last().unwrap(), "and 70 lines more");
    }
}
