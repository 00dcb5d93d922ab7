//! A thread that runs one command after another for the daemon.

use std::io;
use std::sync::Arc;

use palisade_protocol::{Channel, Response};

use super::session::Session;
use super::{command, jobs};
use crate::failure;
use crate::messages::Order;

pub fn serve(session: &Arc<Session>, mut daemon: Channel) -> io::Result<()> {
    let mut spare = None;
    loop {
        let order = daemon.receive()?;
        let _busy = session.busy.read();
        let answer = match order {
            Order::Run { id, run } => {
                let attached = daemon.take_fds(run.attach.len())?;
                command::run(session, &mut daemon, &mut spare, id, *run, attached)
                    .map(|outcome| Response::Result(outcome.into()))
            }
            Order::Detach { id, count } => {
                jobs::log_output(session, &id, daemon.take_fds(count)?).map(|()| Response::Ok)
            }
            // It crossed with its command's result.
            Order::Signal(_) => continue,
        };
        daemon.send(&answer.unwrap_or_else(|error| Response::Error(failure(error))), &[])?;
    }
}
