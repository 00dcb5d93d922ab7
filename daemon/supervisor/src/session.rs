//! One warm jail, and what its commands share.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use palisade_guard::{Guard, HostGit, Setup};
use palisade_ipc::{Open, SessionPolicy, log};
use palisade_jail::plan::{Access, Plan, Spec, Step};
use palisade_jail::{Account, Jail};
use palisade_policy::network::token_in;
use palisade_policy::{Agent, Place, Policy, Profile, Settings};
use palisade_protocol::{Channel, ErrorCode, Failure};
use palisade_sys::files::open_exactly;
use palisade_sys::lock;
use palisade_sys::paths::{self, identity};
use palisade_sys::wait::readable;
use palisade_undo::Recorder;
use palisade_workdir::Tree;
use palisade_workdir::broker::{Author, Broker, Client};
use palisade_workdir::identity::Identity;
use palisade_workdir::watch::Watcher;
use rustix::fs::{AtFlags, CWD, OFlags, fstat, statat};
use tracing::warn;

use super::account::{account, find_bash};
use super::carry::Carried;
use super::environment;
use super::environment::Variables;
use super::hints::{Localhost, NoRouteCounter};
use super::jobs::Jobs;
use super::network::SessionNetwork;
use super::places::{AgentsPaths, SharePolicy, notifier};
use super::projects::{self, MissedProjects};
use super::store::Store;
use super::sweep::sweep;
use super::tools::own_jail;
use super::tools::own_jail::ProgramCredentials;
use crate::gate::Installed;
use crate::groundwork::Groundwork;
use crate::incidents::Incidents;
use crate::launched::LaunchedProgram;
use crate::limits::LimitMonitor;
use crate::limits::disk::{DiskLimits, Quota};
use crate::network_approvals::Askers;
use crate::outbox::Outbox;
use crate::toolchains;
use crate::toolchains::{Env, Kind, Scope, Toolchains};
use crate::user_git::{UserGit, signing};

const CANNOT_MASK: &str = "cannot hide a toolchain's credentials";

pub struct Session {
    pub id: String,
    pub workdir: PathBuf,
    pub agents_paths: AgentsPaths,
    pub plan: Arc<Plan>,
    pub jail: Arc<Jail>,
    pub broker: Arc<Broker>,
    pub guard: Arc<Guard>,
    pub recorder: Arc<Recorder>,
    pub monitor: Arc<LimitMonitor>,
    pub disk: Arc<DiskLimits>,
    /// How `limits.cpu` is enforced, in words.
    pub cpu_limit: Option<String>,
    user_quota: Option<u64>,
    pub incidents: Arc<Incidents>,
    pub outbox: Arc<Outbox>,
    pub network: Mutex<SessionNetwork>,
    pub askers: Arc<Askers>,
    pub toolchains: Mutex<Toolchains>,
    pub user_git: UserGit,
    pub jobs: Jobs,
    pub store: Store,
    /// For a tool's or server's own jail.
    pub credentials: ProgramCredentials,
    pub server: Mutex<Option<Arc<palisade_tools::catalogue::Server>>>,
    /// That server's processes, and whose their writes are between calls.
    pub server_client: Mutex<Option<(Arc<Client>, Arc<Author>)>>,
    /// Only a named session carries anything from one command to the next.
    pub carried: Option<Mutex<Carried>>,
    pub variables: Variables,
    /// The agent program that the session is for, if it is one of `palisade launch`.
    pub launched: Option<LaunchedProgram>,
    pub open_files: Option<u64>,
    pub no_route: NoRouteCounter,
    pub missed_projects: Mutex<MissedProjects>,
    pub localhost: Localhost,
    /// Held, shared, while a request is carried out and answered.
    pub busy: RwLock<()>,
    policy: Mutex<(Arc<Agent>, Profile)>,
    account: Account,
    places: Mutex<SharePolicy>,
    notifier: Mutex<Option<PathBuf>>,
    installed: Mutex<Installed>,
    /// The workdir as the host has it.
    real: OwnedFd,
}

