//! The mounts that keep the jail from a file, or show it another.
//!
//! The kernel drops a mount when the host replaces or removes the file under it, and carries it
//! along when the file is renamed. So each step asks the kernel what is mounted now.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_jail::mounts;
use palisade_jail::plan::Access;
use palisade_sys::paths;
use palisade_workdir::tree::{ITSELF, is_same_file, kind, statx, statx_at};
use rustix::fs::OFlags;

use crate::Guard;

impl Guard {
    /// Makes a file impossible to open.
    pub(crate) fn mask(&self, path: &Path) -> Result<()> {
        let target = self.broker.in_jail(path, ITSELF).ok();
        let Some(target) = target.filter(|target| !is_directory(target) && !self.is_masked(path)) else {
            return Ok(());
        };
        self.broker.jail.cover(target, mounts::mask).with_context(|| cannot_mount(path))
    }

    pub(crate) fn is_masked(&self, path: &Path) -> bool {
        let seen = self.broker.in_jail(path, ITSELF).and_then(statx);
        seen.is_ok_and(|seen| kind(&seen).is_char_device()) && self.exposed_file(path).is_none()
    }

    /// Makes a directory impossible to enter.
    pub(crate) fn close(&self, path: &Path) -> Result<()> {
        let Some(target) = self.exposed_file(path).filter(is_directory) else { return Ok(()) };
        self.broker.jail.cover(target, mounts::closed_directory).with_context(|| cannot_mount(path))
    }

    /// Shows the jail the staging mount's file or directory `name` at `path`.
    pub(crate) fn show(&self, name: &str, path: &Path, access: Access) -> Result<()> {
        let (jail, Ok(target)) = (&self.broker.jail, self.broker.in_jail(path, ITSELF)) else { return Ok(()) };
        let (staged, seen) =
            (statx_at(jail.staging.directory(), name.as_bytes())?.context("no such version")?, statx(&target)?);
        if is_same_file(&staged, &seen) || kind(&staged).is_dir() != kind(&seen).is_dir() {
            return Ok(());
        }
        jail.staging.show(jail, name, target, access).with_context(|| cannot_mount(path))
    }

    /// Lets the jail at the real file again.
    pub(crate) fn uncover(&self, path: &Path) {
        let unmount = || {
            let (parent, name) = (self.broker.in_jail(paths::parent(path), OFlags::PATH), paths::name(path).to_owned());
            self.broker.jail.inside(move || parent.is_ok_and(|parent| mounts::detach(parent, &name).is_ok()))
        };
        while self.exposed_file(path).is_none() && self.tree.contains(paths::parent(path)) && unmount() {}
    }

    /// The jail's handle on `path`, if that is the host's own file.
    pub(crate) fn exposed_file(&self, path: &Path) -> Option<OwnedFd> {
        let real = self.tree.stat(path)?;
        self.broker.in_jail(path, ITSELF).ok().filter(|seen| statx(seen).is_ok_and(|seen| is_same_file(&seen, &real)))
    }
}

fn is_directory(file: &OwnedFd) -> bool {
    statx(file).is_ok_and(|stat| kind(&stat).is_dir())
}

fn cannot_mount(path: &Path) -> String {
    format!("cannot guard {path:?} with a mount (is fs.mount-max reached?)")
}
