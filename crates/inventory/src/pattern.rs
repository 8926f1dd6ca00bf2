//! Host patterns: `node[01:20].example.com:2222`, `rack-[a:f]`, `[2001:db8::1]:22`.

use crate::{Error, limits};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The names that a pattern stands for, and the digits of its port.
pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<&str>), Error> {
    limits::NAME_BYTES.check(pattern.len())?;
    // Ansible would take a misplaced `ansible_password=...` for a host, and print it.
    if pattern.contains('=') {
        return Err(Error::new(
            "found a variable where a host was expected",
            "Put it after a host, or among the vars of a group.",
        ));
    }
    let (mut rest, port) = split_port(pattern);
    if rest.is_empty()
        || rest.contains(char::is_control)
        || (rest.ends_with(':') && !rest.ends_with("::"))
    {
        return Err(Error::new(
            "malformed host name",
            "Write NAME or NAME:PORT, without control characters.",
        ));
    }

    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let (bounds, tail) = tail.split_once(']').ok_or_else(|| {
            Error::new("a `[` is not closed", "Close the range or section header with `]`.")
        })?;
        let items = range(bounds, names.len())?;
        names = names
            .iter()
            .flat_map(|name| items.iter().map(move |item| format!("{name}{head}{item}")))
            .collect();
        rest = tail;
    }
    Ok((names.into_iter().map(|name| name + rest).collect(), port))
}

fn split_port(pattern: &str) -> (&str, Option<&str>) {
    let Some((host, port)) = pattern.rsplit_once(':').filter(|(_, port)| is_digits(port)) else {
        return (pattern, None);
    };
    let bracketed = host.strip_prefix('[').and_then(|inside| inside.strip_suffix(']'));
    // In `[a:b]x[1:2]` the outer brackets belong to two ranges.
    if let Some(inside) = bracketed.filter(|inside| inside.find('[') <= inside.find(']')) {
        return (inside, Some(port));
    }
    // A colon outside every range marks an IPv6 address, whose last part is no port.
    let is_ipv6 = host.split(['[', ']']).step_by(2).any(|outside| outside.contains(':'));
    if is_ipv6 { (pattern, None) } else { (host, Some(port)) }
}

/// The items of `first:last[:step]`, each of which will complete `prefixes` names.
fn range(bounds: &str, prefixes: usize) -> Result<Vec<String>, Error> {
    let malformed = |why: &str| {
        Error::new(format!("malformed range: {why}"), "Write [1:9], [01:20], [a:f] or [0:8:2].")
    };
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err(malformed("expected first:last")),
    };
    let first = if first.is_empty() { "0" } else { first };
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let letters = letter(first).zip(letter(last));
    let (start, end) = letters
        .or(number(first).zip(number(last)))
        .ok_or_else(|| malformed("its ends must be two numbers or two letters"))?;
    let step = number(step).filter(|step| *step > 0);
    let step = step.ok_or_else(|| malformed("its step must be a positive number"))?;
    let span = end.checked_sub(start).ok_or_else(|| malformed("it ends before it starts"))?;
    let width = if first.starts_with('0') { first.len() } else { 1 };
    if width > 1 && last.len() != width {
        return Err(malformed("with leading zeros, both ends need the same length"));
    }
    limits::HOSTS.check((span / step).saturating_add(1).saturating_mul(prefixes))?;

    let item = |index: usize| match letters {
        Some(_) => LETTERS[index..=index].to_owned(),
        None => format!("{index:0width$}"),
    };
    Ok((start..=end).step_by(step).map(item).collect())
}

fn number(text: &str) -> Option<usize> {
    text.parse().ok()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
