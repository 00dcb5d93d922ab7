//! Changes an agent's keys in a policy file, and leaves the rest of its text as it is.

use anyhow::{Context, Result};
use palisade_policy::quoted;
use similar::{ChangeTag, TextDiff};
use toml_edit::{Array, DocumentMut, InlineTable, Item, RawString, TableLike, Value};

const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn add_hosts(text: &str, agent: &str, hosts: &[String]) -> Result<String> {
    change(text, agent, |table| {
        let list = table.entry("network").or_insert(toml_edit::value(Array::new()));
        let list = list.as_array_mut().context("`network` is not a list; write it in square brackets")?;
        hosts.iter().for_each(|host| push(list, host));
        Ok(())
    })
}

pub fn set_profile(text: &str, agent: &str, profile: &str) -> Result<String> {
    change(text, agent, |table| {
        let (item, mut new) = (table.entry("sandbox_profile").or_insert(Item::None), Value::from(profile));
        if let Some(old) = item.as_value() {
            *new.decor_mut() = old.decor().clone();
        }
        *item = Item::Value(new);
        Ok(())
    })
}

fn change(text: &str, agent: &str, change: impl FnOnce(&mut dyn TableLike) -> Result<()>) -> Result<String> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK);
    let plain: String = body.lines().flat_map(|line| [line, "\n"]).collect();
    // A new table goes after everything, comments included. If that is not TOML, it has a place already.
    let is_bare = !agent.is_empty() && agent.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let name = if is_bare { agent.into() } else { quoted(agent) };
    let gap = if plain.is_empty() || plain.ends_with("\n\n") { "" } else { "\n" };
    let mut document: DocumentMut = format!("{plain}{gap}[agents.{name}]\n").parse().or_else(|_| plain.parse())?;
    let agents = document.get_mut("agents").and_then(Item::as_table_like_mut);
    let table = agents.and_then(|agents| agents.entry(agent).or_insert(InlineTable::new().into()).as_table_like_mut());
    change(table.with_context(|| format!("the agent is not a table; write it as [agents.{name}]"))?)?;
    Ok(format!("{}{}", &text[..text.len() - body.len()], with_endings_of(body, &plain, &document.to_string())))
}

/// Gives each line that `new` keeps from `plain` the ending that it has in `original`, and the others the first one's.
fn with_endings_of(original: &str, plain: &str, new: &str) -> String {
    let ending = |line: &str| line.ends_with('\n').then(|| if line.ends_with("\r\n") { "\r\n" } else { "\n" });
    let endings: Vec<_> = original.split_inclusive('\n').map(ending).collect();
    let at = |index: usize| endings.get(index).copied().flatten();
    let diff = TextDiff::from_lines(plain, new);
    let lines = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Delete);
    lines
        .flat_map(|line| [line.value().trim_end_matches('\n'), line.old_index().and_then(at).or(at(0)).unwrap_or("\n")])
        .collect()
}

/// Appends in the list's own layout. A comment after the last item stays with that item.
fn push(list: &mut Array, host: &str) {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let indents = list.iter().filter_map(|item| Some(text(item.decor().prefix()).rsplit_once('\n')?.1.to_owned()));
    let (indent, has_comma) = (indents.last(), list.trailing_comma());
    let mut tail = text(Some(list.trailing()));
    if let Some(last) = list.iter_mut().last().filter(|_| !has_comma) {
        tail.insert_str(0, &text(last.decor().suffix()));
        last.decor_mut().set_suffix("");
    }
    let (prefix, tail) = match (tail.rsplit_once('\n'), indent) {
        (Some((comments, end)), indent) => {
            (format!("{comments}\n{}", indent.unwrap_or_else(|| format!("{end}    "))), format!("\n{end}"))
        }
        (None, Some(indent)) => (format!("\n{indent}"), tail),
        (None, None) => (if list.is_empty() { "" } else { " " }.into(), tail),
    };
    list.push_formatted(Value::from(host).decorated(prefix, ""));
    list.set_trailing(tail);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_added_in_the_files_own_layout() {
        for (before, after) in [
            ("# Ours.", "# Ours.\n\n[agents.a]\nnetwork = [\"h\"]\n"),
            ("[agents.a] # x\n\n# y\n[secrets]\n", "[agents.a] # x\nnetwork = [\"h\"]\n\n# y\n[secrets]\n"),
            ("agents.a.network = [ 'g' ] # x\n", "agents.a.network = [ 'g', \"h\" ] # x\n"),
            ("agents.a.network = [\n\t'g', # x\n]\n", "agents.a.network = [\n\t'g', # x\n\t\"h\",\n]\n"),
            ("agents.a.network = [\n  'g' # x\n]\n", "agents.a.network = [\n  'g', # x\n  \"h\"\n]\n"),
            ("agents = { a = { network = [] } }\n", "agents = { a = { network = [\"h\"] } }\n"),
            ("\u{feff}[agents.a]\r\n# x\n", "\u{feff}[agents.a]\r\nnetwork = [\"h\"]\r\n# x\n"),
            ("[agents.a.env]\nA = 'b'\n", "[agents.a.env]\nA = 'b'\n\n[agents.a]\nnetwork = [\"h\"]\n"),
        ] {
            assert_eq!(add_hosts(before, "a", &["h".into()]).unwrap(), after);
        }
    }
}
