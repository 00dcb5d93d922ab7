//! Requests about the daemon and its sessions. A caller sees their own; the daemon's user sees all.

use std::rc::Rc;
use std::time::Duration;

use palisade_protocol::{Failure, Job, Response, SessionInfo, Status, VERSION};
use rustix::process::geteuid;

use super::Daemon;
use super::admission::{bad_request, forbidden};
use super::session::Session;
use crate::messages::{Caller, Order};

/// One session that is stuck must not hold up a listing of the others.
const PATIENCE: Duration = Duration::from_secs(5);

impl Caller {
    pub(super) fn is_owner(&self) -> bool {
        self.uid == geteuid().as_raw()
    }
}

impl Daemon {
    pub(super) fn status(self: &Rc<Self>, caller: &Caller) -> Status {
        self.refresh_policy();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: VERSION,
            pid: std::process::id(),
            uid: geteuid().as_raw(),
            on_demand: self.config.launch.is_some(),
            socket: self.listener.path.display().to_string(),
            state: self.config.state.display().to_string(),
            policy: self.config.policy.display().to_string(),
            policy_version: self.policy.borrow().version,
            policy_error: self.policy.borrow().error.clone(),
            uptime_secs: self.started.elapsed().as_secs(),
            sessions: self.visible(caller).map(|session| session.info()).collect(),
        }
    }

    pub(super) async fn list_sessions(&self, caller: &Caller) -> Vec<SessionInfo> {
        let mut listed = Vec::new();
        for session in self.visible(caller) {
            listed.push(SessionInfo { jobs: Some(jobs(&session).await), ..session.info() });
        }
        listed
    }

    /// Ends the session or the job that has this id.
    pub(super) async fn close(&self, caller: &Caller, id: String) -> Result<Response, Failure> {
        match self.visible(caller).find(|session| session.id == id) {
            Some(session) => self.sessions.close(session).await,
            None => drop(self.session_of(caller, &id).await?.ask(&Order::EndJob(id), PATIENCE).await?),
        }
        Ok(Response::Ok)
    }

    pub(super) async fn job_output(&self, caller: &Caller, id: String) -> Result<Response, Failure> {
        self.session_of(caller, &id).await?.ask(&Order::JobOutput(id), PATIENCE).await
    }

    pub(super) async fn stop_for(&self, caller: &Caller) -> Result<Response, Failure> {
        if !caller.is_owner() {
            return Err(forbidden("only root can stop the system daemon"));
        }
        self.stop().await;
        Ok(Response::Ok)
    }

    async fn session_of(&self, caller: &Caller, job: &str) -> Result<Rc<Session>, Failure> {
        for session in self.visible(caller) {
            if jobs(&session).await.iter().any(|listed| listed.id == job) {
                return Ok(session);
            }
        }
        Err(bad_request("you have no session or job with that id; `palisade sessions` lists them"))
    }

    fn visible(&self, caller: &Caller) -> impl Iterator<Item = Rc<Session>> {
        self.sessions.all().into_iter().filter(|session| caller.is_owner() || session.key.caller.uid == caller.uid)
    }
}

async fn jobs(session: &Session) -> Vec<Job> {
    match session.ask(&Order::ListJobs, PATIENCE).await {
        Ok(Response::Jobs { jobs }) => jobs,
        _ => Vec::new(),
    }
}
