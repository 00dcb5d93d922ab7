//! Keeping git in step with the mounts.
//!
//! It uncovers secrets that are committed and harmless, has git take each other one for unchanged, and tells git that
//! a tracked file whose first version is held is missing on purpose.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_jail::plan::Access;
use palisade_secrets::Standing;
use palisade_sys::{lock, paths};
use palisade_workdir::git_index::{Entry, Index};
use palisade_workdir::repository::{self, hex};
use palisade_workdir::tree::{ITSELF, statx};

use crate::git_view::{self, FILTER, Overlooked, Personal};
use crate::ledger::Record;
use crate::stand_ins::committed_standing;
use crate::{Guard, State};

/// A larger file stays hidden even if it is committed.
const MAX_COMMITTED: usize = 16 << 20;
/// With these, git takes each file whose recorded times differ for changed, without comparing contents.
const FORCING: &str = "--hard --force -f --abort --skip --discard-changes --merge --keep diff-index diff-files apply";

pub struct GitSync {
    view: PathBuf,
    personal: Personal,
    /// By the top of each work tree that has secrets.
    repositories: BTreeMap<PathBuf, Overlooked>,
}

impl GitSync {
    pub fn new(view: PathBuf, personal: Personal) -> Result<Self> {
        git_view::write_config(&view, &personal, [].iter())?;
        Ok(Self { view, personal, repositories: BTreeMap::new() })
    }
}

impl Guard {
    /// Git is about to start, perhaps after a checkout in the same command.
    pub fn before_git(&self, argv: &[&[u8]]) -> Result<()> {
        let is_needed = |state: &State| {
            !state.secrets.hidden.is_empty()
                || !state.absent.is_empty()
                || !state.marked.is_empty()
                || !state.versions.is_empty()
        };
        if !is_needed(&self.state()) {
            return Ok(());
        }
        self.or_end(|| self.take_events().and_then(|()| self.sync_git()))?;
        if argv.iter().any(|word| FORCING.split(' ').any(|forcing| forcing.as_bytes() == *word)) {
            let state = self.state();
            let covered = state
                .versions
                .iter()
                .filter(|(_, version)| !version.is_config && version.author.is_none() && !version.is_held);
            let mounted = state.secrets.hidden.keys().chain(covered.map(|(path, _)| path)).cloned().collect();
            drop(state);
            self.refresh_index(&mounted);
        }
        Ok(())
    }

    /// Whether git in the jail is to overlook the file at `path`.
    pub fn is_overlooked(&self, path: &Path) -> bool {
        self.has_stand_in(&self.state(), path)
    }

    /// Makes git's index record those of `paths` that it tracks as the jail sees them.
    pub(crate) fn refresh_index(&self, paths: &BTreeSet<PathBuf>) {
        for (top, (git, mut paths)) in self.by_work_tree(paths) {
            let index = Index::read(&self.tree, &git);
            paths.retain(|path| tracked(&index, top, path).is_some_and(|entry| !entry.skips_worktree));
            if !paths.is_empty() && self.tree.access(top) == Access::Write {
                self.git.run(top, &["add", "--refresh"], &paths, b"");
            }
        }
    }

