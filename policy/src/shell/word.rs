//! Words: quoting, and every kind of substitution.

use super::command::name_length;
use super::parser::{Parsed, Parser, ends_word};
use super::{Event, PartKind, Scope, Span};

fn is_bare(byte: u8) -> bool {
    !ends_word(byte) && !matches!(byte, b'\\' | b'\'' | b'"' | b'`' | b'$')
}

impl Parser<'_> {
    pub(super) fn sees_word(&self) -> bool {
        match self.rest() {
            [] => false,
            [b'<' | b'>', b'(', ..] => true,
            [byte, ..] => !ends_word(*byte),
        }
    }

    /// A word that must be there, and that matters only for the commands inside it.
    pub(super) fn ignored_word(&mut self) -> Parsed {
        if !self.sees_word() {
            return self.unexpected();
        }
        let first_part = self.open_parts.len();
        self.word()?;
        self.open_parts.truncate(first_part);
        Ok(())
    }

    /// Adds parts up to the end of the word.
    pub(super) fn word(&mut self) -> Parsed {
        let word_start = self.at;
        loop {
            let start = self.at;
            match self.rest() {
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', ..] => {
                    self.at = self.source.len().min(start + 2);
                    self.part(PartKind::Quoted, self.at - 1, self.at);
                }
                [b'\'', ..] => self.single_quotes(PartKind::Quoted)?,
                [b'"', ..] => self.double_quotes()?,
                [b'`', ..] => self.backticks()?,
                [b'$', ..] => self.dollar(false)?,
                [b'<' | b'>', b'(', ..] => self.substitution()?,
                [b'(', ..] if self.extglob && start > word_start && b"@*+?!".contains(&self.source[start - 1]) => {
                    self.opaque_group("(", ")")?;
                }
                rest => match rest.iter().take_while(|&&b| is_bare(b)).count() {
                    0 => return Ok(()),
                    length => {
                        self.at += length;
                        self.part(PartKind::Bare, start, self.at);
                    }
                },
            }
        }
    }

    /// Moves from an opening quote to just past its match.
    fn skip_quoted(&mut self, quote: &'static str, escapes: bool) -> Parsed {
        let start = self.at;
        self.at += 1;
        while let Some(byte) = self.peek() {
            self.at += 1;
            if byte == quote.as_bytes()[0] {
                return Ok(());
            }
            if escapes && byte == b'\\' && self.peek().is_some() {
                self.at += 1;
            }
        }
        self.unclosed(start, quote, quote)
    }

    fn single_quotes(&mut self, kind: PartKind) -> Parsed {
        let start = self.at;
        self.skip_quoted("'", kind == PartKind::AnsiC)?;
        self.part(kind, start + 1, self.at - 1);
        Ok(())
    }

    fn backticks(&mut self) -> Parsed {
        let start = self.at;
        self.skip_quoted("`", true)?;
        self.emit(Event::Backticks(Span::new(start + 1, self.at - 1)));
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    fn double_quotes(&mut self) -> Parsed {
        let (start, first_part) = (self.at, self.open_parts.len());
        self.at += 1;
        loop {
            match self.peek() {
                None => return self.unclosed(start, "\"", "\""),
                Some(b'"') => break,
                Some(_) => self.quoted_piece(b"$`\\\"")?,
            }
        }
        if self.open_parts.len() == first_part {
            self.part(PartKind::Quoted, self.at, self.at);
        }
        self.at += 1;
        Ok(())
    }

    /// The whole source as the body of a here-document. `complete` counts the events of the
    /// substitutions parsed so far.
    pub(super) fn heredoc_text(&mut self, complete: &mut usize) -> Parsed {
        while self.peek().is_some() {
            self.quoted_piece(b"$`\\")?;
            *complete = self.script.events.len();
        }
        Ok(())
    }

    /// One piece of text in which only the `special` bytes have a meaning.
    fn quoted_piece(&mut self, special: &[u8]) -> Parsed {
        let start = self.at;
        match self.rest() {
            [b'$', ..] => return self.dollar(true),
            [b'`', ..] => return self.backticks(),
            [b'\\', b'\n', ..] => self.at += 2,
            [b'\\', escaped, ..] if special.contains(escaped) => {
                self.at += 2;
                self.part(PartKind::Quoted, start + 1, self.at);
            }
            rest => {
                let plain = |&&b: &&u8| !matches!(b, b'$' | b'`' | b'\\' | b'"');
                self.at += 1 + rest[1..].iter().take_while(plain).count();
                self.part(PartKind::Quoted, start, self.at);
            }
        }
        Ok(())
    }

    fn dollar(&mut self, quoted: bool) -> Parsed {
        let start = self.at;
        match &self.rest()[1..] {
            [b'(', b'(', ..] => return self.nested(Self::arithmetic),
            [b'(', ..] => return self.substitution(),
            [b'{', ..] => return self.nested(Self::parameter),
            _ => self.at += 1,
        }
        match self.peek() {
            Some(b'[') => return self.nested(|parser| parser.opaque_group("[", "]")),
            Some(b'\'') if !quoted => return self.single_quotes(PartKind::AnsiC),
            Some(b'"') if !quoted => return self.double_quotes(),
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => {
                self.at += 1;
                self.part(PartKind::Unknown, start, self.at);
            }
            _ => match name_length(self.rest()) {
                0 => self.part(PartKind::Quoted, start, self.at),
                length => {
                    self.at += length;
                    self.part(PartKind::Variable, start + 1, self.at);
                }
            },
        }
        Ok(())
    }

    /// `$(...)`, `<(...)` or `>(...)`.
    fn substitution(&mut self) -> Parsed {
        let (start, mark) = (self.at, self.emit(Event::Mark));
        self.at += 2;
        // A newline inside does not start the bodies of the enclosing line's here-documents.
        let outer = std::mem::take(&mut self.pending);
        let in_substitution = std::mem::replace(&mut self.in_substitution, true);
        self.nested(Self::list)?;
        if self.peek() != Some(b')') {
            return self.unclosed(start + 1, "(", ")");
        }
        self.at += 1;
        self.in_substitution = in_substitution;
        let unread = std::mem::replace(&mut self.pending, outer);
        self.pending.extend(unread);
        self.enclose(mark, Scope::Subshell);
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    /// `$((...))`, or a substitution that starts with a subshell.
    fn arithmetic(&mut self) -> Parsed {
        let (start, events) = (self.at, self.script.events.len());
        self.at += 2;
        self.group("(", ")")?;
        if self.peek() == Some(b')') {
            self.at += 1;
        } else {
            self.rest_of_group(start + 1, "(", ")")?;
            self.script.events.truncate(events);
            self.emit(Event::Substitution(Span::new(start + 2, self.at - 1)));
        }
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    /// `${...}`.
    fn parameter(&mut self) -> Parsed {
        let (start, first_part) = (self.at, self.open_parts.len());
        self.at += 2;
        let name_end = self.at + name_length(self.rest());
        loop {
            match self.rest() {
                [] => return self.unclosed(start, "${", "}"),
                [b'}', ..] => break,
                [b'<' | b'>', b'(', ..] => self.substitution()?,
                _ => self.group_piece()?,
            }
        }
        self.at += 1;
        self.open_parts.truncate(first_part);
        match self.source[name_end..] {
            // For a variable that is set, these forms all give its value.
            [b'}' | b'?' | b'-', ..] | [b':', b'?' | b'-', ..] if name_end > start + 2 => {
                self.part(PartKind::Variable, start + 2, name_end);
            }
            _ => self.part(PartKind::Unknown, start, self.at),
        }
        Ok(())
    }

    /// A bracketed group as a part of a word whose value is unknown.
    pub(super) fn opaque_group(&mut self, open: &'static str, close: &'static str) -> Parsed {
        let start = self.at;
        self.group(open, close)?;
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    /// Moves from an opening bracket to just past its match, finding the substitutions between.
    pub(super) fn group(&mut self, open: &'static str, close: &'static str) -> Parsed {
        self.at += 1;
        self.rest_of_group(self.at - 1, open, close)
    }

    fn rest_of_group(&mut self, start: usize, open: &'static str, close: &'static str) -> Parsed {
        let first_part = self.open_parts.len();
        let mut inner = Vec::new();
        while let Some(byte) = self.peek() {
            if byte == open.as_bytes()[0] {
                inner.push(self.at);
                self.at += 1;
            } else if byte == close.as_bytes()[0] {
                self.at += 1;
                let Some(opened) = inner.pop() else {
                    self.open_parts.truncate(first_part);
                    return Ok(());
                };
                // Noted now, a run of parentheses is not scanned again from each one of them.
                if self.source[opened - 1..].starts_with(b"((") && self.peek() != Some(b')') {
                    self.subshell_pairs.insert(opened - 1);
                }
            } else if open == "(" && self.rest().starts_with(b"${") {
                // Between parentheses, bash does not look for the end of `${`.
                self.at += 2;
            } else {
                self.group_piece()?;
            }
        }
        self.unclosed(start, open, close)
    }

    fn group_piece(&mut self) -> Parsed {
        match self.rest() {
            [b'\\', _, ..] => self.at += 2,
            [b'\'', ..] => return self.skip_quoted("'", false),
            [b'"', ..] => return self.double_quotes(),
            [b'`', ..] => return self.backticks(),
            [b'$', ..] => return self.dollar(false),
            _ => self.at += 1,
        }
        Ok(())
    }
}
