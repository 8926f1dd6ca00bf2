//! A channel's upgrade graph.

use std::collections::{BTreeSet, HashMap, HashSet};

use funicular_core::text;

use crate::{Bundle, Range};

/// Which of a bundle's successors comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Succession {
    /// OLM v0's choice: the one nearest the head, and never one that is skipped.
    #[default]
    NearestHead,
    /// OLM v1's: the highest version, and one that is deprecated only if all are.
    HighestVersion,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: String,
    pub replaces: Option<String>,
    pub skips: Vec<String>,
    pub skip_range: Option<Range>,
}

#[derive(Clone, Debug, Default)]
pub struct Channel {
    /// The head, what it replaces and so on, then those that are skipped.
    entries: Vec<Entry>,
    unskipped: usize,
    pub deprecation: Option<String>,
}

impl Entry {
    pub fn succeeds(&self, installed: &Bundle) -> bool {
        self.name != installed.name
            && (self.replaces.as_ref() == Some(&installed.name)
                || self.skips.contains(&installed.name)
                || self.skip_range.as_ref().is_some_and(|range| range.contains(&installed.version)))
    }
}

impl Channel {
    /// The error says what is wrong with the graph, as in "has 2 heads".
    pub fn new(entries: &[Entry]) -> Result<Self, String> {
        let mut by_name = HashMap::new();
        if let Some(twice) =
            entries.iter().find(|&it| by_name.insert(it.name.as_str(), it).is_some())
        {
            return Err(format!("lists {} twice", twice.name));
        }
        let skipped: HashSet<&str> =
            entries.iter().flat_map(|it| &it.skips).map(String::as_str).collect();
        let replaced: HashSet<&str> =
            entries.iter().filter_map(|it| it.replaces.as_deref()).collect();
        let is_head = |it: &&Entry| {
            !skipped.contains(it.name.as_str()) && !replaced.contains(it.name.as_str())
        };
        let heads: Vec<_> = entries.iter().filter(is_head).collect();
        let start = match heads[..] {
            [head] => head,
            [] => entries.first().ok_or("has no entries")?,
            _ => {
                let names = text::list(heads.iter().map(|it| &it.name));
                return Err(format!(
                    "has {} heads, which nothing replaces or skips: {names}",
                    heads.len()
                ));
            }
        };
        let mut chain = follow(start, &by_name)?;
        if heads.is_empty() {
            return Err("has a cycle, and so no head: every entry is replaced or skipped".into());
        }
        chain.retain(|it| !skipped.contains(it.name.as_str()));
        let on_chain: HashSet<_> = chain.iter().map(|it| &it.name).collect();
        let (rest, stranded): (Vec<_>, Vec<_>) = entries
            .iter()
            .filter(|it| !on_chain.contains(&it.name))
            .partition(|it| skipped.contains(it.name.as_str()));
        if let Some(first) = stranded.first() {
            follow(first, &by_name)?;
            let names: BTreeSet<_> = stranded.iter().map(|it| &it.name).collect();
            return Err(format!(
                "has entries that are not skipped, and do not lead to its head: {}",
                text::list(names)
            ));
        }
        let unskipped = chain.len();
        Ok(Self {
            entries: chain.into_iter().chain(rest).cloned().collect(),
            unskipped,
            deprecation: None,
        })
    }

    pub fn head(&self) -> &Entry {
        &self.entries[0]
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Those that OLM v0 will install, nearest the head first.
    pub fn unskipped(&self) -> &[Entry] {
        &self.entries[..self.unskipped]
    }
}

/// An entry, what it replaces, and so on.
fn follow<'a>(
    start: &'a Entry,
    by_name: &HashMap<&str, &'a Entry>,
) -> Result<Vec<&'a Entry>, String> {
    let (mut chain, mut places) = (Vec::<&Entry>::new(), HashMap::new());
    for entry in
        std::iter::successors(Some(start), |it| by_name.get(it.replaces.as_deref()?).copied())
    {
        if let Some(first) = places.insert(&entry.name, chain.len()) {
            let names: Vec<_> =
                chain[first..].iter().chain([&entry]).map(|it| it.name.as_str()).collect();
            return Err(format!("has a cycle: {}", text::shorten(&names.join(" replaces "), 400)));
        }
        chain.push(entry);
    }
    Ok(chain)
}
