//! Knowing what has changed in the tree since its walk, through inotify.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use palisade_sys::files::open_exactly;
use palisade_sys::wait::readable;
use palisade_sys::{kernel, lock, paths};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use tracing::{debug, info};

use crate::tree::Tree;

const WRITES: WatchFlags = WatchFlags::CLOSE_WRITE.union(WatchFlags::MASK_ADD);
const DIRECTORY_EVENTS: WatchFlags =
    WRITES.union(WatchFlags::CREATE).union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::EXCL_UNLINK);

pub struct Watcher {
    inner: Mutex<Inner>,
    /// An eventfd that ends [`Self::wait`] when its inotify instance would not.
    wake: OwnedFd,
    /// The kind of a share's file system, if inotify misses changes on it.
    pub unwatchable: Option<&'static str>,
}

#[derive(Default)]
struct Inner {
    /// `None` if the user has no inotify instance left, or it was given back.
    inotify: Option<Arc<OwnedFd>>,
    /// What each watch is on. A file with hard links has several paths, and a directory outside the tree has none.
    watched: HashMap<i32, BTreeSet<PathBuf>>,
    /// For each file whose writers are counted: the count, and how many [`Writers`] read it.
    counted: HashMap<i32, (Arc<AtomicU64>, usize)>,
    /// The files whose reads are reported.
    read: HashMap<i32, PathBuf>,
    /// Set when a watch could not be had. From then on only a walk gives a true view.
    has_given_up: bool,
    pending: Changes,
}

/// What has happened since the last look.
#[derive(Default)]
pub struct Changes {
    /// Entries that were made, written, moved or removed.
    pub paths: BTreeSet<PathBuf>,
    pub new_directories: BTreeSet<PathBuf>,
    pub overflowed: bool,
    /// Whether a directory of [`Watcher::follow_outside`] has a new entry.
    pub is_new_outside: bool,
    /// Those of [`Watcher::follow_reads`] that were read.
    pub read: BTreeSet<PathBuf>,
}

/// Counts how often anyone closes one file after opening it for writing.
pub struct Writers {
    watcher: Arc<Watcher>,
    watch: i32,
    count: Arc<AtomicU64>,
    start: u64,
}

impl Watcher {
    /// It watches nothing until [`Self::resume`].
    pub fn new(tree: &Tree, submounts: &[PathBuf]) -> Result<Arc<Self>> {
        let tops = tree.shares.iter().map(|share| &share.path).chain(submounts);
        let unwatchable = tops.flat_map(|top| tree.open(top, OFlags::PATH)).find_map(kernel::unwatchable_file_system);
        Ok(Self { inner: Mutex::default(), wake: eventfd(0, EventfdFlags::CLOEXEC)?, unwatchable }.into())
    }

    /// Takes an inotify instance, unless it has one. Returns whether the tree must then be walked.
    pub fn resume(&self) -> bool {
        let inner = &mut *lock(&self.inner);
        if inner.inotify.is_some() {
            return false;
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        inner.inotify = inotify.inspect_err(|error| debug!(%error, "no inotify instance")).ok().map(Arc::new);
        self.wake();
        true
    }

    /// Gives the instance back.
    pub fn release(&self) {
        *lock(&self.inner) = Inner::default();
        self.wake();
    }

    /// Whether only a walk gives a true view.
    pub fn is_blind(&self) -> bool {
        let inner = lock(&self.inner);
        self.unwatchable.is_some() || inner.has_given_up || inner.inotify.is_none()
    }

    /// Returns when there may be changes, or at `deadline`.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<()> {
        let inotify = lock(&self.inner).inotify.clone();
        if let [_, true] = readable([inotify.as_deref(), Some(&self.wake)].map(|fd| fd.map(AsFd::as_fd)), deadline)? {
            rustix::io::read(&self.wake, &mut [0; 8])?;
        }
        Ok(())
    }

    pub fn wake(&self) {
        // It fails only if the count is at its maximum, and so is readable.
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }

    /// Reports the changes to the entries of a directory in the tree.
    pub(crate) fn follow_directory(&self, directory: impl AsFd, path: &Path) {
        if let Some(paths) = lock(&self.inner).add(directory, DIRECTORY_EVENTS) {
            *paths = [path.into()].into();
        }
    }

    /// Reports each write to `file` as a change at `path`, even while it is open or through a hard link.
    pub fn follow(&self, file: impl AsFd, path: &Path) {
        if let Some(paths) = lock(&self.inner).add(file, WatchFlags::CLOSE_WRITE | WatchFlags::MODIFY) {
            paths.insert(path.into());
        }
    }

    /// Reports the new entries of a directory that is not in the tree, if it is there.
    pub fn follow_outside(&self, directory: &Path) {
        if let Ok(directory) = open_exactly(CWD, directory, OFlags::PATH | OFlags::DIRECTORY) {
            lock(&self.inner).add(directory, WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MASK_ADD);
        }
    }

    /// Reports each read of `file` as one of `path`, until [`Self::follow`] is called for it.
    pub fn follow_reads(&self, file: impl AsFd, path: &Path) {
        let inner = &mut *lock(&self.inner);
        let add = |inotify| inotify::add_watch(inotify, paths::reopening(&file), WatchFlags::ACCESS).ok();
        inner.read.extend(inner.inotify.as_ref().and_then(add).map(|watch| (watch, path.into())));
    }

