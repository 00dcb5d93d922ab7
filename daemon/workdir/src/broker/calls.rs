//! Each gated system call, from its arguments to its answer, with the errors that the kernel would give.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use libc::AT_FDCWD;
use palisade_ipc::gated::{CALLS, Kind, PathArg};
use palisade_sys::{Reply, lock, paths};
use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::confined::within;
use super::locate::{Last, Lookup, Target};
use super::open::is_writing;
use super::operation::may_write;
use super::{Change, Entry, Inode, Node, Opened, Operation, Place, TEMPORARY, Waiting, about_to_block};
use crate::tree::{kind, statx};

pub const OWN_UMASK: Mode = Mode::from_bits_retain(0o022);
const RECENT_WRITES: usize = 32;
const DONE: Reply = Reply::Return(0);

/// A directory's descriptor in the caller, and a path from it.
pub type PathAt = (i32, Vec<u8>);

impl Waiting<'_> {
    pub(super) fn answer(&self) -> Reply {
        let Some(&(_, kind)) = CALLS.iter().find(|(number, _)| *number == self.call.number) else {
            return Reply::Fail(Errno::NOSYS);
        };
        // The keeper opens the standard streams, and starts bash on what was checked already.
        if !self.client.has_started.load(Ordering::Relaxed) {
            self.client.has_started.store(matches!(kind, Kind::Exec(_)), Ordering::Relaxed);
            return Reply::Proceed;
        }
        if let Some(before_write) = self.client.before_write.get().filter(|_| !matches!(kind, Kind::Exec(_))) {
            before_write();
        }
        self.decode(kind).unwrap_or_else(Reply::Fail)
    }

    /// As in the kernel, flags are checked first, and each path is read only when its turn comes.
    fn decode(&self, call: Kind) -> Result<Reply> {
        let args = &self.call.args;
        let mode = |at: usize| Mode::from_raw_mode(args[at] as u32);
        let flags = |PathArg(_, text), skipped, is_there| if is_there { args[text + skipped + 1] as u32 } else { 0 };
        let at_flags = |bits, known: AtFlags| {
            Some(AtFlags::from_bits_retain(bits)).filter(|flags| known.contains(*flags)).ok_or(Errno::INVAL)
        };
        match call {
            Kind::Exec(path) => Ok((self.client.check_exec)(self, path)),
            Kind::Open(path) => self.open(path, OFlags::from_bits_retain(flags(path, 0, true)), mode(path.1 + 2)),
            Kind::Creat(path) => self.open(path, OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode(1)),
            Kind::MakeDirectory(path) => self.create(self.path(path)?, Node::Directory(mode(path.1 + 1))),
            Kind::MakeNode(path) => {
                let kind = match args[path.1 + 1] as u32 & libc::S_IFMT {
                    0 => FileType::RegularFile,
                    libc::S_IFDIR => return Err(Errno::PERM),
                    bits => FileType::from_raw_mode(bits),
                };
                if matches!(kind, FileType::Symlink | FileType::Unknown) {
                    return Err(Errno::INVAL);
                }
                self.create(self.path(path)?, Node::Special(kind, mode(path.1 + 1), (args[path.1 + 2] as u32).into()))
            }
            Kind::Symlink(path) => {
                let text = Some(self.process.path(args[0])?).filter(|text| !text.is_empty()).ok_or(Errno::NOENT)?;
                self.create(self.path(path)?, Node::Symlink(text))
            }
            Kind::Link { from, to, has_flags } => {
                let flags = at_flags(flags(to, 0, has_flags), AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
                self.link(self.path(from)?, self.path(to), flags)
            }
            Kind::Rename { from, to, has_flags } => {
                let flags = RenameFlags::from_bits_retain(flags(to, 0, has_flags));
                if flags != RenameFlags::EXCHANGE && !(RenameFlags::NOREPLACE | RenameFlags::WHITEOUT).contains(flags) {
                    return Err(Errno::INVAL);
                }
                self.rename(self.path(from)?, self.path(to), flags)
            }
            Kind::Unlink { path, has_flags } => {
                let flags = at_flags(flags(path, 0, has_flags), AtFlags::REMOVEDIR)?;
                self.remove(self.path(path)?, !flags.is_empty())
            }
            Kind::RemoveDirectory(path) => self.remove(self.path(path)?, true),
            Kind::Chmod { path, has_flags } => {
                let flags = at_flags(flags(path, 1, has_flags), AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
                let (at, follows) = (self.path(path)?, !flags.contains(AtFlags::SYMLINK_NOFOLLOW));
                self.chmod(&|| self.file(&at, follows, flags.contains(AtFlags::EMPTY_PATH)), mode(path.1 + 1))
            }
            Kind::Fchmod => self.chmod(&|| self.broker.inode(self.open_descriptor()?), mode(1)),
            Kind::SetAttribute { follows } => {
                let (attribute, at) = (self.attribute()?, self.path(PathArg(None, 0))?);
                self.set_attribute(&|| self.file(&at, follows, false), attribute)
            }
            Kind::FsetAttribute => {
                self.set_attribute(&|| self.broker.inode(self.open_descriptor()?), self.attribute()?)
            }
            Kind::Chown { path, has_flags, follows } => {
                let flags = at_flags(flags(path, 2, has_flags), AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
                let follows = follows && !flags.contains(AtFlags::SYMLINK_NOFOLLOW);
                self.file(&self.path(path)?, follows, flags.contains(AtFlags::EMPTY_PATH)).and(Err(Errno::PERM))
            }
            Kind::Fchown => self.open_descriptor().and(Err(Errno::PERM)),
            Kind::Truncate(_) | Kind::Ftruncate if (args[1] as i64) < 0 => Err(Errno::INVAL),
            Kind::Truncate(path) => self.truncate(self.path(path)?, args[1]),
            Kind::Ftruncate | Kind::Fallocate | Kind::SetStatusFlags | Kind::WriteAnywhere | Kind::StartAio => {
                self.rewrite(call)
            }
            Kind::Umask => {
                lock(&self.client.umasks).will_change(self.call.thread, mode(0) & Mode::from_raw_mode(0o777));
                Ok(Reply::Proceed)
            }
            // The kernel gives any error of the call's own.
            Kind::Listen => {
                let socket = palisade_sys::with_capabilities(|| self.process.descriptor(args[0] as i32));
                if let (Ok(socket), Some(on_listen)) = (socket, self.broker.on_listen.get()) {
                    on_listen(socket)
                        .unwrap_or_else(|error| tracing::warn!(%error, "cannot follow a listening socket"));
                }
                Ok(Reply::Proceed)
            }
            // Without a ruleset it only changes what the kernel logs.
            Kind::Landlock if args[0] as i32 == -1 => Ok(Reply::Proceed),
            Kind::Landlock => self.client.domains.add(&self.process, args[0] as i32).map(|()| Reply::Proceed),
        }
    }

    pub fn path(&self, PathArg(directory, text): PathArg) -> Result<PathAt> {
        Ok((directory.map_or(AT_FDCWD, |at| self.call.args[at] as i32), self.process.path(self.call.args[text])?))
    }

    /// The descriptor in the first argument, which must be more than a handle.
    fn open_descriptor(&self) -> Result<OwnedFd> {
        let fd = Some(self.call.args[0] as i32).filter(|fd| *fd >= 0).ok_or(Errno::BADF)?;
        let file = self.process.descriptor(fd)?;
        if fs::fcntl_getfl(&file)?.contains(OFlags::PATH) { Err(Errno::BADF) } else { Ok(file) }
    }

    pub(super) fn file(&self, (from, path): &PathAt, follows: bool, may_be_empty: bool) -> Result<Inode> {
        if path.is_empty() && may_be_empty {
            return self.broker.inode(self.process.descriptor(*from)?);
        }
        match self.broker.target(&self.process, *from, path, Lookup { follows, creates: false })? {
            Target::File(file) => Ok(file),
            Target::Missing(_) => Err(Errno::NOENT),
        }
    }

    fn last(&self, (from, path): &PathAt) -> Result<Last> {
        self.broker.last(&self.process, *from, path)
    }

    fn vacant(&self, at: &PathAt, may_have_slash: bool) -> Result<Entry> {
        match self.last(at)?.entry(Errno::EXIST)? {
            entry if entry.stat.is_some() => Err(Errno::EXIST),
            entry if entry.name.ends_with(b"/") && !may_have_slash => Err(Errno::NOENT),
            entry => Ok(entry),
        }
    }

    /// Passes the call on to the kernel where Landlock allows that, and else does it.
    fn write(&self, at: &PathAt, resolve: &dyn Fn() -> Result<Operation>) -> Result<Reply> {
        let operation = resolve().inspect(|operation| self.observe(Some(operation), at))?;
        self.ensure_room(&operation)?;
        match operation {
            operation if operation.place() == Place::Direct => Ok(Reply::Proceed),
            operation => self.perform(operation, resolve).map(|_| DONE),
        }
    }

    pub(super) fn perform(&self, operation: Operation, resolve: &dyn Fn() -> Result<Operation>) -> Result<Opened> {
        let (author, rulesets) = (self.client.author(), self.client.domains.of(&self.process)?);
        // The guard would do a part of the work, outside the caller's own rules.
        if !rulesets.is_empty() && operation.is_shared() && self.client.guard.is_concerned(&author, &operation) {
            return Err(Errno::ACCESS);
        }
        let checked =
            |operation| if self.reaches_outside(&author, &operation) { Err(Errno::BUSY) } else { Ok(operation) };
        if let Operation::Change { file, change } = &operation
            && self.reaches_outside(&author, &operation)
        {
            self.unshare(&author, file, change)?;
            let copy = || checked(Operation::Change { file: self.broker.file(&file.path)?, change: *change });
            return self.perform(copy()?, &copy);
        }
        let is_creation = matches!(
            operation,
            Operation::Create { node: Node::File(..) | Node::Directory(_) | Node::Special(..), .. }
        );
        let umask = if is_creation { lock(&self.client.umasks).of(&self.process)? } else { OWN_UMASK };
        CALLER_UMASK.set(umask);
        let act = |operation: &Operation| within(&rulesets, || with_umask(umask, || operation.perform()));
        let (caller, resolved) = ((self.call.thread, &author), (self.generation, operation));
        self.broker.write_as(caller, &*self.client.guard, resolved, &|| checked(resolve()?), &act)
    }

    pub(super) fn ensure_room(&self, operation: &Operation) -> Result<()> {
        let may_grow = match operation {
            Operation::Create { .. } => true,
            Operation::Change { file, change: Change::Open(_) } => kind(&file.stat).is_file(),
            _ => false,
        };
        self.client.room.get().filter(|_| may_grow).map_or(Ok(()), |check| check(self, operation))
    }

    pub(super) fn observe(&self, operation: Option<&Operation>, at: &PathAt) {
        if let Some(observer) =
            self.client.on_private_write.get().filter(|_| !operation.is_some_and(Operation::is_shared))
        {
            observer(self, operation, at);
        }
    }

    /// Remembers a path, to explain a failure.
    pub(super) fn note(&self, path: impl FnOnce() -> Option<std::path::PathBuf>) {
        if let Some(path) = path().filter(|path| !path.as_os_str().as_encoded_bytes().starts_with(b"/dev/")) {
            let mut written = lock(&self.client.written);
            written.truncate(RECENT_WRITES - 1);
            written.push_front(path);
        }
    }

    pub(super) fn noting<T>(&self, (from, path): &PathAt, result: Result<T>) -> Result<T> {
        result.inspect_err(|errno| {
            self.note(|| self.process.spelled(*from, path).ok().filter(|_| *errno != Errno::EXIST))
        })
    }

    fn create(&self, at: PathAt, node: Node) -> Result<Reply> {
        let is_directory = matches!(node, Node::Directory(_));
        self.noting(
            &at,
            self.write(&at, &|| Ok(Operation::Create { at: self.vacant(&at, is_directory)?, node: node.clone() })),
        )
    }

    fn link(&self, from: PathAt, to: Result<PathAt>, flags: AtFlags) -> Result<Reply> {
        self.write(to.as_ref().unwrap_or(&from), &|| {
            let file =
                self.file(&from, flags.contains(AtFlags::SYMLINK_FOLLOW), flags.contains(AtFlags::EMPTY_PATH))?;
            let to = self.vacant(to.as_ref().map_err(|errno| *errno)?, false)?;
            match () {
                () if file.has_lost_its_name() => Err(Errno::NOENT),
                // Else the guard would make a copy where the kernel makes no link.
                () if to.place == Place::Shared
                    && !file.is_mount()
                    && file.stat.stx_mnt_id != statx(&to.parent)?.stx_mnt_id =>
                {
                    Err(Errno::XDEV)
                }
                () if kind(&file.stat).is_dir() && to.place != Place::Direct => {
                    may_write(&to.parent).and(Err(Errno::PERM))
                }
                () => Ok(Operation::Link { file, to }),
            }
        })
    }

    fn rename(&self, from: PathAt, to: Result<PathAt>, flags: RenameFlags) -> Result<Reply> {
        let to = to.map_err(|errno| self.last(&from).err().unwrap_or(errno))?;
        let (is_exchange, keeps_target) = (flags == RenameFlags::EXCHANGE, flags.contains(RenameFlags::NOREPLACE));
        let renamed = self.write(&to, &|| {
            let (from, to) = (self.last(&from)?, self.last(&to)?);
            let if_unnamed = if keeps_target { Errno::EXIST } else { Errno::BUSY };
            if from.is_shared() != to.is_shared() {
                return Err(Errno::XDEV);
            } else if from.is_named() && !to.is_named() {
                return Err(if_unnamed);
            }
            let from = Some(from.entry(Errno::BUSY)?).filter(|from| from.stat.is_some()).ok_or(Errno::NOENT)?;
            let to = to.entry(if_unnamed)?;
            let is_false_directory = |named: &Entry, file: &Entry| named.name.ends_with(b"/") && !file.is_directory();
            let is_inside =
                |inner: &Entry, outer: &Entry| inner.path != outer.path && inner.path.starts_with(&outer.path);
            match () {
                () if is_exchange && to.stat.is_none() => Err(Errno::NOENT),
                () if keeps_target && to.stat.is_some() => Err(Errno::EXIST),
                () if is_inside(&to, &from) => Err(Errno::INVAL),
                () if is_inside(&from, &to) => Err(if is_exchange { Errno::INVAL } else { Errno::NOTEMPTY }),
                () if is_false_directory(&from, &from)
                    || is_false_directory(&to, if is_exchange { &to } else { &from }) =>
                {
                    Err(Errno::NOTDIR)
                }
                () if to.is_directory() && !from.is_directory() && !is_exchange && to.place == Place::Shared => {
                    may_write(&from.parent).and(may_write(&to.parent)).and(Err(Errno::ISDIR))
                }
                () => Ok(Operation::Rename { from, to, flags }),
            }
        });
        self.noting(&to, renamed)
    }

    fn remove(&self, at: PathAt, is_directory: bool) -> Result<Reply> {
        self.write(&at, &|| {
            let last = self.last(&at)?;
            let if_unnamed = match last.name() {
                _ if !is_directory => Errno::ISDIR,
                b"." => Errno::INVAL,
                b".." => Errno::NOTEMPTY,
                _ => Errno::BUSY,
            };
            let at = last.entry(if_unnamed)?;
            let wrong_kind = if at.is_directory() { Errno::ISDIR } else { Errno::NOTDIR };
            match () {
                () if at.stat.is_none() => Err(Errno::NOENT),
                () if !is_directory && at.name.ends_with(b"/") => Err(wrong_kind),
                () if at.is_directory() != is_directory && at.place != Place::Direct => {
                    may_write(&at.parent).and(Err(wrong_kind))
                }
                () => Ok(Operation::Remove { at, is_directory }),
            }
        })
        .or_else(|errno| match errno {
            // The caller has listed it in the moment that it was there.
            Errno::NOENT if paths::name(paths::from_bytes(&at.1)) == TEMPORARY.as_bytes() => Ok(DONE),
            Errno::NOENT => {
                self.observe(None, &at);
                Err(errno)
            }
            errno => Err(errno),
        })
    }

    /// Landlock does not see a change of mode, so this is never left to the kernel.
    pub(super) fn chmod(&self, file: &dyn Fn() -> Result<Inode>, mode: Mode) -> Result<Reply> {
        let resolve = || match file()? {
            file if kind(&file.stat).is_symlink() => Err(Errno::OPNOTSUPP),
            // A set-id program would lend the caller's rights to any user of the host.
            file if mode.contains(Mode::SGID) && !kind(&file.stat).is_dir() => Err(Errno::PERM),
            file => Ok(Operation::Change { file, change: Change::Mode(mode) }),
        };
        self.perform(resolve()?, &resolve).map(|_| DONE)
    }

    /// Nor does it see truncation, before ABI 3.
    fn truncate(&self, at: PathAt, length: u64) -> Result<Reply> {
        let resolve = || match self.file(&at, true, false)? {
            file if kind(&file.stat).is_dir() => Err(Errno::ISDIR),
            file if !kind(&file.stat).is_file() => Err(Errno::INVAL),
            file if file.has_lost_its_name() => Err(Errno::ACCESS),
            // Whether it may be written is the guard's to say, if the guard has mounted it.
            file => (if file.is_mount() { Ok(()) } else { may_write(&file.handle) })
                .and_then(|()| self.ensure_within_size_limit(&file, length))
                .map(|()| Operation::Change { file, change: Change::Length(length) }),
        };
        loop {
            match self.perform(resolve()?, &resolve) {
                Err(Errno::WOULDBLOCK) => drop(self.open_blocking(&self.file(&at, true, false)?, OFlags::WRONLY)?),
                done => return done.map(|_| DONE),
            }
        }
    }

    fn ensure_within_size_limit(&self, file: &Inode, length: u64) -> Result<()> {
        let (limit, _) = palisade_sys::limit_of(self.call.thread, libc::RLIMIT_FSIZE as _, None)?;
        if length <= limit || length <= file.stat.stx_size {
            return Ok(());
        }
        let thread =
            rustix::process::Pid::from_raw(self.call.thread).filter(|_| self.is_waiting()).ok_or(Errno::SRCH)?;
        rustix::process::kill_process(thread, rustix::process::Signal::XFSZ).and(Err(Errno::FBIG))
    }

    /// A call that may change what a file already has, through a descriptor that was opened to append. While undo
    /// relies on that not happening, the broker makes the call itself, on the very file that it has looked at.
    fn rewrite(&self, call: Kind) -> Result<Reply> {
        let (author, args) = (self.client.author(), &self.call.args);
        let Some(journal) = &author.journal else { return Ok(Reply::Proceed) };
        if matches!(call, Kind::WriteAnywhere | Kind::StartAio) {
            return journal.distrust_appends(&author, None, false).map(|()| Reply::Proceed);
        } else if !journal.trusts_appends() {
            return Ok(Reply::Proceed);
        }
        let file = self.broker.inode(self.open_descriptor()?)?;
        let new_flags = OFlags::from_bits_retain(args[2] as u32);
        if !(matches!(call, Kind::SetStatusFlags) && new_flags.contains(OFlags::APPEND)) && kind(&file.stat).is_file() {
            journal.distrust_appends(&author, Some(&file), matches!(call, Kind::Ftruncate) && args[1] == 0)?;
        }
        // A call that cannot write fails for that reason, and raises no signal.
        let may_grow_to = |length| match kind(&file.stat).is_file() && is_writing(fs::fcntl_getfl(&file.handle)?) {
            true => self.ensure_within_size_limit(&file, length),
            false => Ok(()),
        };
        match call {
            // The kernel notes the descriptor's number for the signal, so the caller must make this call itself.
            Kind::SetStatusFlags if new_flags.contains(OFlags::ASYNC) => {
                return journal.distrust_appends(&author, None, false).map(|()| Reply::Proceed);
            }
            Kind::SetStatusFlags => fs::fcntl_setfl(&file.handle, new_flags),
            Kind::Ftruncate => may_grow_to(args[1]).and_then(|()| fs::ftruncate(&file.handle, args[1])),
            _ => {
                about_to_block();
                let flags = FallocateFlags::from_bits_retain(args[1] as u32);
                let (offset, length) = (args[2] as i64, args[3] as i64);
                let grows = offset >= 0 && length > 0 && (flags - FallocateFlags::ZERO_RANGE).is_empty();
                may_grow_to(if grows { args[2] + args[3] } else { 0 })?;
                fs::fallocate(&file.handle, flags, args[2], args[3])
            }
        }
        .map(|()| DONE)
    }
}

thread_local! {
    static CALLER_UMASK: std::cell::Cell<Mode> = const { std::cell::Cell::new(OWN_UMASK) };
}

/// For a guard that makes a file in the caller's stead.
pub fn caller_umask() -> Mode {
    CALLER_UMASK.get()
}

/// The kernel applies it, since a directory's default ACL overrides it.
pub(super) fn with_umask<T>(umask: Mode, work: impl FnOnce() -> T) -> T {
    if umask == OWN_UMASK {
        return work();
    }
    rustix::process::umask(umask);
    let done = work();
    rustix::process::umask(OWN_UMASK);
    done
}
