//! The broker makes each of the jail's writes for it.
//!
//! Landlock gives the jail no way to write to the host's files by path. Its calls wait at the gate, where the
//! broker copies their arguments once, resolves them to descriptors, has the [`Guard`] judge them and the
//! [`Journal`] keep the old bytes, and then does the work. Whatever it passes on to the kernel instead, Landlock
//! refuses unless it is the jail's own, so a thread that rewrites a path after the call gains nothing.

mod attributes;
mod author;
mod calls;
mod confined;
mod gate;
mod keeper;
mod locate;
mod names;
mod open;
mod operation;
mod same_core;
mod turn;
mod umask;
mod unshare;

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
pub use author::{Author, Guard, Incident, Journal, Ruling, TEMPORARY};
pub use calls::{PathAt, caller_umask};
pub use gate::{Client, ExecCheck, Waiting, about_to_block, calling_thread};
pub use keeper::GatedKeeper;
pub use operation::{Change, Entry, Inode, Node, Operation, Place};
use palisade_jail::Jail;
use palisade_jail::plan::Plan;
use palisade_sys::with_capabilities;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use tracing::{error, trace};
pub use turn::Turn;
use turn::Turns;

use crate::Tree;
use crate::shortcut::{self, open_below};
use crate::tree::ITSELF;

pub struct Broker {
    pub tree: Arc<Tree>,
    pub jail: Arc<Jail>,
    /// The mount points in the shares, when the jail was built.
    pub submounts: Vec<PathBuf>,
    /// Gets a copy of each socket, before it starts to listen.
    pub on_listen: OnceLock<OnListen>,
    /// Each share as the jail has it, in the tree's order.
    views: Vec<OwnedFd>,
    /// The ids of the shares' mounts, and of those in them.
    share_mounts: HashSet<u64>,
    /// Where the jail writes by itself.
    direct: Vec<PathBuf>,
    /// Our `/proc/self/fd`. Following that path takes as long as reading a link in it.
    descriptors: OwnedFd,
    turns: Turns,
    /// The last generation that the guard has caught up with.
    generation: AtomicU64,
}

pub type OnListen = Box<dyn Fn(OwnedFd) -> std::io::Result<()> + Send + Sync>;

/// A file that an operation has opened for the caller, if it opens one.
pub type Opened = Option<OwnedFd>;

/// What carries an operation out, once it may go ahead.
pub type Act<'a> = &'a dyn Fn(&Operation) -> Result<Opened>;

impl Broker {
    pub fn new(tree: Arc<Tree>, jail: Arc<Jail>, plan: &Plan) -> anyhow::Result<Self> {
        let views = tree.shares.iter().map(|share| jail.open(&share.path, OFlags::PATH)).collect::<Result<_>>()?;
        let mut mounts = jail.mounts().context("cannot list the jail's mounts")?;
        mounts.retain(|(_, path)| tree.contains(path));
        let (share_mounts, submounts) = mounts.into_iter().unzip();
        let direct = plan.writable().0.into_iter().map(Into::into).collect();
        let turns = Turns::open().context("cannot write to Palisade's state directory")?;
        let descriptors = rustix::fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (on_listen, generation) = (OnceLock::new(), u64::MAX.into());
        Ok(Self { tree, jail, submounts, on_listen, views, share_mounts, direct, descriptors, turns, generation })
    }

    /// Opens a shared path as the jail sees it, following no symlink.
    pub fn in_jail(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let (at, relative) = self.tree.locate(path).ok_or(Errno::NOENT)?;
        open_below(&self.views[at], relative, flags)
    }

    /// The entry at a shared path, as the jail sees it.
    pub fn entry(&self, path: &Path) -> Result<Entry> {
        Entry::shared(self.in_jail(palisade_sys::paths::parent(path), OFlags::PATH | OFlags::DIRECTORY)?, path)
    }

    /// The file at a shared path, as the jail sees it.
    pub fn file(&self, path: &Path) -> Result<Inode> {
        Inode::new(self.in_jail(path, ITSELF)?, path, Place::Shared)
    }

    /// Waits until no write to a share is under way in any of this user's sessions, and keeps others waiting.
    pub fn exclusive_turn(&self) -> io::Result<Turn> {
        self.turns.take(true)
    }

