//! The protocol's framing on tokio.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use palisade_protocol::{Inbox, encode, send_some};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;

pub struct Wire {
    socket: tokio::net::UnixStream,
    pub inbox: Inbox,
}

impl Wire {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: socket.try_into()?, inbox: Inbox::default() })
    }

    /// Reads once. The end of the stream is `UnexpectedEof`. Safe to cancel.
    pub async fn fill(&mut self) -> io::Result<()> {
        // A client that always has more to send must not keep the one thread to itself.
        tokio::task::coop::consume_budget().await;
        let more = self.socket.async_io(Interest::READABLE, || self.inbox.fill(self.socket.as_fd())).await?;
        if more { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(line) = self.inbox.line()? {
                return Ok(serde_json::from_slice(&line)?);
            }
            self.fill().await?;
        }
    }

    pub async fn send(&self, message: &impl Serialize, mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let line = encode(message)?;
        let mut rest = line.as_slice();
        while !rest.is_empty() {
            // A new socket has room, though tokio has not seen that yet.
            let sent = match send_some(self.socket.as_fd(), rest, fds) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.socket.async_io(Interest::WRITABLE, || send_some(self.socket.as_fd(), rest, fds)).await?
                }
                other => other?,
            };
            (rest, fds) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    pub fn shut_down(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}
