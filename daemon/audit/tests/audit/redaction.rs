//! What is taken out of a record, and what is left to read.

use std::fs;

use palisade_audit::{Event, Who};
use proptest::prelude::*;

use crate::support::{State, command, seeded, user};

/// Each `§` is a secret.
const TYPED: &[&str] = &[
    "git clone https://§@example.com/app.git",
    "psql postgres://§@db.test:5432/app",
    "curl -H 'Authorization: Bearer §' https://example.com",
    r#"curl -H "authorization: §" -H "X-Api-Key: §" https://example.com"#,
    "curl -H 'Cookie: §' https://example.com",
    "curl -u § https://example.com; curl -su '§' a.test; curl --user=§ a.test; curl -u§ a.test",
    "curl 'https://example.com/?access_token=§&page=2'",
    r#"curl -d '{"user": "alice", "password": "§", "apiKey":"§"}' a.test"#,
    r#"curl -d "{\"client_secret\": \"§\"}" a.test"#,
    "GITHUB_TOKEN=§ PGPASSWORD='§' AWS_SECRET_ACCESS_KEY=\"§\" make",
    "export DB_PASS=§; deploy --api-key § --password=§ --token \\\n  § --verbose",
    "bash -c 'deploy --token \"§\" now'",
    "mysql -u root -p§ app; sshpass -p § ssh -p 22 a.test; docker login -u alice -p §",
    "npm config set //example.com/:_authToken §",
    "cat > config.yml <<EOF\npassword: §\nsecret = \"§\"\nEOF",
];

fn recorded(script: &str) -> String {
    let state = State::new();
    state.open().append(1, &user(1), &command(script)).unwrap();
    state.records()[0]["script"].as_str().unwrap().into()
}

#[test]
fn ordinary_commands_are_left_as_they_are() {
    for script in [
        "git clone git@example.com:app.git ssh://git@example.com/app https://example.com/@scope/a",
        "sort -u file; curl -sS https://example.com | sort -u names; mkdir -p a; mysql -p app",
        "llm --max-tokens 100 --tokenizer fast --password-file in.txt --password-stdin --token-url a.test",
        "PWD=/srv MONKEY=1 SSH_AUTH_SOCK=/run/a npm_config_cache_directory=x make",
        r#"TOKEN=$TOKEN curl -H "Authorization: Bearer ${TOKEN}" --key "$KEY" a.test"#,
        "grep -rn password src; cargo test token::parse; [ $key == x ]; pip install sk-learn-extra-helpers",
    ] {
        assert_eq!(recorded(script), script);
    }
}

#[test]
fn what_looks_like_a_secret_does_not_hide_a_command() {
    let header = format!("echo -----BEGIN {} KEY-----\ntouch marker", "PRIVATE");
    for script in [
        "TOKEN=$(touch marker)",
        "TOKEN=\"x`touch marker`\"",
        "TOKEN=x;touch marker",
        "echo 'token='; touch marker; echo ''",
        "echo 'Cookie: a'; touch marker",
        "echo Authorization: a; touch marker",
        "echo a://b;touch marker@c",
        "curl -H \"Authorization: $(touch marker)\"",
        &header,
    ] {
        assert!(recorded(script).contains("touch marker"), "{}", recorded(script));
    }
}

#[test]
fn tokens_jwts_and_private_keys_are_known_by_their_shape() {
    let random = "aB3".repeat(12);
    for prefix in ["ghp_", "github_pat_", "glpat-", "xoxb-", "sk-proj-", "AKIA", "npm_"] {
        assert_eq!(recorded(&format!("echo {prefix}{random} > a")), "echo [redacted] > a");
    }
    assert_eq!(recorded(&format!("echo eyJ{random}.eyJ{random}.{random} > a")), "echo [redacted] > a");
    for newline in ["\n", r"\n"] {
        let label = ["RSA", "PRIVATE", "KEY"].join(" ");
        let pem = |body: &str| {
            format!("echo '-----BEGIN {label}-----\n{body}\n-----END {label}-----'").replace('\n', newline)
        };
        assert_eq!(recorded(&pem(&format!("{random}\n{random}+/\nAb=="))), pem("[redacted]"));
    }
}

#[test]
fn a_secret_with_blanks_and_operators_goes_whole() {
    assert_eq!(recorded("PASSWORD='a b;c&$(d)' make"), "PASSWORD='[redacted]' make");
    assert_eq!(recorded("curl -H 'Cookie: a=1; b=2' a.test"), "curl -H 'Cookie: [redacted]' a.test");
}

#[test]
fn an_operators_credential_is_redacted_in_every_field() {
    let (state, text) = (State::new(), || String::from("xCANARYx"));
    let mut log = state.open();
    log.set_secrets(vec![Vec::new(), b"CANARY\n".to_vec()]);
    let who = Who { workdir: Some(text()), session: Some(text()), ..Who::default() };
    log.append(1, &who, &Event::Refusal { command: None, rule: text(), subject: text(), reason: text() }).unwrap();
    log.append(1, &who, &Event::Connection { host: text(), port: 1, address: None, error: Some(text()) }).unwrap();
    assert!(!fs::read_to_string(state.newest()).unwrap().contains("CANARY"));
    assert_eq!(state.records()[1]["host"], "x[redacted]x");
}

#[test]
fn a_long_script_is_cut_with_its_length_and_hash_and_no_half_of_a_secret() {
    let state = State::new();
    let script = format!("{} https://alice:{}@example.com", "x".repeat((32 << 10) - 30), "CANARY".repeat(20));
    state.open().append(1, &user(1), &command(&script)).unwrap();
    let record = &state.records()[0];
    assert!(record["script"].as_str().unwrap().ends_with("x https://[redacted]…"));
    assert_eq!(record["script_bytes"], script.len());
    assert_eq!(record["script_hash"], blake3::hash(script.as_bytes()).to_string());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_secret_goes_wherever_people_type_one_and_the_rest_stays(secret in "[a-zA-Z0-9][a-zA-Z0-9:+=.%é]{7,30}[a-z]") {
        let script = TYPED.join("\n");
        prop_assert_eq!(recorded(&script.replace('§', &format!("x{secret}"))), script.replace('§', "[redacted]"));
    }

    #[test]
    fn any_text_makes_one_sound_record(
        script in r#"(key|--token|curl|-u|mysql|-p|Cookie|a://|eyJ|-----BEGIN |[-=:@ '"\\$(;\n\x00é語]){0,40}"#,
        token in prop::collection::vec(prop::sample::select("é語=".as_bytes()), 0..3),
    ) {
        let state = State::new();
        let mut log = state.open();
        log.set_secrets(vec![token]);
        log.append(1, &user(1), &command(&script)).unwrap();
        prop_assert_eq!((state.records().len(), state.problems()), (1, String::new()));
    }
}
