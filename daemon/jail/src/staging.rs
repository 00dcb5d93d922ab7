//! A small file system in the jail's mount namespace that no path in the jail leads to.
//!
//! Late mounts are made from it: before Linux 6.15, only what is attached in a namespace can be
//! bound elsewhere in it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use palisade_sys::files::open_exactly;
use rustix::fs::{self, Mode, OFlags};

use super::mounts::attach;
use super::plan::{Access, STAGING};
use super::{Jail, mounts};

#[derive(Clone)]
pub struct StagingMount(Arc<OwnedFd>);

impl StagingMount {
    /// Call in the jail's mount namespace, before any command runs.
    pub(crate) fn new(root: &OwnedFd) -> io::Result<Self> {
        let place = Path::new(STAGING.trim_start_matches('/'));
        let staging = mounts::fresh("tmpfs", &[("mode", "700"), ("size", "1g")])?;
        attach(&staging, open_exactly(root, place, OFlags::PATH)?)?;
        attach(mounts::closed_directory()?, open_exactly(root, place, OFlags::PATH)?)?;
        Ok(Self(staging.into()))
    }

    pub fn directory(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Makes or rewrites the file `name`. Mounts of it show the new contents at once.
    pub fn write(&self, name: &str, contents: &[u8], mode: u32) -> io::Result<OwnedFd> {
        let (parent, name) = mounts::parent_below(self.0.as_fd(), Path::new(name))?;
        let file =
            File::from(fs::openat(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?);
        file.write_all_at(contents, 0)?;
        file.set_len(contents.len() as u64)?;
        fs::fchmod(&file, mode.into())?;
        Ok(file.into())
    }

    /// Mounts the file or directory `name` over `target`.
    pub fn show(&self, jail: &Jail, name: &str, target: OwnedFd, access: Access) -> io::Result<()> {
        let source = open_exactly(&*self.0, Path::new(name), OFlags::PATH | OFlags::NOFOLLOW)?;
        jail.cover(target, move || mounts::bind(source, access))
    }

    /// Attaches a detached `tree` here. Call in the jail's mount namespace.
    pub fn park(&self, tree: &OwnedFd) -> io::Result<()> {
        static PARKED: AtomicU64 = AtomicU64::new(0);
        mounts::attach_below(
            self.0.as_fd(),
            Path::new(&format!("parked-{}", PARKED.fetch_add(1, Ordering::Relaxed))),
            tree,
        )
    }
}
