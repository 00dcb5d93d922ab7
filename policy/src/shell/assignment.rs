//! Assignments, with their subscripts and arrays.

use super::PartKind;
use super::parser::{Parsed, Parser};
use super::word::Within;

impl Parser<'_> {
    /// Reads a word, and says whether it is an assignment. Before the command's name, a subscript
    /// may hold blanks.
    pub(super) fn assignment_or_word(&mut self, leads: bool) -> Parsed<bool> {
        let (start, end) = (self.at, self.end_of_name(self.at));
        let subscript = leads && self.source.get(end) == Some(&b'[');
        if end == start || !(subscript || self.end_of(end, "=").or_else(|| self.end_of(end, "+=")).is_some()) {
            return self.word().map(|()| false);
        }
        self.at = end;
        if subscript {
            self.opaque_group("[", "]", Within::Arithmetic)?;
            self.at = self.past_continuations(self.at);
        }
        let assigns = self.eat("=") || self.eat("+=");
        if !subscript {
            self.continued_part(start);
        }
        if assigns && self.peek() == Some(b'(') {
            self.nested(Self::array)?;
        }
        self.word().map(|()| assigns)
    }

    /// Adds the bare text from `start` to here, in which each backslash continues a line.
    fn continued_part(&mut self, mut start: usize) {
        while start < self.at {
            let length = self.source[start..self.at].iter().take_while(|&&byte| byte != b'\\').count();
            self.part(PartKind::Bare, start, start + length);
            start = self.past_continuations(start + length);
        }
    }

    fn array(&mut self) -> Parsed {
        let start = self.at;
        self.at += 1;
        loop {
            self.blank_lines();
            if self.eat(")") {
                self.part(PartKind::Unknown, start, self.at);
                return Ok(());
            }
            if !self.sees_word() {
                return self.unclosed(start, "(", ")");
            }
            let first_part = self.open_parts.len();
            if self.peek() == Some(b'[') {
                self.opaque_group("[", "]", Within::Arithmetic)?;
            }
            self.word()?;
            self.drop_word(first_part);
        }
    }
}
