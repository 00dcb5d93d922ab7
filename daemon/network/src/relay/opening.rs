//! A client's first bytes: which protocol they start, and whether they name the host that was dialled.

use std::time::Duration;

use palisade_policy::network::{Host, Refusal, WEB_PORTS};
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::Stop;
use super::stream::{read_more, write_all};
use crate::context::Target;

const LONGEST: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(60);
/// After this pause, a client in the middle of a line may be waiting for an answer.
const PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
    Other,
    /// The client has paused in its first line, and no server is there yet to answer it.
    Unknown,
}

pub struct Opening<'a> {
    target: &'a Target,
    bytes: Vec<u8>,
    /// How many of them the server has.
    sent: usize,
}

impl<'a> Opening<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, bytes: Vec::new(), sent: 0 }
    }

    pub fn take_unsent(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes).split_off(std::mem::take(&mut self.sent))
    }

    /// `server` is there if it was dialled before the client spoke.
    pub async fn read(&mut self, client: &TcpStream, server: Option<&TcpStream>) -> Result<Protocol, Stop> {
        let is_web = WEB_PORTS.contains(&self.target.port);
        let mut deadline = match server {
            None => Some(Instant::now() + PATIENCE),
            Some(_) => (!self.bytes.is_empty()).then(Instant::now),
        };
        loop {
            let read = read_more(client, &mut self.bytes);
            let read = match deadline {
                Some(deadline) => timeout_at(deadline, read).await.ok(),
                None => Some(read.await),
            };
            let has_ended = match (read, server) {
                (Some(read), _) => read? == 0,
                // An unfinished line names no host, so it can go ahead. Its end is still awaited.
                (None, Some(server)) if !is_web => {
                    write_all(server, &self.bytes[self.sent..]).await?;
                    (self.sent, deadline) = (self.bytes.len(), None);
                    continue;
                }
                (None, None) if !is_web && !self.bytes.is_empty() => return Ok(Protocol::Unknown),
                (None, _) => return Err(Stop::Broken),
            };
            let is_full = self.bytes.len() >= LONGEST;
            return match classify(&self.bytes) {
                Some(Protocol::Tls) if self.sent == 0 => self.check_hello(client).await.map(|()| Protocol::Tls),
                Some(Protocol::Http) if self.sent == 0 => Ok(Protocol::Http),
                Some(Protocol::Tls | Protocol::Http) => Err(refused("the request came too slowly to be checked")),
                None if !has_ended && !is_full => {
                    let wait = if is_web { PATIENCE } else { PAUSE };
                    deadline = Some(deadline.filter(|_| is_web).unwrap_or(Instant::now() + wait));
                    continue;
                }
                None if is_full && self.sent == 0 => Ok(Protocol::Http),
                _ if is_web && self.bytes.is_empty() => Err(Stop::Broken),
                // A web server may make a request of bytes that we cannot read as one.
                _ if is_web && !self.bytes.starts_with(b"SSH-2.0-") => {
                    Err(refused("only TLS, HTTP/1 and SSH pass on ports 80 and 443"))
                }
                _ => Ok(Protocol::Other),
            };
        }
    }

    async fn check_hello(&mut self, client: &TcpStream) -> Result<(), Stop> {
        let unreadable = || refused("the TLS hello is malformed, or older than TLS 1.2");
        let (mut acceptor, mut fed, deadline) = (Acceptor::default(), 0, Instant::now() + PATIENCE);
        let accepted = loop {
            if fed == self.bytes.len() {
                let read = timeout_at(deadline, read_more(client, &mut self.bytes)).await.map_err(|_| Stop::Broken)?;
                if read? == 0 || self.bytes.len() > LONGEST {
                    return Err(unreadable());
                }
            }
            fed += acceptor.read_tls(&mut &self.bytes[fed..]).map_err(|_| unreadable())?;
            if let Some(accepted) = acceptor.accept().map_err(|_| unreadable())? {
                break accepted;
            }
        };
        let Target { host, port, .. } = self.target;
        match (accepted.client_hello().server_name(), host) {
            (Some(name), _) if name.parse().as_ref() == Ok(host) => Ok(()),
            (Some(name), _) => Err(Stop::Refused(super::request::other_name("TLS name", name.as_bytes(), host))),
            // With no name to compare, a shared front end would serve whichever site the request asks for.
            // Java sends none for a name without a dot.
            (None, Host::Name(name)) if WEB_PORTS.contains(port) && name.contains('.') => {
                Err(refused("the TLS hello names no server"))
            }
            (None, _) => Ok(()),
        }
    }
}

fn refused(reason: &str) -> Stop {
    let hint = "Use an ordinary client that names the host it connects to.".into();
    Stop::Refused(Refusal { reason: reason.into(), hint })
}

/// `None` while more bytes could still make it TLS or a request line. It errs towards HTTP, which is
/// then parsed strictly.
fn classify(bytes: &[u8]) -> Option<Protocol> {
    match bytes {
        [] | [TLS_HANDSHAKE] | [TLS_HANDSHAKE, 3] | [TLS_HANDSHAKE, 3, _] => return None,
        [TLS_HANDSHAKE, 3, ..] => return Some(Protocol::Tls),
        _ => {}
    }
    let text = bytes.trim_ascii_start();
    let mut method = text.iter().take_while(|byte| !byte.is_ascii_whitespace());
    if !text.starts_with(b"SSH-") && !method.all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)) {
        return Some(Protocol::Other);
    }
    let line = &text[..text.iter().position(|byte| *byte == b'\n')?];
    let last_word = line.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next()?;
    let is_http = last_word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"));
    Some(if is_http && line != b"PRI * HTTP/2.0\r" { Protocol::Http } else { Protocol::Other })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_bytes_tell_the_protocol_as_soon_as_they_can() {
        for (bytes, expected) in [
            (&b"\x16\x03\x01\x02"[..], Some(Protocol::Tls)),
            (b"\x16", None),
            (b"\x16\0\0\0", Some(Protocol::Other)),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Some(Protocol::Other)),
            (b"GET / HTTP/1.1", None),
            (b"GET / HTTP/1.1\r\n", Some(Protocol::Http)),
            (b"\r\n\nget\t/ http/1.0 \n", Some(Protocol::Http)),
            (b"SSH-2.0-x / HTTP/1.1\r\n", Some(Protocol::Http)),
            (b"SSH-2.0-OpenSSH_9.2\r\n", Some(Protocol::Other)),
            (b"{\"id\": 1}", Some(Protocol::Other)),
            (b"GET key\r\n", Some(Protocol::Other)),
            (b"PRI * HTTP/2.0\r\n", Some(Protocol::Other)),
        ] {
            assert_eq!(classify(bytes), expected, "{}", bytes.escape_ascii());
        }
    }
}
