//! The guard keeps two kinds of file in the workdir from the jail: secrets, which it must not read, and files that
//! the host runs later, which it must not plant.
//!
//! A secret gets a stand-in mounted over it, which one walk and then inotify keep in place. A write to a file that the host
//! runs goes to a version of the jail's own, and its contents then decide whether it reaches the host or is held.

mod changes;
mod classify;
mod contents;
mod credentials;
mod findings;
mod forming;
mod git;
mod git_sync;
mod git_view;
mod held;
mod history;
mod holds;
mod judge;
mod keys;
mod layout;
mod ledger;
mod mounts;
mod opens;
mod outside;
mod personal;
mod placeholders;
mod rulings;
mod secret_writes;
mod secrets;
mod set_aside;
mod settle;
mod stand_ins;
mod tips;
mod update;
mod values;
mod versions;
mod watcher;
mod written;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::{Result, bail, ensure};
use git::Git;
pub use git::is_clean_filter;
use git_sync::GitSync;
pub use git_view::literal as git_pattern_for;
pub use held::Reviewed;
pub use history::may_show_history;
use holds::Holds;
use layout::Layout;
use ledger::Ledger;
use palisade_ipc::log;
use palisade_policy::Agent;
use palisade_sys::lock;
use palisade_workdir::Tree;
use palisade_workdir::broker::Broker;
use palisade_workdir::tree::time_before_changes;
use palisade_workdir::watch::Watcher;
pub use personal::HostGit;
pub use placeholders::remove_dead_placeholders;
use secrets::Secrets;
pub use settle::Finished;
use settle::Work;
pub use stand_ins::key as stand_in_key;
use tracing::error;
pub use values::Mask;
use versions::Version;

pub struct Setup<'a> {
    pub session: &'a str,
    pub agent: Arc<Agent>,
    pub host_git: HostGit,
    /// The directory in the store that this agent keeps for this workdir.
    pub persistent: &'a Path,
    /// The directory that the jail has at `GIT_VIEW`.
    pub git_view: PathBuf,
    pub on_job_hold: OnHold,
    pub on_new_outside: OnNewOutside,
}

/// Is called when a directory that the watcher follows outside the tree may have a new entry, or be followed no more.
pub type OnNewOutside = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Is told the command and the path when a job's change is held, since a job may run for days.
pub type OnHold = Box<dyn Fn(&str, &Path) + Send + Sync>;

pub struct Listing {
    /// Each secret, and why it is one.
    pub hidden: Vec<(PathBuf, String)>,
    pub protected: Vec<PathBuf>,
}

/// Its locks are taken in this order: `settling`, the broker's turn, `git_sync`, `updating`, `state`.
pub struct Guard {
    session: String,
    broker: Arc<Broker>,
    tree: Arc<Tree>,
    watcher: Arc<Watcher>,
    git: Git,
    holds: Holds,
    on_job_hold: OnHold,
    on_new_outside: OnNewOutside,
    values: values::KnownValues,
    keys: keys::Keys,
    drafts: forming::Drafts,
    history: history::History,
    has_started_on_history: std::sync::Once,
    persistent: PathBuf,
    /// The user's home on the host.
    home: PathBuf,
    /// The user's whole store, as the host names it.
    store: PathBuf,
    /// Held from when a version is found ready until it has reached the host, or is held.
    settling: Mutex<()>,
    git_sync: Mutex<GitSync>,
    /// Held while the tree is walked or its events are taken in.
    updating: Mutex<HostGit>,
    state: RwLock<State>,
}

