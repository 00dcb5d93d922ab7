//! The daemon's whole vocabulary: what it does for each request.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};

use palisade_policy::Profile;
use palisade_protocol::{ErrorCode, Failure, Request, Response, Run, Status, Target, VERSION};
use rustix::process::geteuid;

use super::Daemon;
use super::client::{Client, MAX_CONNECTIONS};
use super::session::Session;
use crate::messages::{Order, SESSION_ENDED, SessionKey};

const MAX_NAME_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 4096;

struct Connection {
    daemon: Rc<Daemon>,
    client: Client,
    /// The command just answered, if it left a job.
    job: Option<(Weak<Session>, String)>,
}

/// Answers requests until the caller goes or one fails.
pub async fn serve(daemon: Rc<Daemon>, socket: UnixStream) {
    let Ok(client) = Client::new(socket, &daemon.quotas) else { return };
    let mut connection = Connection { daemon, client, job: None };
    if let Err(failure) = connection.serve().await {
        let _ = connection.client.answer(&Response::Error(failure)).await;
    }
}

impl Connection {
    async fn serve(&mut self) -> Result<(), Failure> {
        if !self.daemon.config.is_shared() && !self.is_owner() {
            return Err(forbidden(
                "this daemon serves only the user who started it; unset PALISADE_SOCKET to use your own",
            ));
        }
        if self.client.is_over_quota() {
            return Err(Failure::new(
                ErrorCode::Busy,
                format!("you have {MAX_CONNECTIONS} connections open; close some"),
            ));
        }
        while let Some(request) = self.client.request().await? {
            let answer = match request {
                Request::Run(run) => self.run(run).await?,
                Request::Detach { count } => self.detach(count).await?,
                Request::Status => Response::Status(self.status()),
                Request::Stop => self.stop().await?,
                // It crossed with its command's result.
                Request::Signal { .. } => continue,
            };
            if self.client.answer(&answer).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    fn is_owner(&self) -> bool {
        self.client.caller.uid == geteuid().as_raw()
    }

    async fn run(&mut self, run: Box<Run>) -> Result<Response, Failure> {
        let attached = self.client.take_fds(run.attach.len())?;
        let key = self.session_key(&run.target)?;
        let id = self.daemon.next_id();
        let order = Order::Run { id: id.clone(), run };
        let mut is_first_try = true;
        loop {
            let session = self.daemon.sessions.get(&self.daemon, &key).await?;
            match self.relay(&session, &order, &attached).await {
                // The session no longer fits its workdir, or has died.
                Err(Failure { code: ErrorCode::Retry, message }) => {
                    self.daemon.sessions.retire(&session);
                    if !std::mem::take(&mut is_first_try) {
                        return Err(Failure::new(ErrorCode::Jail, message));
                    }
                }
                answer => {
                    let left_job = matches!(&answer, Ok(Response::Result(outcome)) if outcome.job.is_some());
                    self.job = left_job.then(|| (Rc::downgrade(&session), id));
                    return answer;
                }
            }
        }
    }

    async fn detach(&mut self, count: usize) -> Result<Response, Failure> {
        let pipes = self.client.take_fds(count)?;
        let no_job = || Failure::new(ErrorCode::BadRequest, "`detach` must follow a result that has a `job`");
        let (session, id) = self.job.take().ok_or_else(no_job)?;
        match session.upgrade() {
            Some(session) => self.relay(&session, &Order::Detach { id, count }, &pipes).await,
            None => Ok(Response::Ok),
        }
    }

    /// Passes an order to a session, then its answers one way and signals the other, until the
    /// last answer. Returning early drops the lane, which ends the command.
    async fn relay(&mut self, session: &Session, order: &Order, fds: &[OwnedFd]) -> Result<Response, Failure> {
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        let mut lane =
            session.start(order, &fds).await.map_err(|_| Failure::new(ErrorCode::Retry, "the session has died"))?;
        let died = |_| Failure::new(ErrorCode::Jail, SESSION_ENDED);
        let gone = || Failure::new(ErrorCode::BadRequest, "the connection was closed, which ends its command");
        loop {
            tokio::select! {
                biased;
                answer = lane.wire.receive::<Response>() => match answer.map_err(died)? {
                    Response::Error(failure) => return Err(failure),
                    answer if answer.is_final() => {
                        lane.release();
                        return Ok(answer);
                    }
                    event => self.client.answer(&event).await.map_err(|_| gone())?,
                },
                request = self.client.request() => match request?.ok_or_else(gone)? {
                    Request::Signal { signal } => lane.wire.send(&Order::Signal(signal), &[]).await.map_err(died)?,
                    _ => return Err(Failure::new(ErrorCode::BadRequest, "wait for the result, or open another connection")),
                },
            }
        }
    }

    fn session_key(&self, target: &Target) -> Result<SessionKey, Failure> {
        if let (Some(ours), Some(theirs)) = (&self.daemon.config.launch, &target.launch)
            && ours != theirs
        {
            self.daemon.make_way();
        }
        let bad = |message: String| Failure::new(ErrorCode::BadRequest, message);
        if target.session.as_ref().is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
            return Err(bad(format!("a session's name must be 1 to {MAX_NAME_BYTES} bytes long")));
        }
        let agent = target.agent.as_deref().unwrap_or("default");
        if agent.len() > MAX_NAME_BYTES || target.workdir.0.len() > MAX_PATH_BYTES {
            return Err(bad("the agent's name or the workdir is too long".into()));
        }
        let path = |name: &str| {
            target.env.get(name).filter(|path| path.starts_with('/') && path.len() <= MAX_PATH_BYTES).cloned()
        };
        self.daemon.refresh_policy();
        let widest =
            self.daemon.policy.borrow().policy.agent(agent).map_err(|error| forbidden(error.to_string()))?.profile();
        let profile = target
            .profile
            .as_deref()
            .map_or(Ok(widest), str::parse::<Profile>)
            .map_err(|error| bad(error.to_string()))?;
        if profile > widest {
            return Err(forbidden(format!(
                "agent {agent:?} has the profile {widest}, and a request can only narrow it; leave out --profile"
            )));
        }
        Ok(SessionKey {
            caller: self.client.caller.clone(),
            agent: agent.into(),
            workdir: target.workdir.clone(),
            name: target.session.clone(),
            profile,
            home: path("HOME"),
            config_home: path("XDG_CONFIG_HOME"),
        })
    }

    fn status(&self) -> Status {
        let Daemon { config, listener, policy, sessions, started, .. } = &*self.daemon;
        self.daemon.refresh_policy();
        let visible = |session: &Rc<Session>| self.is_owner() || session.key.caller.uid == self.client.caller.uid;
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: VERSION,
            pid: std::process::id(),
            uid: geteuid().as_raw(),
            on_demand: config.launch.is_some(),
            socket: listener.path.display().to_string(),
            state: config.state.display().to_string(),
            policy: config.policy.display().to_string(),
            policy_error: policy.borrow().error.clone(),
            uptime_secs: started.elapsed().as_secs(),
            sessions: sessions.all().into_iter().filter(visible).map(|session| session.info()).collect(),
        }
    }

    async fn stop(&self) -> Result<Response, Failure> {
        if !self.is_owner() {
            return Err(forbidden("only root can stop the system daemon"));
        }
        self.daemon.stop().await;
        Ok(Response::Ok)
    }
}

fn forbidden(message: impl Into<String>) -> Failure {
    Failure::new(ErrorCode::Forbidden, message)
}
