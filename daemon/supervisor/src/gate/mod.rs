//! The exec gate: every program that a command starts meets the policy's rules here.
//!
//! Arguments are read from the caller's memory, where another of its threads can change them
//! afterwards. So nothing that the jail promises rests on an answer given here.

mod approvals;
mod exec;
mod git;
mod installed;
mod no_shell;
mod record;
mod worktree;

use std::path::Path;
use std::sync::{Arc, Mutex};

pub use approvals::wait_while_wanted;
use approvals::{Denial, Grant};
use exec::ExecCheck;
pub use installed::Installed;
use palisade_ipc::gated::PathArg;
use palisade_jail::sealed_file;
use palisade_policy::{Decision, Finding};
use palisade_protocol::{Bytes, Question};
use palisade_sys::{Reply, paths, with_capabilities};
use palisade_workdir::broker::{Incident, Waiting, about_to_block};
pub use record::ExecRecord;
use rustix::io::{Errno, Result};
use tracing::debug;

use crate::incidents::Inbox;
use crate::launched::Steps;
use crate::script::script_question;
use crate::session::Session;
use crate::toolchains::Env;
use crate::user_git::signing::{self, Request};

/// For all the processes of one command.
pub struct ExecGate {
    session: Arc<Session>,
    inbox: Arc<Inbox>,
    record: Arc<ExecRecord>,
    grants: Mutex<Vec<Grant>>,
    denials: Mutex<Vec<Denial>>,
    /// Whether it is a terminal's or a server's, and so may be asked for one thing on several occasions.
    is_interactive: bool,
    /// The caller's variables for a signing program.
    signing: Env,
    /// Those of a launched program.
    pub steps: Option<Arc<Steps>>,
}

enum Verdict {
    Allow,
    Ask(Question),
    Refuse(Errno, Finding),
}

/// What is recorded of an exec that goes ahead.
#[derive(Default)]
struct Seen {
    /// Its file and its arguments.
    program: Option<(String, String)>,
    reported: Vec<Finding>,
}

impl ExecGate {
    /// `approved` has what a person has approved already.
    pub fn new(
        session: &Arc<Session>,
        (inbox, record): (&Arc<Inbox>, &Arc<ExecRecord>),
        approved: Vec<Finding>,
        is_interactive: bool,
        signing: Env,
    ) -> Self {
        let grants = approved.into_iter().map(|finding| Grant::Ahead { rule: finding.rule }).collect::<Vec<_>>().into();
        Self {
            session: Arc::clone(session),
            inbox: Arc::clone(inbox),
            record: Arc::clone(record),
            grants,
            denials: Mutex::default(),
            is_interactive,
            signing,
            steps: None,
        }
    }

    pub fn answer(&self, waiting: &Waiting, path: PathArg) -> Reply {
        let mut seen = Seen::default();
        let verdict = with_capabilities(|| match self.judge(waiting, path, &mut seen)? {
            Verdict::Ask(question) => self.ask(waiting, path, question),
            verdict => Ok(verdict),
        });
        if matches!(verdict, Ok(Verdict::Allow)) {
            self.record.add(seen.program, seen.reported);
        }
        match verdict {
            Ok(Verdict::Allow) => Reply::Proceed,
            Ok(Verdict::Refuse(errno, finding)) => {
                // Masking waits for the secrets to be known.
                about_to_block();
                let subject = with_capabilities(|| self.session.outbox.masked(finding.subject));
                waiting.author().report(Incident::Refusal(Finding { subject, ..finding }));
                with_capabilities(|| self.steps.iter().for_each(|steps| steps.kill_if_shell(waiting.call.thread)));
                Reply::Fail(errno)
            }
            Ok(Verdict::Ask(_)) => Reply::Fail(Errno::ACCESS),
            Err(errno) => Reply::Fail(errno),
        }
    }

