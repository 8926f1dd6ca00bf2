//! Making text fit for people, and safe to show.

use std::fmt::Write as _;

use sha2::{Digest, Sha256};

pub const REDACTED: &str = "[redacted]";

/// One line with no terminal controls and no credentials that can be recognised by their form.
pub fn scrub(text: &str) -> String {
    let printable = |c: char| match c {
        '\n' | '\r' | '\t' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        c if c.is_control() => '\u{fffd}',
        c => c,
    };
    let line: String = text.trim_end().chars().map(printable).collect();
    line.split(' ').map(redact_word).collect::<Vec<_>>().join(" ")
}

/// Whether a flag, variable or key of this name and value is likely to be a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "-");
    let ends_with =
        |ends: &[&str]| ends.iter().any(|end| name.trim_end_matches(['"', '\'']).ends_with(end));
    // A path says where a secret is, which is worth knowing and gives nothing away.
    let is_path = ends_with(&["file", "path", "dir", "config", "-key"])
        && value.trim_start_matches('"').starts_with('/');
    let sounds_secret =
        ["password", "passwd", "secret", "credential"].iter().any(|word| name.contains(word))
            || ends_with(&["token", "-key", "apikey", "-pass", "signature"]);
    sounds_secret && !is_path
}

fn redact_word(word: &str) -> String {
    let secret_starts = word.match_indices('=').map(|(at, _)| at).find(|&at| {
        is_secret(
            word[..at].rsplit(['=', '?', '&', '/']).next().unwrap_or_default(),
            &word[at + 1..],
        )
    });
    let word = match secret_starts {
        Some(at) => format!("{}={REDACTED}", &word[..at]),
        None => word.to_owned(),
    };
    let without_login = |(index, part): (usize, &str)| {
        let authority = part.split('/').next().unwrap_or_default();
        match authority.rfind('@') {
            Some(at) if index > 0 => format!("{REDACTED}{}", &part[at..]),
            _ => part.to_owned(),
        }
    };
    word.split("://").enumerate().map(without_login).collect::<Vec<_>>().join("://")
}

pub fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 host", "3 hosts".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "once", "twice", "6 times".
pub fn times(number: usize) -> String {
    match number {
        1 => "once".into(),
        2 => "twice".into(),
        _ => format!("{number} times"),
    }
}

/// "a, b, c", or "a, b, c, d and 7 more" when there are many.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<T> = items.into_iter().collect();
    let names: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    if names.len() > 5 {
        format!("{} and {} more", names[..4].join(", "), names.len() - 4)
    } else {
        names.join(", ")
    }
}

/// Each with its line's end.
pub fn lines<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().fold(String::new(), |text, item| text + item.as_ref() + "\n")
}

pub fn bytes(amount: u64) -> String {
    match amount {
        0..0x10_0000 => format!("{} KiB", amount >> 10),
        0x10_0000..0x2_8000_0000 => format!("{} MiB", amount >> 20),
        _ => format!("{} GiB", amount >> 30),
    }
}

/// "42s", "3m07s", "2h05m".
pub fn duration(time: std::time::Duration) -> String {
    match time.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

pub fn sha256(content: &[u8]) -> String {
    hex(&Sha256::digest(content))
}

/// Whether it is a checksum as [`sha256`] writes it.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// `text` as one word of a POSIX shell, whatever it holds.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,@+".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrub_hides_credentials_and_keeps_the_rest() {
        for (raw, shown) in [
            ("via http://bob:p@ss@proxy:3128/x", "via http://[redacted]@proxy:3128/x"),
            ("--oidc-client-secret=abc --v=2", "--oidc-client-secret=[redacted] --v=2"),
            ("--client-secret=/9j+", "--client-secret=[redacted]"),
            ("AWS_SECRET_ACCESS_KEY=abc", "AWS_SECRET_ACCESS_KEY=[redacted]"),
            ("https://m/x?a=1&token=abc&b=2", "https://m/x?a=1&token=[redacted]"),
            ("--tls-private-key=/pki/a.key", "--tls-private-key=/pki/a.key"),
            ("--enable-bootstrap-token-auth=true", "--enable-bootstrap-token-auth=true"),
            ("root@cp1 pulls r/etcd@sha256:0a", "root@cp1 pulls r/etcd@sha256:0a"),
        ] {
            assert_eq!(scrub(raw), shown);
        }
    }

    #[test]
    fn scrub_leaves_no_way_to_drive_a_terminal() {
        assert_eq!(scrub("a\x1b[2Jb\nc\u{202e}\n"), "a\u{fffd}[2Jb c\u{fffd}");
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(list(["a", "b"]), "a, b");
        assert_eq!(list(["a", "b", "c", "d", "e", "f"]), "a, b, c, d and 2 more");
    }
}