    /// `None` if the file cannot be watched.
    pub fn count_writers(self: &Arc<Self>, file: impl AsFd) -> Option<Writers> {
        let inner = &mut *lock(&self.inner);
        let watch = inotify::add_watch(inner.inotify.as_ref()?, paths::reopening(&file), WRITES).ok()?;
        if inner.counted.contains_key(&watch) || inner.watched.contains_key(&watch) {
            self.read_for_count(inner);
        }
        let (count, readers) = inner.counted.entry(watch).or_default();
        *readers += 1;
        Some(Writers {
            watcher: Arc::clone(self),
            watch,
            start: count.load(Ordering::Relaxed),
            count: Arc::clone(count),
        })
    }

    /// Brings every [`Writers`] up to date.
    pub fn update_counts(&self) {
        self.read_for_count(&mut lock(&self.inner));
    }

    fn read_for_count(&self, inner: &mut Inner) {
        if inner.read_events() {
            self.wake();
        }
    }

    /// Takes the events that are queued now, and none that a busy writer adds meanwhile.
    pub fn changes(&self) -> Changes {
        let inner = &mut *lock(&self.inner);
        inner.read_events();
        std::mem::take(&mut inner.pending)
    }
}

impl Inner {
    fn add(&mut self, file: impl AsFd, events: WatchFlags) -> Option<&mut BTreeSet<PathBuf>> {
        let inotify = self.inotify.as_ref().filter(|_| !self.has_given_up)?;
        match inotify::add_watch(inotify, paths::reopening(&file), events) {
            Ok(watch) => Some(self.watched.entry(watch).or_default()),
            // What cannot be read holds nothing that the jail could read.
            Err(Errno::ACCESS) => None,
            Err(error) => {
                info!(%error, "out of inotify watches, so the workdir is walked before each command");
                self.give_up();
                None
            }
        }
    }

    /// Hands most watches back, since the user's editor needs them too. Those at the top of the
    /// tree still bring the quickest news of the likeliest changes.
    fn give_up(&mut self) {
        self.has_given_up = true;
        let depth = |paths: &BTreeSet<PathBuf>| paths.first().map_or(usize::MAX, |path| path.iter().count());
        let top = self.watched.values().map(depth).min().unwrap_or(0);
        let Some(inotify) = &self.inotify else { return };
        let is_needed = |watch, paths: &BTreeSet<PathBuf>| depth(paths) <= top || self.counted.contains_key(&watch);
        self.watched.retain(|&watch, paths| is_needed(watch, paths) || inotify::remove_watch(inotify, watch).is_err());
    }

    /// Returns whether there were any.
    fn read_events(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let Ok(queued @ 1..) = rustix::io::ioctl_fionread(inotify) else { return false };
        // One read, with room to spare for the reader to align it.
        let mut buffer = vec![MaybeUninit::uninit(); queued as usize + 16];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        loop {
            let event = reader.next().ok().filter(|event| !event.events().contains(ReadFlags::QUEUE_OVERFLOW));
            let Some(event) = event else {
                // Anyone may have written any file.
                self.counted.values().for_each(|(count, _)| _ = count.fetch_add(1 << 32, Ordering::Relaxed));
                self.pending.overflowed = true;
                if reader.is_buffer_empty() {
                    return true;
                }
                continue;
            };
            let flags = event.events();
            if flags.contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
                self.read.remove(&event.wd());
            } else if flags.contains(ReadFlags::ACCESS) {
                self.pending.read.extend(self.read.get(&event.wd()).cloned());
            } else if let Some((count, _)) = self.counted.get(&event.wd()) {
                count.fetch_add(flags.contains(ReadFlags::CLOSE_WRITE).into(), Ordering::Relaxed);
            }
            let paths = self.watched.get(&event.wd()).filter(|_| flags != ReadFlags::ACCESS);
            self.pending.is_new_outside |= paths.is_some_and(BTreeSet::is_empty);
            for watched in paths.into_iter().flatten() {
                let path = event
                    .file_name()
                    .map_or_else(|| watched.clone(), |name| watched.join(paths::from_bytes(name.to_bytes())));
                if flags.contains(ReadFlags::ISDIR) && flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    self.pending.new_directories.insert(path.clone());
                }
                self.pending.paths.insert(path);
            }
            if reader.is_buffer_empty() {
                return true;
            }
        }
    }
}

impl Writers {
    /// As of the last [`Watcher::update_counts`].
    pub fn closed(&self) -> u64 {
        self.count.load(Ordering::Relaxed) - self.start
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        let inner = &mut *lock(&self.watcher.inner);
        let Some((_, readers)) =
            inner.counted.get_mut(&self.watch).filter(|(count, _)| Arc::ptr_eq(count, &self.count))
        else {
            return;
        };
        *readers -= 1;
        if *readers == 0 {
            inner.counted.remove(&self.watch);
            if let Some(inotify) = inner.inotify.as_ref().filter(|_| !inner.watched.contains_key(&self.watch)) {
                // The kernel has removed it already if the file is gone.
                let _ = inotify::remove_watch(inotify, self.watch);
            }
        }
    }
}
