//! The network's rules, as pure functions.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use palisade_policy::network::{Grant, HeaderTemplate, Host, HostPattern, Reach, Rules, is_public};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const NAME: &str = "([a-z][a-z0-9-]{0,8}\\.){1,3}test";
const ENTRY: &str = "(\\*\\.)?[a-cA1.:*/\\[\\]é]{0,6}(:[0-9]{1,5})?";
const PORTS: &[u16] = &[22, 80, 443, 8443];

fn rules(reach: Reach, hosts: &[&str]) -> Rules {
    Rules { reach, hosts: hosts.iter().map(|host| host.parse().unwrap()).collect(), ..Rules::default() }
}

fn grant(rules: &Rules, host: &str, port: u16) -> Option<Grant> {
    rules.connect(&host.parse().unwrap(), port).ok()
}

#[test]
fn an_entry_has_one_spelling() {
    for (written, shown) in [
        ("Example.COM.", "example.com"),
        ("*.Example.org:8443", "*.example.org:8443"),
        ("xn--bcher-kva.test", "xn--bcher-kva.test"),
        ("build_1", "build_1"),
        ("192.0.2.7:5432", "192.0.2.7:5432"),
        ("[2001:DB8:0::1]:443", "[2001:db8::1]:443"),
        ("2001:db8::1", "[2001:db8::1]"),
        ("[::ffff:192.0.2.7]", "192.0.2.7"),
    ] {
        assert_eq!(written.parse::<HostPattern>().unwrap().to_string(), shown);
    }
}

#[test]
fn a_bad_entry_gets_its_cause_and_its_fix() {
    for (written, advice) in [
        ("https://example.com/x", "as \"example.com\""),
        ("ssh://example.com/x", "as \"example.com:22\""),
        ("https://me:CANARY@example.com/x", "has a user"),
        ("git@example.com:team/app.git", ":22 for SSH"),
        ("example.com/x", "write \"example.com\""),
        ("192.0.2.0/24", "list each address"),
        ("*", "\"full\""),
        ("*:443", "\"full\""),
        ("*example.com", "whole first label"),
        ("*.192.0.2.7", "wildcard on an address"),
        (".example.com", "*.example.org"),
        ("bücher.test", "xn--"),
        ("example.com:0", "1 to 65535"),
        ("example.com:80-90", "1 to 65535"),
        ("a.test, b.test", "one host"),
        ("127.1", "four decimal numbers"),
        ("0x7f000001", "four decimal numbers"),
        ("[2001:db8::1", "not an IPv6 address"),
        ("0.0.0.0", "host_ports"),
        ("127.100.0.1", "host_ports"),
        ("", "names no host"),
    ] {
        let error = written.parse::<HostPattern>().unwrap_err().to_string();
        assert!(error.contains(advice) && !error.contains("CANARY"), "{written}: {error}");
    }
}

#[test]
fn a_list_allows_its_hosts_on_their_ports() {
    let rules = rules(Reach::Listed, &["example.com", "*.example.org", "db.example.org", "git.example.net:8443"]);
    for (host, port, expected) in [
        ("example.com", 80, Some(Grant::AnyAddress)),
        ("example.com", 22, None),
        ("www.example.com", 443, None),
        ("a.b.example.org", 443, Some(Grant::PublicOnly)),
        ("db.example.org", 443, Some(Grant::AnyAddress)),
        ("example.org", 443, None),
        ("git.example.net", 8443, Some(Grant::AnyAddress)),
        ("git.example.net", 443, None),
    ] {
        assert_eq!(grant(&rules, host, port), expected, "{host}:{port}");
    }
}

#[test]
fn the_full_profile_adds_public_names_on_three_ports() {
    let rules = rules(Reach::Public, &["git.example.net:8443"]);
    for (host, port, expected) in [
        ("example.com", 22, Some(Grant::PublicOnly)),
        ("example.com", 8443, None),
        ("git.example.net", 8443, Some(Grant::AnyAddress)),
        ("git.example.net", 443, Some(Grant::PublicOnly)),
        ("intranet", 80, None),
        ("app.localhost", 80, None),
        ("192.31.196.7", 443, None),
    ] {
        assert_eq!(grant(&rules, host, port), expected, "{host}:{port}");
    }
}

