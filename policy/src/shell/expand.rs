//! Turns a word into the arguments that it plainly stands for.

use std::borrow::Cow;
use std::cell::Cell;

use super::command::name_length;
use super::{Part, PartKind, UNKNOWN, joined};
use crate::braces;

/// One argument of a command. Each stretch of it that is not known is one [`UNKNOWN`] byte.
#[derive(Clone, Debug)]
pub(crate) struct Arg<'a> {
    pub(crate) text: Cow<'a, [u8]>,
    /// The shell matches it against file names.
    pub(crate) glob: bool,
}

impl<'a> Arg<'a> {
    pub(crate) fn literal(text: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { text: text.into(), glob: false }
    }

    pub(crate) fn unknown() -> Self {
        Self::literal(&[UNKNOWN])
    }

    pub(crate) fn has_unknown(&self) -> bool {
        self.text.contains(&UNKNOWN)
    }
}

/// The values that a word can draw on.
#[derive(Clone, Copy)]
pub(crate) struct Expander<'a, 'v> {
    pub(crate) source: &'a [u8],
    pub(crate) home: &'v [u8],
    pub(crate) cwd: &'v [u8],
    /// How many more bytes braces and variables may make. Past that, they are unknown.
    pub(crate) allowance: &'v Cell<usize>,
}

impl<'a> Expander<'a, '_> {
    /// Expands braces too.
    pub(crate) fn fields(&self, parts: &[Part], out: &mut Vec<Arg<'a>>) {
        if !self.has_bare(parts, b"{") || !self.has_bare(parts, b",") {
            return out.push(self.single(parts));
        }
        let word = self.escaped(parts);
        let mut allowance = self.allowance.get();
        let words = braces::expand(&word, &mut allowance);
        self.allowance.set(allowance);
        match words {
            Some(words) => {
                out.extend(words.iter().filter(|w| !w.is_empty()).map(|w| self.finish(w)));
            }
            None => out.push(Arg::unknown()),
        }
    }

    /// Expands a word that stays one word.
    pub(crate) fn single(&self, parts: &[Part]) -> Arg<'a> {
        match parts {
            [Part { kind: PartKind::Quoted, text }] => Arg::literal(text.of(self.source)),
            [Part { kind: PartKind::Bare, text }] if !self.has_bare(parts, b"~") => {
                Arg { text: text.of(self.source).into(), glob: self.has_bare(parts, b"*?[") }
            }
            _ if self.has_bare(parts, b"~") => self.finish(&self.escaped(parts)),
            _ => {
                let mut text = Vec::with_capacity(64);
                parts.iter().for_each(|part| text.extend_from_slice(&self.value(part)));
                Arg { text: text.into(), glob: self.has_bare(parts, b"*?[") }
            }
        }
    }

    fn has_bare(&self, parts: &[Part], bytes: &[u8]) -> bool {
        let mut bare = parts.iter().filter(|part| part.kind == PartKind::Bare);
        bare.any(|part| bytes.iter().any(|byte| part.text.of(self.source).contains(byte)))
    }

    fn afford<'t>(&self, value: &'t [u8]) -> &'t [u8] {
        let left = self.allowance.get().checked_sub(value.len());
        self.allowance.set(left.unwrap_or(0));
        if left.is_some() { value } else { &[UNKNOWN] }
    }

    fn value(&self, part: &Part) -> Cow<'_, [u8]> {
        let text = part.text.of(self.source);
        let value: &[u8] = match (part.kind, text) {
            (PartKind::Bare | PartKind::Quoted, _) => text,
            (PartKind::AnsiC, _) => return decode_escapes(text).into(),
            (PartKind::Variable, _) => {
                let text = joined(&text[1..]);
                let name = text.strip_prefix(b"{").unwrap_or(&text);
                match &name[..name_length(name)] {
                    b"HOME" => self.afford(self.home),
                    b"PWD" => self.afford(self.cwd),
                    _ => &[UNKNOWN],
                }
            }
            (PartKind::Unknown, b"$(pwd)" | b"`pwd`") => self.afford(self.cwd),
            (PartKind::Unknown, _) => &[UNKNOWN],
        };
        value.into()
    }

    /// The word with a backslash before each byte that was quoted.
    fn escaped(&self, parts: &[Part]) -> Vec<u8> {
        let mut text = Vec::new();
        for part in parts {
            match part.kind {
                PartKind::Bare => text.extend(part.text.of(self.source)),
                _ => text.extend(self.value(part).iter().flat_map(|&byte| [b'\\', byte])),
            }
        }
        text
    }

    /// Expands the tilde of an escaped word, and removes the backslashes.
    fn finish(&self, word: &[u8]) -> Arg<'a> {
        let name = name_length(word);
        let value = if name > 0 && word.get(name) == Some(&b'=') { name + 1 } else { 0 };
        let (mut text, mut rest) = (word[..value].to_vec(), &word[value..]);
        let prefix = rest.split(|&b| b == b'/').next().unwrap_or(rest);
        if let [b'~', user @ ..] = prefix
            && !user.contains(&b'\\')
        {
            rest = &rest[prefix.len()..];
            match user {
                b"" => text.extend(self.afford(self.home)),
                b"+" => text.extend(self.afford(self.cwd)),
                b"root" => text.extend(b"/root"),
                // `~*` and `~$x` name no user, and nothing here can tell whether `~draft` does.
                _ if name_length(user) == 0 || rest.is_empty() => text.push(UNKNOWN),
                _ => text.extend([b"/home/", user].concat()),
            }
        }
        let mut glob = false;
        let mut bytes = rest.iter().copied();
        while let Some(byte) = bytes.next() {
            glob |= matches!(byte, b'*' | b'?' | b'[');
            text.extend(if byte == b'\\' { bytes.next() } else { Some(byte) });
        }
        Arg { text: text.into(), glob }
    }
}

