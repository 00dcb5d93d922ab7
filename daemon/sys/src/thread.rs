//! What belongs to one thread: its capabilities, its Landlock domain, and the signal that interrupts it.

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{LazyLock, Once, mpsc};
use std::time::Duration;
use std::{io, thread};

use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

const CANCEL_POLL: Duration = Duration::from_millis(10);

thread_local! {
    /// The thread's full sets, while it has lowered them.
    static LOWERED_FROM: Cell<Option<CapabilitySets>> = const { Cell::new(None) };
}

/// Leaves this thread only the capability to read another process, so that files refuse it what they refuse the jail.
pub fn lower_capabilities() -> io::Result<()> {
    let sets = capabilities(None)?;
    set_capabilities(None, CapabilitySets { effective: sets.permitted & CapabilitySet::SYS_PTRACE, ..sets })?;
    LOWERED_FROM.set(Some(CapabilitySets { effective: sets.permitted, ..sets }));
    Ok(())
}

/// Does `work` with the capabilities that [`lower_capabilities`] took, if it took any.
pub fn with_capabilities<T>(work: impl FnOnce() -> T) -> T {
    let Some(full) = LOWERED_FROM.take() else { return work() };
    set_capabilities(None, full).expect("a thread may raise its permitted capabilities");
    let done = work();
    let lowered = CapabilitySets { effective: full.permitted & CapabilitySet::SYS_PTRACE, ..full };
    set_capabilities(None, lowered).expect("a thread may lower its capabilities");
    LOWERED_FROM.set(Some(full));
    done
}

/// Applies a Landlock ruleset to this thread alone.
pub fn restrict_thread(ruleset: BorrowedFd) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: takes only numbers.
    crate::checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

/// Runs a system call that may block on a thread of its own, and has it fail with `EINTR` once `is_cancelled`.
pub fn interruptible<T: Send>(
    call: impl FnOnce() -> T + Send,
    mut is_cancelled: impl FnMut() -> bool,
) -> io::Result<T> {
    extern "C" fn do_nothing(_: libc::c_int) {}
    static INSTALLED: Once = Once::new();
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    INSTALLED.call_once(|| _ = unsafe { sigaction(Signal::SIGUSR1, &action) });
    thread::scope(|scope| {
        let (sender, running) = mpsc::channel();
        let worker = thread::Builder::new().spawn_scoped(scope, move || {
            let _ = sender.send(pthread_self());
            call()
        })?;
        let id = running.recv().map_err(io::Error::other)?;
        while running.recv_timeout(CANCEL_POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
            if is_cancelled() {
                // The id stays valid until the thread is joined.
                let _ = pthread_kill(id, Signal::SIGUSR1);
            }
        }
        Ok(worker.join().expect("a panic ends the process"))
    })
}

/// How many threads can run at once. Finding out reads several files, so it is done once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
