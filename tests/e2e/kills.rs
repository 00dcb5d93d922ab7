//! Whichever process is killed, and whenever: nothing is left running, what is stored opens, and
//! the next command works. `tests/stress/run` also kills them at random moments.

use std::fs;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::lab::{Lab, RunToEnd, eventually, signal};

const REVIEW: &str = "[[rules]]\nid = \"review\"\ndecision = \"ask\"\ncommands = [\"deploy\", \"kill\"]\n";
/// Locks the file `held`, and leaves a child that shares the lock and has no parent and its own session.
const HOLD_LOCK: &str = "exec 9>held; flock 9; (setsid sleep 60 &)";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Client,
    Init,
    Supervisor,
    Daemon,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Idle,
    Running,
    Job,
    ExecWaits,
    ScriptWaits,
    /// The supervisor has been sent a new policy, and has not yet taken it.
    Reloading,
}

#[test]
fn a_client_can_be_killed_at_each_stage() {
    let lab = Lab::new();
    for stage in [Stage::Running, Stage::ExecWaits, Stage::ScriptWaits, Stage::Reloading] {
        kill_at(&lab, Victim::Client, stage);
    }
}

#[test]
fn init_can_be_killed_at_each_stage() {
    kill_at_each_stage(&Lab::new(), Victim::Init);
}

#[test]
fn a_supervisor_can_be_killed_at_each_stage() {
    kill_at_each_stage(&Lab::new(), Victim::Supervisor);
}

#[test]
fn the_daemon_can_be_killed_at_each_stage() {
    kill_at_each_stage(&Lab::on_demand(), Victim::Daemon);
}

#[test]
fn a_session_closes_while_its_script_waits_for_approval() {
    let lab = Lab::new();
    lab.policy(REVIEW);
    let client = start_and_await_request(&lab, "kill -0 $$; touch ran");
    lab.outside("timeout 30 $PALISADE sessions close").ok();
    client.ran().fails(125, &["session ended"]);
    eventually("the request is withdrawn", || lab.list("approvals").is_empty());
    assert!(!lab.exists("ran"));
}

#[test]
fn a_command_that_comes_while_its_session_is_ending_gets_a_new_one() {
    let lab = Lab::new();
    // Removing these keeps the supervisor from exiting at once.
    lab.run("cd /tmp; mkdir d{1..2000}").ok();
    let supervisor = lab.status()["sessions"][0]["pid"].as_u64().unwrap() as u32;
    let init = children(supervisor)[0];
    signal(init, Signal::KILL);
    eventually("init ends", || !is_alive(init));
    lab.run("echo once >> ran").ok();
    assert_eq!(lab.read("ran"), "once\n");
}

#[test]
fn closing_a_session_that_has_ended_since_it_was_listed_succeeds() {
    let lab = Lab::new();
    lab.run("true").ok();
    let listed = lab.list("sessions").remove(0);
    signal(listed["pid"].as_u64().unwrap() as u32, Signal::KILL);
    eventually("it ends", || lab.list("sessions").is_empty());
    lab.cli(&["sessions", "close", listed["id"].as_str().unwrap()]).ok();
    lab.cli(&["sessions", "close", "66413cbbabfa1"]).fails(125, &["no session or job"]);
}

fn kill_at_each_stage(lab: &Lab, victim: Victim) {
    for stage in [Stage::Idle, Stage::Running, Stage::Job, Stage::ExecWaits, Stage::ScriptWaits, Stage::Reloading] {
        kill_at(lab, victim, stage);
    }
}

