//! One write, with its paths resolved to descriptors, and how it is carried out.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use palisade_sys::files::reopen;
use palisade_sys::paths;
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Statx, StatxAttributes};
use rustix::io::Result;

use super::Opened;
use crate::tree::{ITSELF, Tree, kind, statx, statx_at};

/// Whose file it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The jail's own, where Landlock lets it write by itself.
    Direct,
    /// Anything else that is not the host's to lose: the jail's own, or read-only.
    Private,
    /// The host's.
    Shared,
}

/// A name in a directory.
pub struct Entry {
    pub parent: OwnedFd,
    /// With any slash that followed it.
    pub name: Vec<u8>,
    pub path: PathBuf,
    /// Of what is there now.
    pub stat: Option<Statx>,
    pub place: Place,
}

/// A file that exists.
pub struct Inode {
    pub handle: OwnedFd,
    pub path: PathBuf,
    pub stat: Statx,
    pub place: Place,
}

pub enum Operation {
    Create { at: Entry, node: Node },
    Change { file: Inode, change: Change },
    Link { file: Inode, to: Entry },
    Rename { from: Entry, to: Entry, flags: RenameFlags },
    Remove { at: Entry, is_directory: bool },
}

#[derive(Clone)]
pub enum Node {
    /// A regular file, which is then opened.
    File(OFlags, Mode),
    Directory(Mode),
    Symlink(Vec<u8>),
    /// What `mknod` makes.
    Special(FileType, Mode, u64),
}

#[derive(Clone, Copy)]
pub enum Change {
    /// `O_TRUNC` is left to whoever gets the descriptor.
    Open(OFlags),
    Mode(Mode),
    Length(u64),
}

impl Entry {
    /// The host's own entry at `path`, with no mount of the jail's in the way.
    pub fn on_host(tree: &Tree, path: &Path) -> Result<Self> {
        Self::shared(tree.open(paths::parent(path), OFlags::PATH | OFlags::DIRECTORY)?, path)
    }

    pub fn shared(parent: OwnedFd, path: &Path) -> Result<Self> {
        let name = paths::name(path).to_vec();
        Ok(Self { stat: statx_at(&parent, &name)?, parent, name, path: path.into(), place: Place::Shared })
    }

    pub fn kind(&self) -> Option<FileType> {
        self.stat.as_ref().map(kind)
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    pub fn is_mount(&self) -> bool {
        self.stat.as_ref().is_some_and(is_mount)
    }
}

impl Inode {
    pub fn on_host(tree: &Tree, path: &Path) -> Result<Self> {
        Self::new(tree.open(path, ITSELF)?, path, Place::Shared)
    }

    pub fn new(handle: OwnedFd, path: &Path, place: Place) -> Result<Self> {
        Ok(Self { stat: statx(&handle)?, handle, path: path.into(), place })
    }

