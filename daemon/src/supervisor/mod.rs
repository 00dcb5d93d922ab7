//! The owner of one session. It has the caller's identity and no privilege on the host, so it is
//! where untrusted text is parsed and the caller's paths are opened.

mod access;
mod capture;
mod carry;
mod command;
mod environment;
mod explain;
mod family;
mod hints;
mod identity;
mod jobs;
mod lane;
mod network;
mod places;
mod report;
mod running;
mod script;
mod session;
mod store;
mod streams;
mod sweep;
mod terminal;
mod tools;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, bail};
use palisade_protocol::Channel;

use crate::messages::{Open, Stage, ToSupervisor};
use crate::sys;
use crate::wait::readable;
use session::Session;

/// Standard input is the socket to the daemon, and the working directory is the user's store.
pub fn main() -> Result<()> {
    sys::close_inherited_fds()?;
    sys::reset_child_signal()?;
    let mut daemon = crate::channel_from_stdin()?;
    let session = match open(&mut daemon) {
        Ok(session) => Arc::new(session),
        Err(error) => return Ok(daemon.send(&Stage::Err(store::explain(error)), &[])?),
    };
    // The daemon ends a session by closing the socket.
    let _ = serve(&session, daemon);
    session.close();
    Ok(())
}

fn open(daemon: &mut Channel) -> Result<Session> {
    let open: Open = daemon.receive()?;
    let notices = daemon.take_fd()?.into();
    let cgroup = daemon.take_fds(open.cgroup_files)?.into_iter().map(Into::into).collect();
    let view = identity::assume(&open.key.caller)?;
    daemon.send(&Stage::Ok(()), &[])?;
    let ToSupervisor::Mapped = daemon.receive()? else { bail!("expected Mapped") };
    nix::sys::prctl::set_dumpable(false)?;
    Session::open(open, view, notices, cgroup)
}

fn serve(session: &Arc<Session>, mut daemon: Channel) -> Result<()> {
    daemon.send(&Stage::Ok(()), &[])?;
    loop {
        while let Some(ToSupervisor::Lane) = daemon.buffered()? {
            let (session, channel) = (Arc::clone(session), daemon.take_fd()?.into());
            // If there is no thread to be had, the lane closes and the daemon reports it.
            let _ = thread::Builder::new().name("lane".into()).spawn(move || lane::serve(&session, channel));
        }
        let [_, jail_died] = readable([Some(daemon.as_fd()), Some(session.jail.death())], None)?;
        if jail_died {
            return Ok(());
        }
        daemon.fill()?;
    }
}