    /// An error is the one that the kernel would give.
    fn judge(&self, waiting: &Waiting, arg: PathArg, seen: &mut Seen) -> Result<Verdict> {
        let (Waiting { call, process, .. }, agent, (from, path)) = (waiting, self.session.agent(), waiting.path(arg)?);
        let allows_empty = arg.0.is_some() && call.args[4] as i32 & libc::AT_EMPTY_PATH != 0;
        if path.is_empty() && !allows_empty {
            return Err(Errno::NOENT);
        }
        let (found, argv) = (process.resolve(from, &path)?, process.strings(call.args[arg.1 + 1])?);
        let argv: Vec<&[u8]> = argv.iter().map(Vec::as_slice).collect();
        debug!(thread = call.thread, program = ?paths::from_bytes(&path), "exec");
        let palisade_policy::Place { workdir, home, .. } = self.session.place(&self.session.workdir);
        let (cwd, env, question, reported, file) = Default::default();
        let check = ExecCheck {
            agent: &agent,
            workdir,
            home,
            cwd,
            process,
            env_address: call.args[arg.1 + 2],
            env,
            question,
            reported,
            file,
        };
        // The script is ours, and what it starts comes here in turn.
        if let Some(format) = signing::format_of(&path) {
            let [_, b"--request", key, object @ ..] = &argv[..] else { return Ok(Verdict::Allow) };
            return self.sign(waiting, &Request { format, key, object: object.concat(), cwd: check.cwd().into() });
        }
        let without_shell = || {
            let real = found.path().ok().filter(|real| exec::is_read_only(&found.file) && !real.starts_with(workdir));
            no_shell::refusal(real.as_deref(), &argv, agent.redactor())
        };
        if let Some(finding) =
            check.exec(&found, &path, &argv, 0)?.or_else(|| (!agent.settings().shell).then(without_shell)?)
        {
            // As if the program were missing, which is what a build's probe can cope with.
            return Ok(Verdict::Refuse(Errno::NOENT, finding));
        }
        // If this fails, the guard has ended the session and says why.
        self.session.guard.before_exec().map_err(|_| Errno::IO)?;
        if paths::name(paths::from_bytes(&path)) == b"git" {
            if let Some(finding) = worktree::review(&self.session, waiting, &argv, &|| check.cwd().into()) {
                return Ok(Verdict::Refuse(Errno::ACCESS, finding));
            }
            git::prepare(&self.session, waiting, &argv, &|| check.cwd().into())?;
        }
        seen.program = check.file.get().map(|file| (file.to_string_lossy().into_owned(), record::command_line(&argv)));
        seen.reported = check.reported.take();
        let script = self.steps.as_ref().and_then(|steps| steps.before_exec(call.thread, &path, &argv));
        let of_script = script.and_then(|script| self.judge_script(script, check.cwd(), seen));
        Ok(of_script.or(check.question.into_inner().map(Verdict::Ask)).unwrap_or(Verdict::Allow))
    }

    /// A launched program's shell command is checked as one that `run` is given. `None` if it may start.
    fn judge_script(&self, script: &[u8], cwd: &Path, seen: &mut Seen) -> Option<Verdict> {
        let verdict = self.session.agent_with_own_files().check_script(script, &self.session.place(cwd));
        seen.reported.extend(verdict.reported_ahead);
        if verdict.decision == Decision::Deny {
            // The shell may be another than bash, and words its own errors.
            let finding = verdict.findings.into_iter().find(|finding| finding.rule != "syntax")?;
            return Some(Verdict::Refuse(Errno::ACCESS, finding));
        }
        Some(Verdict::Ask(script_question(verdict.ahead.first()?, &Bytes(script.into()), cwd)))
    }

    fn sign(&self, waiting: &Waiting, request: &Request) -> Result<Verdict> {
        match request.answer(&self.session, waiting, &self.signing) {
            Ok(signature) => {
                waiting.replace_input(sealed_file(&signature).map_err(palisade_sys::errno)?).map(|()| Verdict::Allow)
            }
            Err(finding) => Ok(Verdict::Refuse(Errno::ACCESS, finding)),
        }
    }
}