    /// Rises whenever a session has changed which paths are guarded, or which changes are held.
    pub fn generation(&self) -> io::Result<u64> {
        self.turns.generation()
    }

    /// Judges, notes and does one write. `resolve` may be called more than once.
    pub fn write(
        &self,
        guard: &dyn Guard,
        author: &Arc<Author>,
        resolve: &dyn Fn() -> Result<Operation>,
    ) -> Result<Opened> {
        let generation = self.caught_up();
        shortcut::keep_only_from(generation);
        self.write_as((0, author), guard, (generation, resolve()?), resolve, &Operation::perform)
    }

    /// Read it before a path is resolved. If it is still the generation when the write has its turn, no directory on
    /// that path has been given a guarded name meanwhile.
    fn caught_up(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    fn write_as(
        &self,
        (process, author): (i32, &Arc<Author>),
        guard: &dyn Guard,
        (generation, operation): (u64, Operation),
        resolve: &dyn Fn() -> Result<Operation>,
        act: Act,
    ) -> Result<Opened> {
        if !operation.is_shared() {
            return self.ensure_no_mount_moves(&operation).and_then(|()| act(&operation));
        }
        trace!(process, %operation);
        let go_ahead = |operation: &Operation| {
            author.noted(process, operation, act).inspect(|opened| guard.note(author, operation, opened))
        };
        if !guard.is_concerned(author, &operation) {
            self.ensure_no_mount_moves(&operation)?;
            author.journal.iter().for_each(|journal| journal.prepare(&operation));
            let turn = self.turns.take(false).map_err(palisade_sys::errno)?;
            if turn.generation == generation {
                return go_ahead(&operation);
            }
        }
        let failed = |error: anyhow::Error| {
            error!(%operation, "the guard failed: {error:#}");
            Errno::IO
        };
        with_capabilities(|| guard.prepare(author, &operation)).map_err(failed)?;
        let turn = self.exclusive_turn().map_err(palisade_sys::errno)?;
        shortcut::forget();
        if turn.generation != self.caught_up() {
            with_capabilities(|| guard.catch_up()).map_err(failed)?;
            self.generation.store(turn.generation, Ordering::Release);
        }
        let mut operation = resolve()?;
        if !operation.is_shared() {
            return self.ensure_no_mount_moves(&operation).and_then(|()| act(&operation));
        }
        operation.ensure_permitted()?;
        if matches!(&operation, Operation::Rename { from, .. } if from.is_directory()) {
            self.ensure_no_mount_moves(&operation)?;
        }
        match with_capabilities(|| guard.decide((process, author), &mut operation, &turn)).map_err(failed)? {
            Ruling::Proceed => {
                self.ensure_no_mount_moves(&operation)?;
                let opened = go_ahead(&operation)?;
                with_capabilities(|| guard.after(author, &operation, &turn)).map_err(failed)?;
                Ok(opened)
            }
            Ruling::Done(opened) => Ok(opened),
            Ruling::Fail(errno) => Err(errno),
            Ruling::Refuse(errno, finding) => {
                author.report(Incident::Refusal(finding));
                Err(errno)
            }
        }
    }

    /// Has every session's guard catch up before its next write. This one's has done so already.
    pub fn announce(&self, turn: &Turn) -> io::Result<()> {
        let (old, new) = turn.raise_generation()?;
        // Unless another session's change is still to be caught up with.
        let _ = self.generation.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire);
        Ok(())
    }

    /// The kernel refuses this only in the caller's own mount namespace, which is not the jail's.
    fn ensure_no_mount_moves(&self, operation: &Operation) -> Result<()> {
        let holds_share =
            |path: &Path| self.tree.shares.iter().any(|share| palisade_sys::paths::below(&share.path, path).is_some());
        let is_busy = |entry: &Entry| entry.is_mount() || (entry.is_directory() && holds_share(&entry.path));
        let is_busy = match operation {
            Operation::Remove { at, .. } => at.is_mount(),
            Operation::Rename { from, to, .. } => is_busy(from) || is_busy(to),
            _ => false,
        };
        if is_busy { Err(Errno::BUSY) } else { Ok(()) }
    }

    /// The jail's `/`.
    fn root(&self) -> std::os::fd::BorrowedFd<'_> {
        self.jail.root.as_fd()
    }
}
