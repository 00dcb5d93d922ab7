//! `floor PROGRAM [ARGUMENT...]` runs a program under the jail's seccomp filters and Landlock, with
//! a gate that says yes at once. It confines nothing. `bench/run` times it, as the least that the
//! kernel charges for a jail of this design.

use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, exit};
use std::sync::mpsc;
use std::{env, thread};

use anyhow::{Context, Result};
use palisade_daemon::floor::{Reply, gate_filter, listen, receive_call, reply, restrict_calls, restrict_files};

fn main() -> Result<()> {
    // Filters bind only the thread that installs them, and what it starts.
    let (sender, listeners) = mpsc::channel();
    thread::spawn(move || listeners.recv().map(say_yes));
    restrict_calls()?;
    restrict_files(&["/".into()])?;
    sender.send(listen(&gate_filter(false)?)?)?;

    let mut argv = env::args_os().skip(1);
    let status = Command::new(argv.next().context("name a program")?).args(argv).status()?;
    exit(status.code().unwrap_or(1))
}

fn say_yes(listener: OwnedFd) {
    loop {
        let _ = receive_call(listener.as_fd()).and_then(|call| reply(listener.as_fd(), &call, Reply::Proceed));
    }
}
