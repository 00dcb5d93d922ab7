//! Compound commands and function definitions.

use super::parser::{Parsed, Parser};
use super::word::Within;
use super::{Event, Fault, FaultKind, Scope, Span};

type Rule<'a> = fn(&mut Parser<'a>, usize) -> Parsed;

impl<'a> Parser<'a> {
    /// The keyword that starts a compound command here, and the rule for the rest of it.
    fn opener(&self) -> Option<(&'static str, Rule<'a>)> {
        let (keyword, rule): (_, Rule<'a>) = match self.peek()? {
            b'(' => return Some(("", Self::parenthesis)),
            b'{' => ("{", |parser, start| parser.body(start, "{", "}")),
            b'[' => ("[[", Self::condition),
            b'i' => ("if", Self::if_clause),
            b'w' => ("while", Self::while_loop),
            b'u' => ("until", Self::while_loop),
            b'f' => ("for", Self::for_loop),
            b's' => ("select", Self::for_loop),
            b'c' => ("case", Self::case_clause),
            _ => return None,
        };
        self.sees_keyword(keyword).then_some((keyword, rule))
    }

    /// A compound command with its redirections, if one starts here.
    pub(super) fn compound(&mut self) -> Parsed<bool> {
        let Some((keyword, rule)) = self.opener() else {
            return Ok(false);
        };
        let start = self.at;
        self.eat(keyword);
        self.nested(|parser| rule(parser, start))?;
        self.blanks();
        let (start, first_item) = (self.at, self.open_items.len());
        let mut end = start;
        while self.redirect()? {
            end = self.at;
            self.blanks();
        }
        if end > start {
            // After a redirection, not even `}` or `done` is a keyword.
            if self.sees_word() {
                return self.unexpected();
            }
            self.close_command(Span::new(start, end), first_item);
        }
        Ok(true)
    }

    /// A list of one command or more, and the keyword after it.
    fn body(&mut self, start: usize, open: &'static str, close: &'static str) -> Parsed {
        if self.list()? && self.eat_keyword(close) {
            return Ok(());
        }
        self.unclosed(start, open, close)
    }

    fn branch(&mut self) -> Parsed<bool> {
        let mark = self.emit(Event::Mark);
        let any = self.perhaps(Self::list)?;
        self.enclose(mark, Scope::Branch);
        Ok(any)
    }

    fn parenthesis(&mut self, start: usize) -> Parsed {
        if self.sees("((") && self.arithmetic_command()? {
            return Ok(());
        }
        self.at += 1;
        let mark = self.emit(Event::Mark);
        if !(self.list()? && self.eat(")")) {
            return self.unclosed(start, "(", ")");
        }
        self.enclose(mark, Scope::Subshell);
        Ok(())
    }

    /// Reads `((...))`. If it turns out to be two subshells, reads nothing.
    fn arithmetic_command(&mut self) -> Parsed<bool> {
        let (start, events) = (self.at, self.script.events.len());
        if self.subshell_pairs.contains(&start) {
            return Ok(false);
        }
        self.eat("(");
        self.group("(", ")", Within::Arithmetic)?;
        self.at = self.past_continuations(self.at);
        if self.eat(")") {
            return Ok(true);
        }
        self.script.reread += self.at - start;
        if self.script.reread > self.budget {
            return Err(Fault::new(FaultKind::TooCostly, start));
        }
        self.subshell_pairs.insert(start);
        self.script.events.truncate(events);
        self.at = start;
        Ok(false)
    }

    fn if_clause(&mut self, start: usize) -> Parsed {
        loop {
            self.perhaps(|parser| parser.body(start, "if", "then"))?;
            if !self.branch()? {
                return self.unclosed(start, "if", "fi");
            }
            if !self.eat_keyword("elif") {
                break;
            }
        }
        if (!self.eat_keyword("else") || self.branch()?) && self.eat_keyword("fi") {
            return Ok(());
        }
        self.unclosed(start, "if", "fi")
    }

    fn while_loop(&mut self, start: usize) -> Parsed {
        let keyword = if self.source[start] == b'w' { "while" } else { "until" };
        self.body(start, keyword, "do")?;
        self.loop_body(start, "do", "done")
    }

