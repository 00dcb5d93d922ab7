//! Small blocking servers that last as long as the process. They need only httparse, rcgen and rustls.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[allow(deprecated, reason = "the relay is built with this provider alone")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A server's certificate, and the private authority that signed it.
pub struct Identity {
    pub authority_pem: String,
    pub config: Arc<ServerConfig>,
}

impl Identity {
    pub fn new(names: &[&str]) -> Self {
        let (authority_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        let authority_pem = authority.self_signed(&authority_key).unwrap().pem();
        let mut server = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(vec![certificate.into()], key);
        Self { authority_pem, config: Arc::new(config.unwrap()) }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    /// Every value of the header, joined by commas.
    pub fn header(&self, name: &str) -> String {
        let named = self.headers.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn read_head(stream: &mut impl BufRead) -> Option<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_until(b'\n', &mut head).ok().filter(|length| *length > 0)?;
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).ok()?;
        let headers = parsed.headers.iter().map(|it| (it.name.into(), String::from_utf8_lossy(it.value).into()));
        Some(Self {
            method: parsed.method?.into(),
            target: parsed.path?.into(),
            headers: headers.collect(),
            body: vec![],
        })
    }

    fn read_body(&mut self, stream: &mut impl BufRead) -> Option<()> {
        let length = self.header("content-length").parse().unwrap_or(0);
        stream.take(length).read_to_end(&mut self.body).ok()?;
        let mut is_chunked = self.header("transfer-encoding") == "chunked";
        while is_chunked {
            let length = u64::from_str_radix(&stream.lines().next()?.ok()?, 16).ok()?;
            stream.take(length).read_to_end(&mut self.body).ok()?;
            stream.read_exact(&mut [0; 2]).ok()?;
            is_chunked = length > 0;
        }
        Some(())
    }
}

pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

/// Serves each connection on a thread, and returns the port.
pub fn tcp(address: &str, serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind(address).unwrap(), Arc::new(serve));
    // The standard library's queue holds 128, and a connection that finds it full waits a second to try again.
    rustix::net::listen(&listener, 1024).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream)));
        }
    });
    port
}

pub fn echo(address: &str) -> u16 {
    tcp(address, |stream| io::copy(&mut &stream, &mut &stream).map(drop))
}

/// `headers` are whole lines.
pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

pub fn hello(_: &Request) -> Vec<u8> {
    response(200, "", b"hello")
}

/// HTTP/1.1 with keep-alive, over TLS if it has an identity.
pub fn http(
    address: &str,
    tls: Option<&Identity>,
    answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
) -> Server {
    let (config, seen) = (tls.map(|identity| identity.config.clone()), Arc::<Mutex<Vec<Request>>>::default());
    let log = seen.clone();
    let answer = move |request: Request| {
        log.lock().unwrap().push(request.clone());
        answer(&request)
    };
    let port = tcp(address, move |stream| match config.clone() {
        Some(config) => converse(StreamOwned::new(ServerConnection::new(config).unwrap(), stream), &answer),
        None => converse(stream, &answer),
    });
    Server { port, seen }
}

fn converse(stream: impl Read + Write, answer: impl Fn(Request) -> Vec<u8>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(mut request) = Request::read_head(&mut stream) {
        if request.header("expect") == "100-continue" {
            stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        request.read_body(&mut stream).ok_or(io::ErrorKind::InvalidData)?;
        stream.get_mut().write_all(&answer(request))?;
        stream.get_mut().flush()?;
    }
    Ok(())
}

/// `git http-backend` for the repositories in `root`, for requests with this `Authorization`.
pub fn git(root: &Path, authorization: &str) -> impl Fn(&Request) -> Vec<u8> + use<> {
    let (root, authorization) = (root.to_owned(), authorization.to_owned());
    move |request| {
        if request.header("authorization") != authorization {
            return response(401, "WWW-Authenticate: Basic realm=\"git\"\r\n", b"");
        }
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let mut command = Command::new("git");
        command.arg("http-backend").env("GIT_PROJECT_ROOT", &root).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "agent"), ("REQUEST_METHOD", &request.method)]);
        command.envs([("PATH_INFO", path), ("QUERY_STRING", query), ("CONTENT_TYPE", &request.header("content-type"))]);
        command.env("HTTP_CONTENT_ENCODING", request.header("content-encoding"));
        let mut backend = command.env("GIT_PROTOCOL", request.header("git-protocol")).spawn().unwrap();
        let (mut input, body) = (backend.stdin.take().unwrap(), request.body.clone());
        thread::spawn(move || input.write_all(&body));
        let output = backend.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
        let headers = str::from_utf8(&output[..end + 2]).unwrap();
        let status = headers.split_once("Status: ").map_or(200, |(_, rest)| rest[..3].parse().unwrap());
        response(status, headers, &output[end + 4..])
    }
}

/// A proxy that wants this `Proxy-Authorization`. It tunnels to the same port on loopback, whatever
/// the host, and answers plain requests itself with `proxied`.
pub fn proxy(address: &str, authorization: &str) -> Server {
    let (authorization, seen) = (authorization.to_owned(), Arc::<Mutex<Vec<Request>>>::default());
    let log = seen.clone();
    let port = tcp(address, move |mut client| {
        let request = Request::read_head(&mut BufReader::new(&client)).ok_or(io::ErrorKind::InvalidData)?;
        log.lock().unwrap().push(request.clone());
        if request.header("proxy-authorization") != authorization {
            return client.write_all(&response(407, "", b""));
        } else if request.method != "CONNECT" {
            return client.write_all(&response(200, "", b"proxied"));
        }
        let server = TcpStream::connect(format!("127.0.0.1:{}", request.target.rsplit(':').next().unwrap()))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let pass =
            |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write));
        thread::scope(|scope| {
            scope.spawn(|| pass(&client, &server));
            pass(&server, &client)
        })
    });
    Server { port, seen }
}
