//! The names that a file with hard links has in the writable shares. Only a walk can find them, and one serves for all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use palisade_jail::plan::Access;
use palisade_sys::{lock, paths, with_capabilities};
use rustix::fs::{Dir, FileType, OFlags};

use super::{Inode, Operation, about_to_block};
use crate::tree::{FileId, Tree, is_same_file, time_before_changes};

/// One author's.
#[derive(Default)]
pub struct Names(Mutex<Option<Walk>>);

struct Walk {
    began: i64,
    /// By inode. Some may have gone since.
    paths: HashMap<u64, Vec<PathBuf>>,
    /// The files that had all their names here, and how many those were.
    whole: HashSet<(FileId, u32)>,
}

impl Names {
    /// All but the one that `file` was reached by.
    pub fn others(&self, tree: &Tree, file: &Inode) -> BTreeSet<PathBuf> {
        let walk = &mut *lock(&self.0);
        let known = walk.as_ref().map(|walk| (walk.began, walk.others(tree, file)));
        let changed = file.stat.stx_ctime.tv_sec;
        match known {
            // Giving a file a name, or renaming it, sets that time.
            Some((began, others)) if others.len() + 1 >= file.stat.stx_nlink as usize || changed < began => others,
            _ => walk.insert(with_capabilities(|| Walk::new(tree))).others(tree, file),
        }
    }

    /// Whether a write to `file` would change only what the jail may change.
    pub fn has_all(&self, tree: &Tree, file: &Inode) -> bool {
        let key = (FileId::of(&file.stat), file.stat.stx_nlink);
        if lock(&self.0).as_ref().is_some_and(|walk| walk.whole.contains(&key)) {
            return true;
        }
        let has_all = self.others(tree, file).len() + 1 >= file.stat.stx_nlink as usize;
        lock(&self.0).iter_mut().filter(|_| has_all).for_each(|walk| _ = walk.whole.insert(key));
        has_all
    }

    /// Call when `operation` has succeeded.
    pub(super) fn note(&self, operation: &Operation) {
        let stat = match operation {
            Operation::Link { file, .. } => Some(file.stat),
            Operation::Rename { from, .. } if from.is_directory() => return *lock(&self.0) = None,
            Operation::Rename { from, .. } => from.stat,
            _ => None,
        };
        if let Some(stat) = stat
            && let Some(walk) = &mut *lock(&self.0)
        {
            let paths = [operation.path()].into_iter().chain(operation.source());
            walk.paths.entry(stat.stx_ino).or_default().extend(paths.map(Path::to_owned));
        }
    }
}

impl Walk {
    fn new(tree: &Tree) -> Self {
        about_to_block();
        let began = time_before_changes();
        let mut paths = HashMap::<_, Vec<_>>::new();
        let writable = tree.shares.iter().filter(|share| share.access == Access::Write);
        let mut ahead: Vec<_> = writable.map(|share| share.path.clone()).collect();
        while let Some(directory) = ahead.pop() {
            let entries = tree.open(&directory, OFlags::RDONLY | OFlags::DIRECTORY).and_then(Dir::new);
            for entry in entries.into_iter().flatten().map_while(Result::ok) {
                let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
                let path = || directory.join(paths::from_bytes(name));
                if !kind.is_dir() {
                    paths.entry(entry.ino()).or_default().push(path());
                }
                // Where the file system does not give the type, trying to open it tells.
                if matches!(kind, FileType::Directory | FileType::Unknown) && !matches!(name, b"." | b"..") {
                    ahead.push(path());
                }
            }
        }
        Self { began, paths, whole: HashSet::new() }
    }

    fn others(&self, tree: &Tree, file: &Inode) -> BTreeSet<PathBuf> {
        let listed: BTreeSet<_> = self.paths.get(&file.stat.stx_ino).into_iter().flatten().collect();
        let is_other = |path: &&PathBuf| {
            **path != file.path
                && tree.access(path) == Access::Write
                && tree.stat(path).is_some_and(|stat| is_same_file(&stat, &file.stat))
        };
        with_capabilities(|| listed.into_iter().filter(is_other).cloned().collect())
    }
}
