//! Making processes and namespaces.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, Pid};
use rustix::mount::{MountFlags, mount};
use rustix::thread::{CapabilitiesSecureBits, set_capabilities_secure_bits};

use super::checked;

pub enum Fork {
    Parent(Pid),
    Child,
}

/// `fork(2)`, for init, which never starts a thread.
pub fn fork() -> io::Result<Fork> {
    assert_eq!(std::process::id(), 1, "only init may fork");
    // SAFETY: init has one thread, so the child inherits no lock that another thread holds.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Fork::Parent(child),
        ForkResult::Child => Fork::Child,
    })
}

/// Starts `command` as the first process of the calling thread's new PID namespace. Only such a
/// process can mount that namespace's `/proc`, so it does, and then gives up every capability for
/// good, even as uid 0. First it joins `cgroup`.
pub fn spawn_as_init(command: &mut Command, cgroup: Option<File>) -> io::Result<Child> {
    let prepare = move || {
        cgroup.iter().try_for_each(|members| rustix::io::write(members, b"0").map(drop))?;
        mount(c"proc", c"/proc", c"proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
        set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
        // SAFETY: PR_CAPBSET_DROP takes a number. It fails past the kernel's last capability.
        (0..).find(|&capability: &libc::c_ulong| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) } != 0);
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls: it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// A user namespace with `map` for its users and groups, and no process in it.
pub fn new_user_namespace(map: &str) -> io::Result<File> {
    let flags = libc::c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD);
    // SAFETY: with no new stack this is `fork`. The child makes only raw system calls.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) })?;
    if pid == 0 {
        // SAFETY: waits to be killed, or else ends without running the parent's destructors.
        unsafe {
            libc::sleep(10);
            libc::_exit(0)
        }
    }
    let namespace = fs::write(format!("/proc/{pid}/uid_map"), map)
        .and_then(|()| fs::write(format!("/proc/{pid}/gid_map"), map))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    let pid = Pid::from_raw(pid as i32);
    nix::sys::signal::kill(pid, Signal::SIGKILL)?;
    nix::sys::wait::waitpid(pid, None)?;
    namespace
}

/// Closes every descriptor above standard error. Call it first in `main`.
pub fn close_inherited_fds() -> io::Result<()> {
    // SAFETY: at the start of `main`, nothing in this program owns such a descriptor.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// An ignored SIGCHLD survives `execve`, and makes the kernel discard exit statuses.
pub fn reset_child_signal() -> io::Result<()> {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

/// `killpg(2)` with any signal number, real-time ones included.
pub fn signal_group(leader: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: takes only numbers.
    checked(unsafe { libc::killpg(leader.as_raw(), signal) }).map(drop)
}

/// The kernel's Landlock ABI version.
pub fn landlock_abi() -> io::Result<i64> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) })
}

/// The number of a pseudo-terminal in its `/dev/pts`. `ptsname` would look in ours.
pub fn terminal_number(master: BorrowedFd) -> io::Result<u32> {
    let mut number: libc::c_uint = 0;
    // SAFETY: TIOCGPTN writes one `unsigned int`.
    checked(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &raw mut number) }).map(|_| number)
}
