//! Judges one entry by the allow-list.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::allow_list::{MERGE_FLAGS, PREFERENCES, REPOSITORY, Rule, STRATEGIES, Table};
use super::entry::{Entry, Key};
use super::url;

static HARMLESS: LazyLock<Rules> = LazyLock::new(|| Rules::new(&[REPOSITORY, PREFERENCES]));

/// Whether `entry` is known not to make git run code, or touch a file outside the repository.
///
/// Two things are left to the caller, because they depend on what is on disk: where a relative
/// `core.worktree` leads, and what a remote on a local path holds.
pub fn is_harmless(entry: &Entry) -> bool {
    !entry.misleading && has_safe_heading(entry.parts()) && HARMLESS.allow(entry)
}

/// A remote without a URL is reached by its name, so the name is judged as a URL.
pub(super) fn has_safe_heading(key: Key) -> bool {
    key.section != b"remote" || key.subsection.is_none_or(url::is_safe)
}

/// Tables of the allow-list, indexed by key.
pub(super) struct Rules(HashMap<Vec<u8>, Rule>);

impl Rules {
    /// Where two tables have the same key, the later one decides.
    pub fn new(tables: &[Table]) -> Self {
        let mut rules = HashMap::new();
        for &(rule, keys) in tables.iter().copied().flatten() {
            let (heading, names) = keys.split_once('{').unwrap_or(("", keys));
            for name in names.trim_end_matches('}').split(' ') {
                rules.insert(format!("{heading}{name}").into_bytes(), rule);
            }
        }
        Self(rules)
    }

    pub fn allow(&self, entry: &Entry) -> bool {
        let key = entry.parts();
        let any: &[u8] = b"*";
        let any_subsection = key.subsection.map(|_| any);
        let patterns =
            [(key.subsection, key.name), (any_subsection, key.name), (key.subsection, any), (any_subsection, any)];
        let rule = patterns.into_iter().find_map(|(subsection, name)| {
            let pattern = Key { subsection, name, ..key };
            self.0.get(&pattern.join())
        });
        !key.section.is_empty() && rule.is_some_and(|rule| rule.accepts(entry.value.as_deref()))
    }
}

impl Rule {
    fn accepts(self, value: Option<&[u8]>) -> bool {
        let Some(value) = value else {
            return matches!(self, Self::Any | Self::Bool | Self::True | Self::Sharing);
        };
        match self {
            Self::Any => true,
            Self::Bool => as_bool(value).is_some(),
            Self::True => as_bool(value) == Some(true),
            Self::False => as_bool(value) == Some(false),
            Self::OneOf(choices) => is_one_of(value, choices),
            Self::Word => is_word(value),
            Self::Address => url::is_safe(value),
            Self::Addresses => words(value).all(url::is_safe),
            Self::Relative => is_relative(value),
            Self::Beneath => is_relative(value) && value.split(|&byte| byte == b'/').all(|part| part != b".."),
            Self::Strategies => words(value).all(|word| is_one_of(word, STRATEGIES)),
            Self::MergeOptions => are_safe_merge_options(value),
            Self::CommentMark => value == b"auto" || matches!(value, [mark] if mark.is_ascii_punctuation()),
            Self::Sharing => is_safe_sharing(value),
        }
    }
}

/// The truth of a value, if it is one of the usual spellings of a boolean.
pub(super) fn as_bool(value: &[u8]) -> Option<bool> {
    match value.to_ascii_lowercase().as_slice() {
        b"true" | b"yes" | b"on" | b"1" => Some(true),
        b"false" | b"no" | b"off" | b"0" | b"" => Some(false),
        _ => None,
    }
}

/// The words of a value, split at what git counts as white space.
pub(super) fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let pieces = value.split(|byte| b" \t\r\n".contains(byte));
    pieces.filter(|word| !word.is_empty())
}

fn is_one_of(value: &[u8], choices: &[&str]) -> bool {
    choices.iter().any(|choice| choice.as_bytes() == value)
}

fn is_word(value: &[u8]) -> bool {
    !value.starts_with(b"-") && !value.iter().any(u8::is_ascii_control)
}

/// Git expands a leading `~`, `%(prefix)` or `:(optional)`, so none of those is surely relative.
fn is_relative(path: &[u8]) -> bool {
    is_word(path) && !matches!(path, [b'/' | b'~' | b'%' | b':', ..])
}

fn is_safe_sharing(value: &[u8]) -> bool {
    as_bool(value).is_some()
        || is_one_of(value, &["umask", "group", "all", "world", "everybody", "2"])
        || matches!(value, [b'0', b'6' | b'7', b'0'..=b'7', b'0' | b'4' | b'5'])
}

fn are_safe_merge_options(value: &[u8]) -> bool {
    // Git unquotes this value as a shell would, which could hide a word from us.
    if value.iter().any(|byte| b"'\"\\".contains(byte)) {
        return false;
    }
    let mut words = words(value);
    while let Some(word) = words.next() {
        let after = |prefixes: [&[u8]; 2]| prefixes.iter().find_map(|p| word.strip_prefix(*p));
        let is_safe = match word {
            b"-n" | b"-q" | b"-v" | b"-e" => true,
            b"-s" | b"--strategy" => words.next().is_some_and(|s| is_one_of(s, STRATEGIES)),
            b"-X" | b"--strategy-option" => words.next().is_some(),
            _ => {
                after([b"--strategy=", b"-s"]).is_some_and(|s| is_one_of(s, STRATEGIES))
                    || after([b"--strategy-option=", b"-X"]).is_some()
                    || after([b"--log=", b"--cleanup="]).is_some()
                    || after([b"--no-", b"--"]).is_some_and(is_merge_flag)
            }
        };
        if !is_safe {
            return false;
        }
    }
    true
}

fn is_merge_flag(name: &[u8]) -> bool {
    words(MERGE_FLAGS.as_bytes()).any(|flag| flag == name)
}
