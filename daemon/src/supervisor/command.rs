//! One command, from request to result.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use palisade_protocol::{Channel, EXIT_REFUSED, EXIT_TIMED_OUT, ErrorCode, Failure, Outcome, Run};

use super::running::{Report, Running};
use super::script::{self, Cleared};
use super::session::Session;
use super::streams::{Ends, Streams};
use super::{environment, jobs};
use crate::jail::Keeper;
use crate::messages::{Launch, Status, ToKeeper};

pub fn run(
    session: &Arc<Session>,
    daemon: &mut Channel,
    spare: &mut Option<Keeper>,
    id: String,
    mut run: Run,
    attached: Vec<OwnedFd>,
) -> Result<Outcome> {
    let started = Instant::now();
    session.ensure_current()?;
    let cwd = starting_directory(session, &run)?;
    let timeout = run.timeout.map(timeout).transpose()?;
    let (streams, ends) = Streams::new(&run.attach, attached, run.stdin.take())?;
    let mut report = Report { daemon, streams, blocked: Vec::new() };
    let mut outcome = Outcome::new(id, &cwd);

    match script::check(&session.agent, &session.place(&cwd), run.script.take(), run.argv.take())? {
        Err(refusal) => {
            (outcome.decision, outcome.exit_code) = (refusal.decision, EXIT_REFUSED);
            refusal.blocked.into_iter().try_for_each(|blocked| report.refuse(blocked))?;
        }
        Ok(cleared) => {
            let keeper = launch(session, spare.take(), cleared, &run, &cwd, ends)?;
            let ended = Running::new(session, keeper, &mut report).wait(timeout)?;
            (outcome.exit_code, outcome.signal) = match ended.status {
                None => (EXIT_TIMED_OUT, None),
                Some(Status::Exited(code)) => (code, None),
                Some(Status::Signalled(signal)) => (128 + signal, Some(signal)),
            };
            outcome.timed_out = ended.status.is_none();
            outcome.job = ended.job.map(|keeper| jobs::adopt(&outcome.id, keeper)).transpose()?;
        }
    }

    let (output, still_open) = report.streams.finish()?;
    if outcome.job.is_some() {
        jobs::log_output(session, &outcome.id, still_open)?;
    }
    Ok(Outcome { output, blocked: report.blocked, duration_ms: started.elapsed().as_millis() as u64, ..outcome })
}

fn starting_directory(session: &Session, run: &Run) -> Result<PathBuf> {
    let Some(cwd) = &run.cwd else { return Ok(session.workdir.clone()) };
    let cwd = session.workdir.join(cwd.as_path());
    match cwd.canonicalize() {
        Ok(real) if real.starts_with(&session.workdir) => Ok(real),
        found => {
            let why = found.map_or_else(|error| error.to_string(), |_| "it is outside the workdir".into());
            let message = format!("cannot start in {cwd:?}: {why}. Start in a directory of {:?}", session.workdir);
            bail!(Failure::new(ErrorCode::Forbidden, message))
        }
    }
}

fn timeout(seconds: f64) -> Result<Duration, Failure> {
    let positive = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    positive.ok_or_else(|| Failure::new(ErrorCode::BadRequest, "`timeout` must be a positive number of seconds"))
}

fn launch(
    session: &Session,
    spare: Option<Keeper>,
    cleared: Cleared,
    run: &Run,
    cwd: &Path,
    mut ends: Ends,
) -> Result<Keeper> {
    let (argv, script) = cleared.into_parts();
    ends.extend(script.map(|file| (3, file)));
    let (numbers, fds): (_, Vec<_>) = ends.iter().map(|(number, fd)| (*number, fd.as_fd())).unzip();
    let launch = ToKeeper::Launch(Launch {
        argv,
        env: environment::build(&run.target.env, &session.account, cwd),
        cwd: cwd.into(),
        umask: run.umask.unwrap_or(0o022),
        open_files: session.open_files,
        fds: numbers,
    });
    // An earlier command may have killed the spare.
    if let Some(keeper) = spare.filter(|keeper| keeper.channel.send(&launch, &fds).is_ok()) {
        return Ok(keeper);
    }
    let keeper = session.jail.keeper().map_err(|_| Failure::new(ErrorCode::Retry, "the jail has died"))?;
    // If this fails, the keeper's socket says why.
    let _ = keeper.channel.send(&launch, &fds);
    Ok(keeper)
}
