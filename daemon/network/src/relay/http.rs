//! HTTP/1 connections, request by request: plain ones, and the TLS ones that get a credential.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use palisade_policy::network::Refusal;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::body::{Held, hold};
use super::request;
use super::stream::Replay;
use crate::context::{Context, Target};
use crate::outside::{Proxy, dial, dial_for_http};

const HANDSHAKE: Duration = Duration::from_secs(30);
/// For the head of a request, which includes the wait between two.
const IDLE: Duration = Duration::from_secs(300);
const REQUEST_BUFFER: usize = 64 * 1024;
const RESPONSE_BUFFER: usize = 256 * 1024;
const MOST_HEADERS: usize = 256;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

struct Forwarder {
    context: Arc<Context>,
    target: Target,
    /// If present, the server is spoken to over verified TLS and in no other way.
    credentials: Option<HeaderMap>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dialled before the protocol was known.
    unused: Option<TcpStream>,
    link: Option<Link>,
    upgrade: Option<(OnUpgrade, OnUpgrade)>,
}

struct Link {
    sender: SendRequest<Held>,
    /// Present if this goes to a proxy and not to the server.
    proxy: Option<Proxy>,
}

pub async fn plain(context: &Arc<Context>, target: &Target, client: Replay, server: Option<TcpStream>) -> Option<()> {
    Forwarder::new(context, target, None, server).serve(client).await
}

pub async fn intercept(
    context: &Arc<Context>,
    target: &Target,
    client: Replay,
    server: Option<TcpStream>,
) -> Option<()> {
    let (credentials, authority) = context.credentials.of(target)?;
    let forwarder = Forwarder::new(context, target, Some(credentials), server);
    let acceptor = forwarder.reported(authority.acceptor(&target.host))?;
    // The client's socket stays open in the caller, so it outlasts the report.
    let client = timeout(HANDSHAKE, acceptor.accept(client)).await.ok()?;
    let fix =
        "a host with a credential needs a client that speaks HTTP/1.1 and trusts the certificates in SSL_CERT_FILE";
    forwarder.serve(forwarder.reported(client.context(fix))?).await
}

impl Forwarder {
    fn new(context: &Arc<Context>, target: &Target, credentials: Option<HeaderMap>, unused: Option<TcpStream>) -> Self {
        let state = Mutex::new(State { unused, ..State::default() });
        Self { context: context.clone(), target: target.clone(), credentials, state }
    }

    async fn serve(&self, client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Option<()> {
        // With no answer from the server, the client gets none either: a made-up one could pass for the server's.
        let service = service_fn(|request| async { self.answer(request).await.ok_or("no answer") });
        let mut builder = server::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(REQUEST_BUFFER)
            .max_headers(MOST_HEADERS);
        builder.half_close(true).preserve_header_case(true).auto_date_header(false);
        if let Err(error) = builder.serve_connection(TokioIo::new(client), service).with_upgrades().await {
            // hyper has answered a malformed request itself.
            return (error.is_parse() || error.is_timeout()).then_some(());
        }
        let upgrade = self.state.lock().await.upgrade.take();
        if let Some((client, server)) = upgrade {
            let (client, server) = tokio::try_join!(client, server).ok()?;
            copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await.ok()?;
        }
        Some(())
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Option<Answer> {
        if let Err(refusal) = request::check(&request, &self.target) {
            return self.refuse(refusal);
        }
        if let Some(credentials) = &self.credentials {
            request::add_credentials(&mut request, credentials);
        }
        let client_upgrade = upgrade::on(&mut request);
        let mut state = self.state.lock().await;
        let mut response = self.forward(&mut state, hold(request)).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            state.upgrade = Some((client_upgrade, upgrade::on(&mut response)));
        }
        Some(response.map(Either::Left))
    }

    async fn forward(&self, state: &mut State, mut request: Request<Held>) -> Option<Response<Incoming>> {
        // A server may close a kept connection at any time. What has not been sent on it goes on a new one.
        let kept = match state.link.take() {
            Some(mut link) => link.sender.ready().await.is_ok().then_some(link),
            None => None,
        };
        let is_kept = kept.is_some();
        let mut link = match kept {
            Some(link) => link,
            None => self.connect(state.unused.take()).await?,
        };
        self.reported(request::address(&mut request, &self.target, link.proxy.as_ref()))?;
        match link.sender.try_send_request(request).await {
            Ok(response) if link.proxy.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                self.reported(Err(Proxy::refusal(response.status().as_u16())))
            }
            Ok(response) => {
                state.link = Some(link);
                Some(response)
            }
            Err(mut error) if is_kept => Box::pin(self.forward(state, error.take_message()?)).await,
            Err(error) if error.error().is_user() => None,
            Err(error) => self.reported(Err(anyhow!(error.into_error()).context("the server gave no HTTP answer"))),
        }
    }

    async fn connect(&self, unused: Option<TcpStream>) -> Option<Link> {
        let Self { context, target, .. } = self;
        let (stream, proxy) = match unused {
            Some(stream) => (stream, None),
            None if self.credentials.is_some() => (dial(context, target).await?, None),
            None => dial_for_http(context, target).await?,
        };
        let sender = async {
            match self.credentials {
                Some(_) => speak_http(context.trust.connect(&target.host, stream).await?).await,
                None => speak_http(stream).await,
            }
        };
        let sender = timeout(HANDSHAKE, sender).await.context("the server did not finish the TLS handshake");
        Some(Link { sender: self.reported(sender.flatten())?, proxy })
    }

    fn refuse(&self, refusal: Refusal) -> Option<Answer> {
        let text = format!("palisade: {}. {}\n", refusal.reason, refusal.hint);
        self.context.refuse(&self.target.host, self.target.port, refusal);
        let answer = Response::builder().status(StatusCode::FORBIDDEN);
        answer.header(CONTENT_TYPE, "text/plain").header(CONNECTION, "close").body(Either::Right(text.into())).ok()
    }

    fn reported<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.context.unreachable(&self.target.host, self.target.port, &error)).ok()
    }
}

async fn speak_http(server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Held>> {
    let mut builder = client::Builder::new();
    builder.max_buf_size(RESPONSE_BUFFER).max_headers(MOST_HEADERS).preserve_header_case(true);
    builder.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) = builder.handshake(TokioIo::new(server)).await?;
    // It ends once the sender and the last response are dropped.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
