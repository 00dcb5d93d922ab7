//! Processes that outlive their command.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::thread;

use anyhow::Result;
use palisade_protocol::{Bytes, Job};

use super::session::Session;
use super::streams::ensure_pipe;
use crate::jail::Keeper;
use crate::jail::plan::JOB_LOGS;

/// A log that grows past this starts again, so that a chatty server cannot fill the disk.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// Holds on to the keeper until the job ends; closing its socket would end the job.
pub fn adopt(id: &str, mut keeper: Keeper) -> Result<Job> {
    thread::Builder::new().name("job".into()).spawn(move || keeper.channel.receive::<Bytes>())?;
    Ok(Job { id: id.into(), log: format!("{JOB_LOGS}/{id}.log") })
}

/// Sends all that still comes from `pipes` to the job's log.
pub fn log_output(session: &Session, id: &str, pipes: Vec<OwnedFd>) -> Result<()> {
    let log = File::options().create(true).append(true).open(session.store.job_logs().join(format!("{id}.log")))?;
    for pipe in pipes {
        ensure_pipe(&pipe)?;
        rustix::io::ioctl_fionbio(&pipe, false)?;
        let log = log.try_clone()?;
        thread::Builder::new().name("log".into()).spawn(move || copy(pipe.into(), &log))?;
    }
    Ok(())
}

fn copy(mut pipe: File, mut log: &File) -> io::Result<()> {
    let mut bytes = vec![0; 16 << 10];
    loop {
        let count = pipe.read(&mut bytes)?;
        if count == 0 {
            return Ok(());
        }
        // On a full disk the output is lost, but the job is not killed by SIGPIPE.
        if log.metadata()?.len() > MAX_LOG_BYTES && log.set_len(0).is_ok() {
            let _ = log.write_all(b"[palisade: earlier output was dropped]\n");
        }
        let _ = log.write_all(&bytes[..count]);
    }
}
