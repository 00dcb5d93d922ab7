//! Redirections and here-documents.

use std::borrow::Cow;

use super::parser::{Parsed, Parser};
use super::{Heredoc, PartKind, Role, Span, expand, joined};

/// Longer operators come before their prefixes.
const OPERATORS: [(&str, Role); 10] = [
    ("<<<", Role::HereString),
    ("<>", Role::ReadWrite),
    ("<&", Role::Descriptor),
    ("<", Role::Read),
    (">>", Role::Write),
    (">|", Role::Write),
    (">&", Role::Write),
    (">", Role::Write),
    ("&>>", Role::Write),
    ("&>", Role::Write),
];

pub(super) struct PendingHeredoc {
    index: usize,
    delimiter: Vec<u8>,
}

impl Parser<'_> {
    /// Where the operator starts, after any `2` or `{fd}`, if a redirection starts here.
    fn redirect_operator(&self) -> Option<usize> {
        let at = match self.peek()? {
            b'<' | b'>' => self.at,
            b'&' => return self.sees("&>").then_some(self.at),
            b'0'..=b'9' => self.end_of_run(self.at, u8::is_ascii_digit),
            b'{' => {
                let name = self.end_of(self.at, "{")?;
                self.end_of(Some(self.end_of_name(name)).filter(|&end| end > name)?, "}")?
            }
            _ => return None,
        };
        let after = self.end_of(at, "<").or_else(|| self.end_of(at, ">"))?;
        (self.source.get(after) != Some(&b'(')).then_some(at)
    }

    /// Reads a redirection, if one starts here.
    pub(super) fn redirect(&mut self) -> Parsed<bool> {
        let Some(at) = self.redirect_operator() else {
            return Ok(false);
        };
        let is_input = self.source[at] == b'<' && matches!(&*joined(&self.source[self.at..at]), b"" | b"0");
        self.at = at;
        if !self.sees("<<<") && self.eat("<<") {
            return self.heredoc(is_input).map(|()| true);
        }
        let Some(&(operator, mut role)) = OPERATORS.iter().find(|(text, _)| self.eat(text)) else {
            return self.unexpected();
        };
        self.blanks();
        let duplicates = operator.ends_with('&');
        let first_part = self.open_parts.len();
        // The dash that closes a descriptor is a word of its own.
        if duplicates && self.eat("-") {
            self.item(Role::Descriptor, first_part, is_input);
            return Ok(true);
        }
        if !self.sees_word() || (!duplicates && self.redirect_operator().is_some()) {
            return self.unexpected();
        }
        if duplicates && matches!(self.peek(), Some(b'0'..=b'9')) {
            role = Role::Descriptor;
        }
        self.word()?;
        self.item(role, first_part, is_input);
        Ok(true)
    }

    fn heredoc(&mut self, is_input: bool) -> Parsed {
        let strips_tabs = self.eat("-");
        self.blanks();
        if !self.sees_word() {
            return self.unexpected();
        }
        let (first_part, events) = (self.open_parts.len(), self.script.events.len());
        self.word()?;
        // A delimiter loses its quotes, and nothing in it is expanded.
        self.script.events.truncate(events);
        let mut delimiter = Vec::new();
        let mut expands = true;
        for part in self.open_parts.drain(first_part..) {
            let text = part.text.of(self.source);
            expands &= !matches!(part.kind, PartKind::Quoted | PartKind::AnsiC);
            match part.kind {
                PartKind::AnsiC => delimiter.extend(expand::decode_escapes(text)),
                PartKind::Quoted => delimiter.extend(text),
                _ => delimiter.extend(&*joined(text)),
            }
        }
        let index = self.script.heredocs.len();
        self.script.heredocs.push(Heredoc { body: Span::default(), expands, strips_tabs });
        self.pending.push(PendingHeredoc { index, delimiter });
        self.item(Role::Heredoc(index as u32), first_part, is_input);
        Ok(())
    }

    pub(super) fn heredoc_bodies(&mut self) {
        for pending in std::mem::take(&mut self.pending) {
            let start = self.at;
            let end = self.skip_heredoc(&pending);
            self.script.heredocs[pending.index].body = Span::new(start, end);
            // After `EOF)`, the rest of the line is commands again.
            if self.source[self.at - 1] != b'\n' {
                break;
            }
        }
    }

    /// Moves past the delimiter, and gives the end of the body. As in bash, the end of the script
    /// ends a body too.
    fn skip_heredoc(&mut self, pending: &PendingHeredoc) -> usize {
        let Heredoc { expands, strips_tabs, .. } = self.script.heredocs[pending.index];
        let is_continued = |line: &[u8]| expands && line.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1;
        while self.at < self.source.len() {
            let (start, mut end) = (self.at, self.line_end(self.at));
            while end < self.source.len() && is_continued(&self.source[start..end]) {
                end = self.line_end(end + 1);
            }
            self.at = self.source.len().min(end + 1);
            let written = &self.source[start..end];
            let line = if expands { joined(written) } else { written.into() };
            let tabs = line.iter().take_while(|&&byte| strips_tabs && byte == b'\t').count();
            match line[tabs..].strip_prefix(pending.delimiter.as_slice()) {
                _ if *line == *pending.delimiter => return start,
                Some([]) => return start,
                // bash lets `EOF)` end both the here-document and the substitution around it.
                Some(tail) if self.in_substitution && tail.contains(&b')') && written.ends_with(tail) => {
                    self.at = end - tail.len();
                    return start;
                }
                _ => {}
            }
        }
        self.at
    }
}

impl Heredoc {
    /// The body as bash has it before it expands anything.
    pub(crate) fn text(self, source: &[u8]) -> Cow<'_, [u8]> {
        let body = self.body.of(source);
        let body = if self.expands { joined(body) } else { body.into() };
        if !self.strips_tabs {
            return body;
        }
        let lines = body.split_inclusive(|&byte| byte == b'\n');
        lines.flat_map(|line| line.iter().skip_while(|&&byte| byte == b'\t')).copied().collect()
    }
}
