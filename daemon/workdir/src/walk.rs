//! Listing a tree, and watching each of its directories from then on.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use palisade_sys::{lock, paths};
use rustix::fs::{FileType, OFlags, RawDir};
use rustix::io::Errno;

use crate::tree::{MAX_PATH_BYTES, Tree};
use crate::watch::Watcher;

/// How often a long walk says how far it is.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// So many directories that wait take longer than starting a thread.
const WORTH_HELP: usize = 32;
/// More would wait for the visitor.
const MAX_THREADS: usize = 4;

/// A walk tells it of each directory and then of that directory's entries, before any directory below.
pub trait Visitor: Send {
    fn enter(&mut self, directory: &Path);
    fn entry(&mut self, directory: &Path, name: &[u8], inode: u64, kind: FileType);
    /// The directory is there, but we may not list it.
    fn closed(&mut self, directory: &Path);
}

struct Walk<'a, V> {
    tree: &'a Tree,
    watcher: &'a Watcher,
    visitor: Mutex<&'a mut V>,
    ahead: Mutex<Vec<PathBuf>>,
    seen: AtomicU64,
}

/// `progress` is told how many entries a long walk has seen.
pub fn walk(
    (tree, watcher): (&Tree, &Watcher),
    tops: &[PathBuf],
    visitor: &mut impl Visitor,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let walk = Walk { tree, watcher, visitor: visitor.into(), ahead: tops.to_vec().into(), seen: 0.into() };
    thread::scope(|scope| {
        let (mut reported, mut helpers) = (Instant::now(), None);
        let own = walk.work(|waiting| {
            if waiting >= WORTH_HELP && helpers.is_none() {
                // One thread can do without the help.
                let start = |_| thread::Builder::new().name("walk".into()).spawn_scoped(scope, || walk.work(drop));
                helpers = Some((1..palisade_sys::cores().min(MAX_THREADS)).flat_map(start).collect::<Vec<_>>());
            }
            if reported.elapsed() > PROGRESS_INTERVAL {
                progress(walk.seen.load(Ordering::Relaxed));
                reported = Instant::now();
            }
        });
        let helped = helpers.into_iter().flatten().map(|helper| helper.join().expect("a panic ends the process"));
        helped.chain([own]).collect()
    })
}

impl<V: Visitor> Walk<'_, V> {
    /// Goes on until no directory waits. Whoever adds one looks again, so none is left when all have returned.
    fn work(&self, mut before_each: impl FnMut(usize)) -> Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        loop {
            let (next, waiting) = {
                let ahead = &mut *lock(&self.ahead);
                (ahead.pop(), ahead.len())
            };
            let Some(directory) = next else { return Ok(()) };
            before_each(waiting);
            self.visit(&directory, &mut buffer)?;
        }
    }

    /// The directory is watched before it is listed, so nothing can appear unseen in between.
    fn visit(&self, directory: &Path, buffer: &mut [MaybeUninit<u8>]) -> Result<()> {
        ensure!(
            directory.as_os_str().len() <= MAX_PATH_BYTES,
            "the directories below {:?} nest too deeply to guard; remove them",
            directory.iter().take(12).collect::<PathBuf>()
        );
        let opened = match self.tree.open(directory, OFlags::RDONLY | OFlags::DIRECTORY) {
            Ok(opened) => opened,
            // It has been moved or replaced, and an event says so.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            Err(Errno::ACCESS) => {
                lock(&self.visitor).closed(directory);
                return Ok(());
            }
            Err(error) => return Err(error).with_context(|| format!("cannot list {directory:?}")),
        };
        self.watcher.follow_directory(&opened, directory);
        let (mut names, mut entries) = (Vec::new(), Vec::<(Range<usize>, _, _)>::new());
        let mut listing = RawDir::new(&opened, buffer);
        while let Some(entry) = listing.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                entry => entry.with_context(|| format!("cannot list {directory:?}"))?,
            };
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                entries.push((names.len()..names.len() + name.len(), entry.ino(), entry.file_type()));
                names.extend(name);
            }
        }
        self.seen.fetch_add(entries.len() as u64, Ordering::Relaxed);
        {
            let mut visitor = lock(&self.visitor);
            visitor.enter(directory);
            entries
                .iter()
                .for_each(|(name, inode, kind)| visitor.entry(directory, &names[name.clone()], *inode, *kind));
        }
        // Where the file system does not give the type, trying to open it tells.
        entries.retain(|(_, _, kind)| matches!(kind, FileType::Directory | FileType::Unknown));
        lock(&self.ahead).extend(entries.into_iter().map(|(name, ..)| directory.join(paths::from_bytes(&names[name]))));
        Ok(())
    }
}
