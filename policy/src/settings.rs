//! The keys of one `[agents.NAME]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Decision, Profile};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub profile: Profile,
    /// The decision on a program that no rule names.
    pub unmatched: Decision,
    pub limits: Limits,
    /// Host paths that the jail also gets. Each is absolute, or starts with `~`.
    pub read_paths: Vec<PathBuf>,
    pub write_paths: Vec<PathBuf>,
    /// Variables that every command gets.
    pub env: BTreeMap<String, String>,
    /// More of the caller's variables that carry over.
    pub pass_env: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// If the operator sets it, no request can have longer.
    pub timeout: Option<Duration>,
    /// Bytes in use by a session. Unset, it follows the machine's size.
    pub memory: Option<u64>,
    /// Processes and threads in a session.
    pub processes: u64,
    pub file_size: u64,
    /// How long a session lasts with no command.
    pub idle: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            profile: Profile::Edit,
            unmatched: Decision::Allow,
            limits: Limits {
                timeout: None,
                memory: None,
                processes: 4096,
                file_size: 64 << 30,
                idle: Duration::from_secs(2 * 60 * 60),
            },
            read_paths: Vec::new(),
            write_paths: Vec::new(),
            env: BTreeMap::new(),
            pass_env: Vec::new(),
        }
    }
}
