//! The parser's state, its entry points, and the reading of blanks, comments and keywords.

use std::collections::HashSet;

use super::redirect::PendingHeredoc;
use super::{Event, Fault, FaultKind, Item, Part, PartKind, Role, Scope, Script, Span};
use crate::MAX_NESTING;

pub(super) type Parsed<T = ()> = Result<T, Fault>;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// How deeply the source is itself nested.
    pub(crate) depth: usize,
    /// How many bytes may be read twice.
    pub(crate) budget: usize,
    pub(crate) extglob: bool,
}

pub(super) struct Parser<'a> {
    pub(super) source: &'a [u8],
    pub(super) at: usize,
    pub(super) script: Script,
    /// The parts of unfinished words, innermost last.
    pub(super) open_parts: Vec<Part>,
    /// The items of unfinished commands, innermost last.
    pub(super) open_items: Vec<Item>,
    /// Here-documents whose bodies start after the next newline.
    pub(super) pending: Vec<PendingHeredoc>,
    /// Offsets of each `((` that is known to open two subshells.
    pub(super) subshell_pairs: HashSet<usize>,
    pub(super) in_substitution: bool,
    pub(super) extglob: bool,
    /// bash parses a whole line before it runs it, so `shopt` takes effect on the next.
    pub(super) extglob_next_line: bool,
    pub(super) budget: usize,
    depth: usize,
}

pub(crate) fn parse(source: &[u8], options: Options) -> Script {
    let mut parser = Parser::new(source, options);
    let mut complete = 0;
    if let Err(fault) = parser.lines(&mut complete) {
        parser.script.events.truncate(complete);
        parser.script.fault = Some(fault);
    }
    parser.script
}

/// Parses the body of a here-document that expands. The span is that of its parts.
pub(crate) fn parse_heredoc(body: &[u8], options: Options) -> (Script, Span) {
    let mut parser = Parser::new(body, options);
    let mut complete = 0;
    if let Err(fault) = parser.heredoc_text(&mut complete) {
        parser.script.events.truncate(complete);
        parser.script.fault = Some(fault);
        parser.open_parts.clear();
    }
    let parts = parser.close_word(0);
    (parser.script, parts)
}

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

impl<'a> Parser<'a> {
    fn new(source: &'a [u8], options: Options) -> Self {
        Self {
            source,
            at: 0,
            script: Script {
                events: Vec::with_capacity(16),
                items: Vec::with_capacity(16),
                parts: Vec::with_capacity(16),
                ..Script::default()
            },
            open_parts: Vec::new(),
            open_items: Vec::with_capacity(16),
            pending: Vec::new(),
            subshell_pairs: HashSet::new(),
            in_substitution: false,
            extglob: options.extglob,
            extglob_next_line: options.extglob,
            budget: options.budget,
            depth: options.depth,
        }
    }

    pub(super) fn peek(&self) -> Option<u8> {
        self.peek_at(0)
    }

    pub(super) fn peek_at(&self, ahead: usize) -> Option<u8> {
        self.source.get(self.at + ahead).copied()
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.source[self.at..]
    }

    /// Where `token` ends, if it comes next. A line may be continued in the middle of it.
    fn end_of(&self, token: &str) -> Option<usize> {
        let mut at = self.at;
        for byte in token.bytes() {
            if self.source.get(at) != Some(&byte) {
                return None;
            }
            at += 1;
            while self.source[at..].starts_with(b"\\\n") {
                at += 2;
            }
        }
        Some(at)
    }

    pub(super) fn sees(&self, token: &str) -> bool {
        self.end_of(token).is_some()
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.end_of(token).map(|end| self.at = end).is_some()
    }

    pub(super) fn sees_keyword(&self, keyword: &str) -> bool {
        self.end_of(keyword).is_some_and(|end| self.source.get(end).is_none_or(|&b| ends_word(b)))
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

    pub(super) fn unexpected<T>(&self) -> Parsed<T> {
        Err(Fault::new(FaultKind::Unexpected, self.at))
    }

    /// The fault for a construct that began at `start` and does not go on with `close`.
    pub(super) fn unclosed<T>(&self, start: usize, open: &'static str, close: &'static str) -> Parsed<T> {
        match self.peek() {
            None => Err(Fault::new(FaultKind::Unclosed(open, close), start)),
            Some(_) => self.unexpected(),
        }
    }

    /// Every cycle of the grammar passes through here, which bounds the stack.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            return Err(Fault::new(FaultKind::TooDeep, self.at));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub(super) fn emit(&mut self, event: Event) -> usize {
        self.script.events.push(event);
        self.script.events.len() - 1
    }

    /// Puts everything from the `Mark` at `mark` onwards in a scope.
    pub(super) fn enclose(&mut self, mark: usize, scope: Scope) {
        self.script.events[mark] = Event::Enter(scope);
        self.emit(Event::Leave);
    }

    pub(super) fn part(&mut self, kind: PartKind, start: usize, end: usize) {
        self.open_parts.push(Part { kind, text: Span::new(start, end) });
    }

    /// Files the open parts from `first` onwards as one word.
    pub(super) fn close_word(&mut self, first: usize) -> Span {
        let start = self.script.parts.len();
        self.script.parts.extend(self.open_parts.drain(first..));
        Span::new(start, self.script.parts.len())
    }

    pub(super) fn item(&mut self, role: Role, first_part: usize) {
        let parts = self.close_word(first_part);
        self.open_items.push(Item { role, parts });
    }
}
