//! Moves bytes one way. An idle connection holds no buffer.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::stream::{end_writing, write_all};

const BUFFER: usize = 16 * 1024;
const PIPE: usize = 1 << 20;
/// Pipes count against a quota that the user's other programs share.
const MOST_PIPES: usize = 4;

/// Until `from` ends, which ends `to` in that direction only.
pub async fn pump(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let mut is_bulk = false;
    loop {
        from.readable().await?;
        let moved = match is_bulk.then(Pipe::borrow).flatten() {
            Some(pipe) => pipe.carry(from, to).await,
            None => copy(from, to).await,
        };
        match moved {
            Ok(0) => return end_writing(to),
            Ok(length) => is_bulk = length >= BUFFER,
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Err(error) => return Err(error),
        }
        // A stream that is always ready must not keep the thread.
        tokio::task::yield_now().await;
    }
}

async fn copy(from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
    let mut bytes = Vec::with_capacity(BUFFER);
    from.try_read_buf(&mut bytes)?;
    write_all(to, &bytes).await.map(|()| bytes.len())
}

/// Carries pages from socket to socket without copying them.
struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

#[derive(Default)]
struct Pool {
    idle: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

impl Pipe {
    fn borrow() -> Option<Self> {
        let make = || {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Over the quota, it works at its default size.
            let _ = fcntl_setpipe_size(&ends.1, PIPE);
            Some(ends)
        };
        POOL.with_borrow_mut(|pool| {
            let ends = (pool.lent < MOST_PIPES).then(|| pool.idle.pop().or_else(make))??;
            pool.lent += 1;
            Some(Self { ends: Some(ends), held: 0 })
        })
    }

    async fn carry(mut self, from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
        let (outlet, inlet) = self.ends.as_ref().expect("only drop takes them");
        let flags = SpliceFlags::NONBLOCK;
        let length = from.try_io(Interest::READABLE, || Ok(splice(from, None, inlet, None, PIPE, flags)?))?;
        self.held = length;
        while self.held > 0 {
            let held = self.held;
            self.held -= to.async_io(Interest::WRITABLE, || Ok(splice(outlet, None, to, None, held, flags)?)).await?;
        }
        Ok(length)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        POOL.with_borrow_mut(|pool| {
            pool.lent -= 1;
            // One connection's bytes must never reach another.
            pool.idle.extend(self.ends.take().filter(|_| self.held == 0));
        });
    }
}
