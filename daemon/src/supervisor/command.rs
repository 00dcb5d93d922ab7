//! One command, from request to result.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use palisade_protocol::{Channel, EXIT_REFUSED, EXIT_TIMED_OUT, ErrorCode, Failure, Outcome, Response, Run};

use super::running::{Family, Report, Running};
use super::session::Session;
use super::streams::{Ends, Streams};
use super::{environment, jobs, script};
use crate::gate::Gate;
use crate::jail::Keeper;
use crate::messages::{FromKeeper, Launch, Status, ToKeeper};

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
    let (streams, mut ends) = Streams::new(&run.attach, attached, run.stdin.take())?;
    let mut report = Report { daemon, streams, blocked: Vec::new() };
    let mut outcome = Outcome::new(id, &cwd);

    match script::check(&session.agent, &session.place(&cwd), run.script.take(), run.argv.take())? {
        Err(refusal) => {
            (outcome.decision, outcome.exit_code) = (refusal.decision, EXIT_REFUSED);
            refusal.findings.into_iter().try_for_each(|finding| report.refuse(finding))?;
        }
        Ok(cleared) => {
            let env = environment::build(&run.target.env, &session.account, &cwd);
            let path = env.get("PATH").map_or(&[][..], |path| &path.0);
            session.installed.lock().expect("no thread panics with it held").hide(
                &session.agent,
                &session.jail,
                &session.workdir,
                path,
            )?;
            let (argv, script) = cleared.into_parts();
            ends.extend(script.map(|file| (3, file)));
            let launch = Launch {
                argv,
                env,
                cwd: cwd.as_path().into(),
                umask: run.umask.unwrap_or(0o022),
                open_files: session.open_files,
                fds: ends.iter().map(|(number, _)| *number).collect(),
            };

            session.guard.enter(&mut |files| drop(report.daemon.send(&Response::Progress { files }, &[])))?;
            let ran = start(session, spare, launch, ends).and_then(|mut family| {
                let ended = Running::new(session, &mut family, &mut report).wait(timeout)?;
                Ok((ended.is_job.then(|| jobs::adopt(session, &outcome.id, family)).transpose()?, ended))
            });
            let findings = session.guard.review();
            if !matches!(ran, Ok((Some(_), _))) {
                session.guard.leave();
            }
            findings?.into_iter().try_for_each(|finding| report.refuse(finding))?;
            let (job, ended) = ran?;
            (outcome.exit_code, outcome.signal) = match ended.status {
                None => (EXIT_TIMED_OUT, None),
                Some(Status::Exited(code)) => (code, None),
                Some(Status::Signalled(signal)) => (128 + signal, Some(signal)),
            };
            outcome.timed_out = ended.status.is_none();
            outcome.job = job;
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

/// Launches the command below the spare keeper, and has init fork the next spare meanwhile.
fn start(session: &Session, spare: &mut Option<Keeper>, launch: Launch, ends: Ends) -> Result<Family> {
    let new_keeper =
        || session.jail.keeper().and_then(|keeper| keeper.channel.send(&ToKeeper::Gate, &[]).map(|()| keeper));
    let (launch, fds): (_, Vec<_>) = (ToKeeper::Launch(launch), ends.iter().map(|(_, fd)| fd.as_fd()).collect());
    let launch_below = |mut keeper: Keeper| {
        if let FromKeeper::Failed(why) = keeper.channel.receive()? {
            bail!(why);
        }
        let gate = Gate(keeper.channel.take_fd()?);
        keeper.channel.send(&launch, &fds)?;
        Ok(Family { keeper, gate })
    };
    // An earlier command may have killed the spare.
    let family = match spare.take().map(launch_below) {
        Some(Ok(family)) => family,
        _ => launch_below(new_keeper().map_err(|_| Failure::new(ErrorCode::Retry, "the jail has died"))?)?,
    };
    *spare = new_keeper().ok();
    Ok(family)
}