struct State {
    agent: Arc<Agent>,
    layout: Layout,
    /// Each guarded file's path, by its inode.
    inodes: HashMap<u64, PathBuf>,
    secrets: Secrets,
    versions: BTreeMap<PathBuf, Version>,
    /// The directories of hooks of which the jail has a copy, so that it can see held ones.
    copies: BTreeSet<PathBuf>,
    /// New files that are held, and so are missing on both sides.
    absent: BTreeSet<PathBuf>,
    /// The files that we have told git are missing on purpose.
    marked: BTreeSet<PathBuf>,
    /// The path and fingerprint of each guarded file that the user has or has had.
    users_own: HashSet<(PathBuf, String)>,
    /// What version 0.2 set aside in the workdir itself.
    set_aside: BTreeSet<PathBuf>,
    ledger: Ledger,
    /// The directory that the write which has the turn makes a git directory of.
    forming: Option<PathBuf>,
    /// By author.
    work: HashMap<String, Work>,
    /// The authors that have had their result, and go on.
    jobs: HashSet<String>,
    /// The git directories whose index has changed since git was last brought in step.
    moved_indexes: BTreeSet<PathBuf>,
    needs_sync: bool,
    /// Whether the jail's git could record a stand-in's size, which would mislead the host's.
    has_resized: bool,
    /// Set until the first walk, and when events were lost.
    needs_walk: bool,
    /// The broker's, when the holds were last read.
    generation: Option<u64>,
    /// The commands and jobs that have processes in the jail.
    present: usize,
    /// When the last of them came, as [`time_before_changes`] gives it.
    entered: i64,
    /// Why the jail was ended, if the guard could not keep its promise.
    failure: Option<Failed>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the workdir cannot be guarded")]
struct Failed(#[source] Arc<dyn std::error::Error + Send + Sync>);

/// A command or a job, for as long as it has processes.
#[must_use]
pub struct Presence(Arc<Guard>);

impl Guard {
    /// The first walk is left to the first command, which can show its progress.
    pub fn start(broker: &Arc<Broker>, watcher: &Arc<Watcher>, setup: Setup) -> Result<Arc<Self>> {
        let Setup { session, agent, host_git, persistent, git_view, on_job_hold, on_new_outside } = setup;
        let tree = Arc::clone(&broker.tree);
        let state = State {
            agent,
            layout: Layout::new(&host_git),
            inodes: HashMap::new(),
            secrets: Secrets::new(stand_ins::key()?),
            versions: BTreeMap::new(),
            copies: BTreeSet::new(),
            absent: BTreeSet::new(),
            marked: BTreeSet::new(),
            users_own: HashSet::new(),
            set_aside: BTreeSet::new(),
            ledger: Ledger::open(&persistent.join("ledger.jsonl"))?,
            forming: None,
            work: HashMap::new(),
            jobs: HashSet::new(),
            moved_indexes: BTreeSet::new(),
            needs_sync: false,
            has_resized: false,
            needs_walk: true,
            generation: None,
            present: 0,
            entered: 0,
            failure: None,
        };
        let guard = Arc::new(Self {
            session: session.into(),
            git: Git::new(broker, host_git.program.clone()),
            git_sync: GitSync::new(git_view, host_git.for_jail(tree.workdir()))?.into(),
            broker: Arc::clone(broker),
            tree,
            watcher: Arc::clone(watcher),
            holds: Holds::of(persistent),
            on_job_hold,
            on_new_outside,
            values: Default::default(),
            keys: Default::default(),
            drafts: Default::default(),
            history: Default::default(),
            has_started_on_history: std::sync::Once::new(),
            persistent: persistent.into(),
            home: host_git.home.clone(),
            store: std::env::current_dir()?,
            settling: Mutex::default(),
            updating: host_git.into(),
            state: state.into(),
        });
        let watching = Arc::clone(&guard);
        log::spawn("watch", move || watching.watch())?;
        Ok(guard)
    }

    /// Call before a command starts. `progress` is told how many files a long walk has seen.
    pub fn enter(self: &Arc<Self>, progress: &mut dyn FnMut(u64)) -> Result<Presence> {
        {
            let state = &mut *self.state_mut();
            (state.present, state.entered) = (state.present + 1, time_before_changes());
        }
        let presence = Presence(Arc::clone(self));
        self.bring_up_to_date(progress).map(|()| presence)
    }

    /// Brings the mounts, and git's view of them, up to date.
    pub fn bring_up_to_date(&self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        self.or_end(|| self.catch_up_with(progress).and_then(|()| self.sync_git()))
    }

    /// Gives back the inotify instance until the next command, unless anything is running.
    pub fn release_watcher(&self) -> Result<()> {
        let _updating = lock(&self.updating);
        let mut state = self.state_mut();
        ensure!(state.present == 0, "it has a job");
        self.watcher.release();
        state.needs_walk = true;
        Ok(())
    }

    /// Judges the tree again, by a new policy: at once if anything is running.
    pub fn set_agent(&self, agent: Arc<Agent>) -> Result<()> {
        let is_running = {
            let (_updating, mut state) = (lock(&self.updating), self.state_mut());
            (state.agent, state.needs_walk) = (agent, true);
            self.history.note_new_policy();
            state.present > 0
        };
        if is_running { self.bring_up_to_date(&mut |_| {}) } else { Ok(()) }
    }

    pub fn listing(&self) -> Result<Listing> {
        self.bring_up_to_date(&mut |_| {})?;
        let state = self.state();
        let hidden =
            state.secrets.hidden.iter().map(|(path, hidden)| (path.clone(), self.why_hidden(&state, path, hidden)));
        let hooks: Vec<_> = state.layout.sources.keys().map(|git| git.join("hooks")).take(1000).collect();
        let is_listed = |path: &&PathBuf| !self.is_in_dependency_tree(path) && self.tree.stat(path).is_some();
        let protected: BTreeSet<_> = state
            .inodes
            .values()
            .filter(|path| !hooks.iter().any(|hooks| path.starts_with(hooks)))
            .chain(&hooks)
            .filter(is_listed)
            .cloned()
            .collect();
        Ok(Listing { hidden: hidden.collect(), protected: protected.into_iter().collect() })
    }

    /// The user's git settings are those that the last command found.
    pub fn with_host_git<T>(&self, read: impl FnOnce(&HostGit) -> T) -> T {
        read(&lock(&self.updating))
    }

    /// The paths that have become secrets since the last call.
    pub fn take_new_secrets(&self) -> Vec<PathBuf> {
        std::mem::take(&mut self.state_mut().secrets.newly_hidden)
    }

    /// A guard that fails ends the jail, and fails from then on.
    fn or_end<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.state().failure {
            bail!(failure.clone());
        }
        work().map_err(|error| {
            error!("ending the session: {error:#}");
            let failure = self.state_mut().failure.insert(Failed(Arc::from(Box::from(error)))).clone();
            self.broker.jail.kill();
            failure.into()
        })
    }

    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().expect("a panic ends the process")
    }

    fn state_mut(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().expect("a panic ends the process")
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.state_mut().present -= 1;
    }
}

/// The keys at or below `top`.
fn below<'a, T>(map: &'a BTreeMap<PathBuf, T>, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    let from = (std::ops::Bound::Included(top), std::ops::Bound::Unbounded);
    map.range::<Path, _>(from).map(|(path, _)| path).take_while(move |path| path.starts_with(top))
}
