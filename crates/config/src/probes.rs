//! What a gate asks: its `http`, `promql` or `object`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use funicular_policy::{
    Address, Endpoint, Expect, FieldPath, Header, Http, Object, ObjectQuery, Probe, Promql,
    Requirement, Secret,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::shape::{OneOrMany, Shape, items, schema};
use crate::values::{Folder, Parsed, Text};

type Result<T> = std::result::Result<T, &'static str>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Http")]
pub struct HttpKeys {
    /// Fetched from this machine. Redirects are not followed.
    url: Parsed<Address>,
    /// The expected status, or a list of them. Default: any from 200 to 299.
    status: Option<OneOrMany<Status>>,
    /// A text that the first MiB of the body must hold.
    contains: Option<Text>,
    /// Where to read a bearer token, at every try.
    bearer_token: Option<Token>,
    /// Request headers: each a text, or where to read one.
    headers: Option<BTreeMap<String, HeaderValue>>,
    /// A PEM file of the authorities to trust, in place of this machine's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Promql")]
pub struct PromqlKeys {
    /// The server, as seen from this machine. /api/v1/query is added.
    url: Parsed<Address>,
    /// An expression that gives an instant vector or a scalar.
    query: Text,
    /// The result that passes. Default: nonZero.
    expect: Option<ExpectKey>,
    /// Where to read a bearer token, at every try.
    bearer_token: Option<Token>,
    /// Request headers: each a text, or where to read one.
    headers: Option<BTreeMap<String, HeaderValue>>,
    /// A PEM file of the authorities to trust, in place of this machine's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Server")]
pub struct ServerKeys {
    /// The server, as seen from this machine.
    url: Parsed<Address>,
    /// Where to read a bearer token, at every try.
    bearer_token: Option<Token>,
    /// A PEM file of the authorities to trust, in place of this machine's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WebhookKeys {
    url: Parsed<Address>,
    bearer_token: Option<Token>,
    headers: Option<BTreeMap<String, HeaderValue>>,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Expect")]
enum ExpectKey {
    /// At least one sample, and none that is zero or NaN.
    NonZero,
    /// No sample, as from an alert that is not firing.
    Empty,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Object", extend("oneOf" = [
    { "required": ["condition"] },
    { "required": ["field", "equals"] },
]))]
pub struct ObjectKeys {
    /// Such as `v1` or `ceph.rook.io/v1`.
    api_version: Text,
    /// Such as `Deployment`.
    kind: Text,
    /// Default: every namespace.
    namespace: Option<Text>,
    /// One object. With neither this nor a selector, every object of the kind.
    name: Option<Text>,
    /// A label selector, as for `kubectl -l`.
    selector: Option<Text>,
    /// The type of a condition, such as `Ready`. It must be about the newest generation.
    condition: Option<Text>,
    /// The status that the condition must have. Default: True.
    #[schemars(with = "Option<Scalar>")]
    status: Option<Text>,
    /// A path such as `status.ceph.health` or `status.members[0].state`.
    field: Option<Parsed<FieldPath>>,
    /// The value that the field must have, or a list of those that it may.
    equals: Option<OneOrMany<Scalar>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Source", extend("minProperties" = 1, "maxProperties" = 1))]
struct SourceKeys {
    /// The name of an environment variable.
    env: Option<String>,
    /// A file. White space around its content is dropped.
    file: Option<PathBuf>,
}

impl HttpKeys {
    pub fn into_probe(self, folder: Folder) -> Result<Probe> {
        Ok(Probe::Http(Http {
            endpoint: endpoint(self.url.0, self.bearer_token, self.headers, self.ca_file, folder)?,
            statuses: items(self.status).iter().map(|status| status.0).collect(),
            contains: self.contains.map(|text| text.0),
        }))
    }
}

impl PromqlKeys {
    pub fn into_probe(self, folder: Folder) -> Result<Probe> {
        Ok(Probe::Promql(Promql {
            endpoint: endpoint(self.url.0, self.bearer_token, self.headers, self.ca_file, folder)?,
            query: self.query.0,
            expect: match self.expect {
                None | Some(ExpectKey::NonZero) => Expect::NonZero,
                Some(ExpectKey::Empty) => Expect::Empty,
            },
        }))
    }
}

impl ServerKeys {
    pub fn into_endpoint(self, folder: Folder) -> Result<Endpoint> {
        endpoint(self.url.0, self.bearer_token, None, self.ca_file, folder)
    }
}

impl WebhookKeys {
    pub fn into_endpoint(self, folder: Folder) -> Result<Endpoint> {
        endpoint(self.url.0, self.bearer_token, self.headers, self.ca_file, folder)
    }
}

fn endpoint(
    address: Address,
    token: Option<Token>,
    given: Option<BTreeMap<String, HeaderValue>>,
    ca_file: Option<PathBuf>,
    folder: Folder,
) -> Result<Endpoint> {
    let resolve = |secret| match secret {
        Secret::File(file) => Secret::File(folder.resolve(&file)),
        other => other,
    };
    let mut headers = Vec::new();
    for (name, value) in given.into_iter().flatten() {
        if token.is_some() && name.eq_ignore_ascii_case("authorization") {
            return Err("it has both a bearerToken and an Authorization header");
        }
        let header = Header::new(&name, resolve(value.0));
        headers.push(header.ok_or("a header's name has characters that HTTP does not allow")?);
    }
    headers.extend(token.map(|token| Header::bearer(resolve(token.0))));
    Ok(Endpoint::new(address, headers, ca_file.map(|file| folder.resolve(&file))))
}

impl ObjectKeys {
    pub fn into_probe(self) -> Result<Probe> {
        if self.name.is_some() && self.selector.is_some() {
            return Err("an object has a name or a selector, not both");
        }
        let any_of: Vec<_> = items(self.equals).into_iter().map(|value| value.0).collect();
        let requirement = match (self.condition, self.status, self.field) {
            (Some(name), status, None) if any_of.is_empty() => Requirement::Condition {
                name: name.0,
                status: status.map_or("True".into(), |status| status.0),
            },
            (None, None, Some(path)) if !any_of.is_empty() => {
                Requirement::Field { path: path.0, any_of }
            }
            _ => return Err("an object needs either condition (and status), or field and equals"),
        };
        let query = ObjectQuery {
            api_version: self.api_version.0,
            kind: self.kind.0,
            namespace: self.namespace.map(|text| text.0),
            name: self.name.map(|text| text.0),
            selector: self.selector.map(|text| text.0),
        };
        Ok(Probe::Object(Object { query, requirement }))
    }
}

schema!(Parsed<Address>, "Url", |_| { "type": "string", "pattern": "^https?://" });
schema!(Parsed<FieldPath>, "Field", |_| { "type": "string", "minLength": 1 });

#[derive(Deserialize)]
#[serde(transparent)]
struct Scalar(String);

schema!(Scalar, "Scalar", |_| { "type": ["string", "integer", "boolean"] });

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Status(u16);

impl TryFrom<String> for Status {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self> {
        let status = text.parse().ok().filter(|status| (100..600).contains(status));
        status.map(Self).ok_or("expected an HTTP status from 100 to 599")
    }
}

schema!(Status, "Status", |_| { "type": "integer", "minimum": 100, "maximum": 599 });

#[derive(Deserialize)]
#[serde(try_from = "Shape<IgnoredAny, SourceKeys>")]
struct Token(Secret);

impl TryFrom<Shape<IgnoredAny, SourceKeys>> for Token {
    type Error = &'static str;

