//! One warm jail, and what its commands share.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use anyhow::{Context, Result, bail};
use palisade_policy::{Agent, Place, Policy, Profile};
use palisade_protocol::{ErrorCode, Failure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, statat};
use rustix::io::Errno;

use super::store::{self, Store};
use super::{identity::account, places};
use crate::gate::{self, Installed};
use crate::guard::{self, Guard, repository};
use crate::jail::mounts::open_exactly;
use crate::jail::plan::{Access, Plan, Spec};
use crate::jail::{Account, Jail, SystemView};
use crate::messages::Open;
use crate::paths::identity;

pub struct Session {
    pub agent: Agent,
    pub account: Account,
    pub workdir: PathBuf,
    pub jail: Arc<Jail>,
    pub guard: Arc<Guard>,
    pub installed: Mutex<Installed>,
    /// Held, shared, while an order is carried out and answered.
    pub busy: RwLock<()>,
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
        let (account, homes) = account(&key);
        let reserved: Vec<_> = reserved.iter().map(|path| path.as_path().to_owned()).collect();
        let workdir: PathBuf = key.workdir.as_path().components().collect();
        let real = open_workdir(&workdir, &homes, &reserved)?;
        let outer_git =
            repository::outer_git_directory(&workdir).filter(|git| places::objection(git, &homes, &reserved).is_none());
        let mut roots = vec![(workdir.clone(), real.try_clone()?)];
        if let Some(git) = &outer_git {
            roots.push((git.clone(), open_exactly(CWD, git, OFlags::PATH)?));
        }
        let access = if key.profile == Profile::ReadOnly { Access::Read } else { Access::Write };

        let store = Store::open(&id, &key).context("cannot write to Palisade's state directory")?;
        let plan = Plan::new(&Spec {
            account: &account,
            workdir: &workdir,
            outer_git: outer_git.as_deref(),
            access,
            private_home: &store.home(),
            scratch: &store.scratch,
            reserved: &reserved,
        });
        let jail = Arc::new(Jail::open(plan, store.scratch.clone(), view).inspect_err(|_| store.remove_scratch())?);
        let config_home = key.config_home.as_ref().map_or_else(|| account.home.join(".config"), PathBuf::from);
        let guard = Guard::start(
            &jail,
            guard::Setup {
                agent: &agent,
                roots,
                access,
                home: &account.home,
                config_home: &config_home,
                lasting: &store.lasting,
                git_view: store.scratch.join("git"),
            },
        )?;
        let _ = thread::Builder::new().name("sweep".into()).spawn(store::sweep);
        let (installed, busy) = (Installed::new(&agent).into(), RwLock::default());
        Ok(Self { agent, account, workdir, jail, guard, installed, busy, store, open_files, real })
    }

    pub fn close(&self) {
        self.jail.destroy();
        self.guard.finish();
        // With the jail dead, each running command soon has its answer.
        drop(self.busy.write());
        self.store.remove_scratch();
    }

    pub fn gate_context(&self) -> gate::Context<'_> {
        let Self { agent, guard, jail, workdir, account, .. } = self;
        gate::Context { agent, guard, root: jail.root.as_fd(), workdir, home: &account.home }
    }

    pub fn place<'a>(&'a self, cwd: &'a Path) -> Place<'a> {
        Place { cwd, workdir: &self.workdir, home: &self.account.home }
    }

    /// Fails with `Retry` if the workdir's path, on the host or in the jail, now leads elsewhere.
    pub fn ensure_current(&self) -> Result<()> {
        let mounted = Ok(identity(&fstat(&self.real)?));
        let on_host = statat(CWD, &self.workdir, AtFlags::SYMLINK_NOFOLLOW);
        let in_jail = open_exactly(&self.jail.root, self.workdir.strip_prefix("/")?, OFlags::PATH).and_then(fstat);
        if [on_host, in_jail].iter().any(|found| found.map(|stat| identity(&stat)) != mounted) {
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