impl Session {
    pub fn open(mut groundwork: Groundwork, open: Open, notices: Channel, opens: Option<Channel>) -> Result<Self> {
        let Open { key, policy: given, upstream, open_files, search, .. } = open;
        keep_out_of_log(&given.tokens);
        let policy = groundwork.policy(&given.sources)?;
        let Groundwork { id, cpu_limit, counters, jail, .. } = groundwork;
        let agent = projects::agent(&policy, &key.agent, key.workdir.as_path(), &given)?;
        let missed = MissedProjects::find(&policy, &key.agent, key.workdir.as_path(), &given);
        let SessionPolicy { profile, reserved, tokens, is_shared, .. } = given;
        let agent = Arc::new(own_jail::agent(agent, key.owner.as_ref(), &tokens)?);
        let (mut account, homes) = account(&key);
        let (settings, credentials) =
            (&own_jail::settings(&agent, &account.home), ProgramCredentials::new(&agent, &tokens)?);
        let locate = |name: &str, usual| key.locations.get(name).cloned().unwrap_or_else(|| account.home.join(usual));
        let config_home = locate("XDG_CONFIG_HOME", ".config");
        let workdir: PathBuf = key.workdir.as_path().components().collect();
        let reserved = reserved.iter().map(|path| path.as_path().into()).collect();
        let places = SharePolicy { homes, reserved };
        let access = access(profile);
        let shares = places.shares(&workdir, access, settings, &account.home)?;
        let agents_paths = AgentsPaths::new(&shares, settings, &account.home);
        account.shell = find_bash(&search, &agents_paths)?;
        let real = shares[0].host.try_clone()?;
        // Git takes a few milliseconds, in which the jail is built.
        let (tops, locations) =
            (shares.iter().map(|share| share.path.clone()).collect::<Vec<_>>(), key.locations.clone());
        let [home, config] = [&account.home, &config_home].map(PathBuf::clone);
        let git = log::spawn("git-config", move || HostGit::read(&tops, &home, &config, &search, &locations))?;

        palisade_guard::remove_dead_placeholders();
        let identity = Identity::of(&real)?;
        let store = Store::open(&id, &key, &identity).context("cannot write to Palisade's state directory")?;
        let mut files = toolchains::settings::files(&account.home, &config_home, &locate("CARGO_HOME", ".cargo"));
        files.extend(signing::scripts(&account.shell));
        let spec = Spec {
            account: &account,
            shares: &shares,
            files,
            memory: palisade_ipc::memory_limit(&settings.limits),
            private_home: &store.home(),
            scratch: &store.scratch,
            reserved: &places.reserved,
        };
        let built = jail.into_bare().and_then(|bare| bare.complete(&spec)).inspect_err(|_| store.remove_scratch());
        let (jail, plan) = built.map(|(jail, plan)| (Arc::new(jail), plan))?;
        let broker = Arc::new(Broker::new(Tree::new(shares).into(), Arc::clone(&jail), &plan)?);
        let (watcher, host_git) =
            (Watcher::new(&broker.tree, &broker.submounts)?, git.join().expect("a panic ends the process"));
        let outbox = Arc::new(Outbox::new(notices, credentials.scrubber()));
        let (told, tree) = (Arc::clone(&outbox), Arc::clone(&broker.tree));
        let masked = toolchains::Credentials::new(&jail, &watcher);
        let renewed = Arc::clone(&masked);
        let setup = Setup {
            on_new_outside: Box::new(move || renewed.search_and_mask().context(CANNOT_MASK)),
            on_job_hold: Box::new(move |command, path| told.held(command, tree.shown(path), "held")),
            session: &id,
            agent: Arc::clone(&agent),
            host_git,
            persistent: &store.persistent,
            git_view: store.scratch.join("git"),
        };
        let guard = Guard::start(&broker, &watcher, setup)?;
        opens.map_or(Ok(()), |daemon| guard.judge_opens(daemon))?;
        outbox.guard.get_or_init(|| Arc::downgrade(&guard));
        let recorder =
            Recorder::new(&broker.tree, &watcher, identity, &key.agent, key.name.as_deref(), policy.operation().undo);
        let incidents = Arc::new(Incidents::new(Arc::clone(&outbox)));
        let mut network = SessionNetwork {
            jail: Arc::clone(&jail),
            guard: Arc::clone(&guard),
            incidents: Arc::clone(&incidents),
            outbox: Arc::clone(&outbox),
            upstream: palisade_network::Upstream::from_variables(|name| upstream.get(name).cloned()),
            ssh_agent: key.locations.get("SSH_AUTH_SOCK").cloned(),
            home: account.home.clone(),
            files: store.scratch.join("network"),
            state: Default::default(),
        };
        let listening = Arc::clone(&network.state.listening);
        broker.on_listen.get_or_init(|| Box::new(move |socket| listening.add(socket)));
        network.set(settings.network_for(profile), tokens).context("cannot set up the jail's network")?;
        let monitor = LimitMonitor::start(&settings.limits, counters, Arc::clone(&jail), Arc::clone(&incidents))?;
        let user_quota = policy.operation().user_quota;
        let quota = user_quota.map_or(if is_shared { Quota::Share } else { Quota::None }, Quota::Bytes);
        let disk = DiskLimits::new((settings.limits.disk, quota), &store, (&jail, &broker.tree, &incidents));
        monitor.watch_disk(&disk)?;
        let carried = Carried::open(&key, &store.persistent, settings.limits.idle).map(Mutex::new);
        log::spawn("sweep", || sweep().inspect_err(|error| warn!(%error, "cannot clean up the state directory")))?;
        Ok(Self {
            toolchains: Toolchains::new(store.persistent.join("layers"), masked).into(),
            user_git: UserGit::default(),
            jobs: Jobs::new(store.scratch.join("jobs")),
            launched: key.launched.map(|launched| LaunchedProgram::new(launched, &policy)),
            carried,
            disk,
            cpu_limit,
            user_quota,
            variables: environment::fixed(&account, &workdir),
            installed: Installed::new(&agent).into(),
            no_route: NoRouteCounter::new(&jail),
            missed_projects: missed.into(),
            localhost: Localhost::new(&jail),
            busy: RwLock::default(),
            policy: (agent, profile).into(),
            askers: Arc::clone(&network.state.askers),
            network: network.into(),
            server: Mutex::default(),
            server_client: Mutex::default(),
            broker,
            credentials,
            id,
            outbox,
            workdir,
            agents_paths,
            plan,
            jail,
            guard,
            recorder,
            monitor,
            incidents,
            store,
            open_files,
            account,
            places: places.into(),
            notifier: notifier(&policy).into(),
            real,
        })
    }

