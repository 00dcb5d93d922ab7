//! A request's body, held back until the server asks for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use hyper::{Request, StatusCode};
use tokio::sync::Notify;
use tokio::time::timeout;

/// Some servers never say "100 Continue".
const PATIENCE: Duration = Duration::from_secs(1);

/// hyper tells the client to continue when its body is first read. Not reading before the server
/// says the same lets the server turn an upload down unsent.
pub struct Held {
    body: Incoming,
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

pub fn hold(mut request: Request<Incoming>) -> Request<Held> {
    if !request.headers().get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
        return request.map(|body| Held { body, go_ahead: None });
    }
    let heard = Arc::new(Notify::new());
    let said = heard.clone();
    hyper::ext::on_informational(&mut request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            said.notify_one();
        }
    });
    let go_ahead = async move { timeout(PATIENCE, heard.notified()).await.unwrap_or(()) };
    request.map(|body| Held { body, go_ahead: Some(Box::pin(go_ahead)) })
}

impl Body for Held {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
