//! Holding a session to `limits.disk`, and its user to their quota of the state disk.
//!
//! No file system's quotas can be counted on, so usage is measured by a walk. Between walks, it is taken to have grown
//! by all that the disk has lost. Past a limit the gate opens no file for writing, and a process that goes on writing to
//! one that it has open is killed. Deleting always works.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use palisade_jail::Jail;
use palisade_policy::Finding;
use palisade_sys::{lock, with_capabilities};
use palisade_workdir::Tree;
use palisade_workdir::broker::{Client, Incident, about_to_block};
use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};
use walkdir::WalkDir;

use super::finding;
use crate::incidents::Incidents;
use crate::store::Store;
use crate::sweep::is_recent;

/// About the fastest that a program can fill the page cache.
const BYTES_PER_SECOND: f64 = 2e9;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);
/// What others free hides what the jail takes, so no measure is trusted for longer.
const MAX_AGE: Duration = Duration::from_secs(60);
/// The bytes in the user's store and those then free, so that all their sessions share one walk.
const USAGE: &str = "v1/usage";

pub enum Quota {
    None,
    Bytes(u64),
    /// As much as is left free, so that one user never fills the disk.
    Share,
}

pub struct DiskLimits {
    meters: Vec<Meter>,
    jail: Arc<Jail>,
    tree: Arc<Tree>,
    incidents: Arc<Incidents>,
}

struct Meter {
    roots: Vec<PathBuf>,
    /// `None` is a [`Quota::Share`].
    limit: Option<u64>,
    /// It is about the user's whole store, and not about the workdir.
    is_quota: bool,
    is_over: AtomicBool,
    last: Mutex<Option<Measure>>,
}

#[derive(Clone, Copy)]
struct Measure {
    bytes: u64,
    free: u64,
    time: Instant,
    cost: Duration,
}

/// What the files take on the disk. It follows no symlink.
pub fn bytes_below(roots: &[PathBuf]) -> u64 {
    let mut linked = HashSet::new();
    let files = roots.iter().flat_map(WalkDir::new).flatten().flat_map(|entry| entry.metadata());
    let distinct = files.filter(|file| file.is_dir() || file.nlink() == 1 || linked.insert((file.dev(), file.ino())));
    distinct.map(|file| file.blocks() * 512).sum()
}

impl Meter {
    /// The free and the used bytes of its disks.
    fn disks(&self) -> (u64, u64) {
        let disks: HashMap<_, _> = self.roots.iter().flat_map(rustix::fs::statvfs).map(|it| (it.f_fsid, it)).collect();
        let sizes = disks.values().map(|it| (it.f_bavail * it.f_frsize, (it.f_blocks - it.f_bfree) * it.f_frsize));
        sizes.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1))
    }

    fn walk(&self, free: u64) -> Measure {
        let began = Instant::now();
        let bytes = with_capabilities(|| bytes_below(&self.roots));
        if self.is_quota {
            let _ = fs::write(USAGE, format!("{bytes} {free}\n"));
        }
        Measure { bytes, free, time: Instant::now(), cost: began.elapsed() }
    }

    fn shared_measure(&self) -> Option<Measure> {
        let text = (self.is_quota && is_recent(Path::new(USAGE), MAX_AGE)).then(|| fs::read_to_string(USAGE))?.ok()?;
        let (bytes, free) = text.strip_suffix('\n')?.split_once(' ')?;
        Some(Measure {
            bytes: bytes.parse().ok()?,
            free: free.parse().ok()?,
            time: Instant::now(),
            cost: Duration::ZERO,
        })
    }

    /// Returns how long to wait before the next look.
    fn review(&self) -> Duration {
        let (mut last, (free, used)) = (lock(&self.last), self.disks());
        // A file system that reports no size has none to share.
        let limit = self.limit.unwrap_or(if free + used == 0 { u64::MAX } else { free });
        let mut bytes = used;
        if used > limit {
            let is_fresh = |known: &Measure| known.time.elapsed() < MAX_AGE.max(100 * known.cost);
            let estimate = |known: &Measure| known.bytes + known.free.saturating_sub(free);
            let known = last.filter(is_fresh).or_else(|| self.shared_measure());
            let known = known.filter(|known| estimate(known) <= limit || known.free == free);
            // The next look counts from this one, so that what others have freed hides nothing after it.
            let known = known.map(|known| Measure { bytes: estimate(&known), free, ..known });
            bytes = last.insert(known.unwrap_or_else(|| self.walk(free))).bytes;
        }
        self.is_over.store(bytes > limit, Ordering::Relaxed);
        let to_fill = Duration::from_secs_f64((limit.saturating_sub(bytes) as f64 / BYTES_PER_SECOND).min(1e3));
        to_fill.clamp(SHORTEST, LONGEST).max(last.map_or(Duration::ZERO, |last| 2 * last.cost))
    }

    fn finding(&self) -> Finding {
        let size = ByteSize(self.limit.unwrap_or_else(|| self.disks().0));
        match self.is_quota {
            true => finding(
                format!("the user's quota, {size}"),
                "This user's jails hold all that they may of the state disk.",
                "Delete what you can in /tmp and ~, or ask the user to free some with `palisade workdirs`.",
            ),
            false => finding(
                format!("disk, {size}"),
                "The workdir, ~ and /tmp hold all that they may together.",
                "Delete what you no longer need, or ask the operator to raise limits.disk.",
            ),
        }
    }
}

