//! A keeper with its gate. Forking one and compiling its filter cost as much as starting bash, so one that is idle
//! is used again.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::{Result, bail};
use palisade_ipc::{FromKeeper, ToKeeper};
use palisade_jail::Keeper;
use palisade_protocol::{ErrorCode, Failure};

use super::gate::Gate;
use super::{Broker, Client};

pub struct GatedKeeper {
    pub keeper: Keeper,
    /// As the jail numbers it.
    pub pid: i32,
    gate: Gate,
}

impl GatedKeeper {
    /// Sends `launch` to the `idle` keeper, or else to a new one. Its calls are answered as `client`'s.
    pub fn launch(
        broker: &Arc<Broker>,
        idle: Option<Self>,
        client: Arc<Client>,
        launch: &ToKeeper,
        fds: &[BorrowedFd],
    ) -> Result<Self> {
        let launch_below = |gated: Self| {
            gated.gate.serve(Some(Arc::clone(&client)));
            gated.keeper.channel.send(launch, fds).map(|()| gated)
        };
        // The idle one may have been ended with its last command, or killed by another.
        match idle.map(launch_below) {
            Some(Ok(started)) => Ok(started),
            _ => Ok(launch_below(Self::new(broker)?)?),
        }
    }

    /// Call when no process of its command is left. Returns once the broker has finished their last calls.
    pub fn wait_for_calls(&self) {
        self.gate.serve(None);
    }

    fn new(broker: &Arc<Broker>) -> Result<Self> {
        let asked = broker.jail.keeper().and_then(|keeper| keeper.channel.send(&ToKeeper::Gate, &[]).map(|()| keeper));
        let mut keeper = asked.map_err(|_| Failure::new(ErrorCode::Retry, "the jail has died"))?;
        let pid = match keeper.channel.receive()? {
            FromKeeper::Gated { pid } => pid,
            FromKeeper::Failed(why) => bail!(why),
            FromKeeper::Ended { .. } | FromKeeper::Stopped => bail!("a keeper ran a command before it had a gate"),
        };
        Ok(Self { gate: Gate::start(keeper.channel.take_fd()?, Arc::clone(broker))?, keeper, pid })
    }
}
