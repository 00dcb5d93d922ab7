//! The copy for journald, on a socket of the test's own.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;

use crate::support::{State, add, command, user};

fn with_journal() -> (State, UnixDatagram) {
    let mut state = State::new();
    let path = state.path().join("journal");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    state.options.journal = Some(path);
    (state, socket)
}

fn receive(socket: &UnixDatagram) -> BTreeMap<String, String> {
    let (mut bytes, mut fields) = ([0; 4096], BTreeMap::new());
    let length = socket.recv(&mut bytes).unwrap();
    let mut rest = &bytes[..length];
    while let Some(newline) = rest.iter().position(|&byte| byte == b'\n') {
        let (length, after) = rest[newline + 1..].split_first_chunk().unwrap();
        let (value, after) = after.split_at(u64::from_le_bytes(*length) as usize);
        fields.insert(str::from_utf8(&rest[..newline]).unwrap().into(), str::from_utf8(value).unwrap().into());
        rest = after.strip_prefix(b"\n").unwrap();
    }
    fields
}

#[test]
fn journald_gets_a_redacted_message_and_fields_that_text_cannot_add_to() {
    let (state, socket) = with_journal();
    state.open().append(3, &user(1000), &command("TOKEN=CANARY make\nPRIORITY=0")).unwrap();
    let fields = receive(&socket);
    assert_eq!(fields["MESSAGE"], r"command user=alice script=TOKEN=[redacted] make\nPRIORITY=0");
    assert_eq!(fields["PALISADE_SCRIPT"], "TOKEN=[redacted] make\nPRIORITY=0");
    let values = ["PRIORITY", "PALISADE_UID", "PALISADE_POLICY_VERSION"].map(|name| &fields[name]);
    assert_eq!(values, ["6", "1000", "3"]);
    assert_eq!(state.records()[0]["hash"], fields["PALISADE_HASH"]);
}

#[test]
fn a_journald_that_is_stalled_or_gone_stops_nothing() {
    let (state, socket) = with_journal();
    let mut log = state.open();
    add(&mut log, 1000);
    drop(socket);
    add(&mut log, 1);
    assert_eq!(state.records().len(), 1001);
}
