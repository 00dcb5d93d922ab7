//! The grammar inside `[[ ... ]]`.

use super::parser::{Parsed, Parser};
use super::word::Within;
use super::{Event, joined};

const UNARY: &[u8] = b"abcdefghknoprstuvwxzGLNORS";
const OF_NUMBERS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
const OF_FILES: [&str; 3] = ["-nt", "-ot", "-ef"];

impl Parser<'_> {
    pub(super) fn condition(&mut self, start: usize) -> Parsed {
        self.tests()?;
        if self.eat_keyword("]]") { Ok(()) } else { self.unclosed(start, "[[", "]]") }
    }

    fn tests(&mut self) -> Parsed {
        loop {
            self.test()?;
            if !(self.eat("&&") || self.eat("||")) {
                return Ok(());
            }
        }
    }

    fn test(&mut self) -> Parsed {
        self.blank_lines();
        while self.eat_keyword("!") {
            self.blank_lines();
        }
        let start = self.at;
        if self.eat("(") {
            self.nested(Self::tests)?;
            if !self.eat(")") {
                return self.unclosed(start, "(", ")");
            }
        } else {
            self.operand()?;
            if let [b'-', letter] = *joined(&self.source[start..self.at])
                && UNARY.contains(&letter)
            {
                // The variable's name may have a subscript.
                self.script.events.extend((letter == b'v').then_some(Event::Evaluation));
                self.operand()?;
            } else if !self.comparison()? {
                return Ok(());
            }
        }
        self.blank_lines();
        Ok(())
    }

    /// The operator and right side of a comparison, if one follows.
    fn comparison(&mut self) -> Parsed<bool> {
        self.blanks();
        if self.eat_keyword("=~") {
            self.regex()?;
        } else if ["==", "=", "!="].iter().any(|operator| self.eat_keyword(operator)) {
            let extglob = std::mem::replace(&mut self.extglob, true);
            self.operand()?;
            self.extglob = extglob;
        } else if OF_NUMBERS.iter().any(|operator| self.eat_keyword(operator)) {
            self.emit(Event::Evaluation);
            self.operand()?;
        } else if self.eat("<") || self.eat(">") || OF_FILES.iter().any(|operator| self.eat_keyword(operator)) {
            self.operand()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn operand(&mut self) -> Parsed {
        self.blanks();
        if self.sees_keyword("]]") { self.unexpected() } else { self.ignored_word() }
    }

    /// A word in which `|` is a letter, and parentheses may hold anything.
    fn regex(&mut self) -> Parsed {
        self.blanks();
        let start = self.at;
        if self.sees_keyword("]]") {
            return self.unexpected();
        }
        loop {
            match self.peek() {
                Some(b'|') => self.at += 1,
                Some(b'(') => self.group("(", ")", Within::Word)?,
                _ if self.sees_word() => self.ignored_word()?,
                _ if self.at > start => return Ok(()),
                _ => return self.unexpected(),
            }
        }
    }
}
