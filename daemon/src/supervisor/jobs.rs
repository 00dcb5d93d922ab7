//! Processes that outlive their command.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use palisade_protocol::Job;

use super::running::Family;
use super::script::blocked;
use super::session::Session;
use super::streams::ensure_pipe;
use crate::jail::plan::JOB_LOGS;
use crate::wait::readable;

/// A log that grows past this starts again, so that a chatty server cannot fill the disk.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// Answers the job's gate until it ends. Its refusals go to its log.
pub fn adopt(session: &Arc<Session>, id: &str, mut family: Family) -> Result<Job> {
    let (session, mut log) = (Arc::clone(session), open_log(session, id)?);
    thread::Builder::new().name("job".into()).spawn(move || {
        let mut tell = |finding| append(&mut log, format!("{}\n", blocked(finding)).as_bytes());
        while let Ok([_, keeper]) = readable([Some(family.gate.as_fd()), Some(family.keeper.channel.as_fd())], None) {
            let answer = if keeper {
                family.keeper.channel.fill().map(|()| None).map_err(Into::into)
            } else {
                family.gate.answer(&session.gate_context())
            };
            match answer {
                Ok(refusal) => refusal.into_iter().for_each(&mut tell),
                Err(_) => break,
            }
        }
        session.jail.end(&family.keeper);
        session.guard.review().into_iter().flatten().for_each(tell);
        session.guard.leave();
    })?;
    Ok(Job { id: id.into(), log: format!("{JOB_LOGS}/{id}.log") })
}

/// Sends all that still comes from `pipes` to the job's log.
pub fn log_output(session: &Session, id: &str, pipes: Vec<OwnedFd>) -> Result<()> {
    let log = open_log(session, id)?;
    for pipe in pipes {
        ensure_pipe(&pipe)?;
        rustix::io::ioctl_fionbio(&pipe, false)?;
        let log = log.try_clone()?;
        thread::Builder::new().name("log".into()).spawn(move || copy(pipe.into(), log))?;
    }
    Ok(())
}

fn open_log(session: &Session, id: &str) -> io::Result<File> {
    File::options().create(true).append(true).open(session.store.job_logs().join(format!("{id}.log")))
}

fn copy(mut pipe: File, mut log: File) -> io::Result<()> {
    let mut bytes = vec![0; 16 << 10];
    loop {
        match pipe.read(&mut bytes)? {
            0 => return Ok(()),
            count => append(&mut log, &bytes[..count]),
        }
    }
}

/// On a full disk the output is lost, but the job is not killed by SIGPIPE.
fn append(log: &mut File, bytes: &[u8]) {
    if log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) && log.set_len(0).is_ok() {
        let _ = log.write_all(b"[palisade: earlier output was dropped]\n");
    }
    let _ = log.write_all(bytes);
}
