//! The annotation that says that a hold or a pin is ours, and what it replaced.

use std::fmt;

use funicular_core::fields::annotation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kinds;

const FORMAT: &str = "v1";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub by: Run,
    /// What we set the field to. One word.
    pub ours: String,
    /// What its owner had set it to.
    pub owners: String,
}

/// Each kind has a journal of its own, and takes back only its own holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Run {
    Operators,
    Cluster,
}

impl Mark {
    pub fn of(object: &Value) -> Option<Self> {
        let mut words = annotation(object, kinds::HELD).as_str()?.splitn(4, ' ');
        let by = match (words.next()?, words.next()?) {
            (FORMAT, "operators") => Run::Operators,
            (FORMAT, "cluster") => Run::Cluster,
            _ => return None,
        };
        Some(Self { by, ours: words.next()?.into(), owners: words.next().unwrap_or("").into() })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = if self.by == Run::Cluster { "cluster" } else { "operators" };
        write!(f, "{FORMAT} {by} {} {}", self.ours, self.owners)
    }
}

impl Run {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Operators => {
                "Run the same `funicular operators` command again, or `funicular operators abort`."
            }
            Self::Cluster => "Run the same `funicular upgrade` again, or `funicular abort`.",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_format_reads_as_it_was_written() {
        let read =
            |text| Mark::of(&json!({ "metadata": { "annotations": { kinds::HELD: text } } }));
        for (text, by, owners) in [
            ("v1 operators 1.2.0 >=1.0, <2", Run::Operators, ">=1.0, <2"),
            ("v1 cluster 1.2.0 ", Run::Cluster, ""),
        ] {
            let mark = Mark { by, ours: "1.2.0".into(), owners: owners.into() };
            assert_eq!((mark.to_string(), read(text)), (text.to_owned(), Some(mark)));
        }
        assert_eq!(read("v2 cluster 1.2.0 "), None);
    }
}
