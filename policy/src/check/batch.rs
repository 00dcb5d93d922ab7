//! Commands that are filled in with names: those of `xargs` and `find -exec`.

use crate::rules::arguments::Call;
use crate::shell::UNKNOWN;
use crate::shell::expand::Arg;

/// The command that `xargs` runs.
pub(super) fn batch<'a>(own: Call, command: &[Arg<'a>], stdin: Option<&'a [u8]>) -> Vec<Arg<'a>> {
    let marker = own.options.iter().find_map(|option| match option.key {
        b"I" => option.value.map(|value| value.text),
        b"i" | b"--replace" => Some(option.value.map_or(b"{}", |value| value.text)),
        _ => None,
    });
    if let Some(marker) = marker {
        return command.iter().map(|arg| replace(arg, marker, &Arg::unknown())).collect();
    }
    let mut argv = command.to_vec();
    // xargs has quoting rules of its own.
    let stdin = stdin.filter(|text| !text.iter().any(|byte| b"'\"\\".contains(byte)));
    match stdin.filter(|_| !"0 d a --null --delimiter --arg-file".split(' ').any(|key| own.has(key.as_bytes()))) {
        Some(text) => argv.extend(text.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()).map(Arg::literal)),
        None => argv.push(Arg::unknown()),
    }
    argv
}

/// Puts `value` in place of an argument that is just `marker`. Inside a longer argument, which may
/// be a script, the marker becomes unknown.
pub(super) fn replace<'a>(arg: &Arg<'a>, marker: &[u8], value: &Arg<'a>) -> Arg<'a> {
    if *arg.text == *marker {
        return value.clone();
    }
    if !(1..=32).contains(&marker.len()) {
        return arg.clone();
    }
    let (mut text, mut rest) = (Vec::with_capacity(arg.text.len()), &*arg.text);
    while let [first, more @ ..] = rest {
        let (byte, after) = rest.strip_prefix(marker).map_or((*first, more), |after| (UNKNOWN, after));
        text.push(byte);
        rest = after;
    }
    Arg { text: text.into(), glob: arg.glob }
}
