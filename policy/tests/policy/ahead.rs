//! Which questions must be put before a script starts, because no exec will raise them.

use palisade_policy::Decision;

use crate::support::*;

const ASKING: &str = "rules = [
    { id = 'push', decision = 'ask', commands = ['git push'] },
    { id = 'kill', decision = 'ask', commands = ['kill'] },
    { id = 'early', decision = 'ask', commands = ['make release'], gate = false },
    { id = 'schema', decision = 'ask', writes = ['migrations/**'] },
]";

fn ahead(script: &str) -> Vec<String> {
    let verdict = agent(ASKING).check_script(script.as_bytes(), &place());
    assert_eq!(verdict.decision, Decision::Ask, "{script}");
    verdict.ahead.into_iter().map(|finding| finding.rule).collect()
}

#[test]
fn a_program_is_asked_about_at_the_gate() {
    for script in ["make && git push", "/bin/kill 7", "env kill 7"] {
        assert_eq!(ahead(script), [""; 0], "{script}");
    }
}

#[test]
fn a_builtin_a_file_and_a_rule_that_skips_the_gate_are_asked_about_first() {
    assert_eq!(ahead("git push; kill 7; make release; echo x > migrations/1.sql"), ["kill", "early", "schema"]);
    assert_eq!(ahead("bash -c 'command kill 7'"), ["kill"]);
}

#[test]
fn one_question_is_put_once_however_often_the_script_raises_it() {
    assert_eq!(ahead(&format!("{}make release", "kill 7; ".repeat(40))), ["kill", "early"]);
}

#[test]
fn a_builtin_that_is_not_on_the_allow_list_is_asked_about_first() {
    let agent = agent("agents.default.unmatched = 'ask'");
    let ahead = |script: &str| agent.check_script(script.as_bytes(), &place()).ahead.len();
    assert_eq!(outcome(&agent.check_script(b"compopt -o nospace", &place())), "unmatched");
    assert_eq!((ahead("compopt -o nospace"), ahead("frobnicate")), (1, 0));
}

#[test]
fn a_refusal_is_no_question() {
    assert!(check("cat .env").ahead.is_empty());
}
