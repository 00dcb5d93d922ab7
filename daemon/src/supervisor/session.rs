//! One warm jail, and what its commands share.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, bail};
use palisade_policy::{Agent, Place, Policy};
use palisade_protocol::{ErrorCode, Failure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Stat, fstat, statat};
use rustix::io::Errno;

use super::store::{self, Store};
use super::{identity, places};
use crate::jail::mounts::open_exactly;
use crate::jail::plan::{Plan, Spec};
use crate::jail::{Account, Jail, SystemView};
use crate::messages::Open;

pub struct Session {
    pub agent: Agent,
    pub account: Account,
    pub workdir: PathBuf,
    pub jail: Jail,
    pub store: Store,
    pub open_files: Option<u64>,
    /// The workdir as the host has it.
    real: OwnedFd,
}

impl Session {
    pub fn open(open: Open, view: SystemView) -> Result<Self> {
        let Open { id, key, policy, reserved, open_files } = open;
        rustix::process::umask(Mode::from(0o022));
        let agent = Policy::new(&policy)?.agent(&key.agent)?;
        let (account, homes) = identity::account(&key);
        let reserved: Vec<_> = reserved.iter().map(|path| path.as_path().to_owned()).collect();
        let workdir: PathBuf = key.workdir.as_path().components().collect();
        let real = open_workdir(&workdir, &homes, &reserved)?;

        let store = Store::open(&id, &key).context("cannot write to Palisade's state directory")?;
        let plan = Plan::new(&Spec {
            account: &account,
            workdir: &workdir,
            profile: key.profile,
            private_home: &store.home(),
            scratch: &store.scratch,
            reserved: &reserved,
        });
        let jail = Jail::open(plan, store.scratch.clone(), view).inspect_err(|_| store.remove_scratch())?;
        let _ = thread::Builder::new().name("sweep".into()).spawn(store::sweep);
        Ok(Self { agent, account, workdir, jail, store, open_files, real })
    }

    pub fn close(&self) {
        self.jail.destroy();
        self.store.remove_scratch();
    }

    pub fn place<'a>(&'a self, cwd: &'a Path) -> Place<'a> {
        Place { cwd, workdir: &self.workdir, home: &self.account.home }
    }

    /// Fails with `Retry` if the workdir's path, on the host or in the jail, now leads elsewhere.
    pub fn ensure_current(&self) -> Result<()> {
        let identity = |stat: Stat| (stat.st_dev, stat.st_ino);
        let mounted = Ok(identity(fstat(&self.real)?));
        let on_host = statat(CWD, &self.workdir, AtFlags::SYMLINK_NOFOLLOW);
        let in_jail = open_exactly(&self.jail.root, self.workdir.strip_prefix("/")?, OFlags::PATH).and_then(fstat);
        if on_host.map(identity) != mounted || in_jail.map(identity) != mounted {
            bail!(Failure::new(ErrorCode::Retry, "the workdir was moved or replaced"));
        }
        Ok(())
    }
}

fn open_workdir(workdir: &Path, homes: &[PathBuf], reserved: &[PathBuf]) -> Result<OwnedFd, Failure> {
    let refuse = |why: String| {
        let message = format!(
            "{workdir:?} cannot be the workdir: {why}. Run from a project's directory, or name one with --workdir"
        );
        Failure::new(ErrorCode::Forbidden, message)
    };
    if let Some(why) = places::objection(workdir, homes, reserved) {
        return Err(refuse(why));
    }
    open_exactly(CWD, workdir, OFlags::RDONLY | OFlags::DIRECTORY).map_err(|error| match error {
        Errno::LOOP => refuse("its path has a symlink, which must be resolved first".into()),
        error => refuse(error.to_string()),
    })
}
