//! The caller's toolchains, environments and package caches, brought into the jail as their commands need them.
//!
//! Palisade mounts each toolchain that the caller's `PATH` or variables name, and checks for new ones at every
//! command. Nothing that an agent exports or writes can add one, except that the environments of the workdir's own
//! projects and hooks come with those.

mod credentials;
mod home;
mod known;
mod layer;
mod managed;
mod pre_commit;
mod search;
pub mod settings;
pub mod stamps;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use credentials::Credentials;
pub use home::HomeFile;
use known::KNOWN;
use palisade_jail::Jail;
use palisade_policy::Agent;
use palisade_sys::paths;
pub use search::is_system;
use stamps::Stamps;
use tracing::{debug, warn};

use crate::places::AgentsPaths;

pub type Env = BTreeMap<String, String>;

/// A host directory that the jail is to have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    /// Where the jail has it.
    pub path: PathBuf,
    pub kind: Kind,
    /// Free of symlinks.
    pub source: PathBuf,
    /// The host may put another in its place.
    identity: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Installation,
    Cache,
    /// A virtualenv, a conda environment or a hook's.
    Environment,
}

impl Import {
    /// Whether the jail may write to it, in a layer that the host never sees.
    pub fn is_layered(&self) -> bool {
        self.kind != Kind::Installation
    }

    /// Whether it makes `inner` needless.
    fn serves_as(&self, inner: &Self) -> bool {
        let is_replaced = (&self.path, &self.source) == (&inner.path, &inner.source) && self.identity != inner.identity;
        inner.path.starts_with(&self.path) && (self.is_layered() || !inner.is_layered()) && !is_replaced
    }
}

/// What decides which imports are fit.
pub struct Scope<'a> {
    pub home: &'a Path,
    pub workdir: &'a Path,
    /// The session's directory in the store.
    pub scratch: &'a Path,
    /// Whether a host path is one that the jail must not get, or has already.
    pub is_off_limits: &'a dyn Fn(&Path) -> bool,
    pub agents_paths: &'a AgentsPaths,
    pub agent: &'a Arc<Agent>,
    /// More files to mask, such as the operator's `notify` program, which may have a token in it.
    pub hidden: &'a [PathBuf],
}

impl Scope<'_> {
    /// `path` without its symlinks, if the jail may have it.
    fn fit(&self, path: &Path) -> Option<PathBuf> {
        // Most of the table's places are absent, which one call tells.
        let real = path.exists().then(|| self.agents_paths.resolve_outside(path))??;
        // NixOS has each user's programs here.
        let is_link_to_system = path.starts_with("/etc/profiles") && is_system(&real);
        (is_link_to_system || !(self.is_off_limits)(path) && !(self.is_off_limits)(&real)).then_some(real)
    }

    pub fn import(&self, path: &Path, source: &Path, kind: Kind) -> Option<Import> {
        let source = self.fit(source)?;
        let identity = paths::identity(&rustix::fs::stat(&source).ok()?);
        Some(Import { path: paths::tidy(path), kind, source, identity })
    }
}

pub struct Toolchains {
    pub imported: BTreeSet<Import>,
    pub credentials: Arc<Credentials>,
    /// The values of the variables that have been looked into, and what that search depended on.
    seen: HashMap<Vec<Option<String>>, Stamps>,
    /// A directory in the store.
    layers: PathBuf,
    locks: Vec<File>,
    /// How many mounts have been tried.
    count: usize,
}

/// The variables that say where an installation is, and so carry over with it.
pub fn variables() -> impl Iterator<Item = &'static str> {
    KNOWN.carried_variables()
}

/// Spares a session's first command the parsing.
pub fn read_table() {
    std::sync::LazyLock::force(&KNOWN);
}

impl Toolchains {
    pub fn new(layers: PathBuf, credentials: Arc<Credentials>) -> Self {
        let (imported, seen, locks, count) = Default::default();
        Self { imported, credentials, seen, layers, locks, count }
    }

    /// Mounts what `env` calls for and the jail lacks. What cannot be mounted safely is left out,
    /// and the command then does without it.
    pub fn provide(&mut self, jail: &Jail, env: &Env, scope: &Scope) -> io::Result<()> {
        let values: Vec<_> = KNOWN.variables().chain(["PATH"]).map(|name| env.get(name).cloned()).collect();
        if !self.seen.get(&values).is_some_and(Stamps::are_current) {
            let mut stamps = Stamps::default();
            let managed = managed::find(env, scope, &mut stamps);
            self.seen.insert(values, stamps);
            self.mount(jail, search::find(env, scope, managed.environments), scope);
            for (path, file) in managed.files {
                file.put(jail, &path, &self.layers)
                    .unwrap_or_else(|error| warn!(?path, %error, "left out of the jail"));
            }
        }
        // The watcher has no news of what another machine does to a network file system.
        self.credentials.mask()
    }

    pub fn mount(&mut self, jail: &Jail, mut wanted: Vec<Import>, scope: &Scope) {
        // Outer directories first, and none that another of them holds.
        wanted.sort_by(|a, b| a.path.cmp(&b.path).then(b.kind.cmp(&a.kind)));
        wanted.dedup_by(|inner, outer| outer.serves_as(inner));
        wanted.retain(|import| !self.imported.iter().any(|done| done.serves_as(import)));
        if wanted.is_empty() {
            return;
        }
        let (layers, scratch, first) = (&self.layers, scope.scratch, self.count);
        self.count += wanted.len();
        let prepare = |(number, import): (usize, &Import)| {
            layer::prepare(import, layers, &scratch.join(format!("layer-{}", first + number)))
        };
        let prepared: Vec<_> = Jail::from_host(|| wanted.iter().enumerate().map(prepare).collect()).unwrap_or_default();
        for (import, prepared) in wanted.into_iter().zip(prepared) {
            let mounted = prepared.and_then(|(tree, lock)| {
                self.locks.extend(lock);
                if self.imported.iter().any(|old| old.path == import.path) {
                    jail.remove(&import.path)?;
                }
                // What it covers is mounted again when it is next wanted.
                if self.imported.extract_if(.., |old| old.path.starts_with(&import.path)).count() > 0 {
                    self.seen.clear();
                }
                self.credentials.mount(&import, tree, scope)
            });
            match mounted {
                Ok(()) => {
                    debug!(path = ?import.path, ?import.kind, "mounted a toolchain");
                    self.imported.insert(import);
                }
                Err(error) => warn!(path = ?import.path, %error, "left out of the jail"),
            }
        }
    }
}
