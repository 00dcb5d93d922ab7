//! Whether a tool on the host may read, write or reach something: only if the jail could.

mod host_path;
mod jail_view;

use std::path::{Path, PathBuf};

use anyhow::Result;
use host_path::HostPath;
use jail_view::JailView;
use palisade_ipc::Notice;
use palisade_jail::plan::{Source, Step};
use palisade_policy::network::{Event, Host, Reach, Refusal};
use palisade_policy::{Decision, FileAccess, Finding};
use palisade_protocol::{Access, Clearance, Use};
use palisade_sys::{lock, paths};

use super::environment;
use super::session::Session;

const USE_THE_SHELL: &str = "Use a shell command, which runs in the jail.";

pub fn judge(session: &Session, id: &str, request: &Access) -> Result<Clearance> {
    session.ensure_current()?;
    if request.uses.iter().any(|used| matches!(used, Use::Read(_) | Use::Write(_) | Use::Search(_))) {
        let env = environment::build(session, &request.target.env, session.agent().settings(), false);
        session.provide(&request.target.env, env["PATH"].as_path())?;
        session.guard.bring_up_to_date(&mut |_| {})?;
    }
    let (mut hidden, mut edits) = (Vec::new(), Vec::new());
    let record = |finding: &Finding| session.outbox.refusal(None, finding);
    let judged = request.uses.iter().try_for_each(|used| match used {
        Use::Read(path) => read(session, path.as_path())
            .and_then(|(route, _)| without_values(session, &route.real))
            .inspect_err(record),
        Use::Write(path) => {
            let expected = request
                .edits
                .iter()
                .find(|edit| edit.path == *path)
                .map(|edit| edit.contents.as_ref().map(|bytes| &bytes.0[..]));
            // A tool that deletes a link leaves its target alone.
            let written = write(session, path.as_path(), expected == Some(None));
            let written = written.and_then(|real| keeps_values(session, &real, expected.flatten()).map(|()| real));
            written.inspect_err(record).map(|real| edits.push((real, expected)))
        }
        Use::Search(path) => search(session, path.as_path()).map(|found| hidden.extend(found)).inspect_err(record),
        Use::Connect { host, port } => connect(session, host, *port),
        Use::WebSearch => web_search(session).inspect_err(record),
    });
    let (tool, conversation) = (request.tool.as_deref().unwrap_or("write"), request.target.conversation.as_deref());
    let judged =
        judged.and_then(|()| session.recorder.expect_edits(id, tool, conversation, &edits).inspect_err(record));
    Ok(Clearance { blocked: judged.err(), hidden: hidden.into_iter().map(Into::into).collect() })
}

fn finding(rule: &str, path: &Path, reason: &str, hint: &str) -> Finding {
    Finding { rule: rule.into(), subject: path.display().to_string(), reason: reason.into(), hint: hint.into() }
}

/// Follows `path` on the host, and checks each of its names against the policy's rules.
fn follow(session: &Session, path: &Path, access: FileAccess) -> Result<HostPath, Finding> {
    let hint = "Name the file by its real path, or use a shell command.";
    let route = HostPath::new(&session.workdir.join(path)).map_err(|reason| finding("jail", path, reason, hint))?;
    let (agent, place) = (session.agent(), session.place(&session.workdir));
    let guard = std::sync::Arc::clone(&session.guard);
    let agent = palisade_policy::Agent::clone(&agent).with_own_files(move |path| guard.is_agents_own(path));
    for name in route.names() {
        let verdict = agent.check_file(access, name, &place);
        verdict.reported.into_iter().for_each(|finding| session.outbox.report(None, finding));
        match verdict.findings.into_iter().next() {
            Some(found) if verdict.decision == Decision::Ask => {
                let hint = "It needs approval, which a shell command that names the file can wait for.".into();
                return Err(Finding { hint, ..found });
            }
            Some(found) => return Err(found),
            None => {}
        }
    }
    Ok(route)
}

fn read(session: &Session, path: &Path) -> Result<(HostPath, JailView), Finding> {
    let route = follow(session, path, FileAccess::Read)?;
    let Some(view) = JailView::of(session, &route) else { return Err(not_in_jail(session, &route)) };
    if session.guard.hides(&view.path) {
        let hint = "Read .env.example or the code for the names of settings, and ask the user for any value.";
        return Err(finding("secret-file", &route.real, "It holds secrets, so the jail cannot read it.", hint));
    }
    if view.shows_host_contents(session) { Ok((route, view)) } else { Err(not_in_jail(session, &route)) }
}

fn without_values(session: &Session, path: &Path) -> Result<(), Finding> {
    let (reason, hint) = ("It holds the value of a secret.", "Read it with a shell command, whose output is masked.");
    if session.holds_value(path) { Err(finding("secret-file", path, reason, hint)) } else { Ok(()) }
}

fn keeps_values(session: &Session, path: &Path, new: Option<&[u8]>) -> Result<(), Finding> {
    if new.is_some_and(|new| session.would_replace_value(path, new)) {
        let reason = "It would put a stand-in where the file has a secret's real value.";
        return Err(finding("secret-file", path, reason, "Change the other lines in place, as with sed."));
    }
    new.inspect(|new| session.guard.expect_write(new));
    Ok(())
}

