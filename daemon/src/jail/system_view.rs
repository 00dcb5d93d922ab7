//! The system directories as an ordinary user sees them.
//!
//! With no capability, uid 0 still reads the files that it owns, such as a mode 600 key in `/opt`.
//! For a root caller the directories are therefore mounted with an id map that leaves root out,
//! so that only the permissions for "others" apply.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, OFlags};

use super::mounts::{attach_below, copy_tree, open_exactly};
use super::plan::SYSTEM;
use crate::sys;

#[derive(Default)]
pub struct SystemView {
    /// Detached copies that stand in for these host directories.
    mapped: Vec<(&'static Path, OwnedFd)>,
}

impl SystemView {
    /// Needs CAP_SYS_ADMIN on the host and a file system with id-mapped mounts. A directory
    /// without them is shown as it is, and `doctor` says so.
    pub fn for_root() -> Self {
        let Ok(nobody_only) = sys::new_user_namespace("65534 65534 1") else { return Self::default() };
        let mapped = directories().filter_map(|(path, directory)| {
            let tree = copy_tree(directory).ok()?;
            sys::map_owners(tree.as_fd(), nobody_only.as_fd()).ok().map(|()| (path, tree))
        });
        Self { mapped: mapped.collect() }
    }

    /// Returns the directory that stands for the host's `/`.
    pub fn attach(&self, scratch: BorrowedFd) -> io::Result<OwnedFd> {
        if self.mapped.is_empty() {
            return Ok(open_exactly(CWD, Path::new("/"), OFlags::PATH)?);
        }
        let stage = super::mounts::fresh("tmpfs", &[])?;
        attach_below(scratch, Path::new("system"), &stage)?;
        for (path, directory) in directories() {
            match self.mapped.iter().find(|(mapped, _)| *mapped == path) {
                Some((_, tree)) => attach_below(stage.as_fd(), path, tree)?,
                None => attach_below(stage.as_fd(), path, copy_tree(directory)?)?,
            }
        }
        Ok(stage)
    }
}

fn directories() -> impl Iterator<Item = (&'static Path, OwnedFd)> {
    let paths = SYSTEM.iter().chain(&["/etc"]).map(Path::new);
    paths.filter_map(|path| Some((path, open_exactly(CWD, path, OFlags::PATH).ok()?)))
}
