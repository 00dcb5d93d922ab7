//! The daemon's whole vocabulary: what it does for each request.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};

use palisade_protocol::{ErrorCode, Failure, Request, Response, Target};

use super::Daemon;
use super::admission::{admit, bad_request, forbidden};
use super::client::{Client, MAX_CONNECTIONS};
use super::session::Session;
use crate::messages::{Order, SESSION_ENDED};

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
        let (daemon, caller) = (Rc::clone(&self.daemon), self.client.caller.clone());
        if !daemon.config.is_shared() && !caller.is_owner() {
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
                Request::Run(run) => {
                    let (attached, target) = (self.client.take_fds(run.attach.len())?, run.target.clone());
                    self.in_session(&target, &Order::Run { id: daemon.next_id(), run }, &attached).await?
                }
                Request::Explain(explain) => {
                    self.in_session(&explain.target.clone(), &Order::Explain(explain), &[]).await?
                }
                Request::Detach { count } => self.detach(count).await?,
                Request::Status => Response::Status(daemon.status(&caller)),
                Request::Sessions => Response::Sessions { sessions: daemon.list_sessions(&caller).await },
                Request::Close { id } => daemon.close(&caller, id).await?,
                Request::Output { id } => daemon.job_output(&caller, id).await?,
                Request::Stop => daemon.stop_for(&caller).await?,
                // These crossed with their command's result.
                Request::Signal { .. } | Request::Resize(_) => continue,
                _ => return Err(bad_request("this daemon does not take that request")),
            };
            if self.client.answer(&answer).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn in_session(&mut self, target: &Target, order: &Order, attached: &[OwnedFd]) -> Result<Response, Failure> {
        let (key, agent) = admit(&self.daemon, &self.client.caller, target)?;
        let mut is_first_try = true;
        loop {
            let session = self.daemon.sessions.get(&self.daemon, &key, &agent).await?;
            match self.relay(&session, order, attached).await {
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
