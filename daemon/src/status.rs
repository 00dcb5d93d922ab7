//! What `/proc` says of a process or a thread.

use std::fmt::Display;
use std::{fs, io};

pub struct ProcessStatus(String);

impl ProcessStatus {
    /// `who` is an id, or `self`.
    pub fn of(who: impl Display) -> io::Result<Self> {
        // A process's name need not be UTF-8.
        Ok(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{who}/status"))?).into()))
    }

    /// The last word of a field. Of a list of ids, that is the one in the innermost namespace.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().last())
    }

    /// Whether a set such as `SigIgn` holds `signal`.
    pub fn has_signal(&self, set: &str, signal: i32) -> bool {
        self.field(set)
            .and_then(|mask| u64::from_str_radix(mask, 16).ok())
            .is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }
}
