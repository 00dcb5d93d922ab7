//! The host directories that a jail works in: their tree, the host's changes to it, and the broker that makes
//! the jail's. `docs/broker.md` follows one write through it.

pub mod broker;
pub mod git_index;
pub mod identity;
pub mod patch;
pub mod process;
pub mod repository;
mod shortcut;
pub mod tree;
pub mod walk;
pub mod watch;

pub use shortcut::with_shortcuts;
pub use tree::Tree;
