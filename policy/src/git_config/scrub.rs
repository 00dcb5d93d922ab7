//! Finds credentials in free text and takes them out.

use super::url::{is_scheme_byte, is_ssh_scheme};

/// Stands in for a secret that cannot simply be left out.
pub(super) const PLACEHOLDER: &[u8] = b"redacted";

/// A name that holds one of these says that its value is secret.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "token", "password", "passwd", "passphrase", "secret", "oauth", "authorization",
    "apikey", "api-key", "api_key", "accesskey", "access-key", "access_key",
    "privatekey", "private-key", "private_key",
];

/// `text` without the user info of its URLs, and without values that it labels as secret.
pub fn scrub(text: &[u8]) -> Vec<u8> {
    without_labelled_secrets(&without_user_info(text))
}

/// As [`scrub`], for an address whose scheme may be left out: `user:password@proxy:8080`.
pub(super) fn scrub_proxy(address: &[u8]) -> Vec<u8> {
    match find(address, b"://") {
        Some(_) => scrub(address),
        None => scrub(&address[user_info_length(address)..]),
    }
}

pub(super) fn says_secret(name: &[u8]) -> bool {
    // `pass` only at the end, as in `sendemail.smtpPass`: it begins too many other words.
    mentions(name, SECRET_WORDS) || name.to_ascii_lowercase().ends_with(b"pass")
}

/// Whether `text` holds any of the lower-case `words`, in any case.
pub(super) fn mentions(text: &[u8], words: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    words.iter().any(|w| find(&text, w.as_bytes()).is_some())
}

fn find(text: &[u8], needle: &[u8]) -> Option<usize> {
    text.windows(needle.len()).position(|part| part == needle)
}

/// The longest end of `text` whose bytes are all `wanted`.
fn tail(text: &[u8], wanted: impl Fn(u8) -> bool) -> &[u8] {
    let length = text.iter().rev().take_while(|&&byte| wanted(byte)).count();
    &text[text.len() - length..]
}

fn without_user_info(mut text: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    while let Some(at) = find(text, b"://") {
        let scheme = tail(&text[..at], is_scheme_byte).to_ascii_lowercase();
        let (before, after) = text.split_at(at + 3);
        result.extend(before);
        let before_next_url = &after[..find(after, b"://").unwrap_or(after.len())];
        let (user_info, rest) = after.split_at(user_info_length(before_next_url));
        // An ssh user name picks the account. Over HTTP, the user name is often the token itself.
        if is_ssh_scheme(&scheme) && !user_info.is_empty() {
            let user_info = &user_info[..user_info.len() - 1];
            result.extend(user_info.iter().take_while(|&&byte| byte != b':'));
            result.push(b'@');
        }
        text = rest;
    }
    result.extend(text);
    result
}

/// The length of the `user:password@` with which `address` starts, or 0.
fn user_info_length(address: &[u8]) -> usize {
    let authority_from = |start: usize| {
        let mut pieces = address[start..].split(|b| b"/?#".contains(b) || b.is_ascii_whitespace());
        pieces.next().unwrap_or_default()
    };
    let past_last_at = |start: usize| {
        let at = authority_from(start).iter().rposition(|&byte| byte == b'@');
        at.map(|at| start + at + 1)
    };
    if let Some(length) = past_last_at(0) {
        return length;
    }
    // A password with a bare `/`, `#` or space in it ends the authority early. It is a secret all
    // the same, and gives itself away by standing where only a port could.
    let authority = authority_from(0);
    let port = tail(authority, |byte| byte != b':');
    let is_host = port.len() == authority.len()
        || authority.starts_with(b"[")
        || (!port.is_empty() && port.iter().all(u8::is_ascii_digit));
    match find(address, b"@") {
        Some(at) if !is_host => past_last_at(at).unwrap_or(0),
        _ => 0,
    }
}

/// Replaces the value in `?private_token=value`, `--password=value` and `Authorization: value`.
fn without_labelled_secrets(mut text: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    while let Some(at) = text.iter().position(|byte| b"=:".contains(byte)) {
        let label = tail(&text[..at], |b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        let (before, after) = text.split_at(at + 1);
        result.extend(before);
        text = after;
        // After a colon only an HTTP header counts, or `git@secret-host:path` would too.
        let (opening, ends): (usize, &[u8]) = match (before[at], after) {
            (b'=', [b'"' | b'\'', ..]) | (b':', [b' ', ..]) => (1, b"\"'\n"),
            (b'=', _) => (0, b"\"'\n\t &;"),
            _ => continue,
        };
        let (opening, value) = after.split_at(opening);
        // `$NAME` only says where the secret is kept, and the command needs it.
        if says_secret(label) && value.first().is_some_and(|b| *b != b'$' && !ends.contains(b)) {
            result.extend([opening, PLACEHOLDER].concat());
            text = &value[value.iter().take_while(|b| !ends.contains(b)).count()..];
        }
    }
    result.extend(text);
    result
}
