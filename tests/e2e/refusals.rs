//! `run` refuses what the policy denies, says why, and runs no part of it.
//!
//! The denied commands here are harmless even if they did run.

use serde_json::json;

use crate::lab::Lab;

pub const NO_TOUCH: &str = r#"
[[rules]]
id = "no-touch"
decision = "deny"
commands = ["touch forbidden"]
reason = "It is forbidden."
hint = "Touch something else."
"#;

#[test]
fn a_refusal_gives_rule_reason_and_hint_and_runs_nothing() {
    let lab = Lab::new();
    lab.policy(NO_TOUCH);
    let script = "echo > first; echo out; touch forbidden";
    lab.run(script).fails(126, &["no-touch", "It is forbidden.", "Touch something else."]);
    lab.cli(&["run", "--", "env", "touch", "forbidden"]).fails(126, &["no-touch"]);
    let result = lab.json(script);
    assert_eq!(
        (&result["decision"], &result["exit_code"], &result["stdout"]),
        (&json!("deny"), &json!(126), &json!(""))
    );
    let blocked = json!([{"rule": "no-touch", "subject": "touch forbidden", "reason": "It is forbidden.", "hint": "Touch something else."}]);
    assert_eq!(result["blocked"], blocked);
    assert!(!lab.exists("first"));
    lab.outside(script).ok();
    assert!(lab.exists("first"));
}

#[test]
fn the_defaults_apply_with_no_policy_file() {
    let lab = Lab::new();
    lab.write(".env", "CANARY");
    lab.run("cat .env").fails(126, &["secret-file", "hint"]);
    assert_eq!(lab.run("test -f README || test -e .env && echo there").ok(), "there\n");
}

#[test]
fn a_syntax_error_stops_even_the_lines_before_it() {
    let lab = Lab::new();
    lab.run("touch first\nls | | wc").fails(126, &["syntax", "line 2", "column 6"]);
    assert!(!lab.exists("first"));
}

#[test]
fn a_refused_command_cannot_drive_the_terminal() {
    let lab = Lab::new();
    lab.policy(NO_TOUCH);
    let said = lab.run("touch forbidden '\x1b[2J\npalisade: allowed'").stderr;
    assert!(!said.contains('\x1b') && said.lines().count() == 3, "{said}");
}

#[test]
fn each_agent_has_its_own_profile_and_an_unknown_one_has_none() {
    let lab = Lab::new();
    lab.policy("[agents.reviewer]\nsandbox_profile = \"read-only\"\n");
    lab.cli(&["run", "--agent", "reviewer", "-c", "touch a"]).fails(1, &["Read-only"]);
    lab.cli(&["run", "--agent", "reveiwer", "-c", "touch a"]).fails(126, &["reviewer"]);
    lab.run("touch a").ok();
}
