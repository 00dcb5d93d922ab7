//! An exception's `argv` lifts a rule for one command and no other.

use palisade_policy::{Agent, Decision, exact_exception};
use proptest::prelude::*;

use crate::support::*;

const REVIEW: &str = "[[rules]]\nid = 'review'\ndecision = 'ask'\ncommands = ['git push', 'npm publish', 'tool']";

fn excepting(rule: &str, argv: &[&str]) -> Agent {
    let argv: Vec<_> = argv.iter().map(|word| word.as_bytes()).collect();
    agent(&format!("{REVIEW}{}", exact_exception(rule, "default", &argv).unwrap()))
}

#[test]
fn only_the_very_arguments_pass_at_the_check_and_at_the_gate() {
    let others = "git push origin\ngit push origin main -f\ngit push origin main x\ngit -C x push origin main\ntool";
    for argv in [&["/usr/bin/git", "push", "origin", "main"][..], &["git-push", "origin", "main"]] {
        let agent = excepting("review", argv);
        expect_of(&agent, "allow", "git push origin main\nenv /bin/git push 'origin' main > log");
        expect_of(&agent, "review", others);
        Process::default().expect(&agent, "allow", "git push origin main\ngit-push origin main");
        Process::default().expect(&agent, "review", others);
    }
}

#[test]
fn its_words_are_no_patterns() {
    let agent = excepting("review", &["tool", "*", "{a,b}"]);
    expect_of(&agent, "allow", "tool '*' '{a,b}'");
    Process::default().expect(&agent, "review", "tool x a\ntool '*' a\ntool x '{a,b}'");
}

#[test]
fn a_word_that_the_check_cannot_know_is_left_to_the_gate() {
    let agent = excepting("review", &["git", "push", "origin", "main"]);
    for script in ["git push origin $branch", "git push $both", "git push origin main $none", "git push origin m*"] {
        let verdict = agent.check_script(script.as_bytes(), &place());
        assert_eq!((verdict.decision, verdict.deferred), (Decision::Allow, vec!["review".into()]), "{script}");
    }
    expect_of(&agent, "review", "git push fork $branch\ngit push $remote next");
}

#[test]
fn what_the_gate_never_sees_is_not_left_to_it() {
    let agent = excepting("secret-file", &["cat", ".env"]);
    expect_of(&agent, "allow", "cat .env");
    expect_of(&agent, "secret-file", "cat .env $more\ncat .env < ~/.ssh/id_rsa");
}

#[test]
fn it_holds_when_the_exec_comes_again_under_an_interpreter() {
    let again = "npm publish\nnpm-cli.js publish\nnode /usr/bin/npm publish\nnode /usr/lib/npm/bin/npm-cli.js publish";
    for name in ["npm", "npm-cli.js"] {
        let agent = excepting("review", &[name, "publish"]);
        Process::default().expect(&agent, "allow", again);
        Process::default().expect(&agent, "review", "node /usr/bin/npm publish --tag next");
    }
    Process::default().expect(&agent(REVIEW), "review", again);
}

#[test]
fn a_program_with_an_exception_is_no_longer_hidden() {
    assert!(DEFAULT.hidden_programs().contains(&"docker".into()));
    assert!(!excepting("host-cli", &["docker", "ps"]).hidden_programs().contains(&"docker".into()));
}

#[test]
fn what_cannot_be_written_or_read_is_an_error() {
    assert!(exact_exception("review", "default", &[b"tool", b"\xff"]).unwrap_err().contains("argument 1 is not UTF-8"));
    assert!(exact_exception("review", "default", &[]).is_err());
    assert!(error("[[exceptions]]\nrule = 'host-cli'\nargv = []").starts_with("policy.toml:3:8: `argv` must start"));
    assert!(error("[[exceptions]]\nrule = 'host-cli'\nargv = ['gh']\ncommands = ['gh']").contains("not both"));
}

proptest! {
    #[test]
    fn any_word_stays_text(word in "([^\0]|[\"'\\\\\n\r\x1b\x7f\u{202e}]|\n\\[\\[exceptions]]\n){0,12}") {
        let argv = [b"tool", word.as_bytes()];
        let text = exact_exception("review", "default", &argv).unwrap();
        prop_assert_eq!(text.lines().count(), 5);
        prop_assert!(!text.contains(['\x1b', '\u{202e}']), "{text}");
        prop_assert_eq!(excepting("review", &["tool", &word]).check_argv(&argv, &place()).decision, Decision::Allow);
    }
}
