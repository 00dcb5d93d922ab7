//! The shared directories as the host has them.
//!
//! Paths are absolute, but each is opened from its share's descriptor and never through a symlink.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use palisade_jail::plan::{Access, Share};
use palisade_sys::files::{open_exactly, read_regular, reopen};
use palisade_sys::paths;
use rustix::fs::{self, AtFlags, Dir, FileType, OFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

use crate::shortcut::open_below;

/// With this, a symlink as the last name is opened itself.
pub const ITSELF: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);
/// Four times what any program can open by name. It keeps the cost of a walk linear.
pub const MAX_PATH_BYTES: usize = 16 << 10;
const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME).union(StatxFlags::MNT_ID);

pub struct Tree {
    /// The workdir comes first, and wins where it lies inside another. After it, inner shares come before outer ones.
    pub shares: Vec<Share>,
    /// The files whose bytes the jail may not have, and so nothing may copy.
    pub secrets: Mutex<HashSet<FileId>>,
}

/// A file's identity through renames. The birth time tells it from a later file on the same inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct FileId {
    pub inode: u64,
    pub born: (i64, u32),
}

impl FileId {
    pub fn of(stat: &Statx) -> Self {
        Self { inode: stat.stx_ino, born: (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec) }
    }
}

impl Tree {
    pub fn new(mut shares: Vec<Share>) -> Self {
        shares[1..].sort_by(|a, b| b.path.cmp(&a.path));
        Self { shares, secrets: Mutex::default() }
    }

    pub fn workdir(&self) -> &Path {
        &self.shares[0].path
    }

    /// The share that has `path`, and `path` from its top. It must have no `.`, `..` or doubled slash.
    pub fn locate<'a>(&self, path: &'a Path) -> Option<(usize, &'a Path)> {
        self.shares.iter().enumerate().find_map(|(at, share)| Some((at, paths::below(path, &share.path)?)))
    }

    pub fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.locate(path).map(|(_, relative)| relative)
    }

    /// `path` as a message names it.
    pub fn shown(&self, path: &Path) -> String {
        paths::below(path, self.workdir()).unwrap_or(path).display().to_string()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.locate(path).is_some()
    }

    /// What the jail may do at `path`.
    pub fn access(&self, path: &Path) -> Access {
        self.locate(path).map_or(Access::Read, |(at, _)| self.shares[at].access)
    }

    /// Whether `path` is in the git directory of a linked worktree or a submodule.
    pub fn is_outer_git(&self, path: &Path) -> bool {
        self.locate(path).is_some_and(|(at, _)| self.shares[at].is_git)
    }

    /// The directories from `path`'s own up to, but without, the top of its share.
    pub fn between<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        let top = path.as_os_str().len() - self.relative(path).map_or(0, |relative| relative.as_os_str().len());
        path.ancestors().skip(1).take_while(move |above| above.as_os_str().len() > top)
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let (at, relative) = self.locate(path).ok_or(Errno::NOENT)?;
        open_below(&self.shares[at].host, relative, flags)
    }

    pub fn stat(&self, path: &Path) -> Option<Statx> {
        statx(self.open(path, ITSELF).ok()?).ok()
    }

    pub fn kind(&self, path: &Path) -> Option<FileType> {
        self.stat(path).as_ref().map(kind)
    }

    /// The contents of a regular file of at most `limit` bytes.
    pub fn read(&self, path: &Path, limit: usize) -> Option<Vec<u8>> {
        read_regular(self.open(path, ITSELF).ok()?, limit)
    }

    /// The paths of a directory's entries.
    pub fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let names = names_in(self.open(directory, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        Ok(names.iter().map(|name| directory.join(paths::from_bytes(name))).collect())
    }

    pub fn link_target(&self, link: &Path) -> Option<PathBuf> {
        let target = fs::readlinkat(self.open(link, ITSELF).ok()?, "", Vec::new()).ok()?;
        Some(paths::from_bytes(target.as_bytes()).into())
    }
}

pub fn names_in(directory: OwnedFd) -> Result<Vec<Vec<u8>>> {
    let mut names =
        Dir::new(directory)?.map(|entry| Ok(entry?.file_name().to_bytes().to_owned())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| name != b"." && name != b"..");
    Ok(names)
}

pub fn statx(file: impl AsFd) -> Result<Statx> {
    fs::statx(file, "", AtFlags::EMPTY_PATH, WANTED)
}

/// Of the entry itself, if there is one.
pub fn statx_at(directory: impl AsFd, name: &[u8]) -> Result<Option<Statx>> {
    match fs::statx(directory, name, AtFlags::SYMLINK_NOFOLLOW, WANTED) {
        Err(Errno::NOENT) => Ok(None),
        found => found.map(Some),
    }
}

/// Seconds since 1970, which no file that changes from now on has a time below, even where those times are coarse.
pub fn time_before_changes() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64) - 1
}

pub fn kind(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

pub fn is_same_file(one: &Statx, other: &Statx) -> bool {
    (one.stx_dev_major, one.stx_dev_minor, one.stx_ino) == (other.stx_dev_major, other.stx_dev_minor, other.stx_ino)
}

/// Follows no symlink. A path that is too long for one call takes several.
pub(crate) fn open_from_top(top: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let text = path.as_os_str().as_encoded_bytes();
    match text.get(..4000).and_then(|start| start.iter().rposition(|&byte| byte == b'/')) {
        // A share may be a single file.
        None if text.is_empty() => reopen(top, flags - OFlags::NOFOLLOW),
        None => open_exactly(top, path, flags),
        Some(at) => {
            let above = open_exactly(top, paths::from_bytes(&text[..at]), OFlags::PATH)?;
            open_from_top(&above, paths::from_bytes(&text[at + 1..]), flags)
        }
    }
}