    fn try_from(shape: Shape<IgnoredAny, SourceKeys>) -> Result<Self> {
        let is_variable = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match shape {
            Shape::Map(SourceKeys { env: Some(name), file: None }) => is_variable(&name)
                .then_some(Self(Secret::Env(name)))
                .ok_or("env is the name of a variable, without $"),
            Shape::Map(SourceKeys { env: None, file: Some(file) }) => Ok(Self(Secret::File(file))),
            _ => Err("expected either {env: NAME} or {file: PATH}"),
        }
    }
}

schema!(Token, "Token", |generator| { "allOf": [generator.subschema_for::<SourceKeys>()] });

#[derive(Deserialize)]
#[serde(try_from = "Shape<IgnoredAny, SourceKeys>")]
struct HeaderValue(Secret);

impl TryFrom<Shape<IgnoredAny, SourceKeys>> for HeaderValue {
    type Error = &'static str;

    fn try_from(shape: Shape<IgnoredAny, SourceKeys>) -> Result<Self> {
        match shape {
            Shape::Text(text) => Ok(Self(Secret::Value(text))),
            other => Token::try_from(other).map(|token| Self(token.0)),
        }
    }
}

schema!(HeaderValue, "HeaderValue", |generator| {
    "anyOf": [generator.subschema_for::<Scalar>(), generator.subschema_for::<SourceKeys>()],
});
