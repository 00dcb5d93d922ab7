//! Connections to real hosts, from the host's network.

mod dial;
mod proxy;
mod upstream;

pub use dial::{dial, dial_for_http, has_proxy};
pub use proxy::Proxy;
pub use upstream::{Traffic, Upstream};
