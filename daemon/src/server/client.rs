//! One caller's connection, with the caps that keep a bad one from harming the others.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use palisade_protocol::{ErrorCode, Failure, Request, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::wire::Wire;
use crate::messages::Caller;
use crate::sys;

pub const MAX_CONNECTIONS: usize = 1024;
/// A user may be sending this many requests larger than [`SMALL`] at once. More wait their turn.
const MAX_LARGE: usize = 16;
const SMALL: usize = 128 << 10;
/// The time to finish a line once it is begun, and to take an answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Each user's share of the daemon. Every connection holds a clone of its user's.
#[derive(Default)]
pub struct Quotas(RefCell<HashMap<u32, Rc<Quota>>>);

struct Quota {
    large: Arc<Semaphore>,
}

impl Quotas {
    pub fn connections(&self) -> usize {
        self.0.borrow_mut().retain(|_, quota| Rc::strong_count(quota) > 1);
        self.0.borrow().values().map(|quota| Rc::strong_count(quota) - 1).sum()
    }
}

pub struct Client {
    pub caller: Caller,
    wire: Wire,
    quota: Rc<Quota>,
    large: Option<OwnedSemaphorePermit>,
    deadline: Option<Instant>,
}

impl Client {
    pub fn new(socket: UnixStream, quotas: &Quotas) -> io::Result<Self> {
        let peer = rustix::net::sockopt::socket_peercred(&socket)?;
        let caller =
            Caller { uid: peer.uid.as_raw(), gid: peer.gid.as_raw(), groups: sys::peer_groups(socket.as_fd())? };
        let mut quotas = quotas.0.borrow_mut();
        let quota = Rc::clone(
            quotas.entry(caller.uid).or_insert_with(|| Rc::new(Quota { large: Semaphore::new(MAX_LARGE).into() })),
        );
        Ok(Self { caller, wire: Wire::new(socket)?, quota, large: None, deadline: None })
    }

    pub fn is_over_quota(&self) -> bool {
        Rc::strong_count(&self.quota) - 1 > MAX_CONNECTIONS
    }

    /// `Ok(None)` if the caller has gone. Safe to cancel.
    pub async fn request(&mut self) -> Result<Option<Request>, Failure> {
        match self.line().await {
            Ok(line) => Request::parse(&line).map(Some),
            Err(error) => match error.kind() {
                ErrorKind::FileTooLarge => {
                    Err(Failure::new(ErrorCode::TooLarge, format!("{error}; put the data in a file")))
                }
                ErrorKind::InvalidData | ErrorKind::TimedOut => {
                    Err(Failure::new(ErrorCode::BadRequest, error.to_string()))
                }
                _ => Ok(None),
            },
        }
    }

    async fn line(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Some(line) = self.wire.inbox.line()? {
                (self.large, self.deadline) = (None, None);
                return Ok(line);
            }
            let pending = self.wire.inbox.pending();
            if pending == 0 {
                (self.large, self.deadline) = (None, None);
                self.wire.fill().await?;
                continue;
            }
            if pending > SMALL && self.large.is_none() {
                self.large = Arc::clone(&self.quota.large).acquire_owned().await.ok();
                self.deadline = None;
            }
            let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
            let stalled = |_| io::Error::new(ErrorKind::TimedOut, "the request stalled; end each one with a newline");
            timeout_at(deadline, self.wire.fill()).await.map_err(stalled)??;
        }
    }

    pub fn take_fds(&mut self, count: usize) -> Result<Vec<OwnedFd>, Failure> {
        self.wire.inbox.take_fds(count).map_err(|error| Failure::new(ErrorCode::BadRequest, error.to_string()))
    }

    pub async fn answer(&self, response: &Response) -> io::Result<()> {
        timeout(PATIENCE, self.wire.send(response, &[])).await?
    }
}
