//! The guard keeps two kinds of file in the workdir from the jail: secrets, which it must not
//! read, and files that the host runs later, which it must not write.
//!
//! Landlock cannot deny a file below an allowed directory, and asking at each open is too slow. So
//! the tree is walked once and watched after that, and each such file gets a mount over it. The
//! watcher is drained before each command starts and after it ends.

mod aside;
mod configs;
mod covers;
pub mod feed;
mod findings;
mod git;
mod git_view;
mod host_files;
mod ledger;
mod outside;
mod personal;
mod recording;
pub mod repository;
mod rulings;
mod secrets;
mod site;
mod state;
mod survey;
mod tree;
mod watch;
mod watcher;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use palisade_policy::git_config::Entry;
use palisade_policy::tools::Owner;
use palisade_policy::{Agent, Finding};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::jail::Jail;
use crate::jail::mounts::open_exactly;
use crate::jail::plan::Share;
use covers::Covers;
use git::Git;
pub use git_view::CLEAN_FILTER;
use host_files::HostFiles;
pub use personal::git_settings;
pub use recording::Standing;
use secrets::Secrets;
use site::Site;
use state::State;
use survey::Survey;
use tree::Root;
pub use tree::{Tree, read_exactly, read_trusted};
use watch::Watch;

/// How long after the gate lets a write through it may still be taking effect.
const WRITE_LATENCY: Duration = Duration::from_secs(1);
/// With these, git overwrites each file whose recorded times differ, without comparing contents.
const FORCING: &[&[u8]] =
    &[b"--hard", b"--force", b"-f", b"--abort", b"--skip", b"--discard-changes", b"--merge", b"--keep"];

pub struct Setup<'a> {
    pub agent: &'a Agent,
    /// The workdir comes first.
    pub shares: Vec<Share>,
    pub home: &'a Path,
    pub config_home: &'a Path,
    /// From [`git_settings`].
    pub git_settings: Vec<Entry>,
    /// A directory in the store that outlives the session.
    pub lasting: &'a Path,
    /// The directory that the jail has at `GIT_VIEW`.
    pub git_view: PathBuf,
}

pub struct Listing {
    /// Each secret, and why it is one.
    pub hidden: Vec<(PathBuf, String)>,
    pub protected: Vec<PathBuf>,
}

/// An answer to a system call that waits at the gate.
pub enum Ruling {
    Proceed,
    /// It has been carried out already.
    Done,
    /// With an error that is none of the policy's doing.
    Fail(Errno),
    Refuse(Errno, Finding),
}

pub struct Guard {
    /// A catalogue server runs for hours, and meanwhile the user makes hooks and settings of their
    /// own. So between calls it is suspected only for a while after it has come to the gate, where
    /// every way of making a file then waits.
    pub is_a_servers: bool,
    inner: Mutex<Inner>,
    /// Ends the watcher's pause.
    claimed: Condvar,
    roots: Vec<PathBuf>,
    /// An eventfd that tells the watcher's thread of another inotify instance, or of none.
    bell: OwnedFd,
}

struct Inner {
    state: State,
    /// The commands and jobs that have processes in the jail.
    present: usize,
    /// Those of them that are commands.
    foreground: usize,
    written_at: Option<Instant>,
    /// When a server was last at the gate, until all that it made then has been judged.
    stirred_at: Option<Instant>,
    /// Why the jail was ended, if the guard could not keep up its promise.
    failure: Option<String>,
}

impl Guard {
    /// The first walk is left to the first command, which can show its progress.
    pub fn start(jail: &Arc<Jail>, setup: Setup) -> Result<Arc<Self>> {
        let mut roots = Vec::new();
        let mut shares = setup.shares;
        // An inner one has the last word on a path.
        shares[1..].sort_by(|a, b| b.path.cmp(&a.path));
        for share in shares.into_iter().filter(|share| share.source.is_dir()) {
            let view = open_exactly(&jail.root, share.path.strip_prefix("/")?, OFlags::PATH)?;
            roots.push(Root { mirror: jail.backstage.mirror(jail, view.try_clone()?)?, jail: view, share });
        }
        let tree = Tree { roots };
        let global = setup.git_settings;
        let personal = personal::for_jail(&global, tree.workdir(), setup.home, setup.config_home);
        let roots = tree.roots.iter().map(|root| root.share.path.clone()).collect();
        let state = State {
            site: Site::new(Covers::new(Arc::clone(jail), tree), setup.home, setup.lasting)?,
            secrets: Secrets::new(setup.agent.clone()),
            host_files: HostFiles::new(global, setup.home.into()),
            survey: Survey::new(setup.git_view, personal)?,
            needs_walk: true,
            has_git_moved: false,
        };
        let guard = Arc::new(Self {
            is_a_servers: matches!(setup.agent.owner(), Some(Owner::Server(_))),
            inner: Mutex::new(Inner {
                state,
                present: 0,
                foreground: 0,
                written_at: None,
                stirred_at: None,
                failure: None,
            }),
            claimed: Condvar::new(),
            roots,
            bell: eventfd(0, EventfdFlags::CLOEXEC)?,
        });
        let watcher = Arc::clone(&guard);
        thread::Builder::new().name("watch".into()).spawn(move || watcher.watch())?;
        Ok(guard)
    }

    /// Call before a command starts. `progress` is told how many files a long walk has seen.
    pub fn enter(&self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        self.with(|inner| {
            self.wake(&mut inner.state)?;
            inner.state.catch_up(progress)?;
            inner.state.settle_git()?;
            inner.present += 1;
            inner.foreground += 1;
            Ok(())
        })
    }

