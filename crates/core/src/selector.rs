//! Label selectors, as `kubectl -l` takes them and as objects hold them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::fields::{items, word};
use crate::text;

pub type Labels = BTreeMap<String, String>;

/// All of its requirements must hold, so an empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// `None` asks only whether the label is there.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    /// From `matchLabels` and `matchExpressions`.
    pub fn read(object: &Value) -> Result<Self, String> {
        let is_known = |key: &String| ["matchLabels", "matchExpressions"].contains(&key.as_str());
        let (equal, others) = (&object["matchLabels"], &object["matchExpressions"]);
        if !object.as_object().is_some_and(|it| it.keys().all(is_known))
            || !(equal.is_null() || equal.is_object())
            || !(others.is_null() || others.is_array())
        {
            return Err("a selector has matchLabels, a list of matchExpressions, or both".into());
        }
        let equal = equal.as_object().into_iter().flatten().map(|(key, value)| {
            Ok(Requirement { key: key.clone(), values: Some(vec![word(value)]), is_negated: false })
        });
        let others = items(others).iter().map(|it| {
            let listed = Some(items(&it["values"]).iter().map(word).collect::<Vec<_>>());
            let (values, is_negated) = match (
                it["operator"].as_str(),
                listed.filter(|it| !it.is_empty()),
            ) {
                (Some(operator @ ("In" | "NotIn")), listed @ Some(_)) => {
                    (listed, operator == "NotIn")
                }
                (Some(operator @ ("Exists" | "DoesNotExist")), None) => {
                    (None, operator != "Exists")
                }
                _ => return Err(
                    "an expression is In or NotIn with values, or Exists or DoesNotExist without"
                        .to_owned(),
                ),
            };
            let key = Some(word(&it["key"])).filter(|key| !key.is_empty());
            Ok(Requirement { key: key.ok_or("an expression has no key")?, values, is_negated })
        });
        equal.chain(others).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            let is_listed = |value| values.as_ref().is_none_or(|values| values.contains(value));
            labels.get(key).is_some_and(is_listed) != *is_negated
        })
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let plain = |word: &str| {
            let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
            Some(word.trim().to_owned()).filter(|word| word.chars().all(is_plain))
        };
        let (key, values, is_negated) = if let Some((start, list)) = text.split_once('(') {
            let (key, operator) = start.trim().split_once(' ')?;
            let list = list.trim_end().strip_suffix(')')?.split(',');
            let is_negated = ["in", "notin"].iter().position(|&it| it == operator.trim())? == 1;
            (key, Some(list.map(plain).collect::<Option<_>>()?), is_negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(vec![plain(value)?]), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(vec![plain(value)?]), false)
        } else {
            text.trim().strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
        };
        Some(Self { key: plain(key).filter(|key| !key.is_empty())?, values, is_negated })
    }
}

impl FromStr for Selector {
    type Err = String;

    /// A blank one is refused: it is more often an unset variable than a wish for everything.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let is_break = |c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        };
        text.split(is_break).map(Requirement::parse).collect::<Option<_>>().map(Self).ok_or_else(
            || {
                let text = text::shorten(text, 60);
                format!(
                    "{text:?} is not a selector, such as site=a,ring!=0 or 'region in (east,west)'"
                )
            },
        )
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |Requirement { key, values, is_negated }: &Requirement| {
            let not = if *is_negated { "!" } else { "" };
            match values.as_deref() {
                None => format!("{not}{key}"),
                Some([value]) => format!("{key}{not}={value}"),
                Some(values) => {
                    format!(
                        "{key} {}in ({})",
                        if *is_negated { "not" } else { "" },
                        values.join(",")
                    )
                }
            }
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels() -> Labels {
        [("site", "a"), ("ring", "1")].map(|(key, value)| (key.into(), value.into())).into()
    }

    #[test]
    fn reads_every_form_that_kubectl_does_and_writes_it_back() {
        for (text, selects) in [
            ("site=a", true),
            ("site == a, ring!=0", true),
            ("site=b", false),
            ("gpu!=yes", true),
            ("ring", true),
            ("!ring", false),
            ("site in (b, a),!gpu", true),
            ("site notin (a,b)", false),
            ("gpu notin (a,b)", true),
            ("site=", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.selects(&labels()), selects, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn a_mistake_is_refused_and_never_selects_everything() {
        for text in ["", " ", "=a", "a=b,", "a=b=c", "a in (b", "a on (b)", "a b", "a: b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
        for object in [
            json!(null),
            json!({ "matchLabel": { "a": "b" } }),
            json!({ "matchLabels": ["a"] }),
            json!({ "matchExpressions": [{ "key": "a", "operator": "NotIn" }] }),
            json!({ "matchExpressions": [{ "operator": "DoesNotExist" }] }),
        ] {
            assert!(Selector::read(&object).is_err(), "{object}");
        }
    }

    #[test]
    fn an_object_says_the_same_as_its_text() {
        let object = json!({ "matchLabels": { "ring": 1 }, "matchExpressions": [
            { "key": "site", "operator": "In", "values": ["a", "b"] },
            { "key": "gpu", "operator": "DoesNotExist" },
        ] });
        assert_eq!(Selector::read(&object), "ring=1,site in (a,b),!gpu".parse());
    }
}
