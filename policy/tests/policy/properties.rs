//! Properties over generated input, from a fixed seed.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::*;

const TOKENS: &str = r#"( ) (( )) $( $(( ${ } { ` ' " \ $' $[ [[ ]] [ ] < > << <<- <<< <( & && | ; ;; # = a= a=( ! ~ * , / .. - -- -c -rf
    if then fi for in do done case esac function coproc time E a 2 é eval sh env xargs find -exec {} rm cd cat cp echo printf git python -m"#;

fn soup() -> impl Strategy<Value = String> {
    let token = (select(TOKENS.split_whitespace().collect::<Vec<_>>()), select(&["", " ", " ", "\n"][..]));
    prop::collection::vec(token, 0..16).prop_map(|tokens| tokens.into_iter().flat_map(<[_; 2]>::from).collect())
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// One more way of having bash run `script`.
fn wrap(script: String, way: usize) -> String {
    match way {
        0 => format!("( {script}\n)"),
        1 => format!("if true; then {script}\nfi"),
        2 => format!("echo \"${{a:-$( {script}\n)}}\""),
        3 => format!("ls | while read -r a; do {script}\ndone"),
        4 => format!("timeout 5 bash -c {}", quote(&script)),
        5 => format!("eval {}", quote(&script)),
        6 => format!("echo {} | sh", quote(&script)),
        _ => format!("bash <<'E{0}'\n{script}\nE{0}", script.len()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gets_a_verdict_that_is_safe_to_print(text in soup(), bytes in any::<Vec<u8>>()) {
        for script in [text.as_bytes(), &bytes] {
            let verdict = DEFAULT.check_script(script, &place());
            prop_assert!(!outcome(&verdict).is_empty());
            for finding in verdict.findings {
                prop_assert!(!(finding.subject + &finding.reason).contains(char::is_control));
            }
        }
    }

    #[test]
    fn quoted_text_is_never_a_command(text in soup()) {
        let verdict = check(&format!("echo {}", quote(&format!("{text}; gh x"))));
        prop_assert_eq!(outcome(&verdict), "allow");
    }

    #[test]
    fn nesting_changes_no_verdict(
        (command, expected) in select(&[("gh x", "host-cli"), ("cat .env", "secret-file"), ("echo gh .env", "allow")][..]),
        ways in prop::collection::vec(0..8usize, 0..5),
    ) {
        let verdict = check(&ways.into_iter().fold(command.to_owned(), wrap));
        prop_assert_eq!(outcome(&verdict), expected);
    }

    #[test]
    fn the_order_of_options_changes_no_verdict(words in Just(vec!["-r", "-f", "-v", "build", "/usr"]).prop_shuffle()) {
        let verdict = check(&format!("rm {}", words.join(" ")));
        prop_assert_eq!(outcome(&verdict), "destructive");
    }
}

#[test]
fn the_fast_filters_miss_no_secret() {
    let agent = agent("secrets.hide = ['a/*', 'b/**/c', '**/c/?.x', '*x*y']");
    let secrets = agent.secrets();
    let names = ["a", "b", "c", "d.x", "axy", ".env", ".ssh", "k.pem", ".docker", "config.json"];
    let directories = names.iter().flat_map(|a| names.map(|b| format!("{a}/{b}")));
    let mut found = 0;
    for directory in directories.chain(names.map(String::from)).chain([String::new()]) {
        let directory = Path::new(&directory);
        for name in names.iter().filter(|name| secrets.classify(&directory.join(name)).is_some()) {
            assert!(secrets.may_match(name.as_bytes()) || secrets.may_match_below(directory), "{directory:?} {name}");
            found += 1;
        }
    }
    assert!(found > 100);
}
