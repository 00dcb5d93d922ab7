//! What a supervisor has before it is told its session. A spare does here all the work that it can.

use std::fs::File;

use anyhow::{Result, bail, ensure};
use palisade_ipc::{Start, ToSupervisor};
use palisade_jail::{BareJail, SystemView};
use palisade_policy::{Policy, PolicyError, Source};
use palisade_protocol::Channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::{account, limits, toolchains};

pub struct Groundwork {
    pub id: String,
    /// How `limits.cpu` is enforced, in words.
    pub cpu_limit: Option<String>,
    /// The cgroup's counters, if there is one.
    pub counters: Vec<File>,
    pub jail: EarlyJail,
    policy: Option<(Vec<Source>, Policy)>,
}

pub struct EarlyJail {
    stage: Stage,
    /// It reports a change of the host's mounts as priority data, once.
    mount_table: File,
}

enum Stage {
    /// With the file by which init joins its cgroup.
    Unbuilt(SystemView, Option<File>),
    Bare(Box<BareJail>),
}

impl Groundwork {
    /// Call before any thread starts.
    pub fn new(start: Start, view: SystemView, cgroup: Vec<File>, mount_table: File) -> Result<Self> {
        rustix::process::umask(0o022.into());
        let (cpu_limit, mut cgroup) =
            (limits::hold_to_processors(start.processors, start.cpu_cgroup)?, cgroup.into_iter());
        let jail = EarlyJail { stage: Stage::Unbuilt(view, cgroup.next()), mount_table };
        Ok(Self { id: start.id, cpu_limit, counters: cgroup.collect(), jail, policy: None })
    }

    /// Builds ahead. `sources` are of the policy to expect.
    pub fn prepare(self, sources: Vec<Source>) -> Result<Self> {
        let EarlyJail { stage: Stage::Unbuilt(view, cgroup), mount_table } = self.jail else { bail!("prepared twice") };
        let jail = EarlyJail { stage: Stage::Bare(BareJail::start(view, cgroup)?.into()), mount_table };
        toolchains::read_table();
        account::load_user_database();
        palisade_sys::cores();
        Ok(Self { jail, policy: Policy::new(&sources).ok().map(|policy| (sources, policy)), ..self })
    }

    /// Waits for the daemon's next message. A spare fails as soon as the host's mounts change, since its copy of them
    /// would keep an unmounted disk busy.
    pub fn receive(&self, daemon: &mut Channel) -> Result<ToSupervisor> {
        loop {
            if let Some(message) = daemon.buffered()? {
                return Ok(message);
            }
            if let Stage::Bare(_) = self.jail.stage {
                let mut polled =
                    [PollFd::new(&self.jail.mount_table, PollFlags::PRI), PollFd::new(daemon, PollFlags::IN)];
                retry_on_intr(|| poll(&mut polled, None))?;
                ensure!(polled[0].revents().is_empty(), "the host's mounts have changed");
            }
            daemon.fill()?;
        }
    }

    pub fn policy(&mut self, sources: &[Source]) -> Result<Policy, PolicyError> {
        let parsed = self.policy.take().filter(|(expected, _)| expected == sources);
        parsed.map_or_else(|| Policy::new(sources), |(_, policy)| Ok(policy))
    }
}

impl EarlyJail {
    /// Call once the session's directories are open, since that can set off an automount.
    pub fn into_bare(self) -> Result<BareJail> {
        match self.stage {
            Stage::Unbuilt(view, cgroup) => BareJail::start(view, cgroup),
            Stage::Bare(jail) => {
                let mut polled = [PollFd::new(&self.mount_table, PollFlags::PRI)];
                let has_same_mounts = poll(&mut polled, Some(&Timespec::default()))? == 0;
                ensure!(has_same_mounts && jail.is_current(), "the host has changed since this jail was begun");
                Ok(*jail)
            }
        }
    }
}
