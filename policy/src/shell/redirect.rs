//! Redirections and here-documents.

use super::command::name_length;
use super::parser::{Parsed, Parser};
use super::{Heredoc, PartKind, Role, Span, expand};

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
    strips_tabs: bool,
}

impl Parser<'_> {
    /// The length of the `2` or `{fd}` before an operator, if a redirection starts here.
    fn redirect_prefix(&self) -> Option<usize> {
        let rest = self.rest();
        let length = match rest.first()? {
            b'<' | b'>' => 0,
            b'&' => return rest.starts_with(b"&>").then_some(0),
            b'0'..=b'9' => rest.iter().take_while(|b| b.is_ascii_digit()).count(),
            b'{' => match name_length(&rest[1..]) {
                name if name > 0 && rest.get(name + 1) == Some(&b'}') => name + 2,
                _ => return None,
            },
            _ => return None,
        };
        match rest[length..] {
            [b'<' | b'>', b'(', ..] => None,
            [b'<' | b'>', ..] => Some(length),
            _ => None,
        }
    }

    /// Reads a redirection, if one starts here.
    pub(super) fn redirect(&mut self) -> Parsed<bool> {
        let Some(prefix) = self.redirect_prefix() else {
            return Ok(false);
        };
        self.at += prefix;
        if !self.sees("<<<") && self.eat("<<") {
            return self.heredoc().map(|()| true);
        }
        let Some(&(operator, mut role)) = OPERATORS.iter().find(|(text, _)| self.eat(text)) else {
            return self.unexpected();
        };
        self.blanks();
        let duplicates = operator.ends_with('&');
        if !self.sees_word() || (!duplicates && self.redirect_prefix().is_some()) {
            return self.unexpected();
        }
        if duplicates && matches!(self.peek(), Some(b'0'..=b'9' | b'-')) {
            role = Role::Descriptor;
        }
        let first_part = self.open_parts.len();
        self.word()?;
        self.item(role, first_part);
        Ok(true)
    }

    fn heredoc(&mut self) -> Parsed {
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
            let (text, range) = (part.text.of(self.source), part.text.range());
            expands &= !matches!(part.kind, PartKind::Quoted | PartKind::AnsiC);
            match part.kind {
                PartKind::AnsiC => delimiter.extend(expand::decode_escapes(text)),
                PartKind::Variable if self.source[range.start - 1] == b'{' => {
                    delimiter.extend([b"${", text, b"}"].concat());
                }
                PartKind::Variable => delimiter.extend([b"$", text].concat()),
                _ => delimiter.extend(text),
            }
        }
        let index = self.script.heredocs.len();
        self.script.heredocs.push(Heredoc { body: Span::default(), expands });
        self.pending.push(PendingHeredoc { index, delimiter, strips_tabs });
        self.item(Role::Heredoc(index as u32), first_part);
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
        let expands = self.script.heredocs[pending.index].expands;
        let mut continued = false;
        while self.at < self.source.len() {
            let (start, end) = (self.at, self.line_end(self.at));
            let mut line = &self.source[start..end];
            while pending.strips_tabs && line.starts_with(b"\t") {
                line = &line[1..];
            }
            self.at = self.source.len().min(end + 1);
            match line.strip_prefix(pending.delimiter.as_slice()) {
                _ if continued => {}
                Some([]) => return start,
                // bash lets `EOF)` end both the here-document and the substitution around it.
                Some(tail) if self.in_substitution && tail.contains(&b')') => {
                    self.at = end - tail.len();
                    return start;
                }
                _ => {}
            }
            continued = expands && line.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1;
        }
        self.at
    }
}
