//! Each promise in the security manual names tests that exist.

use std::process::Command;

#[test]
fn each_promise_names_the_tests_that_hold_it() {
    let listed = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    let tests: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();

    let (_, rest) = include_str!("../../docs/security.md").split_once("\n## Promised\n").unwrap();
    let section = rest.lines().take_while(|line| !line.starts_with("## "));
    let promises: Vec<_> = section.filter_map(|line| line.strip_prefix("| ")?.rsplit_once(" | ")).skip(1).collect();
    assert!(promises.len() >= 10, "the table of promises was not found");
    for (promise, names) in promises {
        let names: Vec<_> = names.split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "no test holds this promise: {promise}");
        for name in names {
            assert!(tests.contains(&name), "docs/security.md names `{name}`, which is no `file::test` in tests/e2e");
        }
    }
}