    pub fn is_mount(&self) -> bool {
        is_mount(&self.stat)
    }
}

fn is_mount(stat: &Statx) -> bool {
    stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

impl Node {
    pub fn create(&self, parent: impl std::os::fd::AsFd, name: &[u8]) -> Result<Opened> {
        match *self {
            Self::File(flags, mode) => {
                return fs::openat(parent, name, flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)
                    .map(Some);
            }
            Self::Directory(mode) => fs::mkdirat(parent, name, mode),
            Self::Symlink(ref target) => fs::symlinkat(&target[..], parent, name),
            Self::Special(kind, mode, device) => fs::mknodat(parent, name, kind, mode, device),
        }
        .map(|()| None)
    }
}

impl Operation {
    /// The path that it makes or changes.
    pub fn path(&self) -> &Path {
        match self {
            Self::Create { at, .. }
            | Self::Remove { at, .. }
            | Self::Link { to: at, .. }
            | Self::Rename { to: at, .. } => &at.path,
            Self::Change { file, .. } => &file.path,
        }
    }

    /// The path that it takes a file from, if it does.
    pub fn source(&self) -> Option<&Path> {
        match self {
            Self::Link { file, .. } => Some(&file.path).filter(|_| file.place == Place::Shared),
            Self::Rename { from, .. } => Some(&from.path),
            _ => None,
        }
        .map(PathBuf::as_path)
    }

    pub fn place(&self) -> Place {
        match self {
            Self::Create { at, .. }
            | Self::Remove { at, .. }
            | Self::Link { to: at, .. }
            | Self::Rename { to: at, .. } => at.place,
            Self::Change { file, .. } => file.place,
        }
    }

    /// A rename or a link cannot leave its mount, so its destination decides.
    pub fn is_shared(&self) -> bool {
        self.place() == Place::Shared
    }

    /// Acts only through descriptors and single names, so nothing can redirect it.
    pub fn perform(&self) -> Result<Opened> {
        if matches!(self, Self::Remove { at, .. } | Self::Rename { from: at, .. } if at.is_directory()) {
            crate::shortcut::forget();
        }
        match self {
            Self::Create { at, node } => return node.create(&at.parent, &at.name),
            Self::Change { file, change: Change::Open(flags) } => return open(file, *flags).map(Some),
            Self::Change { file, change: Change::Mode(mode) } => fs::chmod(paths::reopening(&file.handle), *mode),
            Self::Change { file, change: Change::Length(length) } => {
                fs::ftruncate(open(file, OFlags::WRONLY)?, *length)
            }
            Self::Link { file, to } => {
                fs::linkat(CWD, paths::reopening(&file.handle), &to.parent, &*to.name, AtFlags::SYMLINK_FOLLOW)
            }
            Self::Rename { from, to, flags } => {
                fs::renameat_with(&from.parent, &*from.name, &to.parent, &*to.name, *flags)
            }
            Self::Remove { at, is_directory } => {
                fs::unlinkat(&at.parent, &*at.name, if *is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })
            }
        }
        .map(|()| None)
    }

    /// A rename drops the old file's mounts before it takes that file's name, and the jail could open it in between.
    /// An exchange keeps both covered.
    pub(super) fn perform_under_mounts(&self) -> Result<Opened> {
        let Self::Rename { from, to, .. } = self else { return self.perform() };
        let exchange = || fs::renameat_with(&from.parent, &*from.name, &to.parent, &*to.name, RenameFlags::EXCHANGE);
        // This starts writing the new file out, as ext4 does at a rename so that a crash does not leave it empty.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let new = fs::openat(&from.parent, &*from.name, flags, Mode::empty());
        let _ = new.and_then(|new| fs::fadvise(new, 0, None, fs::Advice::DontNeed));
        // The old file may be missing, and some file systems have no exchange.
        if to.is_directory() || exchange().is_err() {
            return self.perform();
        }
        fs::unlinkat(&from.parent, &*from.name, AtFlags::empty()).map(|()| None)
    }

    /// The guard works with more rights than the caller, so the caller's own are tried first.
    pub(super) fn ensure_permitted(&self) -> Result<()> {
        match self {
            Self::Create { at, .. } | Self::Remove { at, .. } | Self::Link { to: at, .. } => may_write(&at.parent),
            Self::Rename { from, to, .. } => may_write(&from.parent).and(may_write(&to.parent)),
            Self::Change { change: Change::Mode(_), .. } => Ok(()),
            Self::Change { file, .. } if file.is_mount() => Ok(()),
            Self::Change { file, .. } => may_write(&file.handle),
        }
    }
}

pub(super) fn may_write(file: &OwnedFd) -> Result<()> {
    fs::accessat(CWD, paths::reopening(file), Access::WRITE_OK, AtFlags::EACCESS)
}

/// Where another process has a lease on the file, this fails with `EWOULDBLOCK`.
fn open(file: &Inode, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags - OFlags::CREATE - OFlags::EXCL - OFlags::TRUNC - OFlags::NOFOLLOW;
    let opened = reopen(&file.handle, flags | OFlags::NONBLOCK)?;
    fs::fcntl_setfl(&opened, flags).map(|()| opened)
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self {
            Self::Create { .. } => "create",
            Self::Change { change: Change::Open(_), .. } => "open",
            Self::Change { change: Change::Mode(_), .. } => "chmod",
            Self::Change { change: Change::Length(_), .. } => "truncate",
            Self::Link { .. } => "link",
            Self::Rename { .. } => "rename",
            Self::Remove { .. } => "remove",
        };
        write!(f, "{verb} ")?;
        self.source().map_or(Ok(()), |source| write!(f, "{source:?} to "))?;
        write!(f, "{:?}", self.path())
    }
}
