//! What git does with the address of a remote.

/// How git reaches an address.
pub(super) enum Transport {
    /// A repository or bundle at this path.
    Local(Vec<u8>),
    /// A protocol that ships with git and needs no other program.
    Web,
    /// Through ssh, to a destination that is safe on ssh's command line.
    Ssh,
    /// Through a program that the address picks, or in some way that we cannot vouch for.
    Unknown,
}

pub(super) fn is_scheme_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)
}

pub(super) fn is_ssh_scheme(scheme: &[u8]) -> bool {
    matches!(scheme, b"ssh" | b"git+ssh" | b"ssh+git")
}

/// Whether git can be given `address` without running anything of the address's choosing.
pub(super) fn is_safe(address: &[u8]) -> bool {
    !address.starts_with(b"-")
        && !address.iter().any(u8::is_ascii_control)
        && !matches!(transport(address), Transport::Unknown)
}

pub(super) fn transport(address: &[u8]) -> Transport {
    let length = address.iter().take_while(|&&b| is_scheme_byte(b)).count();
    let (scheme, rest) = address.split_at(length);
    if rest.starts_with(b"::") {
        return Transport::Unknown;
    }
    let Some(rest) = rest.strip_prefix(b"://") else {
        // `host:path` is ssh, unless a slash comes before the colon.
        return match address.iter().find(|byte| b":/".contains(byte)) {
            Some(b':') => ssh(address, b':'),
            _ => Transport::Local(address.to_vec()),
        };
    };
    let rest = percent_decode(rest);
    // Case matters: for any other scheme, `HTTPS` included, git runs `git-remote-<scheme>`.
    match scheme {
        b"http" | b"https" | b"ftp" | b"ftps" => Transport::Web,
        // The host goes on the command line of `core.gitProxy`, as it does on ssh's.
        b"git" if has_plain_destination(&rest, b'/') => Transport::Web,
        // Git ignores a host here, but brackets would move the place where it ends.
        b"file" if !rest.starts_with(b"[") && !has_bracketed_host(&rest) => {
            Transport::Local(rest.into_iter().skip_while(|&b| b != b'/').collect())
        }
        _ if is_ssh_scheme(scheme) => ssh(&rest, b'/'),
        _ => Transport::Unknown,
    }
}

fn ssh(address: &[u8], separator: u8) -> Transport {
    if has_plain_destination(address, separator) { Transport::Ssh } else { Transport::Unknown }
}

/// Whether the `user@host:port` before `separator` can pass neither for an option nor, once ssh has
/// pasted it into the user's `ProxyCommand`, for shell syntax.
fn has_plain_destination(address: &[u8], separator: u8) -> bool {
    let mut in_brackets = false;
    let end = address.iter().position(|&byte| {
        in_brackets = byte == b'[' || (in_brackets && byte != b']');
        byte == separator && !in_brackets
    });
    let (destination, path) = address.split_at(end.unwrap_or(address.len()));
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+@:[]%".contains(byte);
    let mut words = destination.split(|byte| b"@[:".contains(byte));
    destination.iter().all(is_plain) && !words.any(|word| word.starts_with(b"-")) && !has_bracketed_host(path)
}

/// Git looks for `@[` in the whole address, and stretches the host to take it in.
fn has_bracketed_host(text: &[u8]) -> bool {
    text.windows(2).any(|pair| pair == b"@[")
}

fn percent_decode(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        if let [b'%', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(*high), digit(*low))
            && (high, low) != (0, 0)
        {
            decoded.push(high << 4 | low);
            text = after;
        } else {
            decoded.push(*first);
            text = rest;
        }
    }
    decoded
}
