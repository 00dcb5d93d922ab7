//! One warm jail, and what its commands share.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use anyhow::{Context, Result, bail};
use palisade_policy::{Agent, Place, Policy, Profile};
use palisade_protocol::{ErrorCode, Failure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, statat};

use super::carry::Carried;
use super::environment::{self, Variables};
use super::identity::account;
use super::jobs::Jobs;
use super::places::Places;
use super::store::{self, Store};
use crate::gate::{self, Installed};
use crate::guard::{self, Guard};
use crate::incidents::Incidents;
use crate::jail::mounts::open_exactly;
use crate::jail::plan::{Access, Plan, Spec, Step};
use crate::jail::{Account, Jail, SystemView};
use crate::limits::{self, Meter};
use crate::lock;
use crate::messages::Open;
use crate::paths::identity;
use crate::toolchains::{self, Env, Toolchains};

pub struct Session {
    pub agent: Agent,
    pub profile: Profile,
    pub workdir: PathBuf,
    pub plan: Arc<Plan>,
    pub jail: Arc<Jail>,
    pub guard: Arc<Guard>,
    pub meter: Arc<Meter>,
    pub incidents: Arc<Incidents>,
    pub toolchains: Mutex<Toolchains>,
    pub jobs: Jobs,
    pub store: Store,
    /// Only a named session carries anything from one command to the next.
    pub carried: Option<Mutex<Carried>>,
    pub variables: Variables,
    pub open_files: Option<u64>,
    /// The jail's count of packets with no route, when a command last ended.
    pub unrouted: AtomicU64,
    /// Held, shared, while an order is carried out and answered.
    pub busy: RwLock<()>,
    account: Account,
    places: Places,
    installed: Mutex<Installed>,
    /// The workdir as the host has it.
    real: OwnedFd,
}

impl Session {
    /// `cgroup` has the files of the session's cgroup, if it has one.
    pub fn open(open: Open, view: SystemView, cgroup: Vec<File>) -> Result<Self> {
        let Open { id, key, policy, reserved, open_files, .. } = open;
        rustix::process::umask(Mode::from(0o022));
        let agent = Policy::new(&policy)?.agent(&key.agent)?;
        let settings = agent.settings();
        let (account, homes) = account(&key);
        let locate = |name: &str, usual| key.locations.get(name).cloned().unwrap_or_else(|| account.home.join(usual));
        let config_home = locate("XDG_CONFIG_HOME", ".config");
        let workdir: PathBuf = key.workdir.as_path().components().collect();
        let places = Places { homes, reserved: reserved.iter().map(|path| path.as_path().into()).collect() };
        let access = if key.profile == Profile::ReadOnly { Access::Read } else { Access::Write };
        let shares = places.shares(&workdir, access, settings, &account.home)?;
        let real = shares[0].host.try_clone()?;

        let store = Store::open(&id, &key).context("cannot write to Palisade's state directory")?;
        let plan = Arc::new(Plan::new(&Spec {
            account: &account,
            shares: &shares,
            files: toolchains::settings::files(&account.home, &config_home, &locate("CARGO_HOME", ".cargo")),
            memory: limits::memory(&settings.limits),
            private_home: &store.home(),
            scratch: &store.scratch,
            reserved: &places.reserved,
        }));
        let mut cgroup = cgroup.into_iter();
        let jail = Jail::start(Arc::clone(&plan), store.scratch.clone(), view, cgroup.next());
        let jail = Arc::new(jail.inspect_err(|_| store.remove_scratch())?);
        let (home, lasting, git_view) = (&account.home, &store.lasting, store.scratch.join("git"));
        let guard = Guard::start(
            &jail,
            guard::Setup { agent: &agent, shares, home, config_home: &config_home, lasting, git_view },
        )?;
        let incidents = Arc::default();
        let meter = Meter::start(&settings.limits, cgroup.collect(), Arc::clone(&jail), Arc::clone(&incidents))?;
        let _ = thread::Builder::new().name("sweep".into()).spawn(store::sweep);
        Ok(Self {
            toolchains: Toolchains::new(store.lasting.join("layers"), store.scratch.clone()).into(),
            jobs: Jobs::new(store.scratch.join("jobs")),
            carried: key.name.map(|_| Mutex::default()),
            variables: environment::fixed(&account, &workdir),
            installed: Installed::new(&agent).into(),
            profile: key.profile,
            unrouted: 0.into(),
            busy: RwLock::default(),
            agent,
            workdir,
            plan,
            jail,
            guard,
            meter,
            incidents,
            store,
            open_files,
            account,
            places,
            real,
        })
    }

    pub fn close(&self) {
        self.jail.destroy();
        self.guard.finish();
        // With the jail dead, each running command soon has its answer.
        drop(self.busy.write());
        self.store.remove_scratch();
    }

    /// Brings in the toolchains that the caller's environment names, without the denied programs
    /// that are on `path`.
    pub fn provide(&self, caller: &Env, path: &Path) -> Result<()> {
        let is_off_limits = |path: &Path| self.places.objection(path).is_some() || self.plan.overlaps_a_share(path);
        let scope = toolchains::Scope {
            home: &self.account.home,
            is_off_limits: &is_off_limits,
            secrets: self.agent.secrets(),
        };
        lock(&self.toolchains).provide(&self.jail, caller, &scope);
        lock(&self.installed).hide(&self.agent, &self.jail, &self.workdir, path).context("cannot hide a denied program")
    }

    /// Whether the mounts let the jail write at `path`, as it is spelled.
    pub fn can_write(&self, path: &Path) -> bool {
        let toolchains = lock(&self.toolchains);
        match toolchains.imported.iter().rfind(|import| path.starts_with(&import.path)) {
            Some(import) => import.is_layered,
            None => path.starts_with("/dev") || self.plan.step_at(path).is_some_and(Step::is_writable),
        }
    }

    pub fn gate_context(&self) -> gate::Context<'_> {
        let Self { agent, guard, jail, workdir, account, .. } = self;
        gate::Context { agent, guard, jail, workdir, home: &account.home }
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