    fn loop_body(&mut self, start: usize, open: &'static str, close: &'static str) -> Parsed {
        if self.branch()? && self.eat_keyword(close) {
            return Ok(());
        }
        self.unclosed(start, open, close)
    }

    fn for_loop(&mut self, start: usize) -> Parsed {
        self.blanks();
        let mut counter = None;
        if self.sees("((") {
            let header = self.at;
            if !self.arithmetic_command()? {
                return self.unexpected();
            }
            if self.source[header..self.at].iter().filter(|&&b| b == b';').nth(1).is_none() {
                return Err(Fault::new(FaultKind::Unexpected, self.at - 2));
            }
        } else {
            let name = self.at;
            self.ignored_word()?;
            counter = Some(Event::Counter(Span::new(name, self.at)));
            self.blanks();
            let on_its_own_line = self.peek() == Some(b'\n');
            self.blank_lines();
            if on_its_own_line && self.sees(";") {
                return self.unexpected();
            }
            if self.eat_keyword("in") {
                self.blanks();
                while self.sees_word() {
                    self.ignored_word()?;
                    self.blanks();
                }
            }
        }
        self.script.events.extend(counter);
        self.blanks();
        self.eat(";");
        self.blank_lines();
        let body = self.at;
        if self.eat_keyword("do") {
            self.loop_body(body, "do", "done")
        } else if self.eat_keyword("{") {
            self.loop_body(body, "{", "}")
        } else {
            self.unclosed(start, "for", "do")
        }
    }

    fn case_clause(&mut self, start: usize) -> Parsed {
        self.blanks();
        self.ignored_word()?;
        self.blank_lines();
        if !self.eat_keyword("in") {
            return self.unclosed(start, "case", "in");
        }
        loop {
            self.blank_lines();
            if self.peek().is_none() || self.sees_keyword("esac") {
                break;
            }
            self.case_patterns()?;
            self.branch()?;
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                break;
            }
        }
        if self.eat_keyword("esac") { Ok(()) } else { self.unclosed(start, "case", "esac") }
    }

    fn case_patterns(&mut self) -> Parsed {
        self.eat("(");
        loop {
            self.blanks();
            self.ignored_word()?;
            self.blanks();
            if !self.eat("|") {
                return if self.eat(")") { Ok(()) } else { self.unexpected() };
            }
        }
    }

    pub(super) fn keyword_function(&mut self) -> Parsed<bool> {
        if !self.eat_keyword("function") {
            return Ok(false);
        }
        self.blanks();
        let start = self.at;
        self.ignored_word()?;
        let name = Span::new(start, self.at);
        self.blanks();
        // A parenthesis here is either the empty pair or a body that is a subshell.
        let after_name = self.at;
        if !self.eat_empty_parentheses() {
            self.at = after_name;
        }
        self.function_body(name).map(|()| true)
    }

    /// The rest of `name () body`.
    pub(super) fn function(&mut self, name: Span) -> Parsed {
        if !self.eat_empty_parentheses() {
            return self.unexpected();
        }
        self.function_body(name)
    }

    fn eat_empty_parentheses(&mut self) -> bool {
        if !self.eat("(") {
            return false;
        }
        self.blanks();
        self.eat(")")
    }

    fn function_body(&mut self, name: Span) -> Parsed {
        self.blank_lines();
        let mark = self.emit(Event::Mark);
        if !self.perhaps(Self::compound)? {
            return self.unexpected();
        }
        self.enclose(mark, Scope::Function);
        self.emit(Event::Function { name, is_sure: !self.in_branch });
        self.script.functions.push(name);
        Ok(())
    }

    pub(super) fn coproc(&mut self) -> Parsed<bool> {
        if !self.eat_keyword("coproc") {
            return Ok(false);
        }
        self.blanks();
        let (start, mark) = (self.at, self.emit(Event::Mark));
        if !self.compound()? {
            // The first word is the coprocess's name only if a compound command follows it.
            self.at = self.end_of_name(self.at);
            let named = matches!(self.peek(), Some(b' ' | b'\t' | b'('));
            self.blanks();
            if !(named && self.compound()?) {
                self.at = start;
                self.simple_command()?;
            }
        }
        self.enclose(mark, Scope::Subshell);
        Ok(true)
    }
}
