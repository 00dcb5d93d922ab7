//! The files in toolchains that can hold a credential. They stay masked as the host adds them and saves them again.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use palisade_jail::Jail;
use palisade_jail::plan::SYSTEM_SECRETS;
use palisade_policy::Agent;
use palisade_sys::{lock, paths};
use palisade_workdir::watch::Watcher;

use super::{Import, KNOWN, Scope, is_system, managed};

pub struct Credentials {
    jail: Arc<Jail>,
    watcher: Arc<Watcher>,
    /// By where the jail has each.
    mounted: Mutex<BTreeMap<PathBuf, Toolchain>>,
}

struct Toolchain {
    source: PathBuf,
    agent: Arc<Agent>,
    /// More files to mask, from its top.
    hidden: Vec<PathBuf>,
    /// What the last search found, from its top.
    files: Vec<PathBuf>,
}

impl Credentials {
    pub fn new(jail: &Arc<Jail>, watcher: &Arc<Watcher>) -> Arc<Self> {
        Self { jail: Arc::clone(jail), watcher: Arc::clone(watcher), mounted: Mutex::default() }.into()
    }

    /// Puts `tree` in the jail, with its masks on.
    pub fn mount(&self, import: &Import, tree: OwnedFd, scope: &Scope) -> io::Result<()> {
        // Held from before the search, so that no news of this toolchain is taken while it is unlisted.
        let mounted = &mut *lock(&self.mounted);
        let hidden = scope.hidden.iter().filter(|file| !is_system(file));
        let hidden = hidden.filter_map(|file| file.strip_prefix(&import.source).ok()).map(PathBuf::from).collect();
        let (source, agent) = (import.source.clone(), Arc::clone(scope.agent));
        let mut toolchain = Toolchain { source, agent, hidden, files: Vec::new() };
        toolchain.search(&self.watcher);
        self.jail.add(&import.path, tree, toolchain.files.clone())?;
        mounted.retain(|path, _| !path.starts_with(&import.path));
        mounted.insert(import.path.clone(), toolchain);
        Ok(())
    }

    /// Finds the new ones too.
    pub fn search_and_mask(&self) -> io::Result<()> {
        let directories = SYSTEM_SECRETS.iter().flat_map(|file| Path::new(file).ancestors().skip(1));
        let directories: BTreeSet<_> = directories.filter(|directory| is_system(directory)).collect();
        directories.into_iter().for_each(|directory| self.watcher.follow_outside(directory));
        lock(&self.mounted).values_mut().for_each(|toolchain| toolchain.search(&self.watcher));
        SYSTEM_SECRETS.iter().try_for_each(|file| self.jail.mask(Path::new(file)))?;
        self.mask()
    }

    /// The kernel drops a mount when the host replaces the file under it.
    pub fn mask(&self) -> io::Result<()> {
        self.files().iter().try_for_each(|file| self.jail.mask(file))
    }

    /// As the jail names them.
    pub fn files(&self) -> Vec<PathBuf> {
        let mounted = lock(&self.mounted);
        mounted.iter().flat_map(|(top, toolchain)| toolchain.files.iter().map(|file| top.join(file))).collect()
    }
}

impl Toolchain {
    /// Each directory is watched before it is looked into.
    fn search(&mut self, watcher: &Watcher) {
        let (directory, secrets, mut watched) = (&self.source, self.agent.secrets(), BTreeSet::new());
        let mut watch = |below: &Path| {
            for below in below.ancestors().collect::<Vec<_>>().into_iter().rev() {
                if watched.insert(below.to_owned()) {
                    watcher.follow_outside(&directory.join(below));
                }
            }
        };
        let mut entries = |below: &Path| {
            watch(below);
            let entries = fs::read_dir(directory.join(below)).into_iter().flatten().flatten();
            entries.map(|entry| below.join(entry.file_name())).collect::<Vec<_>>()
        };
        let top = entries(Path::new(""));
        let inner: Vec<_> = KNOWN.nested.iter().flat_map(|nested| entries(nested)).collect();
        // `~/.conda/envs` is itself such a directory.
        let own = top.iter().filter(|_| directory.ends_with("envs")).cloned();
        let installations = inner.into_iter().chain(own).chain([PathBuf::new()]);
        let known =
            installations.flat_map(|installation| KNOWN.credentials.iter().map(move |name| installation.join(name)));
        let by_name =
            top.iter().filter(|name| secrets.may_match(paths::name(name)) && secrets.classify(name).is_some());
        // Many are installed with `git clone`.
        let origin = PathBuf::from(".git/config");
        let is_credential = |file: &PathBuf| {
            watch(paths::parent(file));
            let path = directory.join(file);
            fs::symlink_metadata(&path).is_ok_and(|found| found.is_file())
                && (*file != origin || self.hidden.contains(file) || managed::names_login(&path))
        };
        let named = by_name.chain(&self.hidden).chain([&origin]).cloned();
        self.files = known.chain(named).filter(is_credential).collect();
    }
}
