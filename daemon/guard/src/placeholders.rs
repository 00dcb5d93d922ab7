//! A mount needs a file to sit on, so the jail's version of a new file has an empty one on the host. Each is listed
//! in the store first, so that it can be removed if its supervisor is killed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use palisade_ipc::layout::SESSIONS;
use palisade_sys::files::open_exactly;
use palisade_sys::paths;
use palisade_workdir::broker::TEMPORARY;
use rustix::fs::{AtFlags, CWD, OFlags, unlinkat};
use tracing::info;

use crate::classify::Class;
use crate::contents::Contents;

/// Holds a symlink for each, named `SESSION-DIGEST`.
const LIST: &str = "v1/placeholders";
const NOWHERE: &str = "/proc/self/palisade-placeholder";

/// What does no harm on the host. Git stops at an empty `.git` or `commondir`, but passes over a link to nowhere.
pub fn contents(class: Option<Class>) -> Contents {
    match class {
        Some(Class::GitLink) => Contents::link(NOWHERE),
        Some(Class::CommonDir) => Contents::file(0o644, "../..\n"),
        _ => Contents::file(0o644, ""),
    }
}

pub fn list(session: &str, path: &Path) -> io::Result<()> {
    unlist(session, path);
    fs::create_dir_all(LIST).and_then(|()| std::os::unix::fs::symlink(path, entry(session, path)))
}

pub fn unlist(session: &str, path: &Path) {
    // One that stays names a file that is checked again before it is removed.
    let _ = fs::remove_file(entry(session, path));
}

fn entry(session: &str, path: &Path) -> PathBuf {
    Path::new(LIST).join(format!("{session}-{}", paths::digest(path)))
}

/// Removes those that killed sessions have left, unless someone has written to them since.
pub fn remove_dead_placeholders() {
    for entry in fs::read_dir(LIST).into_iter().flatten().flatten() {
        let session = entry.file_name().to_string_lossy().split('-').next().unwrap_or_default().to_owned();
        let is_alive =
            File::open(Path::new(SESSIONS).join(session)).is_ok_and(|directory| directory.try_lock_shared().is_err());
        let Some(path) = fs::read_link(entry.path()).ok().filter(|_| !is_alive) else { continue };
        let found = open_exactly(CWD, &path, OFlags::PATH | OFlags::NOFOLLOW).ok().and_then(Contents::read);
        let is_ours = found.is_some_and(|found| {
            found.bytes.0.is_empty() || found == Contents::link(NOWHERE) || path.ends_with(TEMPORARY)
        });
        if let Some(Ok(parent)) = is_ours.then(|| open_exactly(CWD, paths::parent(&path), OFlags::PATH)) {
            let removed = unlinkat(parent, paths::name(&path), AtFlags::empty());
            info!(?path, ?removed, "removing a placeholder that a killed session left");
        }
        let _ = fs::remove_file(entry.path());
    }
}