    pub fn agent(&self) -> Arc<Agent> {
        Arc::clone(&lock(&self.policy).0)
    }

    pub fn profile(&self) -> Profile {
        lock(&self.policy).1
    }

    /// Takes a new policy, which running commands and jobs meet from now on. It fails if that
    /// calls for other mounts or limits than this jail was built with.
    pub fn set_policy(&self, given: SessionPolicy) -> Result<()> {
        keep_out_of_log(&given.tokens);
        let old = self.agent();
        let policy = Policy::new(&given.sources)?;
        let agent = projects::agent(&policy, old.name(), &self.workdir, &given)?;
        *lock(&self.missed_projects) = MissedProjects::find(&policy, old.name(), &self.workdir, &given);
        let SessionPolicy { profile, reserved, tokens, .. } = given;
        let agent = own_jail::agent(agent, old.owner(), &tokens)?;
        ensure!(agent.settings().shell || !old.settings().shell, "it has no shell");
        ensure!(
            own_jail::is_unchanged(&old, &agent) && ProgramCredentials::new(&agent, &tokens)? == self.credentials,
            "its tool has changed"
        );
        let shape = |agent: &Agent, profile| {
            let Settings { read_paths, write_paths, workspace_write, limits, .. } = agent.settings().clone();
            (
                access(profile),
                workspace_write,
                read_paths,
                write_paths,
                limits.memory,
                limits.processes,
                limits.file_size,
                limits.cpu,
                limits.disk,
            )
        };
        ensure!(shape(&agent, profile) == shape(&old, self.profile()), "its paths or limits differ");
        ensure!(policy.operation().user_quota == self.user_quota, "its user's quota differs");
        let hidden = agent.hidden_programs();
        ensure!(old.hidden_programs().iter().all(|name| hidden.contains(name)), "a program is no longer denied");
        let reserved: Vec<PathBuf> = reserved.iter().map(|path| path.as_path().into()).collect();
        let is_visible = |path: &&PathBuf| {
            self.plan.overlaps_a_share(path)
                || self.jail.open(path, OFlags::PATH).is_ok_and(|file| is_hosts(&file, path))
        };
        ensure!(
            !reserved.iter().filter(|path| !lock(&self.places).reserved.contains(path)).any(|path| is_visible(&path)),
            "it can reach a new file of the policy's"
        );

        lock(&self.places).reserved = reserved;
        *lock(&self.notifier) = notifier(&policy);
        let agent = Arc::new(agent);
        *lock(&self.policy) = (Arc::clone(&agent), profile);
        *lock(&self.installed) = Installed::new(&agent);
        lock(&self.network).set(agent.settings().network_for(profile), tokens)?;
        self.recorder.set_limits(policy.operation().undo);
        self.guard.set_agent(agent)
    }

