//! The places on the host to which a config sends git.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::entry::{Entry, Key};
use super::harmless::{as_bool, words};
use super::url::{Transport, transport};

/// A path as the config has it. Git expands a leading `~` or `%(prefix)` in all but `WorkTree`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostPath {
    /// `core.hooksPath`. Relative to the top of the working tree, or to a bare repository.
    Hooks(PathBuf),
    /// `include.path` or `includeIf.*.path`, whatever the condition. Relative to the including file.
    Include(PathBuf),
    /// `core.fsmonitor`. A shell runs it from the top of the working tree, so arguments may follow.
    Program(PathBuf),
    /// `core.worktree`. Relative to the git directory.
    WorkTree(PathBuf),
}

/// Every such path in `entries`, in order, even one that a later entry overrides.
pub fn host_paths(entries: &[Entry]) -> Vec<HostPath> {
    let host_path = |entry: &Entry| {
        let value = entry.value.as_deref().filter(|value| !value.is_empty())?;
        let kind = match entry.key.as_slice() {
            b"core.hookspath" => HostPath::Hooks,
            b"core.fsmonitor" if as_bool(value).is_none() => HostPath::Program,
            b"core.worktree" => HostPath::WorkTree,
            _ if is_include(entry.parts()) => HostPath::Include,
            _ => return None,
        };
        Some(kind(path(value)))
    };
    entries.iter().filter_map(host_path).collect()
}

/// The local paths that git would fetch from or push to, each once and unresolved. A push to one
/// runs the hooks that it holds. Of a `file://` URL, this gives the path that git opens.
///
/// Where git expects a remote's name and `entries` give that remote no URL, the name itself is the
/// address: `branch.main.remote = backup` then means `./backup`. Those are listed too.
pub fn local_remotes(entries: &[Entry]) -> Vec<PathBuf> {
    let with_url = remotes_with_url(entries);
    let mut addresses = Vec::new();
    for entry in entries {
        let key = entry.parts();
        let value = entry.value.as_deref().unwrap_or_default();
        let mut names = Vec::new();
        match (key.section, key.subsection, key.name) {
            (b"remote", Some(_), b"url" | b"pushurl") | (b"submodule", Some(_), b"url") => {
                addresses.push(value);
            }
            (b"branch", Some(_), b"remote" | b"pushremote")
            | (b"remote", None, b"pushdefault")
            | (b"extensions", None, b"partialclone") => names.push(value),
            (b"remotes", None, _) => names.extend(words(value)),
            _ => {}
        }
        if key.section == b"remote" {
            names.extend(key.subsection);
        }
        // The name `.` is the repository itself.
        names.retain(|name| *name != b"." && !with_url.contains(name));
        addresses.extend(names);
    }
    let mut seen = HashSet::new();
    let local = |address| match transport(address) {
        Transport::Local(bytes) if !bytes.is_empty() => Some(path(&bytes)),
        _ => None,
    };
    let paths = addresses.into_iter().filter_map(local);
    paths.filter(|path| seen.insert(path.clone())).collect()
}

fn remotes_with_url(entries: &[Entry]) -> HashSet<&[u8]> {
    let mut names = HashSet::new();
    for entry in entries {
        let key = entry.parts();
        if let (b"remote", Some(name), b"url") = (key.section, key.subsection, key.name) {
            // An empty URL clears those before it.
            match entry.value.as_deref() {
                None | Some(b"") => names.remove(name),
                Some(_) => names.insert(name),
            };
        }
    }
    names
}

pub(super) fn is_include(key: Key) -> bool {
    matches!((key.section, key.subsection, key.name), (b"include", None, b"path") | (b"includeif", Some(_), b"path"))
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
