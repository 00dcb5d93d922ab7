//! Carrying the command's output to ours.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use palisade_protocol::Stream;
use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::stdio::{stderr, stdout};

use super::wait;

const CHUNK: usize = 64 << 10;

pub struct Outputs {
    /// Closed to say that the command has ended.
    running: PipeWriter,
    copiers: Vec<JoinHandle<io::Result<Option<PipeReader>>>>,
}

impl Outputs {
    /// Adds the command's ends of the pipes to `ends`.
    pub fn start(ends: &mut Vec<(Stream, OwnedFd)>) -> io::Result<Self> {
        let (ended, running) = io::pipe()?;
        let mut copiers = Vec::new();
        let mut copy_to = |destination: BorrowedFd<'static>| {
            let ((reader, writer), ended) = (io::pipe()?, ended.try_clone()?);
            copiers.push(thread::Builder::new().spawn(move || copy(reader, destination, &ended))?);
            io::Result::Ok(OwnedFd::from(writer))
        };
        let out = copy_to(stdout())?;
        // One pipe for both keeps their order, as under `2>&1` or on a terminal.
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let err = if identity(stdout()) == identity(stderr()) { out.try_clone()? } else { copy_to(stderr())? };
        ends.extend([(Stream::Stdout, out), (Stream::Stderr, err)]);
        Ok(Self { running, copiers })
    }

    /// Writes out what the command left, and returns the pipes that a background job still holds.
    pub fn finish(self) -> Result<Vec<PipeReader>> {
        drop(self.running);
        let ends = self.copiers.into_iter().map(|copier| copier.join().expect("copying does not panic"));
        ends.filter_map(Result::transpose).collect::<io::Result<_>>().context("cannot write the command's output")
    }
}

/// When the destination closes so does the pipe, and the command gets SIGPIPE as it would outside.
fn copy(mut pipe: PipeReader, destination: BorrowedFd, ended: &PipeReader) -> io::Result<Option<PipeReader>> {
    ioctl_fionbio(&pipe, true)?;
    let mut bytes = Vec::new();
    loop {
        let [_, has_ended] = wait([(pipe.as_fd(), PollFlags::IN), (ended.as_fd(), PollFlags::IN)])?;
        // The last read takes all that is there and no more, for a background job may never stop.
        bytes.resize(if has_ended { ioctl_fionread(&pipe)?.max(1) as usize } else { CHUNK }, 0);
        match pipe.read(&mut bytes) {
            Ok(0) => return Ok(None),
            Ok(count) => match write_all(destination, &bytes[..count]) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(None),
                written => written?,
            },
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if has_ended {
            return Ok(Some(pipe));
        }
    }
}

/// Our descriptor may be shared with a parent, such as Node, that made it non-blocking.
fn write_all(destination: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(destination, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => drop(wait([(destination, PollFlags::OUT)])?),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
