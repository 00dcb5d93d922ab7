//! The grammar inside `[[ ... ]]`.

use super::joined;
use super::parser::{Parsed, Parser};
use super::word::Within;

const UNARY: &[u8] = b"abcdefghknoprstuvwxzGLNORS";
const COMPARISONS: [&str; 9] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-nt", "-ot", "-ef"];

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
            if matches!(&*joined(&self.source[start..self.at]), [b'-', letter] if UNARY.contains(letter)) {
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
        } else if self.eat("<") || self.eat(">") || COMPARISONS.iter().any(|c| self.eat_keyword(c)) {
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
