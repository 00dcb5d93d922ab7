//! What the policy knows about programs: their other names, and how they read options.

use std::collections::HashMap;

use crate::{Bytes, wildcard};

/// The name that a program was called by, and the one that rules know it by if that differs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Names<'a> {
    pub(crate) own: &'a [u8],
    pub(crate) usual: Option<&'a [u8]>,
}

impl<'a> Names<'a> {
    pub(crate) fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::once(self.own).chain(self.usual)
    }
}

/// A short option goes by its letter alone, as that is all that a cluster such as `-rf` holds of
/// it. Any other keeps its dashes.
pub(crate) fn option_key(option: &[u8]) -> &[u8] {
    if option.len() == 2 { &option[1..] } else { option }
}

/// Options, as one text with a space after each, since most are never looked at.
#[derive(Clone, Debug, Default)]
pub(crate) struct OptionNames(Vec<u8>);

impl OptionNames {
    pub(crate) fn add(&mut self, option: &str) {
        self.0.extend_from_slice(option_key(option.as_bytes()));
        self.0.push(b' ');
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        !key.is_empty() && self.0.split(|&b| b == b' ').any(|name| name == key)
    }

    /// Whether `key` is only the start of one of them.
    pub(crate) fn has_longer(&self, key: &[u8]) -> bool {
        !self.contains(key) && self.0.split(|&b| b == b' ').any(|name| name.starts_with(key))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn extend(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }
}

/// How one program, or one of its subcommands, reads options.
#[derive(Clone, Debug, Default)]
pub(crate) struct Syntax {
    /// Options that take a value.
    pub(crate) values: OptionNames,
    /// Options that take two.
    pub(crate) pairs: OptionNames,
    /// Options that may have a value, but only in the same word.
    pub(crate) attached: OptionNames,
    /// Options whose value is the directory to work in.
    pub(crate) chdir: OptionNames,
    /// `-abc` is one option, not three.
    pub(crate) no_clusters: bool,
    /// `name-x` is the subcommand `x`.
    pub(crate) dashed: bool,
    pub(crate) subcommands: Vec<(Bytes, Syntax)>,
}

impl Syntax {
    pub(crate) fn subcommand(&self, name: &[u8]) -> Option<&Self> {
        self.subcommands.iter().find(|(known, _)| **known == *name).map(|(_, syntax)| syntax)
    }

    fn merge(&mut self, more: &Self) {
        self.values.extend(&more.values);
        self.pairs.extend(&more.pairs);
        self.attached.extend(&more.attached);
        self.chdir.extend(&more.chdir);
        self.no_clusters |= more.no_clusters;
        self.dashed |= more.dashed;
        for (name, syntax) in &more.subcommands {
            match self.subcommands.iter_mut().find(|(known, _)| known == name) {
                Some((_, known)) => known.merge(syntax),
                None => self.subcommands.push((name.clone(), syntax.clone())),
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Programs {
    syntaxes: HashMap<Bytes, Syntax>,
    /// Patterns for other names, each with the usual one.
    aliases: Vec<(Bytes, Bytes)>,
}

impl Programs {
    pub(crate) fn describe(&mut self, name: &str, syntax: &Syntax) {
        self.syntaxes.entry(name.as_bytes().into()).or_default().merge(syntax);
    }

    pub(crate) fn alias(&mut self, alias: &str, name: &str) {
        self.aliases.push((alias.as_bytes().into(), name.as_bytes().into()));
    }

    pub(crate) fn identify<'a>(&'a self, own: &'a [u8]) -> (Names<'a>, Option<&'a Syntax>) {
        let alias = self.aliases.iter().find(|(alias, _)| wildcard::matches(alias, own));
        let names = Names { own, usual: alias.map(|(_, name)| &**name) };
        (names, names.iter().find_map(|name| self.syntaxes.get(name)))
    }

    /// Splits `git-push` into its program and its subcommand.
    pub(crate) fn undash<'a>(&self, name: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let dash = name.iter().position(|&b| b == b'-')?;
        self.syntaxes.get(&name[..dash])?.dashed.then(|| (&name[..dash], &name[dash + 1..]))
    }
}
