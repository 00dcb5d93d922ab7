//! Output. Standard output is the command's or the answer's; all else goes to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use palisade_protocol::{Failure, encode};
use serde::Serialize;
use serde_json::json;

static IS_RAW: AtomicBool = AtomicBool::new(false);

pub fn json(value: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all(&encode(value)?)
}

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// In one write, so that it does not mingle with the command's own output.
pub fn aside(text: impl Display) {
    aside_to(io::stderr(), text);
}

pub fn aside_to(mut stream: impl Write, text: impl Display) {
    let newline = if IS_RAW.load(Ordering::Relaxed) { "\r\n" } else { "\n" };
    let _ = stream.write_all(format!("{text}\n").replace('\n', newline).as_bytes());
}

/// A terminal in raw mode does not return to the margin by itself.
pub fn set_raw(is_raw: bool) {
    IS_RAW.store(is_raw, Ordering::Relaxed);
}

pub fn failure(error: &anyhow::Error, as_json: bool) {
    let message = format!("{error:#}");
    let lines: Vec<_> = message.lines().map(palisade_protocol::one_line).collect();
    aside(format_args!("palisade: {}", lines.join("\n  ")));
    if as_json {
        let code = error.downcast_ref::<Failure>().map_or(json!("client"), |failure| json!(failure.code));
        let _ = json(&json!({ "error": { "code": code, "message": message } }));
    }
}
