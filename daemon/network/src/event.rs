//! What the relay tells its owner.

use std::net::IpAddr;
use std::sync::Arc;

use palisade_policy::network::Refusal;
use serde::{Deserialize, Serialize};

const LONGEST_QUOTE: usize = 300;

/// A failure is reported before the client in the jail can see it. All text is printable ASCII or
/// the system's own, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// `port` is absent for a look-up. A client often asks twice, once for each address family.
    Refused {
        host: String,
        port: Option<u16>,
        reason: String,
        hint: String,
    },
    Unreachable {
        host: String,
        port: u16,
        error: String,
    },
    /// `address` is absent when an upstream proxy chose it.
    Connected {
        host: String,
        port: u16,
        address: Option<IpAddr>,
    },
}

pub type Report = Arc<dyn Fn(Event) + Send + Sync>;

impl Event {
    pub(crate) fn refused(host: impl ToString, port: Option<u16>, Refusal { reason, hint }: Refusal) -> Self {
        Self::Refused { host: host.to_string(), port, reason, hint }
    }

    pub(crate) fn unreachable(host: impl ToString, port: u16, error: &anyhow::Error) -> Self {
        Self::Unreachable { host: host.to_string(), port, error: format!("{error:#}") }
    }
}

/// A peer's bytes as one short line that cannot steer a terminal.
pub fn printable(bytes: &[u8]) -> String {
    bytes.escape_ascii().take(LONGEST_QUOTE).map(char::from).collect()
}
