//! Plain HTTP, request by request.

use std::io::{self, BufRead, BufReader, Read, Write};

use crate::isolated;
use crate::jail::{Jail, allowing, assert_has, host};
use crate::servers::{self, Request, hello, response};

const GET: &str = "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n";

fn read_until(stream: &mut impl BufRead, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        assert_ne!(stream.read_line(&mut text).unwrap(), 0, "{text:?}");
    }
    text
}

#[test]
fn every_request_on_a_kept_connection_must_name_the_host_dialled() {
    isolated(|| {
        let jail = Jail::new(allowing(&["app.test", "app.test:8080", "other.test"]));
        for port in [80, 8080] {
            let server = servers::http(&format!("127.0.0.1:{port}"), None, hello);
            for second in [
                "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
                "GET / HTTP/1.1\r\nHost: app.test\r\nHost: other.test\r\n\r\n",
                "GET http://other.test/ HTTP/1.1\r\nHost: app.test\r\n\r\n",
                "CONNECT app.test:80 HTTP/1.1\r\nHost: app.test\r\n\r\n",
            ] {
                let answer = jail.exchange(&format!("app.test:{port}"), format!("{GET}{second}{GET}").as_bytes());
                assert_has(answer, "helloHTTP/1.1 403");
                assert_has(jail.failure(), &format!("refused app.test:{port}"));
                assert_eq!(server.requests().len(), 1);
            }
        }
    });
}

