//! An argument list with `{name}` where a tool's inputs go. No shell ever reads it.

use serde_json::{Map, Value};

use crate::path::base_name;

/// Programs that take code as the value of an option, and the letters of those options.
const INTERPRETERS: [(&[&str], &str); 4] = [
    (&["sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "python", "su"], "c"),
    (&["perl", "ruby", "lua"], "eE"),
    (&["node"], "ep"),
    (&["php"], "r"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Vec<Piece>>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Input(String),
}

impl Template {
    /// Braces around anything but one of `names` are text. An error has the number of its word.
    pub(crate) fn parse(words: &[&str], names: &[&str]) -> Result<Self, (usize, String)> {
        if words.first().is_none_or(|program| program.is_empty()) {
            return Err((0, "`command` must start with a program".into()));
        }
        let mut parsed = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let pieces = pieces(word, names).map_err(|message| (at, message))?;
            if pieces.iter().any(|piece| matches!(piece, Piece::Input(_))) {
                if at == 0 {
                    return Err((at, "the program cannot come from an input; name it".into()));
                }
                if is_code(&words[..at]) {
                    let fix = r#"pass it after the script, as in ["sh", "-c", "echo \"$1\"", "sh", "{name}"]"#;
                    return Err((at, format!("an input here would be run as code; {fix}")));
                }
            }
            parsed.push(pieces);
        }
        Ok(Self(parsed))
    }

    pub fn program(&self) -> &str {
        self.fixed_words().next().unwrap_or_default()
    }

    /// The words that no input has a part in, the program first.
    pub fn fixed_words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|pieces| if let [Piece::Text(text)] = &pieces[..] { Some(&**text) } else { None })
    }

    /// A word whose input is absent is left out, and one whose input is a list is repeated.
    pub fn fill(&self, inputs: &Map<String, Value>) -> Result<Vec<String>, String> {
        let mut argv: Vec<String> = Vec::new();
        let mut has_options_ended = false;
        for pieces in &self.0 {
            let mut words = vec![String::new()];
            for piece in pieces {
                let values = match piece {
                    Piece::Text(text) => vec![text.clone()],
                    Piece::Input(name) => {
                        let values = values(name, inputs.get(name))?;
                        let is_safe = |word: &String| values.iter().all(|value| !makes_option(word, value));
                        if !has_options_ended && !words.iter().all(is_safe) {
                            let fix = "Give a value that is not empty and does not start with `-`, such as ./-name";
                            return Err(format!("`{name}` would be read as an option. {fix}"));
                        }
                        values
                    }
                };
                if words.len() > 1 && values.len() > 1 {
                    return Err("two lists cannot fill one argument; give a single value for one of them".into());
                }
                words =
                    words.iter().flat_map(|word| values.iter().map(move |value| format!("{word}{value}"))).collect();
            }
            has_options_ended |= matches!(&pieces[..], [Piece::Text(text)] if text == "--");
            argv.extend(words);
        }
        Ok(argv)
    }
}

/// Whether `value` after `start` would begin an option, finish its name, or leave it to take the next word.
fn makes_option(start: &str, value: &str) -> bool {
    match start.as_bytes() {
        [] => value.starts_with('-'),
        [b'-'] => true,
        [b'-', b'-', name @ ..] => !name.contains(&b'='),
        [b'-', rest @ ..] => value.is_empty() && !rest.contains(&b'='),
        _ => false,
    }
}

fn values(name: &str, value: Option<&Value>) -> Result<Vec<String>, String> {
    let text = |value: &Value| match value {
        Value::String(text) if text.contains('\0') => Err(format!("`{name}` holds a NUL, which no argument can")),
        Value::String(text) => Ok(text.clone()),
        other => Ok(other.to_string()),
    };
    match value {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(items)) => items.iter().map(text).collect(),
        Some(value) => Ok(vec![text(value)?]),
    }
}

fn pieces(word: &str, names: &[&str]) -> Result<Vec<Piece>, String> {
    if word.contains('\0') {
        return Err("an argument cannot hold a NUL".into());
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (open, _) in word.match_indices('{') {
        let Some((name, after)) = word[open + 1..].split_once('}') else { break };
        let before = &word[..open];
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if open >= done && names.contains(&name) && !before.ends_with('$') {
            pieces.extend((open > done).then(|| Piece::Text(word[done..open].into())));
            pieces.push(Piece::Input(name.into()));
            done = word.len() - after.len();
        } else if is_name && after.is_empty() && (before.is_empty() || before.starts_with('-') && before.ends_with('='))
        {
            return Err(format!("no input is named `{name}`; mend the name, or add it to `input`"));
        }
    }
    pieces.extend((done < word.len() || word.is_empty()).then(|| Piece::Text(word[done..].into())));
    Ok(pieces)
}

/// Whether the word after `before` is a script for an interpreter.
fn is_code(before: &[&str]) -> bool {
    let option = before.iter().rfind(|word| **word != "--").copied().unwrap_or_default();
    let is_named = |names: &[&str]| {
        let unversioned = |word: &&str| {
            base_name(word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').as_bytes()).to_vec()
        };
        before.iter().map(unversioned).any(|name| names.iter().any(|known| known.as_bytes() == name))
    };
    INTERPRETERS.iter().any(|(names, letters)| {
        let is_short = option.starts_with('-') && !option.starts_with("--");
        (option == "--eval" || is_short && option.contains(|letter| letters.contains(letter))) && is_named(names)
    })
}
