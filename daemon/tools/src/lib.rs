//! Palisade's built-in tools, and its client for the MCP servers of the catalogue.
//!
//! Only [`describe`] runs in the daemon. A [`Task`] runs in the jail, and the rest in a supervisor.

#![forbid(unsafe_code)]

pub mod catalogue;
pub mod describe;
pub mod schema;

mod http;
mod scrub;
mod task;

pub use scrub::Scrubber;
pub use task::{Done, Task};

/// The most that a call may return. A model can read far less.
pub const MAX_RESULT_BYTES: usize = 4 << 20;

/// Stands for a result that is past [`MAX_RESULT_BYTES`].
pub fn too_large() -> palisade_protocol::ToolResult {
    let size = MAX_RESULT_BYTES >> 20;
    palisade_protocol::ToolResult::error(format!(
        "The call was made, but its result is too large, over {size} MiB. Ask for less."
    ))
}
