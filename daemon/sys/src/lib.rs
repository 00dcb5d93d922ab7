//! Thin helpers over the kernel, for every Palisade process. All unsafe code is here: system calls
//! that no dependency wraps safely.

#![allow(unsafe_code)]

pub mod container;
pub mod files;
pub mod kernel;
pub mod paths;
pub mod procfs;
pub mod wait;

mod mount;
mod net;
mod notify;
mod process;
#[cfg(feature = "sqlite")]
mod sqlite;
mod thread;

use std::sync::{Mutex, MutexGuard};

pub use mount::{copy_tree, map_owners, restrict_mount};
pub use net::{loopback_up, peer_groups, peer_ids, register};
pub use notify::{Call, Reply, add_descriptor, is_waiting, listen, receive_call, reply, set_synchronous};
pub use process::{
    Fork, close_inherited_fds, close_inherited_fds_but_listener, fork, is_being_written, landlock_abi, limit_of,
    new_user_namespace, reset_child_signal, signal_group, spawn_as_init, terminal_number,
};
#[cfg(feature = "sqlite")]
pub use sqlite::literal_vfs;
pub use thread::{cores, interruptible, lower_capabilities, restrict_thread, with_capabilities};

/// A system call's return value as a `Result`.
fn checked(returned: impl Into<i64>) -> std::io::Result<i64> {
    match returned.into() {
        -1 => Err(std::io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// The errno behind `error`, for a reply to a system call.
pub fn errno(error: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
}

/// Not rustix's: before Linux 6.4 that reads `/proc/self/auxv`, which a process that is not
/// dumpable cannot, and panics.
pub fn page_size() -> u64 {
    // SAFETY: takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