    /// It may run git, so it looks only at what has changed.
    pub(crate) fn sync_git(&self) -> Result<()> {
        let sync = &mut *lock(&self.git_sync);
        let (hidden, copies, moved, marks) = {
            let state = &mut *self.state_mut();
            let has_news = std::mem::take(&mut state.needs_sync);
            if !has_news && state.moved_indexes.is_empty() {
                return Ok(());
            }
            let with_tokens = state.versions.iter().filter(|(_, version)| version.has_tokens).map(|(path, _)| path);
            let all = state.secrets.hidden.keys().chain(with_tokens).chain(&state.secrets.copies).cloned().collect();
            let moved = Some(std::mem::take(&mut state.moved_indexes)).filter(|_| !has_news);
            (all, state.secrets.copies.clone(), moved, state.absent.union(&state.marked).cloned().collect())
        };
        self.update_marks(&marks);
        let by_top = self.by_work_tree(&hidden);
        let mut has_changed = sync.repositories.extract_if(.., |top, _| !by_top.contains_key(&**top)).count() > 0;
        let mut tracked_files = Vec::new();
        for (top, (git, paths)) in by_top {
            if moved.as_ref().is_some_and(|moved| !git.ancestors().any(|above| moved.contains(above))) {
                continue;
            }
            let index = Index::read(&self.tree, &git);
            let entries =
                paths.iter().filter_map(|path| Some((path.to_path_buf(), tracked(&index, top, path)?.clone())));
            let mut entries: Vec<_> = entries.filter(|(path, _)| !copies.contains(path)).collect();
            let resized = self.show_committed(top, &entries)?;
            entries.retain(|(path, _)| self.is_overlooked(path));
            let filtered: BTreeSet<_> =
                paths.iter().filter(|path| self.is_overlooked(path)).map(|path| path.to_path_buf()).collect();
            let excluded = paths
                .iter()
                .filter(|path| filtered.contains(**path) || copies.contains(**path))
                .map(|path| path.to_path_buf())
                .collect();
            let overlooked = Overlooked { git, top: top.into(), excluded, filtered };
            if sync.repositories.get(top) != Some(&overlooked) {
                git_view::write_lists(&sync.view, &sync.personal, &overlooked)
                    .context("cannot write to Palisade's state directory")?;
                has_changed |= sync
                    .repositories
                    .insert(top.into(), overlooked)
                    .is_none_or(|old| old.git != sync.repositories[top].git);
            }
            tracked_files.push((top, entries, resized));
        }
        if has_changed {
            git_view::write_config(&sync.view, &sync.personal, sync.repositories.values())
                .context("cannot write to Palisade's state directory")?;
        }
        for (top, entries, resized) in tracked_files.into_iter().filter(|(_, entries, _)| !entries.is_empty()) {
            self.mask_if_filtered(top, &entries)?;
            self.forget_sizes(top, entries.iter().filter(|(path, _)| resized.contains(path)).map(|(_, entry)| entry));
        }
        Ok(())
    }

