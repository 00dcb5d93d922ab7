//! What starts with `$`, process substitution, and the bracketed groups that may hold either.

use super::parser::{Parsed, Parser};
use super::word::Within;
use super::{Event, PartKind, Scope, Span, may_be_variable, spells_substitution};

impl Parser<'_> {
    pub(super) fn dollar(&mut self, within: Within) -> Parsed {
        let start = self.at;
        if self.sees("$((") {
            return self.nested(Self::arithmetic);
        } else if self.sees("$(") {
            return self.substitution();
        } else if self.sees("${") {
            return self.nested(|parser| parser.parameter(within));
        }
        self.eat("$");
        let kind = match self.peek() {
            Some(b'[') => {
                self.nested(|parser| parser.group("[", "]", Within::Arithmetic))?;
                PartKind::Unknown
            }
            Some(b'\'') if within != Within::Quotes => return self.single_quotes(PartKind::AnsiC),
            Some(b'"') if within != Within::Quotes => return self.double_quotes(),
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => {
                self.at += 1;
                PartKind::Unknown
            }
            _ if self.end_of_name(self.at) > self.at => {
                self.at = self.end_of_name(self.at);
                PartKind::Variable
            }
            _ => {
                self.part(if within == Within::Word { PartKind::Bare } else { PartKind::Quoted }, start, start + 1);
                return Ok(());
            }
        };
        self.part(kind, start, self.at);
        Ok(())
    }

    /// `$(...)`, `<(...)` or `>(...)`.
    pub(super) fn substitution(&mut self) -> Parsed {
        let (start, mark) = (self.at, self.emit(Event::Mark));
        let open = self.past_continuations(start + 1);
        self.at = open + 1;
        // A newline inside does not start the bodies of the enclosing line's here-documents.
        let outer = std::mem::take(&mut self.pending);
        let in_substitution = std::mem::replace(&mut self.in_substitution, true);
        self.nested(Self::list)?;
        if self.peek() != Some(b')') {
            return self.unclosed(open, "(", ")");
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
        self.eat("$(");
        let inner = self.at;
        self.group("(", ")", Within::Arithmetic)?;
        self.at = self.past_continuations(self.at);
        if self.peek() == Some(b')') {
            self.at += 1;
        } else {
            self.rest_of_group(start + 1, "(", ")", Within::Word)?;
            self.script.events.truncate(events);
            self.emit(Event::Substitution(Span::new(inner, self.at - 1)));
        }
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    /// `${...}`.
    fn parameter(&mut self, around: Within) -> Parsed {
        let (start, first_part) = (self.at, self.open_parts.len());
        self.eat("${");
        let name = self.at;
        // For a variable that is set, these forms all give its value.
        let name_end = self.end_of_name(name);
        let is_plain =
            name_end > name && ["}", "?", "-", ":?", ":-"].iter().any(|op| self.end_of(name_end, op).is_some());
        // Another variable's name may have a subscript.
        let mut evaluates = self.sees("!") && !self.sees("!}");
        let _ = ["!", "@", "*", "#"].iter().any(|sign| self.eat(sign));
        self.at = self.end_of_run(self.at, |&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut in_subscript = self.sees("[");
        let (mut within, mut is_arithmetic) = self.after_operator(around);
        loop {
            evaluates |= self.sees("@P") || (is_arithmetic && self.peek().is_some_and(may_be_variable));
            match self.peek() {
                None => return self.unclosed(start, "${", "}"),
                Some(b'}') => break,
                Some(b']') if in_subscript => {
                    self.eat("]");
                    (in_subscript, (within, is_arithmetic)) = (false, self.after_operator(around));
                }
                _ if self.sees_process_substitution() => {
                    let events = self.script.events.len();
                    self.substitution()?;
                    // Between double quotes, bash parses it and leaves it as text.
                    if within != Within::Word {
                        self.script.events.truncate(events);
                    }
                }
                _ => self.group_piece(within)?,
            }
        }
        self.at += 1;
        self.script.events.extend(evaluates.then_some(Event::Evaluation));
        self.drop_word(first_part);
        self.part(if is_plain { PartKind::Variable } else { PartKind::Unknown }, start, self.at);
        Ok(())
    }

    /// How bash reads what follows the operator that stands here in a `${...}`, and whether it is arithmetic.
    fn after_operator(&self, around: Within) -> (Within, bool) {
        let is_default = ["-", "=", "+", "?", ":-", ":=", ":+", ":?"].iter().any(|operator| self.sees(operator));
        let is_arithmetic = !is_default && (self.sees(":") || self.sees("["));
        let expands = is_arithmetic || (is_default && around != Within::Word);
        (if expands { Within::Arithmetic } else { Within::Word }, is_arithmetic)
    }

    /// A bracketed group as a part of a word whose value is unknown.
    pub(super) fn opaque_group(&mut self, open: &'static str, close: &'static str, within: Within) -> Parsed {
        let start = self.at;
        self.group(open, close, within)?;
        self.part(PartKind::Unknown, start, self.at);
        Ok(())
    }

    /// Moves from an opening bracket to just past its match, finding the substitutions between.
    pub(super) fn group(&mut self, open: &'static str, close: &'static str, within: Within) -> Parsed {
        self.at += 1;
        self.rest_of_group(self.at - 1, open, close, within)
    }

    fn rest_of_group(&mut self, start: usize, open: &'static str, close: &'static str, within: Within) -> Parsed {
        let first_part = self.open_parts.len();
        let (mut inner, mut has_variable) = (Vec::new(), false);
        while let Some(byte) = self.peek() {
            has_variable |= may_be_variable(byte);
            if byte == open.as_bytes()[0] {
                inner.push(self.at);
                self.at += 1;
            } else if byte == close.as_bytes()[0] {
                self.at += 1;
                let Some(opened) = inner.pop() else {
                    if has_variable && within == Within::Arithmetic {
                        self.emit(Event::Evaluation);
                    }
                    self.drop_word(first_part);
                    return Ok(());
                };
                // Noted now, a run of parentheses is not scanned again from each one of them.
                self.at = self.past_continuations(self.at);
                if self.source[opened - 1..].starts_with(b"((") && self.peek() != Some(b')') {
                    self.subshell_pairs.insert(opened - 1);
                }
            } else if open == "(" && self.eat("${") {
                // Between parentheses, bash does not look for the end of `${`.
            } else {
                self.group_piece(within)?;
            }
        }
        self.unclosed(start, open, close)
    }

    fn group_piece(&mut self, within: Within) -> Parsed {
        let start = self.at;
        match self.rest() {
            [b'\\', _, ..] => self.at += 2,
            [b'\'', ..] if within == Within::Word => return self.single_quotes(PartKind::Quoted),
            [b'\'', ..] => {
                self.skip_quoted("'", false)?;
                let text = Span::new(start + 1, self.at - 1);
                if spells_substitution(&super::joined(text.of(self.source))) {
                    self.emit(Event::Expansion(text));
                }
            }
            [b'"', ..] => return self.double_quotes(),
            [b'`', ..] => return self.backticks(false),
            [b'$', ..] => return self.dollar(within),
            _ => self.at += 1,
        }
        Ok(())
    }
}
