//! A caller acts only as their own agents, in their own directories, and sees only their own.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, RunToEnd, as_root, eventually};

const STRANGER: u32 = 54321;

#[test]
fn an_agent_is_only_for_its_users_and_workdirs() {
    let lab = Lab::new();
    let (uid, allowed) = (rustix::process::geteuid().as_raw(), lab.work.join("allowed"));
    lab.policy(&format!(
        "[agents.theirs]\nusers = [\"{STRANGER}\"]\n[agents.mute]\nshell = false\n\
         [agents.default]\nusers = [\"{uid}\"]\nworkdirs = [{allowed:?}]\n"
    ));
    lab.outside("mkdir -p allowed/sub allowed-too; ln -s ../allowed-too allowed/link").ok();
    lab.cli(&["run", "--workdir", "allowed/sub", "-c", "true"]).ok();
    for workdir in [".", "allowed-too", "allowed/link"] {
        lab.cli(&["run", "--workdir", workdir, "-c", "touch ran"]).fails(126, &["workdirs"]);
    }
    for (workdir, cwd) in [("link", "link"), ("../allowed-too", "."), (".", "link")] {
        let request = json!({"v": 1, "op": "run", "workdir": allowed.join(workdir), "cwd": allowed.join(cwd), "script": "touch ran"});
        assert_eq!(lab.send(request)["code"], "forbidden");
    }
    lab.cli(&["run", "--agent", "theirs", "-c", "touch ran"]).fails(126, &["users"]);
    lab.cli(&["run", "--agent", "mute", "--", "touch", "ran"]).fails(126, &["no shell"]);
    assert_eq!(lab.outside("find . -name ran").ok(), "");
}

/// With a root daemon, a second user is refused each thing. Any other daemon does not serve them at all.
#[test]
fn one_user_cannot_see_or_touch_anothers_sessions_approvals_or_records() {
    let lab = Lab::new();
    let rule = "[[rules]]\nid = \"review\"\ndecision = \"ask\"\ncommands = [\"deploy\"]\n";
    lab.policy(rule);
    lab.stub("deploy");
    let mut client = lab.palisade().args(["run", "-c", "./deploy"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("a request waits", || lab.list("approvals").len() == 1);
    let id = |listed: Vec<Value>| listed[0]["id"].as_str().unwrap().to_owned();
    let (request, session) = (id(lab.list("approvals")), id(lab.list("sessions")));
    if !lab.has_root_daemon() {
        assert_eq!(lab.outside(&format!("stat -c %a {0} {0}/*.sock", lab.state().display())).ok(), "700\n600\n");
        lab.cli(&["approve", &request]).ok();
        return assert!(client.wait().unwrap().success());
    }

    let stranger = |args: &[&str]| -> Ran { as_root(|| lab.palisade().uid(STRANGER).gid(STRANGER).args(args).ran()) };
    for listing in ["sessions", "approvals", "audit"] {
        assert!(!lab.list(listing).is_empty());
        assert_eq!(stranger(&[listing, "--json"]).ok(), "", "{listing}");
    }
    stranger(&["sessions", "close", &session]).fails(125, &["no session"]);
    stranger(&["approve", &request]).fails(126, &["approvers"]);
    lab.cli(&["approve", &request]).fails(126, &["approvers"]);
    assert_eq!(stranger(&["run", "-c", "touch theirs"]).code, 1);
    assert!(!lab.exists("marker"));

    lab.policy(&format!("approvers = [\"{STRANGER}\"]\n{rule}"));
    lab.status();
    stranger(&["approve", &request]).ok();
    assert!(client.wait().unwrap().success() && lab.exists("marker"));
}
