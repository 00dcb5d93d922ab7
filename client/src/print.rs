//! Output. Standard output is the command's or the answer's; all else goes to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use palisade_protocol::{Failure, encode};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde_json::json;

static IS_RAW: AtomicBool = AtomicBool::new(false);

pub fn json(value: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all(&encode(value)?)
}

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Prints a line to standard error in one write, so that it does not interleave with the command's output.
pub fn stderr_line(text: impl Display) {
    line_to(io::stderr(), text);
}

pub fn line_to(mut stream: impl Write, text: impl Display) {
    let newline = if IS_RAW.load(Ordering::Relaxed) { "\r\n" } else { "\n" };
    let _ = stream.write_all(format!("{text}\n").replace('\n', newline).as_bytes());
}

/// In raw mode, a terminal needs `\r\n` to start a new line.
pub fn set_raw(is_raw: bool) {
    IS_RAW.store(is_raw, Ordering::Relaxed);
}

/// Whether writing failed because the reader, such as `head`, closed standard output. A socket gives the same error.
pub fn is_reader_gone(error: &anyhow::Error) -> bool {
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        && poll(&mut polled, Some(&Timespec::default())) == Ok(1)
}

pub fn failure(error: &anyhow::Error, as_json: bool) {
    let message = format!("{error:#}");
    let lines: Vec<_> = message.lines().map(palisade_protocol::one_line).collect();
    stderr_line(format_args!("palisade: {}", lines.join("\n  ")));
    if as_json {
        let code = error.downcast_ref::<Failure>().map_or(json!("client"), |failure| json!(failure.code));
        let _ = json(&json!({ "error": { "code": code, "message": message } }));
    }
}
