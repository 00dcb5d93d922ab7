//! Which system calls wait at the gate.

use std::collections::BTreeMap;

use libc::{O_CREAT, O_RDWR, O_WRONLY, S_ISGID, SYS_execve, SYS_execveat, c_long};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompRule};

use crate::init::syscalls::{RENAMEAT, compile, has_bits};

/// Where a call has one of its paths: the arguments with the directory, if any, and the text.
#[derive(Clone, Copy)]
pub struct PathArg(pub Option<usize>, pub usize);

#[derive(Clone, Copy)]
pub enum Kind {
    /// The argument and environment lists follow the path. `execveat` then has its flags.
    Exec(PathArg),
    /// An open for writing, with the argument that holds its flags.
    Open(PathArg, Option<u8>),
    Rename(PathArg, PathArg),
    /// A new hard link to this file, which is only noted.
    Link(PathArg),
    /// Only a sign that something is being made.
    Symlink,
    /// Only noted, to explain a failure.
    MakeDirectory(PathArg),
    /// A `chmod` that keeps or adds the set-group-id bit, with the argument that holds the mode.
    /// Without a path, the first argument is the file's descriptor.
    SetGroupId(Option<PathArg>, u8),
}

pub const CALLS: &[(c_long, Kind)] = &[
    (SYS_execve, Kind::Exec(PathArg(None, 0))),
    (SYS_execveat, Kind::Exec(PathArg(Some(0), 1))),
    (libc::SYS_openat, Kind::Open(PathArg(Some(0), 1), Some(2))),
    (RENAMEAT, Kind::Rename(PathArg(Some(0), 1), PathArg(Some(2), 3))),
    (libc::SYS_renameat2, Kind::Rename(PathArg(Some(0), 1), PathArg(Some(2), 3))),
    (libc::SYS_linkat, Kind::Link(PathArg(Some(0), 1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Kind::Link(PathArg(None, 0))),
    (libc::SYS_symlinkat, Kind::Symlink),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, Kind::Symlink),
    (libc::SYS_mkdirat, Kind::MakeDirectory(PathArg(Some(0), 1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, Kind::MakeDirectory(PathArg(None, 0))),
    (libc::SYS_fchmod, Kind::SetGroupId(None, 1)),
    (libc::SYS_fchmodat, Kind::SetGroupId(Some(PathArg(Some(0), 1)), 2)),
    (libc::SYS_fchmodat2, Kind::SetGroupId(Some(PathArg(Some(0), 1)), 2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Kind::Open(PathArg(None, 0), Some(1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, Kind::Open(PathArg(None, 0), None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Kind::Rename(PathArg(None, 0), PathArg(None, 1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Kind::SetGroupId(Some(PathArg(None, 0)), 1)),
];

/// Opens for reading never wait, so searching a tree runs at full speed.
pub fn program(with_symlinks: bool) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::new();
    for &(call, kind) in CALLS.iter().filter(|(_, kind)| with_symlinks || !matches!(kind, Kind::Symlink)) {
        let any_of = match kind {
            Kind::Open(_, Some(flags)) => [O_WRONLY, O_RDWR, O_CREAT].map(|bit| has_bits(flags, bit as u32)).into(),
            Kind::SetGroupId(_, mode) => vec![has_bits(mode, S_ISGID)],
            _ => Vec::new(),
        };
        rules.insert(call, any_of.into_iter().map(|bits| SeccompRule::new(vec![bits?])).collect::<Result<_, _>>()?);
    }
    // seccompiler has no action for a listener, so another stands in for it.
    let mut program = compile(rules, SeccompAction::Allow, SeccompAction::Trace(0))?;
    let stand_in = ((libc::BPF_RET | libc::BPF_K) as u16, libc::SECCOMP_RET_TRACE);
    for instruction in program.iter_mut().filter(|instruction| (instruction.code, instruction.k) == stand_in) {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    Ok(program)
}
