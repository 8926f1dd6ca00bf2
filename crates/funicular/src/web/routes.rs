//! From a request to its answer.

use std::io::Write;
use std::rc::Rc;

use askama::Template;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use funicular_core::{Failure, text};
use funicular_fleet::Record;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::pages::{self, ClusterPage, Filter, FleetPage, Frame, ProblemPage};
use super::{Site, Source, metrics};
use crate::show::fleet::View;
use crate::show::versioned;

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
/// Inline styles place the bars of a timeline. No script but ours can run, and nothing can be loaded.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const STYLE: &str = concat!(
    include_str!("../../templates/base.css"),
    include_str!("../../templates/timeline.css"),
    include_str!("../../templates/dashboard/dashboard.css"),
);
const SCRIPT: &str = include_str!("../../templates/dashboard/live.js");

/// A content type and a body.
type Content = (&'static str, String);

struct Refusal(StatusCode, Failure);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, failure)
    }
}

fn refuse(status: StatusCode, message: impl AsRef<str>, remedy: &str) -> Refusal {
    Refusal(status, Failure::new(message).remedy(remedy))
}

impl<S: Source> Site<'_, S> {
    pub(super) async fn answer(&self, request: &Parts) -> Response<Full<Bytes>> {
        let (status, content) = match self.route(request).await {
            Ok(content) => (StatusCode::OK, content),
            Err(Refusal(status, failure)) if request.uri.path().starts_with("/api/") => {
                (status, document(json!({ "error": failure })))
            }
            Err(Refusal(status, failure)) => {
                let page = page(&ProblemPage { frame: Frame::default(), failure: &failure });
                (status, page.unwrap_or((TEXT, failure.message)))
            }
        };
        respond(request, status, content)
    }

    async fn route(&self, request: &Parts) -> Result<Content, Refusal> {
        let path = request.uri.path();
        if !self.guard.knows_host(request) {
            let remedy = "Use localhost or its address, or start it with --allow-host NAME.";
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "this server is not known by that name",
                remedy,
            ));
        } else if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err(refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                "the dashboard is read-only",
                "Use GET.",
            ));
        } else if path == "/healthz" {
            return Ok((TEXT, "ok\n".into()));
        } else if !self.guard.admits(request) {
            let remedy = "Send it as `Authorization: Bearer TOKEN`, or in a browser as the password of any user.";
            return Err(refuse(StatusCode::UNAUTHORIZED, "the token is missing or wrong", remedy));
        }
        match path {
            "/dashboard.css" => return Ok(("text/css; charset=utf-8", STYLE.into())),
            "/live.js" => return Ok(("text/javascript; charset=utf-8", SCRIPT.into())),
            _ => {}
        }

        let names = self.source.names()?;
        let (is_api, path) = path.strip_prefix("/api").map_or((false, path), |rest| (true, rest));
        let cluster =
            path.strip_prefix("/clusters/").map(|it| percent_decode_str(it).decode_utf8_lossy());
        let asked = parameter(request, "rollout");
        match (is_api, path, cluster) {
            (false, "/metrics", _) => {
                Ok((metrics::CONTENT_TYPE, metrics::of(&self.all(&names).await?)?))
            }
            (true, "/rollouts", _) => {
                let all = self.all(&names).await?;
                Ok(document(
                    json!({ "rollouts": all.iter().map(|(name, view)| listing(name, view)).collect::<Value>() }),
                ))
            }
            (true, "/fleet", _) => {
                Ok(document(self.chosen(&names, asked.as_deref()).await?.1.report().json()))
            }
            (false, "/", _) => {
                let (name, view) = self.chosen(&names, asked.as_deref()).await?;
                let filter = Filter {
                    state: parameter(request, "state"),
                    text: parameter(request, "q"),
                    cause: parameter(request, "cause"),
                };
                page(&FleetPage::new(Frame { names: &names, name }, &view, filter))
            }
            (_, _, Some(cluster)) => {
                let (name, view, record) = self.find(&names, asked.as_deref(), &cluster).await?;
                let detail = self.source.detail(name, &record).await?;
                let shown =
                    ClusterPage::new(Frame { names: &names, name }, &view, &record, &detail);
                if is_api { Ok(document(shown.json())) } else { page(&shown) }
            }
            _ => Err(refuse(
                StatusCode::NOT_FOUND,
                "there is no such page",
                "There are /, /clusters/NAME, /metrics, /api/fleet, /api/clusters/NAME and /api/rollouts.",
            )),
        }
    }

    async fn all<'a>(&self, names: &'a [String]) -> Result<Vec<(&'a str, Rc<View>)>, Refusal> {
        let mut all = Vec::new();
        for name in names {
            all.extend(self.view(name).await?.map(|it| (name.as_str(), it)));
        }
        Ok(all)
    }

    async fn chosen<'a>(
        &self,
        names: &'a [String],
        asked: Option<&str>,
    ) -> Result<(&'a str, Rc<View>), Refusal> {
        let Some(asked) = asked.or(names.first().map(String::as_str)) else {
            return Ok((
                "",
                View { title: Some("There is no rollout yet".into()), ..View::default() }.into(),
            ));
        };
        if let Some(name) = names.iter().find(|it| *it == asked)
            && let Some(view) = self.view(name).await?
        {
            return Ok((name, view));
        }
        let message = format!("no rollout is named {}", text::shorten(asked, 100));
        Err(refuse(StatusCode::NOT_FOUND, message, "/api/rollouts lists them."))
    }

    /// In the rollout that is asked for, or else in the first that has it.
    async fn find<'a>(
        &self,
        names: &'a [String],
        asked: Option<&str>,
        cluster: &str,
    ) -> Result<(&'a str, Rc<View>, Record), Refusal> {
        for name in names.iter().filter(|it| asked.is_none_or(|asked| *it == asked)) {
            if let Some(view) = self.view(name).await?
                && let Some(record) = view.records.iter().find(|it| it.name == cluster).cloned()
            {
                return Ok((name, view, record));
            }
        }
        let message = format!("no cluster is named {}", text::shorten(cluster, 100));
        Err(refuse(StatusCode::NOT_FOUND, message, "The first page shows them all."))
    }
}

fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = request.uri.query()?.split('&').filter_map(|it| it.split_once('='));
    let value = pairs.find(|it| it.0 == name)?.1.replace('+', " ");
    Some(percent_decode_str(&value).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty())
}

fn listing(name: &str, view: &View) -> Value {
    let rollout = view.rollout.as_ref();
    json!({
        "name": name,
        "title": pages::title(view),
        "state": rollout.map(|it| it.1),
        "reason": rollout.map(|it| &it.0.reason),
        "progress": view.report().overview,
    })
}

fn document(content: Value) -> Content {
    ("application/json", format!("{}\n", versioned(content)))
}

fn page(page: &impl Template) -> Result<Content, Refusal> {
    Ok((HTML, page.render().map_err(|error| Failure::cannot("write the page", &error))?))
}

fn respond(request: &Parts, status: StatusCode, (kind, body): Content) -> Response<Full<Bytes>> {
    let has = |name, part: &str| {
        request
            .headers
            .get(name)
            .and_then(|it| it.to_str().ok())
            .is_some_and(|it| it.contains(part))
    };
    let tag = format!("W/\"{:.16}\"", text::sha256(body.as_bytes()));
    let is_unchanged = status == StatusCode::OK && has(header::IF_NONE_MATCH, &tag);
    let packed = (!is_unchanged && body.len() > 1024 && has(header::ACCEPT_ENCODING, "gzip"))
        .then(|| pack(&body))
        .flatten();

    let headers: [(HeaderName, Option<&str>); 11] = [
        (header::CONTENT_TYPE, Some(kind)),
        (header::CONTENT_ENCODING, packed.as_ref().map(|_| "gzip")),
        (header::VARY, Some("Accept-Encoding")),
        (header::ETAG, Some(&tag)),
        (header::CACHE_CONTROL, Some("private, no-cache")),
        (header::CONTENT_SECURITY_POLICY, Some(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, Some("nosniff")),
        (header::REFERRER_POLICY, Some("no-referrer")),
        (HeaderName::from_static("cross-origin-resource-policy"), Some("same-origin")),
        (header::ALLOW, (status == StatusCode::METHOD_NOT_ALLOWED).then_some("GET, HEAD")),
        (
            header::WWW_AUTHENTICATE,
            (status == StatusCode::UNAUTHORIZED).then_some("Basic realm=\"funicular\""),
        ),
    ];
    let headers: Vec<_> = headers
        .into_iter()
        .filter_map(|(name, value)| Some((name, HeaderValue::from_str(value?).ok()?)))
        .collect();
    let mut response = Response::new(Full::from(if is_unchanged {
        Vec::new()
    } else {
        packed.unwrap_or(body.into_bytes())
    }));
    *response.status_mut() = if is_unchanged { StatusCode::NOT_MODIFIED } else { status };
    response.headers_mut().extend(headers);
    response
}

fn pack(body: &str) -> Option<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(body.as_bytes()).and_then(|()| packer.finish()).ok()
}
