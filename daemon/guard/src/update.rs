//! Bringing the guard up to date with the tree.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use palisade_policy::{Agent, NameMatch};
use palisade_sys::{lock, paths};
use palisade_workdir::Tree;
use palisade_workdir::tree::FileId;
use palisade_workdir::walk::{Visitor, walk};
use palisade_workdir::watch::Changes;
use rustix::fs::FileType;

use crate::classify::{Class, is_named};
use crate::contents::Contents;
use crate::layout::{Layout, Seed};
use crate::ledger::Record;
use crate::{Guard, State, below, keys, set_aside};

/// A change to one of these can make a directory a git directory.
pub const FORMING: &[&str] = &["HEAD", "objects", "refs", "worktrees", "commondir"];

/// What a walk or a batch of events has turned up.
#[derive(Default)]
struct Candidates {
    secrets: BTreeSet<PathBuf>,
    guarded: Vec<Seed>,
    closed: Vec<PathBuf>,
    set_aside: Vec<PathBuf>,
}

struct Finder<'a> {
    tree: &'a Tree,
    agent: &'a Agent,
    known: Arc<HashMap<u64, (FileId, PathBuf)>>,
    found: Candidates,
    /// Whether any name in the current directory could be a secret's, and a guarded one.
    any_name: (bool, bool),
    keys: keys::Budget,
    /// Whether it could hold a private key.
    is_searched: bool,
}

impl Visitor for Finder<'_> {
    fn enter(&mut self, directory: &Path) {
        let relative = self.tree.relative(directory).unwrap_or(directory);
        self.any_name = (
            self.agent.secrets().may_match_below(relative),
            self.agent.guarded().classify(relative) != NameMatch::None,
        );
        self.is_searched = keys::is_searched(relative);
    }

    fn entry(&mut self, directory: &Path, name: &[u8], inode: u64, kind: FileType) {
        if self.is_searched && matches!(kind, FileType::RegularFile | FileType::Unknown) {
            self.keys.add(directory, name);
        }
        let path = || directory.join(paths::from_bytes(name));
        if self.any_name.0 || self.agent.secrets().may_match(name) || self.known.contains_key(&inode) {
            self.found.secrets.insert(path());
        }
        if self.any_name.1 || self.agent.guarded().may_match(name) || name.eq_ignore_ascii_case(b".git") {
            self.found.guarded.push((path(), false));
        } else if name.eq_ignore_ascii_case(b"HEAD") || name.eq_ignore_ascii_case(b"worktrees") {
            self.found.guarded.push((directory.into(), false));
        }
        if name.starts_with(set_aside::PREFIX.as_bytes()) {
            self.found.set_aside.push(path());
        }
    }

    fn closed(&mut self, directory: &Path) {
        self.found.closed.push(directory.into());
    }
}

impl Guard {
    /// Acts on every change so far, walking the tree if that is the only way to know them.
    pub(crate) fn catch_up_with(&self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let mut host_git = lock(&self.updating);
        if host_git.reload_if_changed(self.tree.workdir()) {
            let mut state = self.state_mut();
            (state.layout, state.needs_walk) = (Layout::new(&host_git), true);
        }
        // Under the same lock as the walk, or the watcher's thread could wake and walk the tree too.
        let has_resumed = self.state().present > 0 && self.watcher.resume();
        self.state_mut().needs_walk |= has_resumed || self.watcher.is_blind();
        self.update(progress)?;
        self.load_holds(&mut self.state_mut())
    }

    /// Acts on the changes that the watcher has seen.
    pub(crate) fn take_events(&self) -> Result<()> {
        let _updating = lock(&self.updating);
        self.update(&mut |_| {})
    }

    fn update(&self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let Changes { paths: mut changed, new_directories: mut tops, overflowed, is_new_outside, read } =
            self.watcher.changes();
        if !read.is_empty() {
            let (count, last) = &mut self.state_mut().secrets.reads;
            *count += 1;
            last.extend(read.into_iter().map(|path| (path, *count)));
        }
        let mut found = Candidates::default();
        let is_all_unknown = self.read_ledger(&mut found)? || overflowed;
        if is_new_outside || is_all_unknown {
            (self.on_new_outside)()?;
        }
        if is_all_unknown {
            tops = self.tree.shares.iter().map(|share| share.path.clone()).collect();
            changed.extend(tops.iter().cloned());
        }
        if changed.is_empty() && found.secrets.is_empty() {
            return Ok(());
        }
        // In pieces, so that no write waits long for the state.
        let mut indexes = Vec::new();
        for path in &changed {
            self.add_candidates(&self.state(), path, &mut found);
            self.history.note_change(path);
            indexes.extend((is_named(path, &["index", "HEAD"]) || tops.contains(path)).then_some(path));
        }
        if !indexes.is_empty() {
            let moved =
                indexes.into_iter().map(|path| if tops.contains(path) { path } else { paths::parent(path) }.to_owned());
            let state = &mut *self.state_mut();
            let is_known = |path: &PathBuf| below(&state.layout.sources, path).next().is_some();
            state.moved_indexes.extend(moved.filter(is_known).collect::<Vec<_>>());
        }
        // A secret that the host has just saved is in plain sight, so it does not wait for a walk.
        self.take_in(found)?;
        self.look_for_keys(&changed)?;

        let mut outermost: Vec<_> = tops.into_iter().collect();
        outermost.dedup_by(|inner, outer| inner.starts_with(outer));
        let (agent, known) = {
            let state = self.state();
            (Arc::clone(&state.agent), Arc::clone(&state.secrets.known))
        };
        let mut finder = Finder {
            tree: &self.tree,
            agent: &agent,
            known,
            found: Candidates::default(),
            any_name: (false, false),
            keys: Default::default(),
            is_searched: false,
        };
        walk((&self.tree, &self.watcher), &outermost, &mut finder, progress)?;
        let Finder { found, known, keys, .. } = finder;
        drop(known);
        self.take_in(found).and_then(|()| self.spend(keys, &outermost))?;
        if self.state().needs_walk {
            return self.update(progress);
        }
        self.remove_stale_stand_ins(&mut self.state_mut());
        Ok(())
    }

