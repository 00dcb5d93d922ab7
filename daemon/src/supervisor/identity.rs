//! Becoming the caller, inside a new user namespace.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use caps::CapSet;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid, setgroups, setresgid, setresuid};

use super::places;
use crate::jail::{Account, SystemView};
use crate::kernel;
use crate::messages::{Caller, SessionKey};

/// Afterwards this process has every capability in its own namespace and none on the host.
/// It must still have only one thread.
pub fn assume(caller: &Caller) -> Result<SystemView> {
    let view = if caller.uid == 0 { SystemView::for_root() } else { SystemView::default() };
    if geteuid().is_root() {
        switch_to(caller).with_context(|| format!("cannot become uid {}", caller.uid))?;
    }
    unshare(CloneFlags::CLONE_NEWUSER)
        .map_err(|error| anyhow!("cannot make a user namespace: {error}. {}", kernel::namespace_fix()))?;
    Ok(view)
}

/// Keeps root's capabilities until the `unshare`, which then works even where unprivileged user
/// namespaces are turned off, and drops them.
fn switch_to(caller: &Caller) -> Result<()> {
    let (uid, gid) = (Uid::from_raw(caller.uid), Gid::from_raw(caller.gid));
    let groups: Vec<_> = caller.groups.iter().copied().map(Gid::from_raw).collect();
    // In a rootless container `setgroups` is refused even where it would change nothing.
    if groups != nix::unistd::getgroups()? {
        setgroups(&groups)?;
    }
    nix::sys::prctl::set_keepcaps(true)?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)?;
    Ok(caps::set(None, CapSet::Effective, &caps::read(None, CapSet::Permitted)?)?)
}

/// The caller as the jail's `/etc/passwd` has them, and the homes that they have on the host.
pub fn account(key: &SessionKey) -> (Account, Vec<PathBuf>) {
    let (uid, gid) = (geteuid(), getegid());
    let user = User::from_uid(uid).ok().flatten();
    let homes = key.locations.get("HOME").cloned().into_iter().chain(user.iter().map(|user| user.dir.clone()));
    let homes: Vec<_> =
        homes.filter(|home| home.is_absolute()).map(|home| home.canonicalize().unwrap_or(home)).collect();
    let account = Account {
        uid: uid.as_raw(),
        gid: gid.as_raw(),
        name: user.map_or_else(|| "agent".into(), |user| user.name),
        group: Group::from_gid(gid).ok().flatten().map_or_else(|| "agent".into(), |group| group.name),
        home: homes.iter().find(|home| places::can_be_home(home)).cloned().unwrap_or_else(|| "/home/agent".into()),
    };
    (account, homes)
}
