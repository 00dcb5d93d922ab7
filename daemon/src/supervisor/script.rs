//! From a request's script or arguments to something that may be started.

use std::os::fd::OwnedFd;

use anyhow::{Result, bail};
use palisade_policy::{Agent, Decision, Finding, Place};
use palisade_protocol::{Blocked, Bytes, ErrorCode, Failure};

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
pub struct Cleared {
    argv: Vec<Bytes>,
    script: Option<OwnedFd>,
}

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
        Decision::Allow => return Cleared::new(script, argv.unwrap_or_default()).map(Ok),
        Decision::Ask => palisade_protocol::Decision::Ask,
        Decision::Deny => palisade_protocol::Decision::Deny,
    };
    Ok(Err(Refusal { decision, findings: verdict.findings }))
}

pub fn blocked(Finding { rule, subject, reason, hint }: Finding) -> Blocked {
    Blocked { rule, subject, reason, hint }
}

impl Cleared {
    fn new(script: Option<Bytes>, words: Vec<Bytes>) -> Result<Self> {
        let mut argv: Vec<Bytes> = vec!["bash".into(), "-c".into(), "--".into()];
        let mut file = None;
        match script {
            Some(script) if script.0.len() < LONGEST_ARGUMENT => argv.push(script),
            Some(script) => {
                argv.push(FROM_DESCRIPTOR.into());
                // Sealed, so that bash runs the very bytes that were checked.
                file = Some(sealed_file(&script.0)?);
            }
            None => argv.extend([PROGRAM.into(), "bash".into()].into_iter().chain(words)),
        }
        Ok(Self { argv, script: file })
    }

    /// Bash's arguments, and what it needs as descriptor 3.
    pub fn into_parts(self) -> (Vec<Bytes>, Option<OwnedFd>) {
        (self.argv, self.script)
    }
}
