//! TLS that passes through unopened.

use std::io::{Read, Write};
use std::sync::Arc;

use palisade_network::{Event, Prepared, Setup};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::isolated;
use crate::jail::{Jail, allowing, assert_has, upstream};
use crate::servers::{self, Identity};

fn hello(name: Option<&str>) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(servers::provider()).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    config.enable_sni = name.is_some();
    let (name, mut bytes) = (name.unwrap_or("unsent.test").to_owned().try_into().unwrap(), Vec::new());
    ClientConnection::new(Arc::new(config), name).unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

/// The same hello in records of 20 bytes.
fn in_pieces(hello: &[u8]) -> Vec<u8> {
    hello[5..].chunks(20).flat_map(|piece| [&hello[..3], &[0, piece.len() as u8], piece].concat()).collect()
}

/// Whether `bytes`, sent in small segments, come back from an echo server unchanged.
fn passes(jail: &Jail, address: &str, bytes: &[u8]) -> bool {
    let (mut stream, mut echoed) = (jail.connect(address), vec![0; bytes.len()]);
    let sent = bytes.chunks(7).try_for_each(|segment| stream.write_all(segment));
    sent.and_then(|()| stream.read_exact(&mut echoed)).is_ok() && echoed == bytes
}

fn echoing() -> Jail {
    ["127.0.0.1:443", "127.0.0.1:8443"].into_iter().for_each(|address| _ = servers::echo(address));
    Jail::new(allowing(&["app.test", "app.test:8443", "other.test"]))
}

#[test]
fn a_hello_must_name_the_host_dialled_however_it_is_split() {
    isolated(|| {
        let jail = echoing();
        for address in ["app.test:443", "app.test:8443"] {
            for split in [<[u8]>::to_vec, in_pieces] {
                assert!(passes(&jail, address, &split(&hello(Some("APP.test")))));
                assert!(!passes(&jail, address, &split(&hello(Some("other.test")))));
                assert_has(jail.failure(), "the TLS name \"other.test\" is not app.test");
            }
        }
    });
}

#[test]
fn a_hello_with_no_name_passes_only_off_the_web_ports() {
    isolated(|| {
        let jail = echoing();
        assert!(passes(&jail, "app.test:8443", &hello(None)));
        assert!(!passes(&jail, "app.test:443", &hello(None)));
        assert_has(jail.failure(), "names no server");
    });
}

#[test]
fn an_encrypted_hello_is_judged_by_its_outer_name() {
    isolated(|| {
        let jail = echoing();
        let with_ech = |name| {
            let extension = b"\xfe\x0d\0\x0e\0\0\x01\0\x01\x07\0\x02ab\0\x02cd";
            let mut bytes = hello(Some(name));
            let suites = 44 + usize::from(bytes[43]);
            let extensions = suites + 2 + usize::from(bytes[suites + 1]) + 2;
            for length in [3, 7, extensions] {
                let longer = u16::from_be_bytes([bytes[length], bytes[length + 1]]) + extension.len() as u16;
                bytes[length..length + 2].copy_from_slice(&longer.to_be_bytes());
            }
            [&bytes[..], extension].concat()
        };
        assert!(passes(&jail, "app.test:443", &with_ech("app.test")));
        assert!(!passes(&jail, "app.test:443", &with_ech("other.test")));
        assert_has(jail.failure(), "the TLS name");
    });
}

#[test]
fn malformed_and_stalled_hellos_hold_up_nobody() {
    isolated(|| {
        let (jail, good) = (echoing(), hello(Some("app.test")));
        let mut stalled: Vec<_> = (0..20).map(|_| jail.connect("app.test:443")).collect();
        stalled.iter_mut().for_each(|stream| stream.write_all(&good[..30]).unwrap());
        for bytes in [&good[..60], b"\x16\x03\x01\0\x04\x01\0\0\0", &b"\x16\x03\x01\0\x01\x01".repeat(30_000)] {
            assert_eq!(jail.exchange("app.test:443", bytes), "");
            assert_has(jail.failure(), "malformed");
        }
        assert!(passes(&jail, "app.test:443", &good));
        assert!(!jail.events().iter().any(|event| matches!(event, Event::Refused { .. })));
    });
}

#[test]
fn the_jail_trusts_the_daemons_certificate_directory_and_sees_no_key_from_it() {
    isolated(|| {
        let identity = Identity::new(&["app.test"]);
        servers::http("127.0.0.1:443", Some(&identity), servers::hello);
        assert_has(Jail::new(allowing(&["app.test"])).fail("curl -sS https://app.test"), "certificate");
        std::fs::create_dir("certs").unwrap();
        let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
        std::fs::write("certs/company.pem", key + &identity.authority_pem).unwrap();
        let upstream = upstream(&[("SSL_CERT_DIR", "/tmp/absent:/tmp/certs")]);
        let jail = Jail::new(Setup { upstream, ..allowing(&["app.test"]) });
        assert_eq!(jail.run("curl -sS https://app.test"), "hello");
        assert_eq!(jail.run("grep -c PRIVATE $SSL_CERT_FILE || :"), "0");
    });
}

#[test]
fn a_missing_certificate_file_is_an_error_that_names_it() {
    let upstream = upstream(&[("SSL_CERT_FILE", "/nonexistent/company.pem")]);
    let error = Prepared::new(Setup { upstream, ..allowing(&["app.test"]) }).err().unwrap();
    assert_has(error.to_string(), "SSL_CERT_FILE, /nonexistent/company.pem");
}
