use std::fs;
use std::time::Duration;

use funicular_policy::{Endpoint, Expect, Gate, Header, Http, Policy, Probe, Promql, Secret};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{ask, assert_says, objection};

fn endpoint(url: &str, headers: Vec<Header>) -> Endpoint {
    Endpoint::new(url.parse().unwrap(), headers, None)
}

fn page(endpoint: Endpoint) -> Probe {
    Probe::Http(Http { endpoint, statuses: Vec::new(), contains: None })
}

async fn fetch(head: &str, body: &str, statuses: &[u16], contains: Option<&str>) -> Option<String> {
    let endpoint = endpoint(&Server::start(head, body).url, Vec::new());
    let contains = contains.map(String::from);
    objection(Probe::Http(Http { endpoint, statuses: statuses.into(), contains })).await
}

async fn query(head: &str, body: &Value, expect: Expect) -> Option<String> {
    let endpoint = endpoint(&Server::start(head, &body.to_string()).url, Vec::new());
    objection(Probe::Promql(Promql { endpoint, query: "up".into(), expect })).await
}

fn result(kind: &str, result: &Value) -> Value {
    json!({ "status": "success", "data": { "resultType": kind, "result": result } })
}

fn vector(values: &[&str]) -> Value {
    let sample =
        |value| json!({ "metric": { "__name__": "up", "job": "db" }, "value": [1.5, value] });
    result("vector", &values.iter().map(sample).collect())
}

#[tokio::test]
async fn a_page_needs_its_status_and_text() {
    assert_eq!(fetch("200 OK", "all green", &[], Some("green")).await, None);
    assert_eq!(fetch("401 No", "", &[200, 401], None).await, None);
    assert_says(fetch("503 Busy", "hunter2", &[], None).await, "answered 503, not 2xx");
    assert_says(fetch("200 OK", "", &[204], None).await, "answered 200, not 204");
    assert_says(fetch("200 OK", "red", &[], Some("green")).await, "the body lacks `green`");
    let long = format!("{}green", " ".repeat(2 << 20));
    assert_says(fetch("200 OK", &long, &[], Some("green")).await, "first MiB");
}

#[tokio::test]
async fn a_token_is_read_at_every_try() {
    let (server, folder) = (Server::start("200 OK", ""), tempfile::tempdir().unwrap());
    let file = folder.path().join("token");
    let team = Header::new("X-Team", Secret::Env("CARGO_PKG_NAME".into())).unwrap();
    let headers = vec![Header::bearer(Secret::File(file.clone())), team];
    let gate = Gate::new("test", page(endpoint(&server.url, headers)));
    assert_says(ask(&gate).await, "cannot read");
    for (content, token) in [("one\n", "one"), ("\u{feff}two\r\n", "two")] {
        fs::write(&file, content).unwrap();
        assert_eq!(ask(&gate).await, None);
        let request = server.requests.recv().unwrap() + "\n";
        assert!(request.contains(&format!("authorization: Bearer {token}\n")), "{request}");
        assert!(request.contains("x-team: funicular-policy"), "{request}");
    }
    for (content, why) in [("\n", "is empty"), ("hunter2\nmore", "is not one line")] {
        fs::write(&file, content).unwrap();
        assert_says(ask(&gate).await, why);
    }
    let unset = Header::bearer(Secret::Env("NO_SUCH_TOKEN".into()));
    assert_says(
        objection(page(endpoint(&server.url, vec![unset]))).await,
        "NO_SUCH_TOKEN is not set",
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start("200 OK", "");
    let head = format!("302 Found\r\nlocation: {}", elsewhere.url);
    assert_says(fetch(&head, "", &[], None).await, "redirects are not followed");
    assert!(elsewhere.requests.try_recv().is_err());
}

#[tokio::test]
async fn credentials_are_never_shown() {
    for head in ["500 Oops", "not HTTP"] {
        let url = Server::start(head, "").url.replace("//", "//bob:hunter2@") + "/ok?k=hunter2";
        let headers = vec![Header::new("X-Key", Secret::Value("hunter2".into())).unwrap()];
        let gates = vec![Gate::new("test", page(endpoint(&url, headers)))];
        let policy = Policy { gates, ..Policy::default() };
        assert_says(ask(&policy.gates[0]).await, "/ok");
        assert_says(Some(format!("{policy:?} {:?}", policy.describe())), "/ok answers 2xx");
    }
}

#[tokio::test]
async fn silence_is_an_objection() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let probe = page(endpoint(&format!("http://{}", listener.local_addr().unwrap()), Vec::new()));
    let gate = Gate { try_timeout: Duration::from_millis(50), ..Gate::new("test", probe) };
    assert_says(ask(&gate).await, "no answer");
}

