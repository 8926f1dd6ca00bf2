//! Container image references.

use std::fmt;
use std::str::FromStr;

use crate::Version;

/// A well-formed reference: `[registry/]repository[:tag][@digest]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image(String);

/// An image tag that names a version, such as `3.5.21-0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    text: String,
    pub version: Version,
}

impl Image {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The last part of the repository: `etcd` in `registry.k8s.io/etcd:3.5.21-0`.
    pub fn short_name(&self) -> &str {
        let name = self.parts().0;
        name.rsplit('/').next().unwrap_or(name)
    }

    /// The tag, if it names a version.
    pub fn tag(&self) -> Option<Tag> {
        self.parts().1?.parse().ok()
    }

    pub fn is_pinned_by_digest(&self) -> bool {
        self.as_str().split_once("@sha256:").is_some_and(|(_, digest)| digest.len() == 64)
    }

    /// Such as `sha256:…`.
    pub fn digest(&self) -> Option<&str> {
        Some(self.0.split_once('@')?.1)
    }

    /// Whether a kubelet asks the registry again at every start, unless it is told otherwise.
    pub fn is_latest(&self) -> bool {
        self.parts().1.map_or(self.digest().is_none(), |tag| tag == "latest")
    }

    /// With its tag, if it has one, and `digest` in place of its own.
    pub fn pinned_to(&self, digest: &str) -> Self {
        Self(format!("{}@{digest}", self.0.split('@').next().unwrap_or_default()))
    }

    pub fn with_tag(&self, tag: &Tag) -> Self {
        Self(format!("{}:{tag}", self.parts().0))
    }

    /// The registry, if the reference names one, and the repository within it.
    pub fn location(&self) -> (Option<&str>, &str) {
        let name = self.parts().0;
        match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => {
                (Some(host), path)
            }
            _ => (None, name),
        }
    }

    /// The reference as a container runtime lists it: with Docker Hub's defaults spelled out, and
    /// by digest alone if it has one.
    pub fn canonical(&self) -> String {
        let (name, tag) = self.parts();
        let registry = match self.location() {
            (Some(_), _) => "",
            (None, path) if path.contains('/') => "docker.io/",
            (None, _) => "docker.io/library/",
        };
        match self.0.split_once('@') {
            Some((_, digest)) => format!("{registry}{name}@{digest}"),
            None => format!("{registry}{name}:{}", tag.unwrap_or("latest")),
        }
    }

    fn parts(&self) -> (&str, Option<&str>) {
        let named = self.0.split('@').next().unwrap_or_default();
        match named.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (named, None),
        }
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl FromStr for Image {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let image = Self(text.to_owned());
        let (registry, path) = image.location();
        let well_formed = registry.is_none_or(|host| is_word(host, ".-:[]"))
            && path.split('/').all(|part| is_word(part, "._-"))
            && image.parts().1.is_none_or(|tag| is_word(tag, "._-"))
            && text.split_once('@').is_none_or(|(_, digest)| is_word(digest, ":"));
        if well_formed { Ok(image) } else { Err(format!("{text:?} is not an image reference")) }
    }
}

impl FromStr for Tag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Version::reported(text) {
            Some(version) if is_word(text, "._-") => Ok(Self { text: text.to_owned(), version }),
            _ => Err(format!("{text:?} is not an image tag that names a version, like 3.5.21-0")),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

stored_as_text!(Image, Tag);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_port_is_not_a_tag() {
        let image: Image = "10.0.0.1:5000/k8s/etcd:3.5.16-0".parse().unwrap();
        assert_eq!(image.location(), (Some("10.0.0.1:5000"), "k8s/etcd"));
        assert_eq!(image.short_name(), "etcd");
        assert_eq!(image.tag().unwrap().version, Version::new(3, 5, 16));
        let moved = image.with_tag(&"3.6.5-0".parse().unwrap());
        assert_eq!(moved.as_str(), "10.0.0.1:5000/k8s/etcd:3.6.5-0");
        assert_eq!("10.0.0.1:5000/etcd".parse::<Image>().unwrap().tag(), None);
    }

    #[test]
    fn refuses_empty_and_half_rendered_references() {
        for text in ["", ":v1", "repo/:v1", "repo/etcd:", "etcd@", "a b", "{{ etcd }}", "/etcd"] {
            assert!(text.parse::<Image>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn spells_a_reference_as_runtimes_list_it() {
        let canonical = |text: &str| text.parse::<Image>().unwrap().canonical();
        assert_eq!(canonical("etcd:1"), "docker.io/library/etcd:1");
        assert_eq!(canonical("team/etcd:1"), "docker.io/team/etcd:1");
        assert_eq!(canonical("localhost/etcd"), "localhost/etcd:latest");
        assert_eq!(canonical("r.example/dns:1@sha256:0a"), "r.example/dns@sha256:0a");
    }
}
