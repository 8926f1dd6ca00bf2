//! What stands at the control-plane endpoint.

pub(crate) mod haproxy;
pub(crate) mod keepalived;

use std::fmt;
use std::net::SocketAddrV4;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// How a connection to the control-plane endpoint finds an API server. Every kind asks for
/// `/readyz` each second, and believes two answers in a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Balancer {
    /// haproxy, which tries another server when one refuses a connection.
    #[default]
    Retrying,
    /// haproxy with no retries: a connection to a dead server is lost until the checks notice.
    HealthChecksOnly,
    /// keepalived, which keeps the address on one control plane until its own API server fails.
    MovingAddress,
}

impl Balancer {
    const ALL: [Self; 3] = [Self::Retrying, Self::HealthChecksOnly, Self::MovingAddress];

    pub(crate) fn endpoint(self) -> SocketAddrV4 {
        match self {
            Self::Retrying | Self::HealthChecksOnly => haproxy::ENDPOINT,
            Self::MovingAddress => keepalived::ENDPOINT,
        }
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Retrying => "retrying",
            Self::HealthChecksOnly => "health-checks-only",
            Self::MovingAddress => "moving-address",
        })
    }
}

impl FromStr for Balancer {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.to_string() == text).with_context(|| {
            let names = Self::ALL.map(|kind| kind.to_string()).join(", ");
            format!("`{text}` is not a balancer: choose one of {names}")
        })
    }
}
