//! What `--keep-logs` keeps of a run, besides the tool's own output.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use funicular_lab::{Lab, ProbeReport};

use super::timeline::Timeline;

pub fn create(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

pub fn keep(lab: &Lab, probe: &ProbeReport, timeline: &Timeline, dir: &Path) -> Result<()> {
    let write = |name: &str, text: String| {
        let path = dir.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    let lost = losses(probe);
    let mut moments = lost.clone();
    for step in &timeline.steps {
        moments.push(format!("{:.3} started  {}\n", step.started, step.title));
        moments.push(format!("{:.3} finished {}\n", step.finished, step.title));
    }
    moments.sort();
    write("lost.log", lost.concat())?;
    write("timeline.log", moments.concat())?;
    write("evictions.log", probe.evictions.iter().flat_map(|pod| [pod, "\n"]).collect())?;
    if let Ok(haproxy) = fs::read_to_string(lab.logs().join("haproxy.log")) {
        write("haproxy.log", haproxy)?;
    }
    for host in lab.hosts() {
        // A host that cannot be reached is no reason to go without the others' journals.
        let journal = host.run("journalctl --utc --output=short-precise");
        let journal = journal.unwrap_or_else(|error| format!("{error:#}"));
        write(&format!("{}.journal.log", host.name()), journal + "\n")?;
    }
    Ok(())
}

fn losses(probe: &ProbeReport) -> Vec<String> {
    let mut lines = Vec::new();
    for (series, tally) in probe.series() {
        for loss in &tally.losses {
            lines.push(format!("{:.3} lost     {series}: {}\n", loss.sent, loss.reason));
        }
    }
    lines.sort();
    lines
}