    /// Call when a command has its result. Returns what was refused or set aside.
    pub fn review(&self) -> Result<Vec<Finding>> {
        self.with(|inner| {
            let state = &mut inner.state;
            state.catch_up(&mut |_| {})?;
            state.settle_git()?;
            state.site.absent.clear();
            Ok(std::mem::take(&mut state.site.reports))
        })
    }

    /// Call after [`Self::review`], when a command has ended, whether or not it left a job.
    pub fn leave_foreground(&self) {
        let mut inner = self.lock();
        inner.foreground -= 1;
        if inner.foreground == 0 {
            inner.state.secrets.drop_claims(Duration::ZERO);
        }
    }

    /// Call after a last [`Self::review`], when none of a command's processes is left.
    pub fn leave(&self) {
        self.lock().present -= 1;
    }

    /// Call when the jail is dead, to deal with whatever it left last.
    pub fn finish(&self) {
        if self.lock().present > 0 {
            let _ = self.with(|inner| inner.state.catch_up(&mut |_| {}));
        }
    }

    /// Gives back the inotify instance until the next command, unless anything is running.
    pub fn rest(&self) -> Result<()> {
        let mut inner = self.lock();
        ensure!(inner.present == 0, "it has a job");
        self.replace_watch(&mut inner.state, Watch::resting())
    }

    fn wake(&self, state: &mut State) -> Result<()> {
        if state.site.watch.inotify.is_none() { self.replace_watch(state, Watch::new()) } else { Ok(()) }
    }

    fn replace_watch(&self, state: &mut State, watch: Watch) -> Result<()> {
        (state.site.watch, state.needs_walk) = (watch, true);
        Ok(rustix::io::write(&self.bell, &1_u64.to_ne_bytes()).map(drop)?)
    }

    /// Judges the tree again, by a new policy: at once if anything is running.
    pub fn set_agent(&self, agent: &Agent) -> Result<()> {
        self.with(|Inner { state, present, .. }| {
            state.secrets.agent = agent.clone();
            state.needs_walk = true;
            if *present > 0 { state.catch_up(&mut |_| {}) } else { Ok(()) }
        })
    }

    pub fn listing(&self) -> Result<Listing> {
        self.with(|Inner { state, .. }| {
            state.catch_up(&mut |_| {})?;
            state.settle_git()?;
            let hidden = state.secrets.hidden.iter().map(|(path, hidden)| (path.clone(), hidden.why(path)));
            let protected = state.host_files.frozen.iter().chain(state.host_files.configs.below(Path::new("/")));
            Ok(Listing { hidden: hidden.collect(), protected: protected.cloned().collect() })
        })
    }

    /// A process is at the gate.
    pub fn stir(&self) {
        if self.is_a_servers {
            self.lock().stirred_at = Some(Instant::now());
        }
    }

    /// A process is about to open `path` for writing.
    pub fn on_write(&self, path: &Path) -> Result<Ruling> {
        self.writing(&[path], |state| state.before_write(path))
    }

    pub fn on_rename(&self, from: &Path, to: &Path) -> Result<Ruling> {
        self.writing(&[from, to], |state| state.before_rename(from, to))
    }

    /// Git is about to start, perhaps after a checkout in the same command.
    pub fn before_git(&self, argv: &[&[u8]]) -> Result<()> {
        self.with(|Inner { state, .. }| {
            state.take_events(&mut |_| {})?;
            // While git tracks nothing that is guarded, a new index can wait for the command's end.
            if state.site.needs_survey || state.survey.tracks_anything() || !state.site.absent.is_empty() {
                state.settle_git()?;
            }
            if argv.iter().any(|word| FORCING.contains(word)) {
                state.survey.filtered_tops().for_each(|top| Git { jail: &state.site.covers.jail, top }.refresh());
            }
            Ok(())
        })
    }

    fn writing(&self, paths: &[&Path], decide: impl FnOnce(&mut State) -> Result<Ruling>) -> Result<Ruling> {
        let is_guarded = paths.iter().any(|path| self.roots.iter().any(|root| path.starts_with(root)));
        let ruling = if is_guarded { self.with(|inner| decide(&mut inner.state))? } else { Ruling::Proceed };
        // Every shell opens these two.
        if matches!(ruling, Ruling::Proceed) && paths[0] != "/dev/null" && paths[0] != "/dev/tty" {
            let mut inner = self.lock();
            inner.written_at = Some(Instant::now());
            if inner.state.secrets.has_claims() {
                self.claimed.notify_one();
            }
        }
        Ok(ruling)
    }

    /// A guard that fails ends the jail, and fails from then on.
    fn with<T>(&self, work: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        let mut inner = self.lock();
        if let Some(failure) = &inner.failure {
            bail!("{failure}");
        }
        // Outside a command, a file is a job's own only if the job has just opened it.
        if inner.foreground == 0 {
            inner.state.secrets.drop_claims(WRITE_LATENCY);
        }
        let is_suspect =
            inner.present > 0 && (!self.is_a_servers || inner.foreground > 0 || inner.stirred_at.is_some());
        inner.state.site.has_jail_written =
            is_suspect && inner.written_at.is_some_and(|time| time.elapsed() < WRITE_LATENCY);
        inner.state.site.is_suspect = is_suspect;
        work(&mut inner).context("the workdir cannot be guarded").inspect_err(|error| {
            inner.failure = Some(format!("{error:#}"));
            inner.state.site.covers.jail.destroy();
            if is_suspect {
                inner.state.clear_up();
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        crate::lock(&self.inner)
    }
}

/// Of sorted paths that start at `top`, those at or below it.
fn below<'a>(sorted: impl Iterator<Item = &'a PathBuf>, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    sorted.take_while(move |path| path.starts_with(top))
}