    /// Each work tree that has some of `paths`, with its git directory.
    pub(crate) fn by_work_tree<'a>(
        &self,
        paths: &'a BTreeSet<PathBuf>,
    ) -> BTreeMap<&'a Path, (PathBuf, Vec<&'a Path>)> {
        let mut by_top: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (top, path) in paths.iter().filter_map(|path| Some((repository::work_tree(&self.tree, path)?, path))) {
            by_top.entry(top).or_default().push(path.as_path());
        }
        by_top
            .into_iter()
            .filter_map(|(top, paths)| Some((top, (repository::git_directory(&self.tree, top)?, paths))))
            .collect()
    }

    /// Otherwise the next `git commit -a`, on either side, would delete a file that was committed but is held.
    fn update_marks(&self, paths: &BTreeSet<PathBuf>) {
        for (top, (git, paths)) in
            self.by_work_tree(paths).into_iter().filter(|(top, _)| self.tree.access(top) == Access::Write)
        {
            let index = Index::read(&self.tree, &git);
            for path in paths {
                let (is_absent, is_ours) = (self.state().absent.contains(path), self.state().marked.contains(path));
                let (entry, is_wanted) = (tracked(&index, top, path), is_absent && self.tree.stat(path).is_none());
                let is_set = entry.is_some_and(|entry| entry.skips_worktree);
                let must_change = entry.is_some() && is_set != is_wanted && (is_wanted || is_ours);
                if (must_change && is_wanted) || (is_ours && !is_wanted && !is_set) {
                    self.note_mark(path, is_wanted);
                }
                let option = if is_wanted { "--skip-worktree" } else { "--no-skip-worktree" };
                // It fails while the index is locked, and the event that ends that brings another try.
                if must_change && self.git.run(top, &["update-index", option], &[path], b"").is_some() && !is_wanted {
                    self.note_mark(path, false);
                }
            }
        }
    }

    pub(crate) fn note_mark(&self, path: &Path, is_set: bool) {
        let state = &mut *self.state_mut();
        if if is_set { state.marked.insert(path.into()) } else { state.marked.remove(path) } {
            state.ledger.try_add(&Record::Marked { path: path.into(), is_set });
        }
    }

    /// The agent can forge git's status, and any object. It cannot forge bytes that it has not seen, so the file itself
    /// is compared with what git says is committed. Returns those whose size in the jail is not the committed one.
    fn show_committed(&self, top: &Path, entries: &[(PathBuf, Entry)]) -> Result<BTreeSet<PathBuf>> {
        let entries: Vec<_> = entries.iter().filter(|(_, entry)| entry.size as usize <= MAX_COMMITTED).collect();
        let names: Vec<_> = entries.iter().map(|(_, entry)| [b"HEAD:", &entry.path[..]].concat()).collect();
        let mut resized = BTreeSet::new();
        for ((path, entry), object) in entries.into_iter().zip(self.git.objects(top, &names)) {
            let blob = object.map(|(_, blob)| blob);
            // Git may have turned line ends into CRLF as it checked the file out.
            let is_same = |real: &Vec<u8>| blob.as_ref().is_some_and(|blob| without_cr(real) == without_cr(blob));
            let (real, state) = (self.tree.read(path, MAX_COMMITTED).filter(is_same), &mut *self.state_mut());
            if let Some((real, hidden)) = real.as_ref().zip(state.secrets.hidden.get(path)) {
                let committed = (paths::hash(real), committed_standing(state, &hidden.origin, hidden.secrecy));
                if committed.1 != Standing::Private
                    && state.secrets.committed.insert(path.clone(), committed.clone()) != Some(committed)
                {
                    self.judge_secret(state, path)?;
                }
            }
            let seen = self.broker.in_jail(path, ITSELF).and_then(statx).map(|seen| seen.stx_size as usize).ok();
            if entry.size != 0 && (seen != Some(entry.size as usize) || seen != real.or(blob).map(|bytes| bytes.len()))
            {
                resized.insert(path.clone());
            }
        }
        Ok(resized)
    }

    /// Git takes a file whose size is not the recorded one for modified, without a look at it, unless that is zero.
    fn forget_sizes<'a>(&self, top: &Path, entries: impl Iterator<Item = &'a Entry>) {
        let line = |entry: &Entry| {
            [format!("{:o} {}\t", entry.mode, hex(&entry.object)).as_bytes(), &entry.path, b"\0"].concat()
        };
        let lines: Vec<_> = entries.filter(|entry| entry.is_plain).flat_map(line).collect();
        if !lines.is_empty() && self.tree.access(top) == Access::Write {
            self.state_mut().has_resized = true;
            self.git.run(top, &["update-index", "-z", "--index-info"], &[], &lines);
        }
    }

    /// Where the project names a filter of its own, that would commit the stand-in, so the file is made unreadable.
    fn mask_if_filtered(&self, top: &Path, entries: &[(PathBuf, Entry)]) -> Result<()> {
        let paths: Vec<_> = entries.iter().map(|(path, _)| path.as_path()).collect();
        let answers = self.git.run(top, &["check-attr", "-z", "filter"], &paths, b"").unwrap_or_default();
        let filters = answers.split(|&byte| byte == 0).skip(2).step_by(3);
        let foreign = paths.iter().zip(filters).filter(|(_, filter)| *filter != FILTER.as_bytes());
        foreign.into_iter().try_for_each(|(path, _)| if self.hides(path) { self.mask(path) } else { Ok(()) })
    }
}

fn tracked<'a>(index: &'a Index, top: &Path, path: &Path) -> Option<&'a Entry> {
    index.get(paths::below(path, top)?)
}

pub fn without_cr(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|&byte| byte != b'\r').collect()
}
