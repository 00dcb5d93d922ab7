//! The threads that answer the calls of one keeper's processes.
//!
//! There is one as a rule. Another starts when that one is about to block, or when several processes are waiting.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::Duration;

use palisade_ipc::gated::PathArg;
use palisade_sys::{Call, Reply, lock};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use tracing::{Span, error, warn};

use super::confined::Domains;
use super::umask::Umasks;
use super::{Author, Broker, Guard, Operation, PathAt};
use crate::process::{Pidfds, Process};

/// How long a thread that is not the only one stays without a call.
const IDLE_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_BUSY: usize = 8;

pub struct Gate(Arc<Shared>);

struct Shared {
    listener: OwnedFd,
    broker: Arc<Broker>,
    /// Held for reading while a call is answered.
    client: RwLock<Option<Arc<Client>>>,
    /// The threads that are not blocked.
    available: AtomicUsize,
    receiving: Mutex<()>,
}

/// Decides on an exec. It may block, after [`about_to_block`].
pub type ExecCheck = Box<dyn Fn(&Waiting, PathArg) -> Reply + Send + Sync>;

/// Hears of each write that is not to the host's files, before it is made, and of its path as the caller gave it.
/// There is no operation if the caller tried to delete something that the jail does not have.
pub type OnPrivateWrite = Box<dyn Fn(&Waiting, Option<&Operation>, &PathAt) + Send + Sync>;

/// Decides on each write that could take more of a disk. It may block, after [`about_to_block`].
pub type RoomCheck = Box<dyn Fn(&Waiting, &Operation) -> rustix::io::Result<()> + Send + Sync>;

/// The processes of one command, as the gate knows them.
pub struct Client {
    pub guard: Arc<dyn Guard>,
    /// Whose writes they are. A catalogue server's changes from call to call.
    author: RwLock<Arc<Author>>,
    pub(super) check_exec: ExecCheck,
    /// Until its first exec, nothing but the keeper runs behind the gate.
    pub(super) has_started: AtomicBool,
    pub(super) umasks: Mutex<Umasks>,
    pub(super) domains: Domains,
    pidfds: Pidfds,
    /// The last paths that they tried to write, newest first.
    pub written: Mutex<VecDeque<PathBuf>>,
    pub on_private_write: OnceLock<OnPrivateWrite>,
    pub room: OnceLock<RoomCheck>,
    /// Runs before each call but an exec is looked at, and may change the author.
    pub before_write: OnceLock<Box<dyn Fn() + Send + Sync>>,
    span: Span,
}

/// A call that waits for its answer.
pub struct Waiting<'a> {
    pub call: &'a Call,
    pub process: Process<'a>,
    pub(super) listener: &'a OwnedFd,
    pub(super) broker: &'a Broker,
    pub(super) client: &'a Client,
    /// From before any of its paths was resolved.
    pub(super) generation: u64,
}

thread_local! {
    /// On a gate's thread, until it blocks in a call.
    static UNBLOCKED: RefCell<Option<Arc<Shared>>> = const { RefCell::new(None) };
    static CALLER: Cell<Option<i32>> = const { Cell::new(None) };
}

/// On a gate's thread, the jail's thread whose call it is answering.
pub fn calling_thread() -> Option<i32> {
    CALLER.get()
}

/// Call before anything that can take long. On a gate's thread, it makes sure that another goes on answering.
pub fn about_to_block() {
    if let Some(gate) = UNBLOCKED.take().filter(|gate| gate.available.fetch_sub(1, Ordering::SeqCst) == 1) {
        gate.add_thread().unwrap_or_else(|error| warn!(%error, "cannot start a thread, so other calls wait"));
    }
}

impl Client {
    /// A built-in tool has started from the first, since it execs nothing.
    pub fn new(guard: Arc<dyn Guard>, author: Arc<Author>, has_started: bool, check_exec: ExecCheck) -> Arc<Self> {
        let (umasks, domains, pidfds, written, on_private_write, room, before_write) = Default::default();
        let (author, has_started, span) = (author.into(), has_started.into(), Span::current());
        Self {
            guard,
            author,
            check_exec,
            has_started,
            umasks,
            domains,
            pidfds,
            written,
            on_private_write,
            room,
            before_write,
            span,
        }
        .into()
    }

    pub fn set_author(&self, author: &Arc<Author>) {
        *self.author.write().expect("a panic ends the process") = Arc::clone(author);
    }

    pub fn author(&self) -> Arc<Author> {
        Arc::clone(&self.author.read().expect("a panic ends the process"))
    }
}