#[test]
fn special_addresses_are_not_public_and_their_neighbours_are() {
    let special = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 168.63.129.16 169.254.169.254 172.16.0.0
        172.31.255.255 192.0.0.192 192.168.0.1 198.19.255.255 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 fd00:ec2::254
        fe80::1 ff02::1 2001::1 2001:db8::1 2002:a00:1::1 64:ff9b:1::1 3fff::1";
    let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0
        223.255.255.255 2001:200::1 2600::1";
    for (addresses, expected) in [(special, false), (public, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn rules_that_cannot_work_are_errors() {
    let pinning = |name: &str| Rules { resolve: [(name.into(), [127, 0, 0, 1].into())].into(), ..Rules::default() };
    for (rules, advice) in [
        (rules(Reach::Listed, &[]), "needs hosts"),
        (pinning("*.example.org"), "wildcard"),
        (pinning("192.0.2.7"), "pins names"),
        (Rules { publish_ports: vec![0], ..Rules::default() }, "publish_ports holds 0"),
        (Rules { host_ports: vec![53], ..Rules::default() }, "resolver"),
        (Rules { publish_ports: vec![3000], ..rules(Reach::Listed, &["localhost:3000"]) }, "a loop"),
        (Rules { publish_ports: vec![3000], ..rules(Reach::Listed, &["127.0.0.1:3000"]) }, "a loop"),
    ] {
        assert!(rules.validate().unwrap_err().to_string().contains(advice), "{advice}");
    }
    assert_eq!(pinning("Git.test.").pinned(&"git.test".parse().unwrap()), Some([127, 0, 0, 1].into()));
}

#[test]
fn a_header_template_places_the_token() {
    for (written, value) in [
        ("Authorization: Bearer {}", "Bearer T"),
        ("X-Key: {}", "T"),
        ("Authorization: Basic {base64:user:{}}", "Basic <user:T>"),
        ("Cookie: a={base64:{}:x}; b", "a=<T:x>; b"),
    ] {
        let template: HeaderTemplate = written.parse().unwrap();
        assert_eq!(template.value("T", |text| format!("<{text}>")), value);
        assert_eq!(template.to_string(), written);
    }
}

#[test]
fn a_bad_header_template_is_explained_and_not_quoted() {
    for (written, fault) in [
        ("Authorization: Bearer CANARY", "no {}"),
        ("Bearer {}", "name and a colon"),
        ("X-Key: {}\r\nCANARY: 1", "one line"),
        ("Host: {}", "steers"),
        ("X-Key: {} {}", "braces"),
        ("X-Key: {base64:{}", "braces"),
    ] {
        let error = written.parse::<HeaderTemplate>().unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains("CANARY"), "{written}: {error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_parses_is_shown_in_a_form_that_parses_the_same(text in ENTRY) {
        match text.parse::<HostPattern>() {
            Ok(pattern) => {
                let json = serde_json::to_string(&pattern).unwrap();
                prop_assert_eq!(serde_json::from_str::<HostPattern>(&json).unwrap(), pattern);
            }
            Err(error) => prop_assert!(error.to_string().contains(": ")),
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels_below_its_base(base in NAME, label in "[a-z]{1,3}") {
        let pattern: HostPattern = format!("*.{base}").parse().unwrap();
        let covers = |name: String| pattern.covers(&name.parse().unwrap());
        let found = [format!("{label}.{base}"), format!("{label}{base}"), format!("{base}.{label}"), base].map(covers);
        prop_assert_eq!(found, [true, false, false, false]);
    }

    #[test]
    fn a_wider_profile_never_grants_less(name in NAME, other in NAME, port in prop::sample::select(PORTS)) {
        let hosts = [&format!("{name}:8443"), &other, "*.test:443"];
        let grants = [Reach::None, Reach::Listed, Reach::Public].map(|reach| grant(&rules(reach, &hosts), &name, port));
        prop_assert!(grants[0].is_none() && grants.is_sorted());
    }

    #[test]
    fn the_entry_in_a_hint_allows_what_was_refused(name in NAME, port in 1_u16..) {
        let hint = rules(Reach::Listed, &["example.com"]).connect(&name.parse().unwrap(), port).unwrap_err().hint;
        let entry = hint.split_once("allow-host ").unwrap().1.split_once('`').unwrap().0;
        prop_assert!(grant(&rules(Reach::Listed, &[entry]), &name, port).is_some());
    }

    #[test]
    fn an_ipv4_address_is_judged_the_same_inside_ipv6(bits: u32) {
        let address = Ipv4Addr::from_bits(bits);
        let translated = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(bits));
        for wrapped in [address.to_ipv6_mapped(), translated] {
            prop_assert_eq!(is_public(IpAddr::V6(wrapped)), is_public(address.into()));
        }
    }

    #[test]
    fn no_spelling_of_an_address_is_a_name(bits: u32) {
        for text in [format!("{bits}"), format!("{bits:#X}"), format!("0{bits:o}"), format!("127.{}", bits >> 8)] {
            prop_assert!(text.parse::<Host>().is_err());
        }
    }
}
