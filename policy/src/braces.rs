//! Bounded brace expansion, for scripts and for the patterns of a policy.

/// The most words that one word may become.
const MAX_WORDS: usize = 1024;

/// Expands each `{a,b}` that no backslash protects. The work is taken from `allowance`, in bytes;
/// past that or [`MAX_WORDS`], there is no answer.
pub(crate) fn expand(word: &[u8], allowance: &mut usize) -> Option<Vec<Vec<u8>>> {
    let mut done = Vec::new();
    let mut todo = vec![word.to_vec()];
    while let Some(word) = todo.pop() {
        let Some(cuts) = first_group(&word) else {
            done.push(word);
            continue;
        };
        if done.len() + todo.len() + cuts.len() > MAX_WORDS {
            return None;
        }
        let (before, after) = (&word[..cuts[0]], &word[cuts[cuts.len() - 1] + 1..]);
        for pair in cuts.windows(2).rev() {
            let choice = [before, &word[pair[0] + 1..pair[1]], after].concat();
            *allowance = allowance.checked_sub(choice.len() + 1)?;
            todo.push(choice);
        }
    }
    Some(done)
}

/// The offsets of the braces and commas of the leftmost group that has a comma.
fn first_group(word: &[u8]) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut found: Option<Vec<usize>> = None;
    let mut bytes = word.iter().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => _ = bytes.next(),
            (b'{', _) => open.push(vec![at]),
            (b',', Some(cuts)) => cuts.push(at),
            (b'}', Some(cuts)) => {
                cuts.push(at);
                let cuts = open.pop()?;
                if cuts.len() > 2 && found.as_ref().is_none_or(|best| cuts[0] < best[0]) {
                    found = Some(cuts);
                }
                if open.is_empty() && found.is_some() {
                    break;
                }
            }
            _ => {}
        }
    }
    found
}
