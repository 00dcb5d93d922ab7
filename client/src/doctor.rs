//! `palisade doctor`: tries each thing that a command needs.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use palisade_policy::{Policy, Settings};
use palisade_protocol::{Call, EXIT_FAILED, Request, Response, Run, Target, one_line};
use palisade_sys::kernel;
use serde::Serialize;
use serde_json::json;

use crate::options::{Locations, Scope, SessionArgs};
use crate::policy::{InForce, review};
use crate::{connect, control, explain, paths, print, workdirs};

#[derive(Args)]
pub struct DoctorArgs {
    /// Whose jail to try
    #[arg(long, env = "PALISADE_AGENT", default_value = "default", value_name = "NAME")]
    agent: String,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

pub fn main(locations: &Locations, DoctorArgs { agent }: DoctorArgs, json: bool) -> Result<i32> {
    let loaded = policy(locations);
    let settings = loaded.as_ref().ok().and_then(|(policy, ..)| Some(policy.agent(&agent).ok()?.settings().clone()));
    let (settings, warnings) = (settings.unwrap_or_default(), loaded.as_ref().map_or(Vec::new(), |it| it.2.clone()));
    let scratch = tempfile::Builder::new().prefix("palisade-doctor-").tempdir()?;
    let scope = Scope { workdir: Some(allowed_workdir(&settings).unwrap_or(scratch.path().into())), agent };
    let name = format!("doctor-{}", std::process::id());
    let (target, _) = connect::target(locations, SessionArgs { scope, session: Some(name.clone()), profile: None })?;
    let results = [
        ("landlock", kernel::landlock().map(|abi| format!("ABI {abi}"))),
        ("policy", loaded.map(|(_, files, _)| files)),
        ("daemon", daemon(locations)),
        ("jail", jail(locations, &target)),
        ("watching", watching()),
        ("secrets", secrets(locations)),
        ("limits", explain::fetch(locations, target, Vec::new()).map(|jail| jail.limits.join(", "))),
    ];
    if let Ok(Some(status)) = control::fetch(locations) {
        for session in status.sessions.into_iter().filter(|session| session.name.as_ref() == Some(&name)) {
            connect::ask_or_start(locations, &Request::Close { id: session.id })?;
        }
    }
    // Where the state is out of reach, it stays until the daemon sweeps it.
    let _ = workdirs::forget_scratch(locations, scratch.path());
    let checks = results.map(|(name, result)| Check {
        name,
        ok: result.is_ok(),
        detail: result.unwrap_or_else(|error| format!("{error:#}")),
    });
    let ok = checks.iter().all(|check| check.ok);
    if json {
        print::json(&json!({ "ok": ok, "checks": checks, "warnings": warnings }))?;
    } else {
        for Check { name, ok, detail } in &checks {
            print::line(format_args!("{:6}{name:10}{}", if *ok { "ok" } else { "FAIL" }, one_line(detail)))?;
        }
        warnings.iter().try_for_each(|text| print::line(format_args!("warn  policy    {}", one_line(text))))?;
    }
    Ok(if ok { 0 } else { EXIT_FAILED })
}

/// The policy that `run` would meet, the names of its files, and its warnings.
fn policy(locations: &Locations) -> Result<(Policy, String, Vec<String>)> {
    let in_force = InForce::of_run(locations)?;
    if in_force.is_private() {
        let files = format!("{}, which only the daemon's user can read", in_force.main_file.display());
        return Ok((Policy::new(&[])?, files, Vec::new()));
    }
    let (sources, path) = (in_force.sources()?, &in_force.main_file);
    let names = match sources.iter().map(|source| &*source.name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => format!("the defaults; {} would add to them", path.display()),
        names => names,
    };
    Ok((Policy::new(&sources)?, names, review(path, &sources).warnings.iter().map(ToString::to_string).collect()))
}

/// For an agent that may not work in a scratch directory: the current workdir, or else the first that it may have.
fn allowed_workdir(settings: &Settings) -> Option<PathBuf> {
    let (home, current) = (paths::real_home()?, paths::directories(None).ok().map(|(workdir, _)| workdir));
    let mut allowed = settings.workdirs.as_ref()?.iter().map(|path| palisade_sys::paths::expand(path, &home, &home));
    let current = current.filter(|current| allowed.clone().any(|allowed| current.starts_with(allowed)));
    current.or_else(|| allowed.find(|path| path.is_dir()))
}

/// Of the current directory, since a workdir is most likely there.
fn watching() -> Result<String> {
    Ok(match kernel::unwatchable_file_system(std::fs::File::open(".")?) {
        Some(kind) => format!(
            "this directory is on {kind}, where inotify misses changes, so Palisade walks it before each command. A secret that is added during a command is hidden only at the next walk"
        ),
        None => "inotify sees each change in this directory".into(),
    })
}

fn secrets(locations: &Locations) -> Result<String> {
    Ok(match control::fetch(locations)?.context("the daemon stopped")?.holds_opens {
        true => "on a local file system, no process in a jail can open a secret before it is hidden",
        false => {
            "a process that is running when the host adds a secret, or saves one by a rename, can open it for a few \
            milliseconds. Its values are still masked in output, unless the file is replaced again before Palisade has \
            read it. Only a daemon with CAP_SYS_ADMIN closes that gap"
        }
    }
    .into())
}

fn daemon(locations: &Locations) -> Result<String> {
    connect::or_start(locations)?;
    let status = control::fetch(locations)?.context("it stopped")?;
    if let Some(error) = status.policy_error {
        bail!(
            "{}: {error}",
            if status.lacks_policy { "it refuses every call" } else { "it keeps the last good policy" }
        );
    }
    Ok(format!("{}, uid {}, at {}", status.version, status.uid, status.socket))
}

/// Runs a command in a real jail, and has it read what the kernel says of its confinement.
fn jail(locations: &Locations, target: &Target) -> Result<String> {
    let request = Request::Run(Box::new(Run {
        target: target.clone(),
        script: Some(
            r#"echo "$(</proc/self/status)"; if [[ $UID == 0 && -O /usr/bin ]]; then echo OwnsSystem; fi"#.into(),
        ),
        timeout: Some(20.0),
        ..Run::default()
    }));
    let outcome = match connect::ask_or_start(locations, &request)? {
        Response::Result(outcome) => outcome,
        other => return Err(connect::unexpected(&other)),
    };
    let has_no_shell = outcome.blocked.iter().any(|blocked| blocked.rule == "shell");
    let said = &if has_no_shell { read_status(locations, target)? } else { outcome.output.stdout };
    for expected in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000"] {
        if !said.contains(expected) {
            bail!("a test command did not report {expected:?}. {}", outcome.output.stderr);
        }
    }
    let caveat = if said.contains("OwnsSystem") {
        "; id-mapped mounts are not to be had here, so root's jail can read root-only files in /usr and /opt"
    } else {
        ""
    };
    Ok(format!("user, mount, PID and network namespaces, Landlock, seccomp, no capabilities{caveat}"))
}

/// For an agent with no shell. A file tool runs in the same jail as a command would.
fn read_status(locations: &Locations, target: &Target) -> Result<String> {
    let arguments = [("path".into(), json!("/proc/self/status"))].into_iter().collect();
    let call = Call { target: target.clone(), tool: "fs.read".into(), arguments };
    match connect::ask_or_start(locations, &Request::Call(call.into()))? {
        Response::ToolResult(result) => Ok(result.content.iter().filter_map(|part| part["text"].as_str()).collect()),
        other => Err(connect::unexpected(&other)),
    }
}
