//! The processes of one command: their keeper, and the gate that they wait at.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Result, bail};
use palisade_protocol::{ErrorCode, Failure};

use super::session::Session;
use super::streams::Ends;
use crate::gate::Gate;
use crate::jail::Keeper;
use crate::messages::{FromKeeper, Launch, ToKeeper};

pub struct Family {
    pub keeper: Keeper,
    pub gate: Gate,
    /// A mark in the session's incidents: those after it happened in this command's time.
    pub incidents: u64,
    presence: Presence,
}

/// Tells the guard and the watchdog that something may be running in the jail.
struct Presence {
    session: Arc<Session>,
    is_job: bool,
}

impl Family {
    /// Launches a command below the spare keeper, and has init fork the next spare meanwhile.
    /// `progress` hears of a long walk of the workdir.
    pub fn start(
        session: &Arc<Session>,
        spare: &mut Option<Keeper>,
        id: &str,
        launch: Launch,
        ends: Ends,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        session.guard.enter(progress)?;
        session.meter.enter();
        let (presence, incidents) = (Presence { session: Arc::clone(session), is_job: false }, session.incidents.now());

        let new_keeper =
            || session.jail.keeper().and_then(|keeper| keeper.channel.send(&ToKeeper::Gate, &[]).map(|()| keeper));
        let (launch, fds): (_, Vec<_>) = (ToKeeper::Launch(launch), ends.iter().map(|(_, fd)| fd.as_fd()).collect());
        let launch_below = |mut keeper: Keeper| {
            if let FromKeeper::Failed(why) = keeper.channel.receive()? {
                bail!(why);
            }
            let gate = Gate::new(keeper.channel.take_fd()?, id.into());
            keeper.channel.send(&launch, &fds)?;
            Ok((keeper, gate))
        };
        // An earlier command may have killed the spare.
        let (keeper, gate) = match spare.take().map(launch_below) {
            Some(Ok(started)) => started,
            _ => launch_below(new_keeper().map_err(|_| Failure::new(ErrorCode::Retry, "the jail has died"))?)?,
        };
        *spare = new_keeper().ok();
        Ok(Self { keeper, gate, incidents, presence })
    }

    /// Call when the command has ended and these processes run on.
    pub fn become_job(&mut self) {
        self.presence.is_job = true;
        self.presence.session.guard.leave_foreground();
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if !self.is_job {
            self.session.guard.leave_foreground();
        }
        self.session.meter.leave();
        self.session.guard.leave();
    }
}
