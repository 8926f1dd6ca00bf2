//! The clusters of a fleet, and choosing among them.

use funicular_core::{Failure, Labels, Result, Selector, text};
use funicular_policy::Windows;

use crate::Policy;

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    pub labels: Labels,
    /// When it may start.
    pub windows: Windows,
    pub access: Access,
}

/// How a member is looked at, which says what that costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Api,
    /// Over SSH, or with catalogs to read.
    Heavy,
    Files,
}

/// Takes a member that has any of the names, or that any of the selectors selects.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A `*` stands for any text.
    pub names: Vec<String>,
    pub selectors: Vec<Selector>,
}

/// Windows for the members that have none of their own. The first selector that takes one counts.
#[derive(Default)]
pub struct Maintenance(pub Vec<(Selector, Windows)>);

impl Member {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

impl Maintenance {
    pub fn windows_for(&self, labels: &Labels) -> Option<&Windows> {
        self.0.iter().find(|(selector, _)| selector.selects(labels)).map(|(_, windows)| windows)
    }

    /// Refuses a selector here or of a wave that takes nobody: a typo there switches a safeguard off.
    pub fn vet(&self, policy: &Policy, members: &[Member]) -> Result<()> {
        let of_waves = policy.waves.iter().map(|wave| &wave.selector);
        let mut selectors = of_waves.chain(self.0.iter().map(|(selector, _)| selector));
        match selectors.find(|it| !members.iter().any(|member| it.selects(&member.labels))) {
            Some(idle) => Err(Failure::new(format!("the selector {idle} takes no member"))
                .remedy("Correct it, or take that wave or window out.")),
            None => Ok(()),
        }
    }
}

impl Selection {
    pub fn by_name(names: &[String]) -> Self {
        Self { names: names.to_vec(), selectors: Vec::new() }
    }

    pub fn takes(&self, member: &Member) -> bool {
        self.takes_name(&member.name) || self.selectors.iter().any(|it| it.selects(&member.labels))
    }

    pub fn takes_name(&self, name: &str) -> bool {
        self.names.iter().any(|pattern| fits(pattern, name))
    }

    /// A name that nobody has is a mistake, and would silently leave a cluster out or in.
    pub fn vet<'a>(&self, members: impl Iterator<Item = &'a Member> + Clone) -> Result<()> {
        let is_unknown = |pattern: &&String| !members.clone().any(|it| fits(pattern, &it.name));
        let unknown: Vec<_> = self.names.iter().filter(is_unknown).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        Err(Failure::new(format!("no member is named {}", text::list(unknown)))
            .remedy(format!("The members are {}.", text::list(members.map(|it| &it.name)))))
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for pattern in ["sno042", "*", "sno*", "*42", "s*o*2", "sno042*", "**0**"] {
            assert!(fits(pattern, "sno042"), "{pattern}");
        }
        for pattern in ["sno", "", "sno*3", "sno04*42", "*4*0*"] {
            assert!(!fits(pattern, "sno042"), "{pattern}");
        }
    }
}
