//! Words and their quoting.

use super::expand::decode_escapes;
use super::parser::{Parsed, Parser};
use super::token::ends_word;
use super::{Event, Part, PartKind, Span, spells_substitution};

/// What a `$` or a quote stands in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Within {
    Word,
    /// Double quotes, or a here-document.
    Quotes,
    /// Or the like, where single quotes must pair up but do not stop expansion.
    Arithmetic,
}

fn is_bare(byte: u8) -> bool {
    !ends_word(byte) && !matches!(byte, b'\\' | b'\'' | b'"' | b'`' | b'$')
}

impl Parser<'_> {
    pub(super) fn sees_word(&self) -> bool {
        self.peek().is_some_and(|byte| !ends_word(byte)) || self.sees_process_substitution()
    }

    pub(super) fn sees_process_substitution(&self) -> bool {
        self.sees("<(") || self.sees(">(")
    }

    /// A word that must be there, and that matters only for the commands inside it.
    pub(super) fn ignored_word(&mut self) -> Parsed {
        if !self.sees_word() {
            return self.unexpected();
        }
        let first_part = self.open_parts.len();
        self.word()?;
        self.drop_word(first_part);
        Ok(())
    }

    /// Forgets the open parts from `first` onwards.
    pub(super) fn drop_word(&mut self, first: usize) {
        let is_code = |part: &Part| match part.kind {
            PartKind::Quoted => spells_substitution(part.text.of(self.source)),
            PartKind::AnsiC => spells_substitution(&decode_escapes(part.text.of(self.source))),
            _ => false,
        };
        if self.open_parts[first..].iter().any(is_code) {
            self.emit(Event::Evaluation);
        }
        self.open_parts.truncate(first);
    }

    /// Adds parts up to the end of the word.
    pub(super) fn word(&mut self) -> Parsed {
        let mut last = None;
        loop {
            let start = self.at;
            match self.rest() {
                [b'\\', b'\n', ..] => {
                    self.at += 2;
                    continue;
                }
                [b'\\', ..] => {
                    self.at = self.source.len().min(start + 2);
                    self.part(PartKind::Quoted, self.at - 1, self.at);
                }
                [b'\'', ..] => self.single_quotes(PartKind::Quoted)?,
                [b'"', ..] => self.double_quotes()?,
                [b'`', ..] => self.backticks(false)?,
                [b'$', ..] => self.dollar(Within::Word)?,
                [b'<' | b'>', ..] if self.sees_process_substitution() => self.substitution()?,
                [b'(', ..] if self.extglob && matches!(last, Some(b'@' | b'*' | b'+' | b'?' | b'!')) => {
                    self.opaque_group("(", ")", Within::Word)?;
                }
                rest => match rest.iter().take_while(|&&b| is_bare(b)).count() {
                    0 => return Ok(()),
                    length => {
                        self.at += length;
                        self.part(PartKind::Bare, start, self.at);
                    }
                },
            }
            last = Some(self.source[self.at - 1]);
        }
    }

    /// Moves from an opening quote to just past its match.
    pub(super) fn skip_quoted(&mut self, quote: &'static str, escapes: bool) -> Parsed {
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

    pub(super) fn single_quotes(&mut self, kind: PartKind) -> Parsed {
        let start = self.at;
        self.skip_quoted("'", kind == PartKind::AnsiC)?;
        self.part(kind, start + 1, self.at - 1);
        Ok(())
    }

    pub(super) fn backticks(&mut self, in_double_quotes: bool) -> Parsed {
        let start = self.at;
        self.skip_quoted("`", true)?;
        self.emit(Event::Backticks { text: Span::new(start + 1, self.at - 1), in_double_quotes });
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    pub(super) fn double_quotes(&mut self) -> Parsed {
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
            [b'$', ..] => return self.dollar(Within::Quotes),
            [b'`', ..] => return self.backticks(special.contains(&b'"')),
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
}
