//! Reading `funicular.yaml`, and keeping its schema and its manual true.
#![cfg(test)]

mod fleet;
mod mistakes;
mod published;
mod reading;

use std::path::Path;

use funicular_config::Config;

fn parse(text: &str) -> funicular_core::Result<Config> {
    Config::parse(text, Path::new("site/f.yaml"))
}