#[test]
fn a_body_reaches_the_server_with_one_length_so_it_cannot_hide_a_request() {
    isolated(|| {
        let (server, jail) = (servers::http("127.0.0.1:80", None, hello), Jail::new(allowing(&["app.test"])));
        let hidden = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n";
        let head = "POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\nTransfer-Encoding: chunked";
        jail.exchange("app.test:80", format!("{head}\r\n\r\n{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len()).as_bytes());
        let seen: Vec<_> = server.requests().into_iter().map(|it| (it.header("content-length"), it.body)).collect();
        assert_eq!(seen, [(String::new(), hidden.into())]);
    });
}

#[test]
fn other_spellings_of_the_right_host_pass() {
    isolated(|| {
        let (server, jail) = (servers::http("127.0.0.1:80", None, hello), Jail::new(allowing(&["app.test"])));
        for head in ["GET /?a HTTP/1.1\r\nhOsT: APP.test.:80", "GET /?a HTTP/1.0", "\r\nGET http://app.test?a HTTP/1.1"]
        {
            assert_has(jail.exchange("app.test:80", format!("{head}\r\n\r\n").as_bytes()), "hello");
            let request = server.requests().remove(0);
            assert!(request.target == "/?a" && request.header("host").to_lowercase().starts_with("app.test"));
        }
    });
}

#[test]
fn what_is_not_well_formed_http_never_reaches_a_web_port() {
    isolated(|| {
        servers::echo("127.0.0.1:80");
        let jail = Jail::new(allowing(&["app.test"]));
        let endless = format!("GET /{}", "CANARY".repeat(50_000));
        for bytes in
            ["GET /CANARY\r\n", "\0CANARY", "GET\t/CANARY HTTP/1.1\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nCANARY", &endless]
        {
            assert!(!jail.exchange("app.test:80", bytes.as_bytes()).contains("CANARY"));
        }
        assert!(!jail.events().iter().any(|event| matches!(event, palisade_network::Event::Connected { .. })));
        assert_eq!(jail.exchange("app.test:80", b"SSH-2.0-CANARY\r\n"), "SSH-2.0-CANARY\r\n");
    });
}

#[test]
fn a_request_that_starts_as_another_protocol_cannot_finish_as_http() {
    isolated(|| {
        servers::echo("127.0.0.1:8080");
        let jail = Jail::new(allowing(&["app.test:8080"]));
        let mut stream = jail.connect("app.test:8080");
        stream.write_all(b"GET").unwrap();
        stream.read_exact(&mut [0; 3]).unwrap();
        stream.write_all(b" / HTTP/1.1\r\nHost: other.test\r\n\r\n").unwrap();
        assert!(stream.read(&mut [0]).is_err());
        assert_has(jail.failure(), "too slowly");
    });
}

#[test]
fn bodies_stream_in_both_directions() {
    isolated(|| {
        servers::tcp("127.0.0.1:80", |stream| {
            let mut reader = BufReader::new(&stream);
            read_until(&mut reader, "ping\r\n");
            (&stream).write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npong\r\n")?;
            read_until(&mut reader, "0\r\n\r\n");
            (&stream).write_all(b"4\r\ndone\r\n0\r\n\r\n")
        });
        let jail = Jail::new(allowing(&["app.test"]));
        let mut stream = BufReader::new(jail.connect("app.test:80"));
        let head = "POST / HTTP/1.1\r\nHost: app.test\r\nTransfer-Encoding: chunked\r\n\r\n";
        write!(stream.get_mut(), "{head}4\r\nping\r\n").unwrap();
        read_until(&mut stream, "pong\r\n");
        write!(stream.get_mut(), "0\r\n\r\n").unwrap();
        assert_has(read_until(&mut stream, "0\r\n\r\n"), "done");
    });
}

#[test]
fn the_server_decides_whether_an_upload_continues() {
    isolated(|| {
        let willing = servers::http("127.0.0.1:80", None, hello);
        servers::tcp("127.0.0.1:8080", |stream| {
            Request::read_head(&mut BufReader::new(&stream));
            (&stream).write_all(&response(413, "", b""))
        });
        let jail = Jail::new(allowing(&["app.test", "app.test:8080"]));
        host("head -c 2000000 /dev/zero > upload");
        let upload =
            "curl -sS -T upload -H 'Expect: 100-continue' --expect100-timeout 50 -w ' %{http_code} %{size_upload}'";
        assert_eq!(jail.run(&format!("{upload} app.test")), "hello 200 2000000");
        assert_eq!(willing.requests()[0].body.len(), 2_000_000);
        assert_eq!(jail.run(&format!("{upload} app.test:8080")), "413 0");
    });
}

#[test]
fn a_cut_response_is_an_error_and_one_that_ends_by_closing_is_whole() {
    isolated(|| {
        for (port, answer) in [
            (80, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"),
            (8080, "HTTP/1.0 200 OK\r\n\r\nall"),
        ] {
            servers::tcp(&format!("127.0.0.1:{port}"), move |stream| {
                Request::read_head(&mut BufReader::new(&stream));
                (&stream).write_all(answer.as_bytes())
            });
        }
        let jail = Jail::new(allowing(&["app.test", "app.test:8080"]));
        jail.fail("curl -sS app.test");
        assert_eq!(jail.run("curl -sS app.test:8080 app.test:8080"), "allall");
    });
}

#[test]
fn websockets_upgrade_and_http_2_does_not() {
    isolated(|| {
        servers::tcp("127.0.0.1:80", |stream| {
            let mut reader = BufReader::new(&stream);
            if Request::read_head(&mut reader).unwrap().header("upgrade").is_empty() {
                return (&stream).write_all(&response(200, "", b"unchanged"));
            }
            (&stream).write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")?;
            io::copy(&mut reader, &mut &stream).map(drop)
        });
        let jail = Jail::new(allowing(&["app.test"]));
        let mut stream = BufReader::new(jail.connect("app.test:80"));
        write!(
            stream.get_mut(),
            "GET / HTTP/1.1\r\nHost: app.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        .unwrap();
        assert_has(read_until(&mut stream, "\r\n\r\n"), " 101 ");
        writeln!(stream.get_mut(), "frame").unwrap();
        assert_eq!(read_until(&mut stream, "\n"), "frame\n");
        assert_eq!(jail.run("curl -sS --http2 app.test"), "unchanged");
    });
}
