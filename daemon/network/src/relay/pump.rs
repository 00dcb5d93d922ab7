//! Moves bytes one way. An idle connection holds no buffer.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};

use super::stream::{end_writing, write_all};

const BUFFER: usize = 16 * 1024;
const PIPE: usize = 1 << 20;
const MOMENT: Duration = Duration::from_millis(100);

/// Pipes count against a quota that the user's other programs share, so they are few and brief.
static PIPES: Semaphore = Semaphore::const_new(4);

/// Until `from` ends, which ends `to` in that direction only.
pub async fn pump(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let moved = move_all(from, to).await;
    if moved.is_err() {
        // A peer that stops listening often says why first, and that travels the other way.
        sleep(MOMENT).await;
    }
    moved
}

async fn move_all(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let mut pipe: Option<Pipe> = None;
    loop {
        if pipe.is_some() && timeout(MOMENT, from.readable()).await.is_err() {
            pipe = None;
        }
        from.readable().await?;
        let moved = match &pipe {
            Some(pipe) => pipe.carry(from, to).await,
            None => copy(from, to).await,
        };
        match moved {
            Ok(0) => return end_writing(to),
            Ok(BUFFER) if pipe.is_none() => pipe = Pipe::open(),
            Ok(_) => {}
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
    outlet: OwnedFd,
    inlet: OwnedFd,
    _permit: SemaphorePermit<'static>,
}

impl Pipe {
    fn open() -> Option<Self> {
        let _permit = PIPES.try_acquire().ok()?;
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Over the quota, it works at its default size.
        let _ = fcntl_setpipe_size(&inlet, PIPE);
        Some(Self { outlet, inlet, _permit })
    }

    async fn carry(&self, from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
        let flags = SpliceFlags::NONBLOCK;
        let length = from.try_io(Interest::READABLE, || Ok(splice(from, None, &self.inlet, None, PIPE, flags)?))?;
        let mut held = length;
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || Ok(splice(&self.outlet, None, to, None, held, flags)?)).await?;
        }
        Ok(length)
    }
}
