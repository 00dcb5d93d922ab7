//! A command's environment, built from an allow-list.

use std::collections::BTreeMap;
use std::path::Path;

use palisade_protocol::Bytes;

use crate::jail::{Account, DEFAULT_PATH, GIT_SYSTEM_CONFIG};

/// The caller's variables that carry over. Whole names only: a prefix would admit anything.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "VIRTUAL_ENV", "TZ", "TERM", "COLORTERM", "NO_COLOR", "CI",
    "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
];

pub fn build(caller: &BTreeMap<String, String>, account: &Account, cwd: &Path) -> BTreeMap<String, Bytes> {
    let ours: [(&str, Bytes); 8] = [
        ("PATH", DEFAULT_PATH.into()),
        ("HOME", account.home.as_path().into()),
        ("USER", account.name.as_str().into()),
        ("LOGNAME", account.name.as_str().into()),
        ("SHELL", "/bin/bash".into()),
        ("PWD", cwd.into()),
        ("GIT_CONFIG_SYSTEM", GIT_SYSTEM_CONFIG.into()),
        ("PALISADE_JAIL", "1".into()),
    ];
    let inherited = INHERITED.iter().filter_map(|&name| Some((name, caller.get(name)?.as_str().into())));
    ours.into_iter().chain(inherited).map(|(name, value)| (name.to_owned(), value)).collect()
}
