use super::*;

#[test]
fn no_secret_is_shown() {
    for text in SECRETS {
        let view = redact(text.as_bytes());
        assert!(!lossy(&view).contains("ARY"), "{}", lossy(&view));
        assert_eq!(parse(&view).unwrap().len(), parse(text.as_bytes()).unwrap().len());
    }
}

#[test]
fn addresses_still_lead_to_the_same_place() {
    for (real, shown) in [
        ("https://me:pw@example.com:8443/a@b", "https://example.com:8443/a@b"),
        ("ssh://me:pw@example.com/a", "ssh://me@example.com/a"),
    ] {
        let config = |url| format!("[remote \"a\"]\n\turl = {url} # main\n");
        assert_eq!(lossy(&redact(config(real).as_bytes())), config(shown));
    }
}

#[test]
fn what_only_resembles_a_secret_is_left_alone() {
    let text = "# a note\n[remote \"token\"]\nurl = git@secret.test:token/a.git\n\
        url = ssh://git@example.com/a\nurl = https://example.com:8443/@scope/a\n\
        url = https://[2001:db8::1]/a@b\n[user]\nemail = me@example.com\n\
        [http]\nsslCertPasswordProtected = true\n[alias]\nup = !up --token=$TOKEN\n";
    assert_eq!(lossy(&redact(text.as_bytes())), text);
}

#[test]
fn text_that_does_not_parse_is_hidden_and_cannot_be_edited() {
    let real = b"[a]\nb = \"CANARY\n";
    let view = redact(real);
    assert!(lossy(&view).contains("does not parse") && !lossy(&view).contains("CANARY"));
    assert_eq!(parse(&view), Ok(Vec::new()));
    assert_eq!(apply(real, &view).unwrap(), real);
    assert!(matches!(apply(real, b"[user]name=a"), Err(Error::Syntax { line: 2, .. })));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn secrets_stay_hidden_and_survive_an_edit(
        pieces in prop::collection::vec(select(SECRETS), 0..8),
    ) {
        let (real, edit) = (pieces.concat(), "[user]\n\tname = Agent\n");
        let view = lossy(&redact(real.as_bytes()));
        prop_assert!(!view.contains("ARY"));
        let applied = apply(real.as_bytes(), (view + edit).as_bytes()).unwrap();
        prop_assert_eq!(lossy(&applied), real + edit);
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn any_view_parses_and_maps_back_to_its_text(real in soup()) {
        let view = redact(&real);
        prop_assert!(parse(&view).is_ok());
        prop_assert_eq!(&apply(&real, &view).unwrap(), &real);
        if parse(&real).is_ok() && !real.starts_with(b"\xef") {
            let edited = |text: &[u8]| [b"\n", text].concat();
            prop_assert_eq!(apply(&real, &edited(&view)).unwrap(), edited(&real));
        }
    }
}
