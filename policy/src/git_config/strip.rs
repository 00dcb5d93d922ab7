//! Makes the config of a repository that the agent made safe for the host.

use std::collections::HashSet;
use std::ops::Range;

use super::entry::Key;
use super::harmless::is_harmless;
use super::parse::Document;
use super::redact::printable;
use super::write::splice;

/// With no `core.bare`, git works out for itself whether there is a working tree.
const MINIMAL: &[u8] = b"[core]\n\trepositoryformatversion = 0\n";

/// A config with only harmless entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stripped {
    pub text: Vec<u8>,
    /// The keys that were taken out, each once and fit to print. Empty only if `text` is unchanged.
    pub removed: Vec<String>,
}

/// `text` without the entries that are not harmless, and otherwise as it was.
///
/// Text that does not parse is replaced by a minimal config, and `removed` then holds the reason.
pub fn strip(text: &[u8]) -> Stripped {
    let document = match Document::parse(text) {
        Ok(document) => document,
        Err(error) => {
            return Stripped { text: MINIMAL.to_vec(), removed: vec![format!("everything, because {error}")] };
        }
    };
    let mut edits = Vec::new();
    let mut removed = Vec::new();
    for entry in document.entries.iter().filter(|entry| !is_harmless(entry)) {
        edits.push((with_its_line(text, entry.span.clone()), Vec::new()));
        removed.push(printable(entry.parts()));
    }
    // The entries under such a header are misleading too, so none is left to change section.
    for header in document.headers.iter().filter(|header| header.misleading) {
        edits.push((header.span.clone(), Vec::new()));
        removed.push(printable(Key::of_heading(&header.heading)));
    }
    let mut seen = HashSet::new();
    removed.retain(|key| seen.insert(key.clone()));
    Stripped { text: splice(text, edits), removed }
}

/// An entry's span, widened to its indent and line ending unless it shares the line with a header.
fn with_its_line(text: &[u8], span: Range<usize>) -> Range<usize> {
    let before = text[..span.start].iter().rev();
    let start = span.start - before.take_while(|byte| b" \t".contains(byte)).count();
    if !matches!(text[..start], [] | [.., b'\n']) {
        return start..span.end;
    }
    let ending = text[span.end..].iter().position(|&byte| byte == b'\n');
    start..ending.map_or(span.end, |at| span.end + at + 1)
}