    pub fn close(&self) {
        self.jail.destroy();
        // With the jail dead, each running command soon has its answer. No request channel takes another request.
        std::mem::forget(self.busy.write());
        self.jobs.wait();
        self.store.remove_scratch();
    }

    /// Brings in the toolchains that the caller's environment names, without the denied programs
    /// that are on `path`.
    pub fn provide(&self, caller: &Env, path: &Path) -> Result<()> {
        let agent = self.agent();
        self.with_toolchains(|toolchains, scope| toolchains.provide(&self.jail, caller, scope)).context(CANNOT_MASK)?;
        // `explain` starts no command.
        if !self.user_git.is_applied() {
            self.user_git.apply(self)?;
        }
        lock(&self.installed).hide(&agent, &self.jail, &self.workdir, path).context("cannot hide a denied program")
    }

    pub fn with_toolchains<T>(&self, work: impl FnOnce(&mut Toolchains, &Scope) -> T) -> T {
        let (agent, places, notifier) = (self.agent(), lock(&self.places), lock(&self.notifier));
        let scope = Scope {
            home: &self.account.home,
            workdir: &self.workdir,
            scratch: &self.store.scratch,
            is_off_limits: &|path| {
                !places.is_fit_for_toolchain(path, notifier.as_deref()) || self.plan.overlaps_a_share(path)
            },
            agents_paths: &self.agents_paths,
            agent: &agent,
            hidden: notifier.as_slice(),
        };
        work(&mut lock(&self.toolchains), &scope)
    }

    /// Whether the operator could list `path` in `read_paths`.
    pub fn could_share(&self, path: &Path) -> bool {
        lock(&self.places).why_unfit(path).is_none()
    }

    /// What `path` is part of, if it is a toolchain's.
    pub fn toolchain_at(&self, path: &Path) -> Option<Kind> {
        let toolchains = lock(&self.toolchains);
        toolchains.imported.iter().rfind(|import| paths::below(path, &import.path).is_some()).map(|import| import.kind)
    }

    /// Whether the mounts let the jail write at `path`, as it is spelled.
    pub fn can_write(&self, path: &Path) -> bool {
        match self.toolchain_at(path) {
            Some(kind) => kind != Kind::Installation,
            None => path.starts_with("/dev") || self.plan.step_at(path).is_some_and(Step::is_writable),
        }
    }

    /// The daemon sends nothing while it waits for a call or an undo, so a request channel that is readable has closed.
    pub fn has_caller(&self, daemon: &Channel) -> bool {
        readable([Some(daemon.as_fd()), Some(self.jail.death())], Some(Instant::now()))
            .is_ok_and(|ready| ready == [false; 2])
    }

    pub fn place<'a>(&'a self, cwd: &'a Path) -> Place<'a> {
        Place { cwd, workdir: &self.workdir, home: &self.account.home }
    }

    /// Fails with `Retry` if the jail has ended, or if the workdir's path, on the host or in the
    /// jail, now leads elsewhere.
    pub fn ensure_current(&self) -> Result<()> {
        ensure!(!self.jail.is_destroyed(), Failure::new(ErrorCode::Retry, "the jail has died"));
        let mounted = Ok(identity(&fstat(&self.real)?));
        let on_host = statat(CWD, &self.workdir, AtFlags::SYMLINK_NOFOLLOW);
        let in_jail = open_exactly(&self.jail.root, self.workdir.strip_prefix("/")?, OFlags::PATH).and_then(fstat);
        if [on_host, in_jail].iter().any(|found| found.map(|stat| identity(&stat)) != mounted) {
            bail!(Failure::new(ErrorCode::Retry, "the workdir was moved or replaced"));
        }
        Ok(())
    }
}

fn keep_out_of_log(tokens: &BTreeMap<String, Vec<u8>>) {
    log::set_secrets(&tokens.values().flat_map(|file| token_in(file)).map(String::into_bytes).collect::<Vec<_>>());
}

fn access(profile: Profile) -> Access {
    if profile == Profile::ReadOnly { Access::Read } else { Access::Write }
}

/// Whether `file` is the one that the host has at `path`.
fn is_hosts(file: &OwnedFd, path: &Path) -> bool {
    fstat(file).ok().as_ref().map(identity) == rustix::fs::stat(path).ok().as_ref().map(identity)
}
