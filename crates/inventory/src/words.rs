//! Splits text into words by the rules of Python's `shlex`, which Ansible uses. Unlike a shell,
//! it starts a comment in the middle of a word and keeps the backslash of `"\$"`.

#[derive(Clone, Copy, PartialEq)]
pub enum Comments {
    Strip,
    Keep,
}

/// Returns `None` if a quote or an escape is left open.
pub fn split(text: &str, comments: Comments) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '#' if comments == Comments::Strip => break,
            ';' if comments == Comments::Strip && word.is_none() => break,
            '\\' => word.get_or_insert_default().push(chars.next()?),
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match chars.next()? {
                        end if end == c => break,
                        '\\' if c == '"' => match chars.next()? {
                            escaped @ ('"' | '\\') => word.push(escaped),
                            other => word.extend(['\\', other]),
                        },
                        other => word.push(other),
                    }
                }
            }
            _ if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Some(words)
}
