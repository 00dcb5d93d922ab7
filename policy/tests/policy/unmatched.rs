//! Allow-list operation.

use palisade_policy::Decision;

use crate::support::*;

const LISTED: &str = "agents.default.unmatched = 'deny'\n";

#[test]
fn ordinary_development_is_on_the_list() {
    expect_of(
        &agent(LISTED),
        "allow",
        r#"
        cd src && [ -f a ] && export A=1; : ; . ./env.sh
        git status | grep -v x | sort | xargs -n1 echo
        npm ci && npx tsc; cargo test; go vet ./...; make -j4; python3 -m http.server
        ./configure && target/debug/app && /srv/app/bin/tool
        greet() { echo hi; }; greet
        A=1; > file
    "#,
    );
}

#[test]
fn so_are_the_helpers_that_tools_start() {
    Process::default().expect(
        &agent(LISTED),
        "allow",
        r#"
        cc1 a.c
        collect2 -o a
        x86_64-linux-gnu-ld.bfd -o a
        git-remote-https origin
        cargo-clippy clippy
        python3.11 -m venv .venv
        npm-cli.js ci
        ld-linux-x86-64.so.2 --verify a
    "#,
    );
}

#[test]
fn other_programs_are_refused_even_behind_a_listed_wrapper() {
    let agent = agent(LISTED);
    expect_of(&agent, "unmatched", "nmap x\n/usr/bin/nmap x\nenv nmap x\nsh -c nmap\nbusybox nc x");
    Process::default().expect(&agent, "unmatched", "nmap x");
    expect_of(&agent, "host-cli", "./docker ps");
    assert_eq!(agent.check_script(b"gh x", &place()).findings.len(), 1);
}

#[test]
fn the_projects_own_programs_pass_the_gate() {
    let built = Process { project_program: true, ..Process::default() };
    built.expect(&agent(LISTED), "allow", "build-script-build\napp-3f2a --nocapture");
}

#[test]
fn a_program_that_may_be_the_projects_is_left_to_the_gate() {
    let agent = agent(LISTED);
    for script in scripts("npx tool\n. .venv/bin/activate; tool\nPATH=bin:$PATH tool\n/tmp/a.out\n$tool") {
        let verdict = agent.check_script(script.as_bytes(), &place());
        assert_eq!((outcome(&verdict), verdict.deferred.join(" ")), ("allow", "unmatched".into()), "{script}");
    }
}

#[test]
fn allow_rules_and_exceptions_extend_the_list() {
    let agent = agent(&format!(
        r#"{LISTED}
        rules = [{{ id = "ours", decision = "allow", commands = ["tool status"] }}]
        exceptions = [
          {{ rule = "host-cli", commands = ["terraform fmt"] }},
          {{ rule = "unmatched", commands = ["nmap -V"] }},
        ]"#
    ));
    expect_of(&agent, "allow", "tool status\nterraform fmt\nnmap -V");
    expect_of(&agent, "unmatched", "tool deploy\ntool --force deploy status\nnmap x");
}

#[test]
fn unmatched_can_ask_instead() {
    let verdict = agent("agents.default.unmatched = 'ask'").check_script(b"ls; nmap", &place());
    assert_eq!((verdict.decision, outcome(&verdict)), (Decision::Ask, "unmatched"));
}