/// Returns the file that is written, or else deleted.
fn write(session: &Session, path: &Path, is_deletion: bool) -> Result<PathBuf, Finding> {
    let route = follow(session, path, FileAccess::Write)?;
    // A tool may replace or delete a link, where another writes through it.
    for name in route.names() {
        session.guard.objection_to_write(name).map_or(Ok(()), Err)?;
    }
    let mut ends = Vec::new();
    for route in route.ends() {
        let view = JailView::of(session, &route).ok_or_else(|| not_in_jail(session, &route))?;
        session.guard.objection_to_write(&view.path).map_or(Ok(()), Err)?;
        if !view.is_same() {
            return Err(not_in_jail(session, &route));
        }
        if view.has_other_names() {
            let reason = "It is a hard link, and another of its names may be a file that the host runs.";
            return Err(finding("jail", &route.real, reason, USE_THE_SHELL));
        }
        if !session.broker.tree.contains(&view.path) || !view.is_writable() {
            let hint = "Write in the workdir if the profile lets you, or ask the user to make the change.";
            return Err(finding("jail", &route.real, "It is read-only in the jail.", hint));
        }
        ends.push(view.path);
    }
    Ok(ends.swap_remove(usize::from(is_deletion && ends.len() > 1)))
}

/// What the search must leave out, from its top.
fn search(session: &Session, path: &Path) -> Result<Vec<PathBuf>, Finding> {
    let (route, view) = read(session, path)?;
    let top = &view.path;
    let is_system = matches!(session.plan.step_at(top), Some(Step::Bind { source: Source::System(_), .. }));
    if is_system && route.real.is_dir() && rustix::process::getuid().is_root() {
        return Err(finding("jail", top, "Root on the host can read files there that the jail cannot.", USE_THE_SHELL));
    }
    let mut covered = session.guard.covered(top);
    covered.extend(session.plan.steps.iter().map(Step::path).filter(|path| path.starts_with(top)).map(Into::into));
    covered.extend(lock(&session.toolchains).credentials.files().into_iter().filter(|path| path.starts_with(top)));
    let differs = |below: &&Path| {
        let on_host = route.real.join(below);
        on_host.symlink_metadata().is_ok_and(|found| !found.is_symlink())
            && (session.guard.hides(&top.join(below))
                || !JailView::at(session, &on_host, &top.join(below))
                    .is_some_and(|view| view.shows_host_contents(session)))
    };
    Ok(covered.iter().filter_map(|path| path.strip_prefix(top).ok()).filter(differs).map(Into::into).collect())
}

/// The message is the same whether or not the host has such a file, so that it reveals nothing.
fn not_in_jail(session: &Session, route: &HostPath) -> Finding {
    if session.broker.tree.contains(&route.real) {
        return finding("jail", &route.real, "The jail does not have the host's file here.", USE_THE_SHELL);
    }
    let hint = "Keep to the workdir. A shell command reaches the jail's own /tmp and HOME, and the operator can add read_paths or write_paths.";
    finding("jail", &paths::tidy(&route.spelled), "It is outside the workdir, or leads out of it.", hint)
}

/// The refusal goes where the relay's do, so that `policy allow-host` offers the host.
fn connect(session: &Session, host: &str, port: u16) -> Result<(), Finding> {
    let rules = session.agent().settings().network_for(session.profile());
    let host = host.parse::<Host>().map_err(|error| {
        finding("network", Path::new(host), &error.to_string(), "Name the host plainly, as in https://example.com/.")
    });
    let host = host.inspect_err(|finding| session.outbox.refusal(None, finding))?;
    if host.is_plain_localhost() && rules.loopback_ports().contains(&port) {
        return Ok(());
    }
    // The program fetches from the host's side, where the relay can neither read a request nor hold it.
    let subject = format!("{host}:{port}");
    if let Some(rule) =
        rules.requests.iter().find(|rule| rule.decision > Decision::Report && rule.may_match("GET", &host, port))
    {
        let reason = "A rule is about requests to this host, and cannot see this tool's.";
        let refusal = finding(&rule.id, Path::new(&subject), reason, "Use curl in the shell.");
        session.outbox.refusal(None, &refusal);
        return Err(refusal);
    }
    rules.connect(&host, port).map(drop).map_err(|Refusal { reason, hint }| {
        let event =
            Event::Refused { host: host.to_string(), port: Some(port), reason: reason.clone(), hint: hint.clone() };
        session.outbox.tell(&Notice::Network(event));
        let hint = match host.is_plain_localhost() {
            true => "A server that you started is on the jail's localhost: use curl in the shell.".into(),
            false if rules.if_approved(&host).is_some() => "Use curl in the shell, which asks a person.".into(),
            false => hint,
        };
        Finding { rule: "network".into(), subject, reason, hint }
    })
}

fn web_search(session: &Session) -> Result<(), Finding> {
    let hint = "Work offline, or ask the operator to give the agent the network profile.";
    match session.profile().reach() {
        Reach::None => Err(finding("network", Path::new("a web search"), "this profile has no network", hint)),
        _ => Ok(()),
    }
}
