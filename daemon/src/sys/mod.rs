//! The only unsafe code in Palisade: system calls that no dependency wraps safely.

mod mount;
mod net;
mod notify;
mod process;
mod sqlite;

pub use mount::{map_owners, restrict_mount};
pub use net::{loopback_up, peer_groups, register};
pub use notify::{Call, Reply, is_waiting, listen, receive_call, reply};
pub use process::{
    Fork, close_inherited_fds, close_inherited_fds_but_listener, fork, is_being_written, landlock_abi,
    new_user_namespace, reset_child_signal, signal_group, spawn_as_init, terminal_number,
};
pub use sqlite::literal_vfs;

/// A system call's return value as a `Result`.
fn checked(returned: impl Into<i64>) -> std::io::Result<i64> {
    match returned.into() {
        -1 => Err(std::io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Not rustix's: before Linux 6.4 that reads `/proc/self/auxv`, which a process that is not
/// dumpable cannot, and panics.
pub fn page_size() -> u64 {
    // SAFETY: takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