#[tokio::test]
async fn only_the_given_authority_is_trusted() {
    let ((server, own), (_, other)) = (Server::start_tls(), Server::start_tls());
    let file = tempfile::NamedTempFile::new().unwrap();
    let trusting = async |pem: &str| {
        fs::write(&file, pem).unwrap();
        let address = server.url.parse().unwrap();
        objection(page(Endpoint::new(address, Vec::new(), Some(file.path().into())))).await
    };
    assert_eq!(trusting(&own).await, None);
    assert_says(trusting(&other).await, "certificate");
    assert_says(trusting("junk").await, "holds no PEM certificate");
}

#[tokio::test]
async fn a_query_goes_beneath_the_servers_prefix() {
    let server = Server::start("200 OK", &vector(&["1"]).to_string());
    for path in ["/prom", "/prom/", "/prom/api/v1/query"] {
        let endpoint = endpoint(&format!("{}{path}", server.url), Vec::new());
        let promql = Promql { endpoint, query: "a + b&".into(), expect: Expect::NonZero };
        assert_eq!(objection(Probe::Promql(promql)).await, None);
        let request = server.requests.recv().unwrap();
        assert!(request.starts_with("GET /prom/api/v1/query?query=a+%2B+b%26 "), "{request}");
    }
}

#[tokio::test]
async fn every_sample_must_be_non_zero() {
    let ask = async |body| query("200 OK", &body, Expect::NonZero).await;
    assert_eq!(ask(vector(&["1", "-0.5", "+Inf"])).await, None);
    assert_eq!(ask(result("scalar", &json!([1, "1"]))).await, None);
    assert_says(ask(vector(&[])).await, "returned nothing");
    assert_says(ask(vector(&["1", "0", "-0"])).await, r#"0 for up{job="db"} and 1 more"#);
    assert_says(ask(vector(&["NaN"])).await, "NaN for");
    assert_says(ask(result("vector", &json!([{ "histogram": [1, {}] }]))).await, "a histogram");
}

#[tokio::test]
async fn only_a_sound_empty_answer_counts_as_empty() {
    let ask = async |head, body| query(head, &body, Expect::Empty).await;
    let warned = |warning: &str| {
        let mut body = vector(&[]);
        body["warnings"] = json!([warning]);
        body
    };
    assert_eq!(ask("200 OK", vector(&[])).await, None);
    assert_eq!(ask("200 OK", warned("PromQL info: metric might not be a counter")).await, None);
    assert_says(ask("200 OK", warned("a store is down")).await, "a store is down");
    assert_says(ask("200 OK", vector(&["0"])).await, "returned 0");
    assert_says(ask("200 OK", result("matrix", &json!([]))).await, "not an instant vector");
    assert_says(ask("200 OK", json!({ "status": "success" })).await, "not as Prometheus does");
    assert_says(ask("502 Bad", json!("<html>")).await, "answered 502");
    let error = json!({ "status": "error", "errorType": "bad_data", "error": "parse error" });
    assert_says(ask("400 Bad", error).await, "answered 400: parse error");
}