fn kill_at(lab: &Lab, victim: Victim, stage: Stage) {
    let what = |what| format!("{what}, with {victim:?} killed at {stage:?}");
    lab.policy(REVIEW);
    lab.stub("deploy");
    // The file's new name is not a secret's, so it stays hidden only if the stored record of it survives.
    lab.write(".env", "CANARY");
    lab.run("touch /tmp/left").ok();
    assert_eq!(lab.count_stored("left"), Some(1));
    lab.outside("mv .env moved").ok();
    let status = lab.status();
    let [daemon, supervisor] = [&status["pid"], &status["sessions"][0]["pid"]].map(|pid| pid.as_u64().unwrap() as u32);
    let [init] = children(supervisor)[..] else { panic!("a supervisor has one child") };

    let client = advance_to(lab, stage, supervisor);
    let pid = match victim {
        Victim::Client => client.as_ref().unwrap().id(),
        Victim::Init => init,
        Victim::Supervisor => supervisor,
        Victim::Daemon => daemon,
    };
    signal(pid, Signal::KILL);
    let _ = kill_process(Pid::from_raw(supervisor as i32).unwrap(), Signal::CONT);

    if let Some(mut client) = client {
        let _input = client.stdin.take();
        eventually(&what("the client ends"), || client.try_wait().unwrap().is_some());
        let ran = client.ran();
        let is_told = ran.code == 125 && ran.stderr.contains("check what it did, then run it again");
        assert!(victim == Victim::Client || is_told, "{}: {ran}", what("the client is told"));
    }
    eventually(&what("the command ends"), || !lab.is_locked("held"));
    eventually(&what("the jail ends"), || victim == Victim::Client || ![supervisor, init].into_iter().any(is_alive));
    eventually(&what("the request is withdrawn"), || lab.list("approvals").is_empty());

    lab.assert_unseen("cat moved");
    assert!(!lab.exists("marker"), "{}", what("nothing unapproved runs"));
    assert_state_is_intact(lab);
    if matches!(stage, Stage::Running | Stage::Job | Stage::ExecWaits | Stage::Reloading) {
        lab.cli(&["undo"]).ok();
        assert!(!lab.exists("held"), "{}", what("the command can be undone"));
    }
    eventually(&what("its /tmp is removed"), || victim == Victim::Client || lab.count_stored("left") == Some(0));
}

/// Brings the session to `stage`. Returns the running client, if that stage has one.
fn advance_to(lab: &Lab, stage: Stage, supervisor: u32) -> Option<Child> {
    let client = match stage {
        Stage::Idle => return None,
        Stage::Job => {
            lab.run(HOLD_LOCK).ok();
            None
        }
        Stage::Running | Stage::Reloading => Some(lab.start(&format!("{HOLD_LOCK}; echo ready; sleep 60"))),
        Stage::ExecWaits => Some(start_and_await_request(lab, &format!("{HOLD_LOCK}; ./deploy"))),
        Stage::ScriptWaits => return Some(start_and_await_request(lab, "kill -0 $$; touch marker")),
    };
    assert!(lab.is_locked("held"));
    if stage == Stage::Reloading {
        let before = lab.status()["policy_version"].take();
        signal(supervisor, Signal::STOP);
        lab.policy(&format!("{REVIEW}[secrets]\nhide = [\"other\"]\n"));
        assert_ne!(lab.status()["policy_version"], before);
    }
    client
}

fn start_and_await_request(lab: &Lab, script: &str) -> Child {
    let client = lab.palisade().args(["run", "-c", script]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("a request waits", || lab.list("approvals").len() == 1);
    client
}

#[track_caller]
pub fn assert_state_is_intact(lab: &Lab) {
    let verdict = lab.as_operator(json!({"v": 1, "op": "audit-verify"}));
    assert!(verdict["problems"] == json!([]) && verdict["records"].as_u64() > Some(0), "{verdict}");
    lab.cli(&["changes", "--all"]).ok();
    if !lab.has_root_daemon() {
        let history = lab.cli(&["policy", "history"]);
        assert!(history.code == 0 && history.stdout.contains("(in force)") && history.stderr.is_empty(), "{history}");
    }
}

/// The parent's pid, or `None` if the process has ended.
fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next()?.parse().ok())
}

/// A killed process keeps its sockets and locks until its last thread has gone.
pub fn is_alive(pid: u32) -> bool {
    parent(pid).is_some() || fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() > 1)
}

pub fn children(of: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| parent(pid) == Some(of)).collect()
}