impl DiskLimits {
    pub fn new(
        (limit, quota): (Option<u64>, Quota),
        store: &Store,
        (jail, tree, incidents): (&Arc<Jail>, &Arc<Tree>, &Arc<Incidents>),
    ) -> Arc<Self> {
        let meter = |roots, limit, is_quota| Meter { roots, limit, is_quota, is_over: false.into(), last: None.into() };
        let own = vec![tree.workdir().into(), store.persistent.clone(), store.scratch.clone()];
        let quota = match quota {
            Quota::None => None,
            Quota::Bytes(bytes) => Some(meter(vec![".".into()], Some(bytes), true)),
            Quota::Share => Some(meter(vec![".".into()], None, true)),
        };
        let meters = limit.map(|limit| meter(own, Some(limit), false)).into_iter().chain(quota).collect();
        Self { meters, jail: Arc::clone(jail), tree: Arc::clone(tree), incidents: Arc::clone(incidents) }.into()
    }

    pub fn is_needed(&self) -> bool {
        !self.meters.is_empty()
    }

    /// One that is past its limit, and counts a file at this path of the jail's.
    fn full_at(&self, path: &Path) -> Option<&Meter> {
        let is_on_disk = || !path.starts_with("/dev") && !path.starts_with("/proc");
        let counts = |meter: &Meter| match self.tree.contains(path) {
            true => !meter.is_quota && path.starts_with(self.tree.workdir()),
            false => is_on_disk(),
        };
        self.meters.iter().find(|meter| meter.is_over.load(Ordering::Relaxed) && counts(meter))
    }

    pub fn guard(self: &Arc<Self>, client: &Client) {
        let limits = Arc::clone(self);
        self.is_needed().then(|| {
            client.room.set(Box::new(move |waiting, operation| {
                // It may just have deleted something.
                limits.full_at(operation.path()).inspect(|meter| {
                    about_to_block();
                    meter.review();
                });
                let Some(full) = limits.full_at(operation.path()) else { return Ok(()) };
                waiting.author().report(Incident::Refusal(full.finding()));
                Err(Errno::DQUOT)
            }))
        });
    }

    /// Acts on a limit that is passed, and returns how long to wait before the next look. `sizes` has those of the
    /// files that were open at the last.
    pub fn inspect(&self, sizes: &mut HashMap<(u64, u64), u64>) -> Duration {
        let pause = self.meters.iter().map(Meter::review).min().unwrap_or(LONGEST);
        let earlier = std::mem::take(sizes);
        if self.meters.iter().any(|meter| meter.is_over.load(Ordering::Relaxed)) {
            with_capabilities(|| self.kill_writers(&earlier, sizes));
        }
        pause
    }

    fn kill_writers(&self, earlier: &HashMap<(u64, u64), u64>, sizes: &mut HashMap<(u64, u64), u64>) {
        let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
        for process in entries(format!("/proc/self/fd/{}/proc", self.jail.root.as_raw_fd()).into()) {
            for descriptor in entries(process.join("fd")) {
                // The link's own mode says how the file is open.
                let is_writable = descriptor.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
                let Some(file) = descriptor.metadata().ok().filter(|file| is_writable && file.is_file()) else {
                    continue;
                };
                let Some(full) = descriptor.read_link().ok().and_then(|path| self.full_at(&path)) else { continue };
                let key = (file.dev(), file.ino());
                sizes.insert(key, file.blocks());
                if earlier.get(&key).is_some_and(|blocks| *blocks < file.blocks()) {
                    self.incidents.refusal(full.finding());
                    // A process's directory serves as its pidfd.
                    let _ = fs::File::open(&process).map(|process| pidfd_send_signal(process, Signal::KILL));
                    break;
                }
            }
        }
    }

    /// For `explain` and `doctor`.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.meters.iter().map(|meter| format!("{} by a watchdog", meter.finding().subject.replace(',', "")))
    }
}
