//! From a request's script or arguments to something that may be started.

use std::os::fd::OwnedFd;

use anyhow::{Result, bail};
use palisade_policy::{Agent, Decision, Finding, Place};
use palisade_protocol::{Bytes, ErrorCode, Failure};

use super::carry;
use crate::jail::sealed_file;

/// The kernel's limit on one argument, MAX_ARG_STRLEN, with its NUL.
const LONGEST_ARGUMENT: usize = 32 * 4096;
/// Runs a longer script from descriptor 3, with `$0` and standard input as under `bash -c`.
const FROM_DESCRIPTOR: &str =
    r#"IFS= read -rd '' -u 3 BASH_EXECUTION_STRING; exec 3<&-; eval "$BASH_EXECUTION_STRING""#;
/// Bash finds the program and words the errors. Started straight from a keeper, `/proc/self/exe`
/// would be Palisade's own file, on a mount of the host's.
const PROGRAM: &str = r#"exec -- "$@""#;

/// A command that the policy allows. A request reaches a keeper only as one of these.
#[must_use]
pub enum Cleared {
    Script(Proof, Bytes),
    Program(Proof, Vec<Bytes>),
}

/// Only this module can make one.
pub struct Proof(());

pub struct Refusal {
    pub decision: palisade_protocol::Decision,
    pub findings: Vec<Finding>,
}

pub fn check(
    agent: &Agent,
    place: &Place,
    script: Option<Bytes>,
    argv: Option<Vec<Bytes>>,
) -> Result<Result<Cleared, Refusal>> {
    let verdict = match (&script, argv.as_deref()) {
        (Some(script), None) => agent.check_script(&script.0, place),
        (None, Some(argv @ [_, ..])) => {
            agent.check_argv(&argv.iter().map(|word| &word.0[..]).collect::<Vec<_>>(), place)
        }
        _ => bail!(Failure::new(ErrorCode::BadRequest, "send either `script` or a non-empty `argv`")),
    };
    let decision = match verdict.decision {
        Decision::Allow => {
            return Ok(Ok(script.map_or_else(
                || Cleared::Program(Proof(()), argv.unwrap_or_default()),
                |script| Cleared::Script(Proof(()), script),
            )));
        }
        Decision::Ask => palisade_protocol::Decision::Ask,
        Decision::Deny => palisade_protocol::Decision::Deny,
    };
    Ok(Err(Refusal { decision, findings: verdict.findings }))
}

impl Cleared {
    /// The start of it, for a list of jobs.
    pub fn summary(&self) -> String {
        let words = match self {
            Self::Script(_, script) => std::slice::from_ref(script),
            Self::Program(_, words) => words,
        };
        let start: Vec<u8> =
            words.iter().flat_map(|word| b" ".iter().chain(&word.0)).skip(1).take(200).copied().collect();
        String::from_utf8_lossy(&start).into_owned()
    }

    /// Bash's arguments, and what it needs as descriptor 3. With `saving`, a script leaves its
    /// environment behind under that id.
    pub fn into_parts(self, saving: Option<&str>) -> Result<(Vec<Bytes>, Option<OwnedFd>)> {
        let (words, file) = match self {
            Self::Program(_, words) => ([PROGRAM.into(), "bash".into()].into_iter().chain(words).collect(), None),
            Self::Script(_, Bytes(script)) => match saving.map(|id| carry::wrap(&script, id)).unwrap_or(script) {
                script if script.len() < LONGEST_ARGUMENT => (vec![Bytes(script)], None),
                // Sealed, so that bash runs the very bytes that were checked.
                script => (vec![FROM_DESCRIPTOR.into()], Some(sealed_file(&script)?)),
            },
        };
        Ok((["bash", "-c", "--"].map(Bytes::from).into_iter().chain(words).collect(), file))
    }
}
