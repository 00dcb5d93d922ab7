//! The jail, from outside: its namespaces, its root and its init.

mod bare;
mod build;
mod etc;
pub mod mounts;
pub mod plan;
mod staging;
mod system_view;
mod thread;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use bare::BareJail;
pub use etc::Account;
use nix::sched::{CloneFlags, unshare};
use palisade_ipc::ToInit;
use palisade_protocol::Channel;
use palisade_sys::files::open_exactly;
use palisade_sys::paths;
use rustix::fs::{
    FileType, MemfdFlags, Mode, OFlags, ResolveFlags, SealFlags, fcntl_add_seals, fstat, memfd_create, openat2,
};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};
pub use staging::StagingMount;
pub use system_view::SystemView;
use thread::JailThread;
use tracing::debug;

/// A git that was built for another prefix finds this through GIT_CONFIG_SYSTEM.
pub const GIT_SYSTEM_CONFIG: &str = "/etc/gitconfig";

pub struct Jail {
    /// The jail's `/`.
    pub root: OwnedFd,
    pub staging: StagingMount,
    unsealed: OwnedFd,
    init: Mutex<Channel>,
    init_process: OwnedFd,
    keepers: AtomicU64,
    is_destroyed: AtomicBool,
    thread: JailThread,
}

/// A process in the jail that runs one command at a time and stays the ancestor of all that it starts.
pub struct Keeper {
    id: u64,
    pub channel: Channel,
}

impl Jail {
    /// Runs `task` in the jail's mount and network namespaces, with the capabilities to change
    /// them and outside Landlock.
    pub fn inside<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        self.thread.run(task)
    }

    /// Runs `work` among copies of the host's mounts, which it may clone for [`Self::add`].
    pub fn from_host<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let in_copy =
            || unshare(CloneFlags::CLONE_NEWNS).map_err(Into::into).and_then(|()| make_private()).map(|()| work());
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, in_copy)?.join().expect("a panic ends the process")
        })
    }

    /// Mounts a detached `tree` at `path`, with the files `masked` in it never in sight.
    pub fn add(&self, path: &Path, tree: OwnedFd, masked: Vec<PathBuf>) -> io::Result<()> {
        let target = mounts::mount_point(self.root.as_fd(), path, &tree).or_else(|_| {
            mounts::mount_point(self.unsealed.as_fd(), path, &tree)?;
            mounts::mount_point(self.root.as_fd(), path, &tree)
        })?;
        let staging = self.staging.clone();
        self.inside(move || {
            if masked.is_empty() {
                return mounts::attach(tree, target);
            }
            staging.park(&tree)?;
            // A name that is reached through a symlink is not really in this tree.
            for file in masked.iter().filter_map(|file| open_exactly(&tree, file, OFlags::PATH).ok()) {
                mounts::attach(mounts::mask()?, file)?;
            }
            mounts::attach(palisade_sys::copy_tree(tree)?, target)
        })
    }

    /// Takes away the last mount at `path`. Processes keep what they have open in it.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let parent = open_exactly(&self.root, paths::parent(relative(path)), OFlags::PATH)?;
        let name = paths::name(path).to_owned();
        self.inside(move || mounts::detach(parent, &name))
    }

    /// Makes the regular file at `path`, if there is one, impossible to open.
    pub fn mask(&self, path: &Path) -> io::Result<()> {
        let is_regular = |file: &OwnedFd| fstat(file).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        let Some(file) = open_exactly(&self.root, relative(path), OFlags::PATH).ok().filter(is_regular) else {
            return Ok(());
        };
        self.cover(file, mounts::mask)
    }

    /// Mounts what `make` gives on `target`. A file that the host has just removed or replaced needs no mount.
    pub fn cover(
        &self,
        target: OwnedFd,
        make: impl FnOnce() -> io::Result<OwnedFd> + Send + 'static,
    ) -> io::Result<()> {
        match self.inside(move || mounts::attach(make()?, target)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            covered => covered,
        }
    }

    /// Opens `path` as a process in the jail would find it.
    pub fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        openat2(
            &self.root,
            path,
            flags | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        )
    }

    /// The id and the path of each mount.
    pub fn mounts(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut table = Vec::new();
        File::from(self.open(Path::new("/proc/1/mountinfo"), OFlags::RDONLY)?).read_to_end(&mut table)?;
        Ok(table.split(|&byte| byte == b'\n').filter_map(palisade_sys::procfs::mount_point).collect())
    }

    pub fn keeper(&self) -> io::Result<Keeper> {
        let id = self.keepers.fetch_add(1, Ordering::Relaxed);
        let (ours, theirs) = UnixStream::pair()?;
        self.tell(&ToInit::Keeper(id), theirs.as_fd())?;
        Ok(Keeper { id, channel: ours.into() })
    }

    /// Kills every process of `keeper`'s command, and waits until they are gone.
    pub fn end(&self, keeper: &Keeper) {
        let ended = UnixStream::pair().and_then(|(mut done, theirs)| {
            self.tell(&ToInit::End(keeper.id), theirs.as_fd())?;
            drop(theirs);
            // Not the socket's closing, which a dying init does before the other processes are killed.
            done.read_exact(&mut [0])
        });
        if let Err(error) = ended {
            debug!(%error, "init cannot end a command, so the jail is destroyed");
            self.destroy();
        }
    }

    /// Kills init, and with it the whole namespace.
    pub fn kill(&self) {
        self.is_destroyed.store(true, Ordering::Relaxed);
        // It fails only if init is already gone.
        let _ = pidfd_send_signal(&self.init_process, Signal::KILL);
    }

    /// The same, and waits until no process is left.
    pub fn destroy(&self) {
        self.kill();
        let _ = waitid(WaitId::PidFd(self.init_process.as_fd()), WaitIdOptions::EXITED);
    }

    pub fn is_destroyed(&self) -> bool {
        self.is_destroyed.load(Ordering::Relaxed)
    }

    /// Readable once init has died.
    pub fn death(&self) -> BorrowedFd<'_> {
        self.init_process.as_fd()
    }

    fn tell(&self, message: &ToInit, fd: BorrowedFd) -> io::Result<()> {
        palisade_sys::lock(&self.init).send(message, &[fd])
    }
}

impl Keeper {
    pub fn duplicate(&self) -> io::Result<Self> {
        Ok(Self { id: self.id, channel: self.channel.as_fd().try_clone_to_owned()?.into() })
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Keeps what the host mounts later, which nothing would make read-only, out of the jail.
fn make_private() -> io::Result<()> {
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// A file in memory for a command to read, which nothing can change.
pub fn sealed_file(contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("palisade", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(contents)?;
    file.rewind()?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file.into())
}
