//! Operators, keywords, names, blanks and comments.

use std::borrow::Cow;

use super::parser::Parser;

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

/// `text` with its continued lines joined.
pub(crate) fn joined(mut text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let mut out = Vec::with_capacity(text.len());
    while let Some(piece) = text.split_off(..if matches!(text, [b'\\', _, ..]) { 2 } else { 1 }) {
        if piece != b"\\\n" {
            out.extend(piece);
        }
    }
    out.into()
}

impl<'a> Parser<'a> {
    pub(super) fn peek(&self) -> Option<u8> {
        self.source.get(self.at).copied()
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.source[self.at..]
    }

    /// The first offset from `at` that does not continue a line, which may happen inside any token.
    pub(super) fn past_continuations(&self, mut at: usize) -> usize {
        while self.source[at..].starts_with(b"\\\n") {
            at += 2;
        }
        at
    }

    /// Where the run of `wanted` bytes at `at` ends.
    pub(super) fn end_of_run(&self, mut at: usize, wanted: impl Fn(&u8) -> bool) -> usize {
        while self.source.get(at).is_some_and(&wanted) {
            at = self.past_continuations(at + 1);
        }
        at
    }

    /// Where the variable's name at `at` ends. That is `at` if there is none.
    pub(super) fn end_of_name(&self, at: usize) -> usize {
        match self.source.get(at) {
            Some(b'0'..=b'9') => at,
            _ => self.end_of_run(at, |&byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        }
    }

    /// Where `token` ends, if it stands at `at`.
    pub(super) fn end_of(&self, at: usize, token: &str) -> Option<usize> {
        let step = |at, byte| (self.source.get(at) == Some(&byte)).then(|| self.past_continuations(at + 1));
        token.bytes().try_fold(at, step)
    }

    pub(super) fn sees(&self, token: &str) -> bool {
        self.end_of(self.at, token).is_some()
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.end_of(self.at, token).map(|end| self.at = end).is_some()
    }

    pub(super) fn sees_keyword(&self, keyword: &str) -> bool {
        self.end_of(self.at, keyword).is_some_and(|end| self.source.get(end).is_none_or(|&b| ends_word(b)))
    }

    pub(super) fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.sees_keyword(keyword) && self.eat(keyword)
    }

    /// Skips blanks, continued lines and a comment, but not the newline after them.
    pub(super) fn blanks(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'#', ..] => self.at = self.line_end(self.at),
                _ => return,
            }
        }
    }

    pub(super) fn line_end(&self, from: usize) -> usize {
        let length = self.source[from..].iter().position(|&b| b == b'\n');
        length.map_or(self.source.len(), |length| from + length)
    }

    /// Takes a newline, with the here-documents that follow it.
    pub(super) fn eat_newline(&mut self) -> bool {
        let found = self.peek() == Some(b'\n');
        if found {
            self.at += 1;
            self.heredoc_bodies();
        }
        found
    }

    pub(super) fn blank_lines(&mut self) {
        self.blanks();
        while self.eat_newline() {
            self.blanks();
        }
    }
}
