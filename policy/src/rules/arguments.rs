//! Sorts a command's arguments into options and operands, as its program would.

use super::programs::{Names, OptionNames, Syntax};
use crate::shell::expand::Arg;

/// An argument, or the end of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) glob: bool,
    /// Which argument it is.
    pub(crate) index: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Opt<'a> {
    /// See [`super::programs::option_key`].
    pub(crate) key: &'a [u8],
    /// Its value or, if it is not known to take one, the operand that follows it.
    pub(crate) value: Option<Value<'a>>,
    index: usize,
    pub(crate) changes_directory: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand<'a> {
    pub(crate) value: Value<'a>,
    /// It follows an option of a program that the policy does not describe.
    pub(crate) may_be_a_value: bool,
}

#[derive(Default)]
pub(crate) struct Arguments<'a> {
    options: Vec<Opt<'a>>,
    operands: Vec<Operand<'a>>,
    /// The short options seen without a value, so that a long cluster takes no room.
    letters: u128,
}

/// A command as rules see it.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) names: Names<'a>,
    pub(crate) options: &'a [Opt<'a>],
    pub(crate) operands: &'a [Operand<'a>],
}

impl<'a> Call<'a> {
    /// The call without the argument at `index` and those after it.
    pub(crate) fn before(self, index: usize) -> Self {
        let options = self.options.partition_point(|option| option.index < index);
        let operands = self.operands.partition_point(|operand| operand.value.index < index);
        Self { options: &self.options[..options], operands: &self.operands[..operands], ..self }
    }

    pub(crate) fn has(self, key: &[u8]) -> bool {
        self.options.iter().any(|option| option.key == key)
    }

    pub(crate) fn values(self, names: &OptionNames) -> impl Iterator<Item = Value<'a>> {
        let options = if names.is_empty() { &[] } else { self.options };
        options.iter().filter(|option| names.contains(option.key)).filter_map(|option| option.value)
    }
}

fn value<'a>(args: &'a [Arg], index: usize, from: usize) -> Option<Value<'a>> {
    args.get(index).map(|arg| Value { text: &arg.text[from..], glob: arg.glob, index })
}

fn is_option(arg: &Arg) -> bool {
    arg.text.len() > 1 && arg.text[0] == b'-'
}

impl<'a> Arguments<'a> {
    /// `args` leaves out the program's name.
    pub(crate) fn parse(args: &'a [Arg], described: Option<&Syntax>) -> Self {
        let plain = Syntax::default();
        let mut syntax = described.unwrap_or(&plain);
        let mut parsed = Self::default();
        let (mut index, mut ended, mut after_flag) = (0, false, false);
        while let Some(word) = value(args, index, 0) {
            let may_be_a_value = std::mem::take(&mut after_flag) && described.is_none();
            if ended || !is_option(&args[index]) {
                if parsed.operands.is_empty() {
                    syntax = syntax.subcommand(word.text).unwrap_or(syntax);
                }
                parsed.operands.push(Operand { value: word, may_be_a_value });
            } else if word.text == b"--" {
                ended = true;
            } else {
                let taken = parsed.option(args, index, syntax, described.is_some());
                after_flag = taken == 0 && !word.text.contains(&b'=');
                index += taken;
            }
            index += 1;
        }
        parsed
    }

    pub(crate) fn call(&'a self, names: Names<'a>) -> Call<'a> {
        Call { names, options: &self.options, operands: &self.operands }
    }

    /// Reads the option or cluster at `index`, and says how many more arguments it takes.
    fn option(&mut self, args: &'a [Arg], index: usize, syntax: &Syntax, described: bool) -> usize {
        let word = &*args[index].text;
        let next = value(args, index + 1, 0);
        let next_operand = next.filter(|next| !is_option(&args[next.index]));
        let equals = word.iter().position(|&b| b == b'=');
        let name = super::programs::option_key(&word[..equals.unwrap_or(word.len())]);
        let whole = word[1] == b'-' || syntax.no_clusters || (name.len() > 1 && syntax.values.contains(name));
        if whole || (!described && name.len() > 1) {
            let (value, taken) = match equals {
                Some(equals) => (value(args, index, equals + 1), 0),
                None if syntax.pairs.contains(name) => (value(args, index + 2, 0), 2),
                None if syntax.values.contains(name) => (next, 1),
                None if syntax.attached.contains(name) => (None, 0),
                None => (next_operand, 0),
            };
            self.push(name, value, index, syntax);
            if whole {
                return taken;
            }
        }
        for at in 1..word.len() {
            let (letter, is_last) = (&word[at..=at], at + 1 == word.len());
            let bit = 1 << (word[at] & 0x7F);
            if word.get(at + 1) == Some(&b'=') {
                self.push(letter, value(args, index, at + 2), index, syntax);
                break;
            } else if !is_last && self.letters & bit != 0 {
                continue;
            } else if syntax.values.contains(letter) {
                self.push(letter, if is_last { next } else { value(args, index, at + 1) }, index, syntax);
                return usize::from(is_last);
            } else if syntax.attached.contains(letter) {
                self.push(letter, value(args, index, at + 1).filter(|_| !is_last), index, syntax);
                return 0;
            }
            self.letters |= bit;
            self.push(letter, next_operand.filter(|_| is_last), index, syntax);
        }
        0
    }

    fn push(&mut self, key: &'a [u8], value: Option<Value<'a>>, index: usize, syntax: &Syntax) {
        self.options.push(Opt { key, value, index, changes_directory: syntax.chdir.contains(key) });
    }
}
