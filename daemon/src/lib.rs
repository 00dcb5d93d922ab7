//! Palisade's socket server, sessions and jail.
//!
//! One binary plays three parts, from most to least trusted: the [`server`], one [`supervisor`]
//! for each session, and each jail's [`init`]. `docs/architecture.md` has the picture.

pub mod history;
pub mod init;
pub mod kernel;
pub mod server;
pub mod supervisor;

mod changes;
mod files;
mod gate;
mod guard;
mod incidents;
mod jail;
mod limits;
mod messages;
mod outbox;
mod paths;
mod status;
#[allow(unsafe_code)]
mod sys;
mod toolchains;
mod wait;

pub use palisade_network::Upstream;
pub use status::ProcessStatus;

/// What `examples/floor.rs` is made of.
pub mod floor {
    pub use crate::gate::filter::program as gate_filter;
    pub use crate::init::confine::{restrict_calls, restrict_files};
    pub use crate::sys::{Reply, listen, receive_call, reply};
}

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

use palisade_protocol::{Channel, ErrorCode, Failure};

/// The hidden subcommand that calls [`supervisor::main`].
pub const SUPERVISOR_ROLE: &str = "internal-supervisor";
/// The hidden subcommand that calls [`init::main`].
pub const INIT_ROLE: &str = "internal-init";

/// This very binary in another role, even if its file has been replaced since. Nothing of the
/// environment is passed on.
fn this_program(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("palisade").arg(role).env_clear();
    command
}

/// Takes the socket that [`this_program`]'s parent passed as standard input.
fn channel_from_stdin() -> io::Result<Channel> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// An error as the client gets it. One that does not name its own code is the jail's.
fn failure(error: anyhow::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Failure::new(ErrorCode::Jail, format!("{error:#}")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
