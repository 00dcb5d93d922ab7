//! The guard's verdicts on the opens that a root daemon holds.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use palisade_ipc::{MAX_CLEARED, MAX_MOUNTS, OpenVerdict, WatchMounts, log};
use palisade_protocol::Channel;
use palisade_sys::paths;
use palisade_workdir::tree::{ITSELF, statx, statx_at};
use rustix::fs::OFlags;

use crate::contents::Contents;
use crate::{Guard, State, keys};

const MAX_DIRECTORIES: usize = 100_000;

/// For each directory, how many of its files have been cleared.
type Cleared = HashMap<PathBuf, usize>;

impl Guard {
    /// Returns once each open in the jail waits for a verdict.
    pub fn judge_opens(self: &Arc<Self>, mut daemon: Channel) -> Result<()> {
        let mounts: Vec<_> =
            self.broker.submounts.iter().take(MAX_MOUNTS).flat_map(|path| self.broker.in_jail(path, ITSELF)).collect();
        let thread = self.broker.jail.inside(|| rustix::thread::gettid().as_raw_nonzero().get());
        daemon.send(&WatchMounts { thread, count: mounts.len() }, &[])?;
        mounts.iter().try_for_each(|mount| daemon.send(&(), &[mount.as_fd()]))?;
        daemon.receive::<()>()?;
        let (guard, mut cleared) = (Arc::clone(self), Cleared::new());
        let mut answer = move || {
            let file = daemon.receive::<()>().and_then(|()| daemon.take_fd())?;
            let (verdict, directory) = guard.or_end(|| guard.judge_open(&file, &mut cleared)).unwrap_or_default();
            daemon.send(&verdict, directory.as_ref().map(AsFd::as_fd).as_slice())
        };
        Ok(log::spawn("opens", move || while answer().is_ok() {}).map(drop)?)
    }

    /// The path has been followed already, so a mount that is made now comes too late for this open.
    fn judge_open(&self, file: &OwnedFd, cleared: &mut Cleared) -> Result<(OpenVerdict, Option<OwnedFd>)> {
        // A path that is too long to be named has been through a walk, which hides what it finds.
        let named = std::fs::read_link(paths::reopening(file)).unwrap_or_default();
        let name = named.as_os_str().as_encoded_bytes();
        let path = paths::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name));
        self.take_events()?;
        let directory = paths::parent(path);
        let beside = self.next_to_clear(directory, cleared);
        let is_users = self.tree.relative(directory).is_some_and(keys::is_searched);
        if self.keys.is_unfinished() && is_users {
            self.look_for_keys(beside.iter().chain([&path.to_owned()]))?;
        }
        let state = &*self.state();
        let is_plain = |path: &Path| !self.may_be_covered(state, path);
        let is_known = statx(file).is_ok_and(|stat| self.is_secret_file(&stat));
        let is_cleared = is_plain(path) && !is_known;
        let may_have = |real: Contents| match self.has_secret_name(state, path) || is_known {
            true => state.may_show(path, &real.bytes.0) && !state.versions.contains_key(path),
            false => self.without_credentials(state, self.is_config(state, path), path, &real).is_none(),
        };
        let is_allowed = is_cleared || Contents::read(file).is_some_and(may_have);
        let handle = (!beside.is_empty()).then(|| self.broker.in_jail(directory, OFlags::PATH).ok()).flatten();
        // A mark outlasts a rename, so a file that may be an editor's temporary one gets none until it is asked for.
        let is_old = |path: &Path| {
            let stat = handle.as_ref().and_then(|handle| statx_at(handle, paths::name(path)).ok()?);
            stat.is_some_and(|stat| stat.stx_ctime.tv_sec < state.entered)
        };
        let is_safe = |path: &&PathBuf| handle.is_some() && is_plain(path) && (!is_users || is_old(path));
        let beside: Vec<_> =
            beside.iter().filter(is_safe).map(|path| paths::from_bytes(paths::name(path)).into()).collect();
        let handle = handle.filter(|_| !beside.is_empty());
        Ok((OpenVerdict { is_allowed, is_cleared, beside }, handle))
    }

    /// Whether the host's next write could make it a file that the jail may not have.
    fn may_be_covered(&self, state: &State, path: &Path) -> bool {
        let is_config = || {
            crate::classify::is_named(path, &["config", "config.worktree", "config.lock"])
                && self.view(&state.agent).is_git_directory(paths::parent(path))
        };
        state.secrets.hidden.contains_key(path)
            || self.has_secret_name(state, path)
            || self.may_have_tokens(state, path)
            || is_config()
    }

    /// A program that opens a second file in a directory is likely to open more, and each question takes ten times as
    /// long as a mark.
    fn next_to_clear(&self, directory: &Path, cleared: &mut Cleared) -> Vec<PathBuf> {
        if cleared.len() >= MAX_DIRECTORIES {
            cleared.clear();
        }
        let Some(done) = cleared.get_mut(directory) else {
            cleared.insert(directory.into(), 0);
            return Vec::new();
        };
        if *done == usize::MAX {
            return Vec::new();
        }
        let (files, _) = self.list_for_keys(directory);
        let next: Vec<_> = files.iter().skip(*done).take((*done * 4).clamp(128, MAX_CLEARED)).cloned().collect();
        *done = if *done + next.len() >= files.len() { usize::MAX } else { *done + next.len() };
        next
    }

    fn is_secret_file(&self, stat: &rustix::fs::Statx) -> bool {
        palisade_sys::lock(&self.tree.secrets).contains(&palisade_workdir::tree::FileId::of(stat))
    }
}
