//! Lists, pipelines and simple commands.

use std::borrow::Cow;

use super::parser::{Parsed, Parser};
use super::{Command, Event, Role, Scope, Span, joined};

/// Keywords that end a list, and so cannot start a command.
const CLOSERS: [&str; 10] = ["then", "else", "elif", "fi", "do", "done", "esac", "}", "in", "]]"];

/// Builtins whose arguments may be array assignments.
const DECLARERS: [&[u8]; 8] = [b"declare", b"local", b"export", b"readonly", b"typeset", b"alias", b"eval", b"let"];

pub(super) fn name_length(text: &[u8]) -> usize {
    match text.first() {
        Some(first) if first.is_ascii_digit() => 0,
        _ => text.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_').count(),
    }
}

impl Parser<'_> {
    /// The whole script. `complete` counts the events of the lines parsed so far.
    pub(super) fn lines(&mut self, complete: &mut usize) -> Parsed {
        loop {
            self.blanks();
            if self.eat_newline() {
                *complete = self.script.events.len();
                self.extglob = self.extglob_next_line;
            } else if self.peek().is_none() {
                return Ok(());
            } else if !self.statement()? && self.peek().is_some() {
                return self.unexpected();
            }
        }
    }

    /// Statements up to a closing token, which is left unread. Says whether there were any.
    pub(super) fn list(&mut self) -> Parsed<bool> {
        let mut any = false;
        loop {
            self.blank_lines();
            if matches!(self.peek(), None | Some(b')' | b';')) || self.sees_closer() {
                return Ok(any);
            }
            any = true;
            if !self.statement()? {
                return Ok(any);
            }
        }
    }

    fn sees_closer(&self) -> bool {
        matches!(self.peek(), Some(b't' | b'e' | b'f' | b'd' | b'}' | b'i' | b']'))
            && CLOSERS.iter().any(|keyword| self.sees_keyword(keyword))
    }

    /// Pipelines joined by `&&` and `||`. Says whether a separator follows.
    fn statement(&mut self) -> Parsed<bool> {
        let mark = self.emit(Event::Mark);
        self.pipeline()?;
        loop {
            if self.eat("&&") {
                self.blank_lines();
                self.perhaps(Self::pipeline)?;
            } else if self.eat("||") {
                self.blank_lines();
                let fallback = self.emit(Event::Mark);
                self.perhaps(Self::pipeline)?;
                self.enclose(fallback, Scope::Branch);
            } else {
                break;
            }
        }
        if self.eat("&") {
            self.enclose(mark, Scope::Subshell);
            return Ok(true);
        }
        Ok(self.peek() == Some(b'\n') || (!self.sees(";;") && !self.sees(";&") && self.eat(";")))
    }

    fn pipeline(&mut self) -> Parsed {
        if self.pipeline_prefix() && matches!(self.peek(), None | Some(b'\n' | b';' | b')')) {
            return Ok(());
        }
        let mut writer = None;
        let mut piped = false;
        loop {
            let mark = self.emit(Event::Mark);
            let simple = self.command()?;
            if let (Some(writer), Some(reader)) = (writer, simple) {
                self.connect(writer, reader);
            }
            self.blanks();
            let more = !self.sees("||") && (self.eat("|&") || self.eat("|"));
            if piped || more {
                self.enclose(mark, Scope::Subshell);
            }
            if !more {
                return Ok(());
            }
            (writer, piped) = (simple, true);
            self.blank_lines();
        }
    }

    /// Skips `!` and `time`, and says whether there was either.
    fn pipeline_prefix(&mut self) -> bool {
        let start = self.at;
        loop {
            if self.eat_keyword("time") {
                for option in ["-p", "--"] {
                    self.blanks();
                    self.eat_keyword(option);
                }
            } else if !self.eat_keyword("!") {
                return self.at > start;
            }
            self.blanks();
        }
    }

    fn connect(&mut self, writer: usize, reader: usize) {
        if let Event::Command(command) = &mut self.script.events[writer] {
            command.piped_out = true;
        }
        if let Event::Command(command) = &mut self.script.events[reader] {
            command.piped_in = true;
        }
    }

    /// Any command. Gives the index of its event if it is a simple one.
    pub(super) fn command(&mut self) -> Parsed<Option<usize>> {
        if self.compound()? || self.keyword_function()? || self.coproc()? {
            return Ok(None);
        }
        if self.sees_closer() || self.sees_keyword("!") {
            return self.unexpected();
        }
        self.simple_command()
    }

    pub(super) fn simple_command(&mut self) -> Parsed<Option<usize>> {
        let (start, first_item) = (self.at, self.open_items.len());
        let mut end = start;
        let mut name: Option<Cow<[u8]>> = None;
        loop {
            if self.redirect()? {
                // A redirection may stand anywhere.
            } else if self.sees_word() {
                let (word_start, first_part) = (self.at, self.open_parts.len());
                let assigns = match name.as_deref() {
                    None => self.assignment_or_word(true)?,
                    Some(name) if DECLARERS.contains(&name) => self.assignment_or_word(false)?,
                    Some(_) => self.word().map(|()| false)?,
                };
                if assigns && name.is_none() {
                    self.item(Role::Assignment, first_part, false);
                } else {
                    self.item(Role::Word, first_part, false);
                    name.get_or_insert_with(|| joined(&self.source[word_start..self.at]));
                }
            } else {
                break;
            }
            end = self.at;
            self.blanks();
        }
        let count = self.open_items.len() - first_item;
        if count == 1 && name.is_some() && self.peek() == Some(b'(') {
            self.open_items.pop();
            return self.function(Span::new(start, end)).map(|()| None);
        }
        if count == 0 {
            return self.unexpected();
        }
        match name.as_deref() {
            Some(b"shopt") => self.note_shopt(start, end),
            Some(b"cd" | b"pushd") => self.script.changes_directory = true,
            _ => {}
        }
        Ok(Some(self.close_command(Span::new(start, end), first_item)))
    }

    fn note_shopt(&mut self, start: usize, end: usize) {
        let text = joined(&self.source[start..end]);
        let words = || text.split(|b| b" \t'\"".contains(b));
        if words().any(|word| word == b"extglob") {
            self.extglob_next_line |= words().any(|w| w.starts_with(b"-") && w.contains(&b's'));
        }
    }

    pub(super) fn close_command(&mut self, text: Span, first_item: usize) -> usize {
        let start = self.script.items.len();
        self.script.items.extend(self.open_items.drain(first_item..));
        let items = Span::new(start, self.script.items.len());
        self.emit(Event::Command(Command { text, items, piped_in: false, piped_out: false }))
    }
}
