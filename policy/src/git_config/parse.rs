//! Reads config text as git does, keeping the place of each piece.
//!
//! Git has a second, cruder reader. To rename or remove a section it goes line by line, takes any
//! line that starts with `[` for a header, and ends that header at the first `]`. Text on which the
//! two disagree can be inert today and a live setting after the user's next `git branch -m`. Such
//! text is read as the real parser reads it, and marked *misleading*.

use std::ops::Range;

use super::entry::{Entry, Key};
use super::{Error, MAX_BYTES};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Each key repeats its heading, so one huge heading over many entries would take quadratic memory.
const MAX_KEY_BYTES: usize = 8 * MAX_BYTES;

/// A `[section "subsection"]`.
pub(super) struct Header {
    /// `section.subsection`, as keys begin.
    pub heading: Vec<u8>,
    pub span: Range<usize>,
    pub misleading: bool,
}

#[derive(Default)]
pub(super) struct Document {
    pub entries: Vec<Entry>,
    pub headers: Vec<Header>,
    /// Each from its `#` or `;` to the end of the line, without the line ending.
    pub comments: Vec<Range<usize>>,
}

/// The entries of `text`, in order.
///
/// Unlike git, this refuses NUL bytes and anything over [`MAX_BYTES`]. A tab or carriage return
/// between the words of an unquoted value is kept, where older versions of git read a space.
pub fn parse(text: &[u8]) -> Result<Vec<Entry>, Error> {
    Ok(Document::parse(text)?.entries)
}

impl Document {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        if text.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut parser = Parser { text, at: 0, document: Self::default() };
        if let Some(at) = text.iter().position(|&byte| byte == 0) {
            parser.at = at;
            return Err(parser.error("a NUL byte"));
        }
        if text.starts_with(BYTE_ORDER_MARK) {
            parser.at = BYTE_ORDER_MARK.len();
        }
        parser.read_all()?;
        Ok(parser.document)
    }
}

/// White space within a line. Git does not count form feeds or vertical tabs.
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

/// Whether the part of a heading after a `]` could pass for config once git has cut it off there.
fn hides_config(heading: &[u8]) -> bool {
    let mut after_bracket = heading.iter().skip_while(|&&byte| byte != b']');
    Key::of_heading(heading).is_renamable() && after_bracket.any(|byte| b"=[".contains(byte))
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    document: Document,
}

impl Parser<'_> {
    fn read_all(&mut self) -> Result<(), Error> {
        let mut key_bytes = 0;
        let mut line_has_header = false;
        while self.at < self.text.len() {
            match self.peek() {
                None => {
                    self.skip_line_ending();
                    line_has_header = false;
                }
                Some(byte) if is_blank(byte) => self.at += 1,
                Some(b'#' | b';') => self.read_comment(),
                Some(b'[') => {
                    let mut header = self.read_header()?;
                    header.misleading |= line_has_header;
                    line_has_header = true;
                    self.document.headers.push(header);
                }
                Some(byte) if byte.is_ascii_alphabetic() => {
                    let entry = self.read_entry()?;
                    key_bytes += entry.key.len();
                    if key_bytes > MAX_KEY_BYTES {
                        return Err(Error::TooLarge);
                    }
                    self.document.entries.push(entry);
                }
                Some(_) => return Err(self.error("a name that does not start with a letter")),
            }
        }
        Ok(())
    }

    fn read_comment(&mut self) {
        let start = self.at;
        self.take_while(|_| true);
        self.document.comments.push(start..self.at);
    }

    fn read_header(&mut self) -> Result<Header, Error> {
        let start = self.at;
        self.at += 1;
        let section = self.take_while(|byte| is_name_byte(byte) || byte == b'.');
        let mut heading = section.to_ascii_lowercase();
        if !self.take_while(is_blank).is_empty() {
            heading.push(b'.');
            self.read_subsection(&mut heading)?;
        }
        if self.take() != Some(b']') || heading.is_empty() {
            return Err(self.error("a malformed section header"));
        }
        Ok(Header { misleading: hides_config(&heading), heading, span: start..self.at })
    }

    fn read_subsection(&mut self, heading: &mut Vec<u8>) -> Result<(), Error> {
        if self.take() != Some(b'"') {
            return Err(self.error("a subsection without quotes"));
        }
        loop {
            let byte = match self.take() {
                Some(b'"') => return Ok(()),
                Some(b'\\') => self.take(),
                other => other,
            };
            heading.push(byte.ok_or_else(|| self.error("an unclosed quote"))?);
        }
    }

    fn read_entry(&mut self) -> Result<Entry, Error> {
        let start = self.at;
        let mut entry = Entry::new(b"", None);
        if let Some(header) = self.document.headers.last() {
            entry.key = [&header.heading[..], b"."].concat();
            entry.misleading = header.misleading;
        }
        let name = self.take_while(is_name_byte);
        entry.key.extend(name.to_ascii_lowercase());
        self.take_while(|byte| matches!(byte, b' ' | b'\t'));
        match self.take() {
            None => {}
            Some(b'=') => self.read_value(&mut entry)?,
            Some(_) => return Err(self.error("a name that is not followed by `=`")),
        }
        entry.span = start..self.at;
        Ok(entry)
    }

    fn read_value(&mut self, entry: &mut Entry) -> Result<(), Error> {
        self.take_while(is_blank);
        entry.value_span = self.at..self.at;
        let mut value = Vec::new();
        let mut without_trailing_blanks = 0;
        let mut quoted = false;
        while let Some(byte) = self.peek() {
            if !quoted && matches!(byte, b'#' | b';') {
                self.read_comment();
                break;
            }
            self.at += 1;
            match byte {
                _ if is_blank(byte) && !quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.take() {
                    None => entry.misleading |= self.continue_line(),
                    Some(b'n') => value.push(b'\n'),
                    Some(b't') => value.push(b'\t'),
                    Some(b'b') => value.push(0x08),
                    Some(literal @ (b'\\' | b'"')) => value.push(literal),
                    Some(_) => return Err(self.error("an unknown escape")),
                },
                _ => value.push(byte),
            }
            without_trailing_blanks = value.len();
            entry.value_span.end = self.at;
        }
        if quoted {
            return Err(self.error("an unclosed quote"));
        }
        value.truncate(without_trailing_blanks);
        entry.value = Some(value);
        Ok(())
    }

    /// Goes on to a value's next line. Tells whether that line misleads: it looks like a header, or
    /// it is missing, so that the value would swallow whatever git appends to the file.
    fn continue_line(&mut self) -> bool {
        self.skip_line_ending();
        let first = self.text[self.at..].iter().find(|&&byte| !is_blank(byte));
        matches!(first, None | Some(b'['))
    }

    /// The next byte, or `None` where the line ends.
    fn peek(&self) -> Option<u8> {
        match self.text[self.at..] {
            [] | [b'\n', ..] | [b'\r', b'\n', ..] => None,
            [byte, ..] => Some(byte),
        }
    }

    fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &[u8] {
        let start = self.at;
        while self.peek().is_some_and(&wanted) {
            self.at += 1;
        }
        &self.text[start..self.at]
    }

    fn skip_line_ending(&mut self) {
        self.at += match self.text[self.at..] {
            [b'\r', b'\n', ..] => 2,
            [b'\n', ..] => 1,
            _ => 0,
        };
    }

    fn error(&self, problem: &'static str) -> Error {
        let line = self.text[..self.at].split(|&byte| byte == b'\n').count();
        Error::Syntax { line, problem }
    }
}
