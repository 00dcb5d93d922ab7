//! The fuzz targets' properties, on the inputs that are kept in `fuzz/inputs/`. No input is ever run.

use percent_encoding::percent_decode_str;

#[path = "../fuzz/properties/git_config.rs"]
mod git_config;
#[path = "../fuzz/properties/policy.rs"]
mod policy;
#[path = "../fuzz/properties/protocol.rs"]
mod protocol;
#[path = "../fuzz/properties/shell.rs"]
mod shell;
#[path = "../fuzz/properties/tls_hello.rs"]
mod tls_hello;

fn replay(inputs: &str, properties: [fn(&[u8]); 2]) {
    assert!(!inputs.is_empty());
    for line in inputs.lines() {
        println!("{line}");
        let input: Vec<u8> = percent_decode_str(&line.replace('⏎', "\n")).collect();
        properties.iter().for_each(|property| property(&input));
    }
}

#[test]
fn the_git_config_properties_hold() {
    replay(include_str!("../fuzz/inputs/git_config.txt"), [git_config::hold, git_config::read]);
}

#[test]
fn the_policy_properties_hold() {
    replay(include_str!("../fuzz/inputs/policy.txt"), [policy::hold, policy::read]);
}

#[test]
fn the_protocol_properties_hold() {
    replay(include_str!("../fuzz/inputs/protocol.txt"), [protocol::hold, protocol::read]);
}

#[test]
fn the_shell_properties_hold() {
    replay(include_str!("../fuzz/inputs/shell.txt"), [shell::hold, shell::read]);
}

#[test]
fn the_tls_hello_properties_hold() {
    replay(include_str!("../fuzz/inputs/tls_hello.txt"), [tls_hello::hold, tls_hello::read]);
}
