//! The tables of tools and servers, and what an agent is granted.

use palisade_policy::tools::{Owner, Route};
use palisade_policy::{Agent, Decision, Place, Policy, Profile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::source;

fn with_tool(agent: &str, tool: &str) -> Agent {
    let text = format!("[agents.default]\ntools.optional = ['a.b']\n{agent}\n[tools.'a.b']\n{tool}");
    Policy::new(&[source(&text)]).unwrap().agent("default").unwrap()
}

fn owner() -> Owner {
    Owner::Tool("a_b".into())
}

fn fill(command: &str, inputs: Value) -> Result<Vec<String>, String> {
    let agent = with_tool("", &format!("command = {command}\ninput = {{ x = {{}}, y = {{}} }}"));
    agent.catalogue().program(&owner()).unwrap().command.fill(inputs.as_object().unwrap())
}

#[test]
fn inputs_fill_their_words_and_other_braces_are_text() {
    for (command, inputs, expected) in [
        ("['p', '--x={x}', '--y={y}']", json!({ "x": "-{y} z" }), &["p", "--x=-{y} z"][..]),
        ("['p', '-l{x}', '{y}']", json!({ "x": ["a", 2], "y": true }), &["p", "-la", "-l2", "true"]),
        ("['p', '--', '{x}', '']", json!({ "x": "-rf" }), &["p", "--", "-rf", ""]),
        ("['p', '${x}', '{}', '.a | {b}', '{{x}}']", json!({ "x": 1 }), &["p", "${x}", "{}", ".a | {b}", "{1}"]),
        ("['sh', '-c', 'echo $1', 'sh', '{x}']", json!({ "x": "$(id)" }), &["sh", "-c", "echo $1", "sh", "$(id)"]),
    ] {
        assert_eq!(fill(command, inputs).unwrap(), expected, "{command}");
    }
    for (word, value) in [("{x}", json!(["a", "-b"])), ("{x}", json!(-1)), ("--{x}", json!("a")), ("-m{x}", json!(""))]
    {
        assert!(fill(&format!("['p', '{word}']"), json!({ "x": value })).unwrap_err().contains("option"), "{word}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_value_adds_an_argument_or_an_option(x in "[-a= {}y']{0,4}", y in "[-a= {}x']{0,4}") {
        match fill("['p', '{x}{y}', '--name={y}']", json!({ "x": x, "y": y })) {
            Ok(argv) => {
                prop_assert!(!argv[1].starts_with('-'));
                prop_assert_eq!(argv, ["p".into(), format!("{x}{y}"), format!("--name={y}")]);
            }
            Err(_) => prop_assert!([x, y].concat().starts_with('-')),
        }
    }
}

#[test]
fn a_table_that_cannot_be_safe_or_work_is_an_error_that_says_the_fix() {
    let input = "input.x.type = 'string'";
    for (text, saying) in [
        (format!("[tools.t]\ncommand = ['bash', '-ec', 'echo {{x}}']\n{input}"), "run as code"),
        (format!("[tools.t]\ncommand = ['env', '/usr/bin/python3.11', '-c', '{{x}}']\n{input}"), "run as code"),
        (format!("[tools.t]\ncommand = ['{{x}}']\n{input}"), "program cannot come from an input"),
        (format!("[tools.t]\ncommand = ['p', '--x={{y}}']\n{input}"), "no input is named `y`"),
        (format!("[tools.t]\n{input}"), "add `command`"),
        ("tools.t = { command = ['p'], input.x.type = 'strng' }".into(), "`string`"),
        ("tools.t = { command = ['p'], network = ['example.com'] }".into(), "power = \"network\""),
        ("tools.t = { command = ['p'], credential_env.T = 'absent' }".into(), "[credentials.NAME]"),
        ("tools.shell.command = ['p']".into(), "built in"),
        ("tools.a__b = {}".into(), "single"),
        ("tools = { 'a.b' = {}, a_b = {} }".into(), "rename one"),
        ("mcp_servers.s = { command = ['p'], url = 'https://example.com' }".into(), "either"),
        (
            "credentials.c.file = '/c'\nmcp_servers.s = { url = 'http://example.com', credential = 'c' }".into(),
            "in the clear",
        ),
        (
            "credentials.c = { file = '/c', hosts = ['example.org'] }
             mcp_servers.s = { url = 'https://example.com', credential = 'c' }"
                .into(),
            "not for example.com",
        ),
        ("agents.default.mcp_servers = ['s']".into(), "[mcp_servers.NAME]"),
    ] {
        let message = Policy::new(&[source(&text)]).expect_err(&text).message;
        assert!(message.contains(saying), "{text}: {message}");
    }
}

#[test]
fn no_tool_has_more_power_than_tool_policy_or_the_request_allows() {
    for ceiling in Profile::ALL {
        for power in Profile::ALL {
            let agent =
                with_tool(&format!("tool_policy = '{ceiling}'"), &format!("command = ['p']\npower = '{power}'"));
            for asked in Profile::ALL.map(Some).into_iter().chain([None]) {
                let fits = power <= ceiling && asked.is_none_or(|asked| power <= asked);
                assert_eq!(agent.route("a.b", asked).ok(), fits.then(|| Route::Own("a_b".into())));
                assert_eq!(agent.own_profile(&owner(), asked).ok(), fits.then_some(power));
            }
        }
        let unstated = with_tool(&format!("tool_policy = '{ceiling}'"), "command = ['p']");
        assert_eq!(unstated.own_profile(&owner(), None), Ok(ceiling.min(Profile::Edit)));
    }
}

#[test]
fn only_its_own_program_gets_past_a_rule_in_a_tools_jail() {
    let place = Place { cwd: "/srv/app".as_ref(), workdir: "/srv/app".as_ref(), home: "/home/user".as_ref() };
    let decide = |agent: &Agent, argv: &[&[u8]]| agent.check_tool(argv, &place).decision;
    let agent = with_tool("unmatched = 'deny'", "command = ['/usr/bin/gh']");
    let jailed = agent.in_jail_of(&owner()).unwrap();
    assert_eq!([decide(&agent, &[b"gh"]), decide(&jailed, &[b"gh"])], [Decision::Deny, Decision::Allow]);
    assert_eq!(decide(&jailed, &[b"docker"]), Decision::Deny);
    assert_eq!(agent.hidden_programs().len(), jailed.hidden_programs().len() + 1);
    let remover = with_tool("", "command = ['rm']").in_jail_of(&owner()).unwrap();
    assert_eq!(decide(&remover, &[b"rm", b"-rf", b"/srv/app"]), Decision::Deny);
}
