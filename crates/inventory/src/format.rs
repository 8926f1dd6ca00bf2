//! Tells inventory formats apart and hands each to its reader.

use std::path::Path;

use crate::{Error, Warnings, error::Place, graph::Graph, ini, yaml};

pub fn read(
    text: &str,
    file: &Place,
    graph: &mut Graph,
    warnings: &mut Warnings,
) -> Result<(), Error> {
    let extension = extension(&file.file);
    if is_vault(text) {
        Err(needs_ansible("encrypted with Ansible Vault").at(file))
    } else if text.starts_with("#!") {
        Err(needs_ansible("an inventory script").at(file))
    } else if extension == "toml" {
        Err(needs_ansible("a TOML inventory").at(file))
    } else if is_yaml(text, extension) {
        yaml::read(text, file, graph, warnings)
    } else {
        ini::read(text, file, graph)
    }
}

pub fn needs_ansible(what: &str) -> Error {
    Error::new(
        format!("this file is {what}, which only Ansible can read"),
        "Run `ansible-inventory -i PATH --list > inventory.json` and pass that file with -i.",
    )
}

pub fn is_vault(text: &str) -> bool {
    text.trim_start().starts_with("$ANSIBLE_VAULT;")
}

pub fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

/// The first line of content decides. The extension counts only where that line could be either.
fn is_yaml(text: &str, extension: &str) -> bool {
    let Some(line) = text.lines().map(str::trim).find(|line| !ini::is_blank(line)) else {
        return false;
    };
    let opens_mapping = line.split_once(':').is_some_and(|(key, rest)| {
        !key.contains(['=', '#', ';']) && rest.chars().next().is_none_or(char::is_whitespace)
    });
    ini::header(line).is_none()
        && (opens_mapping
            || ["---", "- ", "{", "%"].iter().any(|start| line.starts_with(start))
            || matches!(extension, "yml" | "yaml" | "json"))
}
