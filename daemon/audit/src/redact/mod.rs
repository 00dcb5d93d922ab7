//! Taking secrets out of text, in one pass and with nothing to compile.

mod names;
mod scan;
mod shapes;

use memchr::memmem::Finder;

const MARK: &str = "[redacted]";
/// How far past the cap the scan reads, to recognise a secret that the cap cuts in two.
const OVERHANG: usize = 4 << 10;

#[derive(Default)]
pub struct Redactor {
    known: Vec<Finder<'static>>,
}

impl Redactor {
    pub fn new(tokens: &[Vec<u8>]) -> Self {
        let tokens = tokens.iter().map(|token| token.trim_ascii()).filter(|token| !token.is_empty());
        Self { known: tokens.map(|token| Finder::new(token).into_owned()).collect() }
    }

    /// Where each secret that is known by its shape or its name starts, in order.
    pub fn starts(text: &str) -> Vec<usize> {
        scan::secrets(text.as_bytes()).into_iter().map(|secret| secret.start).collect()
    }

    /// The first `cap` bytes of `text` without their secrets, and an ellipsis if there was more.
    pub fn clean(&self, text: &str, cap: usize) -> String {
        let up_to = |end: usize| &text.as_bytes()[..text.len().min(end)];
        let mut secrets = scan::secrets(up_to(cap + OVERHANG));
        for finder in &self.known {
            let length = finder.needle().len();
            secrets.extend(finder.find_iter(up_to(cap + length)).map(|start| start..start + length));
        }
        secrets.sort_unstable_by_key(|secret| secret.start);

        let end = text.floor_char_boundary(cap);
        let (mut cleaned, mut done) = (String::with_capacity(end), 0);
        for secret in secrets.iter().filter(|secret| secret.start < end) {
            let start = text.floor_char_boundary(secret.start);
            if start > done || done == 0 {
                cleaned.extend([&text[done..start], MARK]);
            }
            done = done.max(text.ceil_char_boundary(secret.end));
        }
        cleaned.extend([&text[done.min(end)..end], if end < text.len() { "…" } else { "" }]);
        cleaned
    }
}