impl Gate {
    /// Its threads end when the keeper and all below it have.
    pub fn start(listener: OwnedFd, broker: Arc<Broker>) -> io::Result<Self> {
        palisade_sys::set_synchronous(listener.as_fd(), true);
        let gate = Arc::new(Shared {
            listener,
            broker,
            client: None.into(),
            available: 0.into(),
            receiving: Mutex::default(),
        });
        gate.add_thread().map(|()| Self(gate))
    }

    /// Returns once no call of the last client is being answered any more.
    pub fn serve(&self, client: Option<Arc<Client>>) {
        *self.0.client.write().expect("a panic ends the process") = client;
    }
}

impl Shared {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        self.available.fetch_add(1, Ordering::SeqCst);
        let gate = Arc::clone(self);
        let work = move || {
            if let Err(error) = gate.work() {
                error!(%error, "the broker has failed, so the session ends");
                gate.broker.jail.kill();
            }
        };
        let spawned = std::thread::Builder::new().name("broker".into()).spawn(work);
        spawned.map(drop).inspect_err(|_| _ = self.available.fetch_sub(1, Ordering::SeqCst))
    }

    fn work(self: &Arc<Self>) -> io::Result<()> {
        // For a umask of its own.
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)?;
        rustix::process::umask(super::calls::OWN_UMASK);
        palisade_sys::lower_capabilities()?;
        let mut last_caller = 0;
        while let Some(call) = self.receive()? {
            let is_contended = std::mem::replace(&mut last_caller, call.thread) != call.thread;
            if is_contended
                && self.available.load(Ordering::SeqCst) < palisade_sys::cores().min(MAX_BUSY)
                && self.poll(Some(Duration::ZERO))?.contains(PollFlags::IN)
            {
                // One thread can do without the help.
                let _ = self.add_thread();
            }
            UNBLOCKED.set(Some(Arc::clone(self)));
            CALLER.set(Some(call.thread));
            self.answer(&call);
            if UNBLOCKED.take().is_none() {
                self.available.fetch_add(1, Ordering::SeqCst);
            }
        }
        Ok(())
    }

    /// `None` when this thread is to end.
    fn receive(&self) -> io::Result<Option<Call>> {
        loop {
            let is_alone = self.available.load(Ordering::SeqCst) == 1;
            let mut ready = self.poll((!is_alone).then_some(IDLE_TIMEOUT))?;
            let one_fewer = |count| (count > 1).then(|| count - 1);
            if ready.contains(PollFlags::HUP)
                || (ready.is_empty()
                    && self.available.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_fewer).is_ok())
            {
                return Ok(None);
            }
            // Receiving blocks if another thread has taken the call, and an older kernel never ends that wait.
            let _only_receiver = lock(&self.receiving);
            if self.available.load(Ordering::SeqCst) > 1 || !is_alone {
                ready = self.poll(Some(Duration::ZERO))?;
            }
            // It fails if the caller was killed or interrupted meanwhile.
            if let Some(Ok(call)) =
                ready.contains(PollFlags::IN).then(|| palisade_sys::receive_call(self.listener.as_fd()))
            {
                return Ok(Some(call));
            }
        }
    }

    fn poll(&self, timeout: Option<Duration>) -> io::Result<PollFlags> {
        let (mut polled, timeout) =
            ([PollFd::new(&self.listener, PollFlags::IN)], timeout.and_then(|time| Timespec::try_from(time).ok()));
        retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        Ok(polled[0].revents())
    }

    fn answer(&self, call: &Call) {
        let client = self.client.read().expect("a panic ends the process");
        let reply = client.as_deref().map_or(Reply::Fail(Errno::PERM), |client| {
            let (process, _span) = (Process::new(call.thread, self.broker.root(), &client.pidfds), client.span.enter());
            let (listener, broker) = (&self.listener, &*self.broker);
            Waiting { call, process, listener, broker, client, generation: broker.caught_up() }.answer()
        });
        // It fails only if the caller was killed meanwhile.
        let _ = palisade_sys::reply(self.listener.as_fd(), call, reply);
    }
}

impl Waiting<'_> {
    /// Whether the caller has not been killed.
    pub fn is_waiting(&self) -> bool {
        palisade_sys::is_waiting(self.listener.as_fd(), self.call)
    }

    pub fn author(&self) -> Arc<Author> {
        self.client.author()
    }

    pub fn replace_input(&self, file: impl AsFd) -> Result<(), Errno> {
        palisade_sys::add_descriptor(self.listener.as_fd(), self.call, file.as_fd(), false, Some(0)).map(drop)
    }
}
