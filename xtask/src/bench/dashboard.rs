//! How long the dashboard takes to show a finished rollout.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use funicular_lab::{Browser, StandIn, ask};

use super::median::median_time;

/// Longer than the server keeps what it has read, so that every request pays in full.
const REST: Duration = Duration::from_millis(1200);

pub fn run(funicular: &Path, state: &Path) -> Result<()> {
    let mut serve = Command::new(funicular);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--state-dir"]).arg(state);
    let mut server = serve.stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(server.stderr.take().context("no pipe")?).lines();
    let first = lines.next().context("the server has ended")??;
    let address = first.trim_start_matches("Serving at http://").trim_end_matches('/');
    let measured = address.parse().context(first.clone()).and_then(measure);
    server.kill()?;
    server.wait()?;
    measured
}

fn measure(address: SocketAddr) -> Result<()> {
    let cluster = format!("/clusters/{}", StandIn::name(1));
    for path in ["/", &cluster, "/api/fleet", "/metrics"] {
        let mut kib = 0;
        let time = typical_time(|| {
            let answer = ask(address, &format!("GET {path}"), &[], "")?;
            ensure!(answer.status == 200, "{path} gave {}", answer.status);
            kib = answer.body.len().div_ceil(1024);
            Ok(())
        })?;
        println!("  GET {path}: {time:.0?}, {kib} KiB");
    }
    let browser = Browser::start(true)?;
    let time = typical_time(|| {
        browser.open(&format!("http://{address}/"))?;
        // Asking for a size makes it lay the page out.
        browser.evaluate("document.body.scrollHeight").map(drop)
    })?;
    println!("  / in Chromium, until it is laid out: {time:.0?}");
    Ok(())
}

fn typical_time(mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let mut times = [Duration::ZERO; 5];
    for time in &mut times {
        std::thread::sleep(REST);
        let began = Instant::now();
        work()?;
        *time = began.elapsed();
    }
    Ok(median_time(times))
}
