//! Headless Chromium, driven through its WebDriver.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api_server::daemons::Daemons;
use crate::api_server::free_ports;
use crate::wait::wait_for;
use crate::{ask, files, machine};

/// It can look up no name, and so reaches nothing but addresses.
pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Daemons,
    _dir: TempDir,
}

impl Browser {
    pub fn start(runs_scripts: bool) -> Result<Self> {
        machine::install(&[("chromium", "chromium"), ("chromedriver", "chromium-driver")])?;
        let (dir, [port, ..]) =
            (tempfile::Builder::new().prefix("funicular-browser-").tempdir()?, free_ports()?);
        let (mut driver, address) =
            (Daemons::new(dir.path()), SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        driver.spawn(Path::new("chromedriver"), &format!("--port={port}"))?;
        wait_for("chromedriver", 30, || ask(address, "GET /status", &[], ""))
            .with_context(|| driver.logs())?;

        let profile = format!("--user-data-dir={}", dir.path().join("profile").display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
            "--hide-scrollbars",
            // The browser then ends with its driver.
            "--remote-debugging-pipe",
            &profile,
        ];
        flags.extend(machine::is_root().then_some("--no-sandbox"));
        let scripts = json!({ "profile.managed_default_content_settings.javascript": if runs_scripts { 1 } else { 2 } });
        let wanted = json!({ "goog:chromeOptions": { "args": flags, "prefs": scripts }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Self { address, session: String::new(), _driver: driver, _dir: dir };
        let session = browser.post("", &json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        browser.session = format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", &json!({ "url": url })).map(drop)
    }

    /// The value of an expression, also on a page whose own scripts do not run.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the page shows the text.
    pub fn shows(&self, text: &str) -> Result<()> {
        wait_for(text, 120, || {
            let shown = self.evaluate("document.body.innerText")?;
            ensure!(
                shown.as_str().is_some_and(|it| it.contains(text)),
                "it shows {:.2000}",
                shown.to_string()
            );
            Ok(())
        })
    }

    /// Tab, Enter, Right and Down are understood, and so is any text.
    pub fn press(&self, keys: &[&str]) -> Result<()> {
        let text = keys.iter().map(|&key| match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e007}",
            "Right" => "\u{e014}",
            "Down" => "\u{e015}",
            text => text,
        });
        let stroke =
            |key: char| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = text.flat_map(str::chars).flat_map(stroke).collect();
        self.post(
            "/actions",
            &json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }),
        )
        .map(drop)
    }

    /// What its console has said since the last call, such as a script's error or a refused load.
    pub fn complaints(&self) -> Result<Value> {
        self.post("/se/log", &json!({ "type": "browser" }))
    }

    /// Of the whole page, as a PNG.
    pub fn screenshot(&self, file: &Path) -> Result<()> {
        let [width, height] =
            ["innerWidth", "document.documentElement.scrollHeight"].map(|it| self.evaluate(it));
        let clip = json!({ "x": 0, "y": 0, "width": width?, "height": height?, "scale": 1 });
        let command = json!({ "cmd": "Page.captureScreenshot", "params": { "captureBeyondViewport": true, "clip": clip } });
        let picture = self.post("/goog/cdp/execute", &command)?;
        files::write(file, BASE64_STANDARD.decode(picture["data"].as_str().context("no picture")?)?)
    }

    fn post(&self, path: &str, content: &Value) -> Result<Value> {
        let answer = ask(
            self.address,
            &format!("POST /session{}{path}", self.session),
            &[],
            &content.to_string(),
        )?;
        let value = serde_json::from_str::<Value>(&answer.body)?["value"].take();
        ensure!(answer.status == 200, "the browser refuses {path}: {}", value["message"]);
        Ok(value)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        ask(self.address, &format!("DELETE /session{}", self.session), &[], "").ok();
    }
}
