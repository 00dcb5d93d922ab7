//! What the caller is told about a command, besides its output.

use std::io;

use palisade_policy::Finding;
use palisade_protocol::{Blocked, Channel, Response, one_line};

use super::streams::Streams;
use crate::incidents::Incident;

/// A loop that retries a refused program must not grow the result without bound.
const MAX_ENTRIES: usize = 64;

pub struct Report<'a> {
    pub daemon: &'a mut Channel,
    pub streams: Streams,
    pub blocked: Vec<Blocked>,
    pub notes: Vec<String>,
}

impl Report<'_> {
    pub fn refuse(&mut self, finding: Finding) -> io::Result<()> {
        let blocked = blocked(finding);
        if self.blocked.len() == MAX_ENTRIES || self.blocked.contains(&blocked) {
            return Ok(());
        }
        self.blocked.push(blocked.clone());
        self.say(&blocked.to_string(), Response::Blocked(blocked))
    }

    /// One line that is no refusal.
    pub fn note(&mut self, text: String) -> io::Result<()> {
        self.notes.push(text.clone());
        self.say(&format!("palisade: {}", one_line(&text)), Response::Notice { text })
    }

    pub fn incident(&mut self, incident: Incident) -> io::Result<()> {
        match incident {
            Incident::Refusal(finding) => self.refuse(finding),
        }
    }

    fn say(&mut self, line: &str, event: Response) -> io::Result<()> {
        if self.streams.say(line)? { Ok(()) } else { self.daemon.send(&event, &[]) }
    }
}

pub fn blocked(Finding { rule, subject, reason, hint }: Finding) -> Blocked {
    Blocked { rule, subject, reason, hint }
}
