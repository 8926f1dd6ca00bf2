//! The gate that makes an instant query of Prometheus, or of anything with its API.

use std::collections::BTreeMap;

use funicular_core::{Failure, Result, text};
use serde::Deserialize;
use serde_json::Value;

use crate::Endpoint;

const BODY_BYTES: usize = 8 << 20;
const QUERY_PATH: &str = "/api/v1/query";

#[derive(Clone, Debug)]
pub struct Promql {
    pub endpoint: Endpoint,
    pub query: String,
    pub expect: Expect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// At least one sample, and none that is zero or NaN.
    NonZero,
    /// No sample, as from an alert that is not firing.
    Empty,
}

#[derive(Deserialize)]
struct Answer {
    status: String,
    data: Option<Data>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Value,
}

#[derive(Deserialize)]
struct Sample {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    /// A time, and a number as text. A native histogram has none.
    value: Option<(f64, String)>,
}

impl Promql {
    /// A warning means that samples may be missing. Mere advice has been sent as one too.
    pub fn doubts_samples(warning: &str) -> bool {
        !warning.starts_with("PromQL info")
    }

    pub(crate) async fn ask(&self) -> Result<()> {
        let samples = self.samples().await?;
        let against: Vec<_> = match self.expect {
            Expect::NonZero if samples.is_empty() => {
                return Err(Failure::new("the query returned nothing"));
            }
            Expect::NonZero => samples.iter().filter(|sample| !sample.is_non_zero()).collect(),
            Expect::Empty => samples.iter().collect(),
        };
        let Some(first) = against.first() else { return Ok(()) };
        let more = if against.len() > 1 {
            format!(" and {} more", against.len() - 1)
        } else {
            String::new()
        };
        Err(Failure::new(format!("the query returned {}{more}", first.describe())))
    }

    async fn samples(&self) -> Result<Vec<Sample>> {
        let mut url = self.endpoint.address.0.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches(QUERY_PATH).to_owned();
        url.set_path(&format!("{base}{QUERY_PATH}"));
        url.query_pairs_mut().append_pair("query", &self.query);

        let response = self.endpoint.get(url).await?;
        let status = response.status();
        let unfit = |why: &str| Failure::new(format!("{}{why}", self.endpoint.answered(status)));
        let foreign = || unfit(", but not as Prometheus does");
        let body = self.endpoint.body(response, BODY_BYTES).await?;
        if !body.whole {
            return Err(unfit(" with more than 8 MiB; narrow the query"));
        }
        let answer: Answer = serde_json::from_slice(&body.bytes).map_err(|_| foreign())?;
        if !status.is_success() || answer.status != "success" {
            return Err(unfit(&format!(": {}", answer.error.as_deref().unwrap_or("an error"))));
        }
        let mut warnings = answer.warnings.iter().flatten();
        if let Some(warning) = warnings.find(|warning| Self::doubts_samples(warning)) {
            return Err(unfit(&format!(", but perhaps only in part: {warning}")));
        }
        let Data { result_type, result } = answer.data.ok_or_else(foreign)?;
        let samples = match result_type.as_str() {
            "vector" => serde_json::from_value(result),
            "scalar" => serde_json::from_value(result)
                .map(|value| vec![Sample { metric: BTreeMap::new(), value: Some(value) }]),
            other => {
                return Err(unfit(&format!(" with a {other}, not an instant vector or a scalar")));
            }
        };
        samples.map_err(|_| foreign())
    }

    pub(crate) fn describe(&self) -> String {
        let query = self.query.split_whitespace().collect::<Vec<_>>().join(" ");
        let wanted = match self.expect {
            Expect::NonZero => "non-zero",
            Expect::Empty => "empty",
        };
        format!("`{}` is {wanted} at {}", text::shorten(&query, 120), self.endpoint.address)
    }
}

impl Sample {
    fn is_non_zero(&self) -> bool {
        let number = self.value.as_ref().and_then(|(_, text)| text.parse::<f64>().ok());
        number.is_some_and(|number| number.abs() > 0.0)
    }

    fn describe(&self) -> String {
        let value = self.value.as_ref().map_or("a histogram", |(_, text)| text);
        if self.metric.is_empty() {
            return value.to_owned();
        }
        let name = self.metric.get("__name__").map_or("", String::as_str);
        let labels = self.metric.iter().filter(|(key, _)| *key != "__name__");
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value:?}")).collect();
        format!("{value} for {name}{{{}}}", text::shorten(&labels.join(", "), 300))
    }
}