    /// Returns whether the whole tree must be walked.
    fn read_ledger(&self, found: &mut Candidates) -> Result<bool> {
        let state = &mut *self.state_mut();
        let mut has_new_own = false;
        for record in state.ledger.news()? {
            match record {
                Record::Hidden { id, origin } => {
                    _ = Arc::make_mut(&mut state.secrets.known).insert(id.inode, (id, origin.as_path().into()))
                }
                Record::Own(hash) => has_new_own |= state.secrets.own.insert(hash),
                Record::Copied(hash) => _ = state.secrets.copied.insert(hash),
                Record::UsersOwn { path, hash } => _ = state.users_own.insert((path.as_path().into(), hash)),
                Record::Marked { path, is_set: true } => _ = state.marked.insert(path.as_path().into()),
                Record::Marked { path, .. } => _ = state.marked.remove(path.as_path()),
            }
        }
        // Another session's agent wrote what this one has taken for the user's.
        found.secrets.extend(state.secrets.hidden.keys().take_while(|_| has_new_own).cloned());
        Ok(std::mem::take(&mut state.needs_walk))
    }

    fn add_candidates(&self, state: &State, path: &Path, found: &mut Candidates) {
        let secrets = &state.secrets;
        found.secrets.extend(below(&secrets.hidden, path).chain(below(&secrets.committed, path)).cloned());
        found
            .secrets
            .extend(secrets.copies.range(path.to_owned()..).take_while(|copy| copy.starts_with(path)).cloned());
        let is_known = || self.tree.stat(path).is_some_and(|stat| secrets.known.contains_key(&stat.stx_ino));
        if self.has_secret_name(state, path) || (!secrets.known.is_empty() && is_known()) {
            found.secrets.insert(path.into());
        }
        found.guarded.extend(self.seeds_for(state, path));
    }

    /// Where to look after a change at `path`.
    fn seeds_for(&self, state: &State, path: &Path) -> Vec<Seed> {
        let mut seeds = state.layout.affected_by(path);
        let absent = state.absent.range(path.to_owned()..).take_while(|absent| absent.starts_with(path));
        seeds.extend(below(&state.versions, path).chain(absent).map(|path| (path.clone(), false)));
        seeds.extend(is_named(path, FORMING).then(|| (paths::parent(path).to_owned(), false)));
        if !state.layout.roles(&self.view(&state.agent), path).is_empty() || state.copy_above(path).is_some() {
            seeds.push((path.into(), false));
        }
        seeds
    }

    fn take_in(&self, Candidates { secrets, guarded, closed, set_aside }: Candidates) -> Result<()> {
        secrets.iter().try_for_each(|path| self.judge_secret(&mut self.state_mut(), path))?;
        closed.iter().try_for_each(|directory| self.close(directory))?;
        guarded.chunks(64).try_for_each(|seeds| self.look_at(&mut self.state_mut(), seeds.to_vec()))?;
        if !closed.is_empty() || !set_aside.is_empty() {
            let mut state = self.state_mut();
            state.secrets.closed.extend(closed);
            state.set_aside.extend(set_aside);
        }
        Ok(())
    }

    /// Takes in a change that the broker has just made, without waiting for its event.
    pub(crate) fn refresh(&self, state: &mut State, path: &Path) -> Result<()> {
        self.look_at(state, self.seeds_for(state, path))
    }

    pub(crate) fn look_at(&self, state: &mut State, seeds: Vec<Seed>) -> Result<()> {
        let agent = Arc::clone(&state.agent);
        let mut paths: BTreeSet<_> = seeds.iter().map(|(path, _)| path.clone()).collect();
        for (path, roles) in state.layout.discover(&self.view(&agent), seeds) {
            let class = roles[0].class;
            if class == Class::ConfigLock || state.versions.get(&path).is_some_and(|version| version.is_placeholder) {
                continue;
            }
            state.inodes.extend(self.tree.stat(&path).map(|stat| (stat.stx_ino, path.clone())));
            let is_wanted = (class == Class::Config || !self.is_in_dependency_tree(&path))
                && !state.secrets.hidden.contains_key(&path);
            if let Some(contents) = is_wanted.then(|| Contents::on_host(&self.tree, &path)).flatten() {
                if self.has_secret_name(state, &path)
                    && !contents.is_link()
                    && !state.may_show(&path, &contents.bytes.0)
                {
                    continue;
                }
                state.remember(&path, class, &contents);
                if class == Class::Config || self.may_have_tokens(state, &path) {
                    self.hide_credentials(state, &path)?;
                }
            }
            paths.insert(path);
        }
        paths.iter().try_for_each(|path| self.follow_host(state, path))
    }
}
