//! The daemon's whole vocabulary: what it does for each request.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::time::Instant;

use palisade_audit::Event;
use palisade_protocol::{Bytes, Decision, ErrorCode, Failure, Request, Response, Run, Target, Undo};
use tokio::task::spawn_local;

use super::Daemon;
use super::admission::{Admitted, bad_request, forbidden};
use super::client::Client;
use super::session::Session;
use crate::messages::{Order, SESSION_ENDED};

pub(super) struct Connection {
    pub daemon: Rc<Daemon>,
    pub client: Client,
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
        let (daemon, caller) = (Rc::clone(&self.daemon), self.client.caller.clone());
        if !daemon.config.is_shared() && !caller.is_owner() {
            return Err(forbidden(
                "this daemon serves only the user who started it; unset PALISADE_SOCKET to use your own",
            ));
        }
        self.client.ensure_within(&daemon.quotas.connections)?;
        while let Some(request) = self.client.request().await? {
            let answer = match request {
                Request::Run(run) => self.run(run).await?,
                Request::Explain(explain) => self.in_session(&explain.target.clone(), &Order::Explain(explain)).await?,
                Request::Access(access) => self.in_session(&access.target.clone(), &Order::Access(access)).await?,
                Request::Changes(query) => self.in_session(&query.target.clone(), &Order::Changes(query)).await?,
                Request::Diff(query) => self.in_session(&query.target.clone(), &Order::Diff(query)).await?,
                Request::Undo(undo) => self.undo(undo).await?,
                Request::Detach { count } => self.detach(count).await?,
                Request::Status => Response::Status(daemon.status(&caller)),
                Request::Sessions => Response::Sessions { sessions: daemon.list_sessions(&caller).await },
                Request::Close { id } => daemon.close(&caller, id).await?,
                Request::Output { id } => daemon.job_output(&caller, id).await?,
                Request::Stop => daemon.stop_for(&caller).await?,
                Request::Approvals => Response::Approvals { approvals: daemon.list_approvals(&caller) },
                Request::Approve { id, always } => daemon.decide(&caller, &id, true, always)?,
                Request::Deny { id } => daemon.decide(&caller, &id, false, false)?,
                Request::RefusedHosts => Response::RefusedHosts { hosts: daemon.list_refused_hosts(&caller) },
                Request::Audit(query) => daemon.read_audit(&caller, query).await?,
                Request::AuditVerify => daemon.verify_audit(&caller).await?,
                Request::Tools(query) => self.tools(*query).await?,
                Request::AwaitTools { revision } => self.await_tools(&revision).await?,
                Request::Call(call) => self.call(call).await?,
                Request::Register(tool) => return self.host(*tool).await,
                Request::Reply(_) => return Err(bad_request("`reply` is for a connection that has registered a tool")),
                Request::Login { server } => daemon.login(&caller, server).await?,
                // These crossed with their command's result.
                Request::Signal { .. } | Request::Resize(_) => continue,
            };
            if self.client.answer(&answer).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn run(&mut self, run: Box<Run>) -> Result<Response, Failure> {
        let (attached, id, target) =
            (self.client.take_fds(run.attach.len())?, self.daemon.next_id(), run.target.clone());
        let text = |bytes: &Bytes| String::from_utf8_lossy(&bytes.0).into_owned();
        let words =
            || run.argv.iter().flatten().map(|word| shlex::try_quote(&text(word)).unwrap_or_default().into_owned());
        let script = run.script.as_ref().map_or_else(|| words().collect::<Vec<_>>().join(" "), text);
        let start = Event::Command { command: id.clone(), tool: None, script, cwd: run.cwd.as_ref().map(text) };
        let order = self.admit(&target).map(|admitted| (admitted, Order::Run { id: id.clone(), run }));
        self.recorded(&target, id, start, order, &attached).await
    }

    async fn undo(&mut self, undo: Box<Undo>) -> Result<Response, Failure> {
        let (id, target) = (self.daemon.next_id(), undo.target.clone());
        let words = ["palisade", "undo"].into_iter().chain(undo.id.as_deref()).chain(undo.force.then_some("--force"));
        let script = words.collect::<Vec<_>>().join(" ");
        let start = Event::Command { command: id.clone(), tool: None, script, cwd: None };
        let order = self.admit(&target).map(|admitted| (admitted, Order::Undo(id.clone(), undo)));
        self.recorded(&target, id, start, order, &[]).await
    }

    /// Records a command before it starts, and how it ended before the caller hears.
    pub(super) async fn recorded(
        &mut self,
        target: &Target,
        command: String,
        start: Event,
        admitted: Result<(Admitted, Order), Failure>,
        attached: &[OwnedFd],
    ) -> Result<Response, Failure> {
        let (daemon, mut start, started) = (Rc::clone(&self.daemon), Some(start), Instant::now());
        let mut who =
            daemon.who(self.client.caller.uid, target.agent.as_deref().unwrap_or("default"), target.workdir.as_path());
        let record_start = |session: &Session| {
            who.session = Some(session.id.clone());
            start.take().map_or(Ok(()), |start| daemon.record(&who, &start))
        };
        let answer = match admitted {
            Ok((admitted, order)) => self.in_jail(admitted, &order, attached, record_start).await,
            Err(failure) => Err(failure),
        };
        let result = |decision: Decision, exit_code, timed_out, duration_ms| Event::Result {
            command: command.clone(),
            decision: decision.as_str().into(),
            exit_code,
            timed_out,
            duration_ms,
        };
        let end = match &answer {
            Ok(Response::Result(it)) => result(it.decision, it.exit_code, it.timed_out, it.duration_ms),
            Ok(Response::Undone(it)) => {
                result(Decision::Allow, (!it.skipped.is_empty()).into(), false, started.elapsed().as_millis() as u64)
            }
            Ok(Response::ToolResult(it)) => result(it.decision, it.exit_code, it.timed_out, it.duration_ms),
            Err(Failure { code: ErrorCode::Retry, .. }) | Ok(_) => return answer,
            Err(failure) => Event::Failure { command: Some(command), message: failure.message.clone() },
        };
        start.iter().chain([&end]).for_each(|event| daemon.note(&who, event));
        answer
    }

    async fn in_session(&mut self, target: &Target, order: &Order) -> Result<Response, Failure> {
        self.in_jail(self.admit(target)?, order, &[], |_| Ok(())).await
    }

    fn admit(&self, target: &Target) -> Result<Admitted, Failure> {
        self.daemon.admit(&self.client.caller, target)
    }

    pub(super) async fn in_jail(
        &mut self,
        Admitted { key, asked, .. }: Admitted,
        order: &Order,
        attached: &[OwnedFd],
        mut before: impl FnMut(&Session) -> Result<(), Failure>,
    ) -> Result<Response, Failure> {
        let mut is_first_try = true;
        loop {
            let session = self.daemon.sessions.get(&self.daemon, &key).await?;
            session.ceiling.set(session.ceiling.get().into_iter().chain(asked).min());
            let answer = if self.daemon.bring_up_to_date(&session).await {
                before(&session)?;
                let was_watching = session.is_watching.replace(true);
                let answer = self.relay(&session, order, attached).await;
                if !was_watching {
                    spawn_local(Rc::clone(&self.daemon).spare_watchers(key.caller.uid));
                }
                answer
            } else {
                Err(Failure::new(ErrorCode::Retry, "the policy keeps changing; run the command again"))
            };
            match answer {
                // The session no longer fits its workdir, or has died.
                Err(Failure { code: ErrorCode::Retry, message }) => {
                    self.daemon.sessions.retire(&session);
                    if !std::mem::take(&mut is_first_try) {
                        return Err(Failure::new(ErrorCode::Jail, message));
                    }
                }
                answer => {
                    self.job = match &answer {
                        Ok(Response::Result(outcome)) => {
                            outcome.job.as_ref().map(|job| (Rc::downgrade(&session), job.id.clone()))
                        }
                        _ => None,
                    };
                    return answer;
                }
            }
        }
    }

    async fn detach(&mut self, count: usize) -> Result<Response, Failure> {
        let pipes = self.client.take_fds(count)?;
        let (session, id) =
            self.job.take().ok_or_else(|| bad_request("`detach` must follow a result that has a `job`"))?;
        match session.upgrade() {
            Some(session) => self.relay(&session, &Order::Detach { id, count }, &pipes).await,
            None => Ok(Response::Ok),
        }
    }

    /// Passes an order to a session, then its answers one way and signals the other, until the
    /// last answer. Returning early drops the lane, which ends the command.
    async fn relay(&mut self, session: &Session, order: &Order, fds: &[OwnedFd]) -> Result<Response, Failure> {
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        let _busy = session.busy();
        let never_ran = || Failure::new(ErrorCode::Retry, "the session has died");
        let mut lane = session.start(order, &fds).await.map_err(|_| never_ran())?;
        let died = || Failure::new(ErrorCode::Jail, SESSION_ENDED);
        // A socket that is closed with a message unread gives a reset rather than an end.
        let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionReset;
        let mut has_sent_more = false;
        let gone = || bad_request("the connection was closed, which ends its command");
        loop {
            let passed_on = tokio::select! {
                biased;
                answer = lane.wire.receive::<Response>() => match answer.map_err(|error| if is_unread(&error) && !has_sent_more { never_ran() } else { died() })? {
                    Response::Error(failure) => return Err(failure),
                    answer if answer.is_final() => {
                        lane.release();
                        return Ok(answer);
                    }
                    event => {
                        self.client.answer(&event).await.map_err(|_| gone())?;
                        continue;
                    }
                },
                request = self.client.request() => match request?.ok_or_else(gone)? {
                    Request::Signal { signal } => Order::Signal(signal),
                    Request::Resize(size) => Order::Resize(size),
                    _ => return Err(bad_request("wait for the result, or open another connection")),
                },
            };
            has_sent_more = true;
            lane.wire.send(&passed_on, &[]).await.map_err(|_| died())?;
        }
    }
}
