//! An answer on its way to the caller.
//!
//! A supervisor's may hold what a command printed or a catalogue server sent. So the daemon reads
//! only the few fields that it records, and passes the line on as it came.

use std::io;

use palisade_protocol::{Decision, Failure, Response, encode};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub struct Answer {
    pub line: Vec<u8>,
    pub is_final: bool,
    pub facts: Facts,
}

/// From the result of a command, a call or an undo.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Facts {
    #[serde(rename = "type")]
    kind: String,
    pub decision: Option<Decision>,
    pub exit_code: i32,
    pub timed_out: bool,
    pub duration_ms: Option<u64>,
    pub job: Option<Job>,
    /// What an undo could not put back.
    pub skipped: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Job {
    pub id: String,
}

impl Answer {
    /// The inner error is the supervisor's own.
    pub fn relayed(line: Vec<u8>) -> io::Result<Result<Self, Failure>> {
        let facts: Facts = serde_json::from_slice(&line)?;
        Ok(match &*facts.kind {
            "error" => Err(serde_json::from_slice(&line)?),
            kind => Ok(Self { is_final: !Response::INTERIM.contains(&kind), line, facts }),
        })
    }
}

impl TryFrom<Response> for Answer {
    type Error = Failure;

    fn try_from(response: Response) -> Result<Self, Failure> {
        let line = encode(&response).map_err(|error| crate::failure(error.into()))?;
        Ok(Self { line, is_final: response.is_final(), facts: Facts::default() })
    }
}
