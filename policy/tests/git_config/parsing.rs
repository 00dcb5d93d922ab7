use super::*;

fn assert_agrees_with_git(text: &[u8]) {
    for scratch in Scratch::for_each_git() {
        let mut both = [parse(text).ok(), scratch.list(text)];
        // Versions of git differ over unquoted tabs and carriage returns inside a value.
        if scratch.list(b"k=a\tb").unwrap() == entries("k=a b") {
            let values = both.iter_mut().flatten().flatten().flat_map(|e| &mut e.value);
            let blanks = values.flatten().filter(|byte| b"\t\r".contains(byte));
            blanks.for_each(|byte| *byte = b' ');
        }
        assert_eq!(both[0], both[1], "{}", text.escape_ascii());
    }
}

#[test]
fn odd_corners_read_as_git_reads_them() {
    let texts: &[&[u8]] = &[
        b"",
        b"\xef\xbb\xbf[a]\r\nb=c\r\nd\r\n",
        b"\xef\xbb[a]",
        b"bare = 1",
        b"[A.B]C=1\n[A \"B\"]C\n[a.B \"C.d\"]e=\n[ \"x\"]y\n[a \"\"]b\n[.]c",
        b"[]",
        b"[a ]",
        b"[a \"b\" ]",
        b"[a\n\"b\"]",
        b"[a \"b\\\nc\"]",
        b"[a][b] c = d [e]",
        b"[a]b # comment",
        b"[a]b\r= c",
        b"[a]b = c \\\n  d \"\" # e \\\nf",
        b"[a]b = \"\" c \\",
        b"[a]b = \"c\\",
        b"[a]b = \\x",
        b"[a]b_c = 1",
        b"[a]1b = 1",
    ];
    texts.iter().for_each(|text| assert_agrees_with_git(text));
    assert_agrees_with_git(SECRETS.concat().as_bytes());
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_text_reads_as_git_reads_it(text in soup()) {
        assert_agrees_with_git(&text);
    }
}

#[test]
fn quoted_values_come_back_exactly() {
    let pairs = FRAGMENTS.iter().flat_map(|a| FRAGMENTS.iter().map(|b| [*a, *b].concat()));
    let values: Vec<_> = pairs.chain([Vec::new()]).collect();
    let line = |value: &Vec<u8>| [b"[a] b = ", &quote(value)[..], b"\n"].concat();
    let text: Vec<u8> = values.iter().flat_map(line).collect();
    let expected: Vec<_> = values.iter().map(|v| Entry::new(b"a.b", Some(v))).collect();
    assert_eq!(parse(&text).unwrap(), expected);
    for scratch in Scratch::for_each_git() {
        assert_eq!(scratch.list(&text).unwrap(), expected);
    }
}

#[test]
fn an_error_names_the_line() {
    let message = |text: &[u8]| parse(text).unwrap_err().to_string();
    assert_eq!(message(b"[a]\n\nb = \"c\n"), "line 3 of the git config has an unclosed quote");
    assert_eq!(message(b"[a]\n#\0"), "line 2 of the git config has a NUL byte");
}

#[test]
fn the_text_and_its_keys_are_capped() {
    assert_eq!(parse(&vec![b'\n'; MAX_BYTES]), Ok(Vec::new()));
    assert_eq!(parse(&vec![b'\n'; MAX_BYTES + 1]), Err(Error::TooLarge));
    let text = format!("[{}]{}", "a".repeat(100_000), "b\n".repeat(200));
    assert_eq!(parse(text.as_bytes()), Err(Error::TooLarge));
}
