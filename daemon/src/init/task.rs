//! A command that is one of Palisade's built-in tools, and no program.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use anyhow::Result;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, setsid};
use palisade_tools::Task;

use crate::sys::{self, Fork};

/// Does the task in a child of the keeper, which writes what came of it to `answer`.
pub fn spawn(task: Task, certificates: Option<&str>, answer: OwnedFd) -> Result<Pid> {
    let Fork::Parent(child) = sys::fork()? else {
        let work = || {
            setsid()?;
            SigSet::empty().thread_set_mask()?;
            let done = task.run(certificates);
            File::from(answer).write_all(&serde_json::to_vec(&done)?)?;
            anyhow::Ok(done.structured.is_some())
        };
        std::process::exit(if work().unwrap_or(false) { 0 } else { 1 });
    };
    Ok(child)
}