/// Decodes the backslash escapes of `$'...'` and `printf`. A NUL ends the text, as in bash.
pub(crate) fn decode_escapes(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        let (b'\\', [code, after @ ..]) = (first, rest) else {
            out.push(*first);
            text = rest;
            continue;
        };
        let (digits, radix, most) = match code {
            b'0'..=b'7' => (rest, 8, 3),
            b'x' => (after, 16, 2),
            b'u' => (after, 16, 4),
            b'U' => (after, 16, 8),
            _ => (after, 16, 0),
        };
        let values = digits.iter().take(most).map_while(|&b| char::from(b).to_digit(radix));
        let (count, number) = values.fold((0, 0), |(n, sum), digit| (n + 1, sum * radix + digit));
        text = &digits[count..];
        if count == 0 {
            match b"abeEfnrtv\\'\"?".iter().position(|letter| letter == code) {
                Some(index) => out.push(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[index]),
                // It starts a control character, or ends the output.
                None if *code == b'c' => out.push(UNKNOWN),
                None => out.extend([b'\\', *code]),
            }
        } else if number > 0 && matches!(code, b'u' | b'U') {
            let letter = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend(letter.encode_utf8(&mut [0; 4]).bytes());
        } else if number as u8 == 0 {
            break;
        } else {
            out.push(number as u8);
        }
    }
    out
}

/// The script that the text between backticks stands for.
pub(crate) fn unescape_backticks(text: &[u8], in_double_quotes: bool) -> Vec<u8> {
    let is_escaped = |byte: &&u8| b"$`\\".contains(byte) || (in_double_quotes && **byte == b'"');
    let (text, mut out) = (joined(text), Vec::with_capacity(text.len()));
    let mut bytes = text.iter().peekable();
    while let Some(byte) = bytes.next() {
        out.push(*bytes.next_if(|next| *byte == b'\\' && is_escaped(next)).unwrap_or(byte));
    }
    out
}
