//! The jail's file system as data: an allow-list of steps, applied in order to an empty root.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palisade_ipc::layout::SYSTEM;

use super::etc;

/// Files in the system directories that often hold a registry token.
pub const SYSTEM_SECRETS: &[&str] =
    &["/usr/etc/npmrc", "/usr/local/etc/npmrc", "/usr/local/cargo/credentials.toml", "/usr/local/cargo/credentials"];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/etc/mtab", "/proc/self/mounts"),
    ("/var/run", "/run"),
];
/// Where the jail reads the output of background jobs.
pub const JOB_LOGS: &str = "/run/palisade/jobs";
/// The git config that the supervisor keeps for the jail.
pub const GIT_VIEW: &str = "/run/palisade/git";
/// The part of it that has the user's hooks and signing.
pub const USER_GIT_CONFIG: &str = "/run/palisade/git/user";
/// The certificates that the jail trusts.
pub const NETWORK_FILES: &str = "/run/palisade/network";
/// Where a named session's command leaves its environment.
pub const CARRY: &str = "/run/palisade/carry";
/// Where the supervisor's own mounts are, under a cover.
pub const STAGING: &str = "/run/palisade/private";

#[derive(Debug, PartialEq)]
pub enum Step {
    Bind {
        source: Source,
        path: PathBuf,
        access: Access,
    },
    Symlink {
        path: PathBuf,
        target: PathBuf,
    },
    /// A read-only file of our own. A script can be run.
    File {
        path: PathBuf,
        contents: Vec<u8>,
    },
    /// An empty, read-only directory over the host's. Later steps may mount inside it.
    Cover(PathBuf),
    /// A file that cannot be opened, over the host's.
    Mask(PathBuf),
    /// A writable directory in memory.
    Memory {
        path: PathBuf,
        bytes: u64,
    },
    /// A private set of terminals.
    Terminals(PathBuf),
}

impl Step {
    /// Where in the jail it acts.
    pub fn path(&self) -> &Path {
        match self {
            Self::Bind { path, .. } | Self::Symlink { path, .. } | Self::File { path, .. } => path,
            Self::Cover(path) | Self::Mask(path) | Self::Memory { path, .. } | Self::Terminals(path) => path,
        }
    }

    pub fn is_writable(&self) -> bool {
        matches!(
            self,
            Self::Bind { access: Access::Write | Access::Device, .. } | Self::Memory { .. } | Self::Terminals(_)
        )
    }
}

#[derive(Debug, PartialEq)]
pub enum Source {
    /// A host path. A root caller sees it as any other user does.
    System(PathBuf),
    /// A host path with no symlink in it.
    Host(PathBuf),
    /// A path in the user's store.
    Store(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// A device that can be used, but whose node cannot be changed.
    Device,
}

/// A part of the host that is the jail's to work with, and so is guarded.
pub struct Share {
    /// Where the jail has it.
    pub path: PathBuf,
    /// Free of symlinks.
    pub source: PathBuf,
    pub host: OwnedFd,
    pub access: Access,
    /// Whether it is the git directory of a linked worktree or a submodule.
    pub is_git: bool,
    /// Directories in it that the jail must not see.
    pub covered: Vec<PathBuf>,
}

/// Whom and what a jail is for.
pub struct Spec<'a> {
    pub account: &'a etc::Account,
    /// The workdir comes first.
    pub shares: &'a [Share],
    /// More files of our own.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The session's limit, which `/dev/shm` must not get round.
    pub memory: u64,
    /// The private HOME, in the store.
    pub private_home: &'a Path,
    /// The session's own directory, in the store.
    pub scratch: &'a Path,
    /// Host paths that must stay out of sight even inside a system directory.
    pub reserved: &'a [PathBuf],
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The bash that runs every command.
    pub shell: PathBuf,
    /// Where the jail has each share.
    mounted: Vec<PathBuf>,
    /// The same, and where the host has them.
    shares: Vec<PathBuf>,
}

impl Plan {
    /// The steps that every jail of this user starts with: the system's directories, and the kernel's.
    pub fn common(is_root: bool) -> Self {
        let mut plan = Self::default();
        plan.system();
        plan.kernel(is_root);
        plan
    }

    /// Adds the steps that make it one session's.
    pub fn complete(self, spec: &Spec) -> Self {
        let mut plan = Self { shell: spec.account.shell.clone(), ..self };
        plan.amend_system(spec);
        plan.steps.push(Step::Memory { path: "/dev/shm".into(), bytes: spec.memory });
        for (name, path) in [("tmp", "/tmp"), ("var-tmp", "/var/tmp")] {
            plan.bind(Source::Store(spec.scratch.join(name)), path, Access::Write);
        }
        plan.bind(Source::Store(spec.scratch.join("jobs")), JOB_LOGS, Access::Read);
        plan.bind(Source::Store(spec.scratch.join("git")), GIT_VIEW, Access::Read);
        plan.bind(Source::Store(spec.scratch.join("carry")), CARRY, Access::Write);
        plan.bind(Source::Store(spec.scratch.join("network")), NETWORK_FILES, Access::Read);
        plan.steps.push(Step::Cover(STAGING.into()));
        // HOME may lie in /tmp, and the workdir in either.
        plan.bind(Source::Store(spec.private_home.into()), &spec.account.home, Access::Write);
        let mut shares: Vec<_> = spec.shares.iter().collect();
        shares.sort_by_key(|share| &share.path);
        for Share { path, source, access, covered, .. } in shares {
            plan.bind(Source::Host(source.clone()), path, *access);
            plan.mounted.push(path.clone());
            plan.shares.extend([path.clone(), source.clone()]);
            plan.steps.extend(covered.iter().cloned().map(Step::Cover));
        }
        plan
    }

    /// The paths below which the jail writes by itself, and those below which the broker writes for it. A Landlock
    /// rule reaches through the mounts below it, so a private directory that holds a share is brokered too.
    pub fn writable(&self) -> (Vec<&Path>, Vec<&Path>) {
        let is_direct = |path: &&Path| !self.mounted.iter().any(|share| share.starts_with(path));
        self.steps.iter().filter(|step| step.is_writable()).map(Step::path).partition(is_direct)
    }

    /// The last step that applies to `path`, which decides what is there.
    pub fn step_at(&self, path: &Path) -> Option<&Step> {
        self.steps.iter().rfind(|step| path.starts_with(step.path()))
    }

    pub fn overlaps_a_share(&self, path: &Path) -> bool {
        self.shares.iter().any(|share| path.starts_with(share) || share.starts_with(path))
    }

    fn bind(&mut self, source: Source, path: impl Into<PathBuf>, access: Access) {
        self.steps.push(Step::Bind { source, path: path.into(), access });
    }

    fn system(&mut self) {
        for (path, found) in system_entries() {
            if found.is_symlink() {
                self.steps.extend(fs::read_link(&path).map(|target| Step::Symlink { path, target }));
            } else if is_public(&found) {
                self.bind(Source::System(path.clone()), path, Access::Read);
            }
        }
    }

    /// Adds our own files to the system's, and hides what must not be seen among them.
    fn amend_system(&mut self, spec: &Spec) {
        self.steps.extend(
            etc::generated(spec.account)
                .chain(spec.files.clone())
                .map(|(path, contents)| Step::File { path, contents }),
        );

        // A directory that is closed to others would bar the way to what is mounted below it.
        let closed = spec.shares.iter().map(|share| &share.path).chain([&spec.account.home]).filter_map(|path| {
            path.ancestors().skip(1).filter(|above| fs::metadata(above).is_ok_and(|found| !is_public(&found))).last()
        });
        let secret = SYSTEM_SECRETS.iter().map(Path::new).chain(spec.reserved.iter().map(PathBuf::as_path));
        let mut hidden: Vec<&Path> =
            closed.chain(secret).filter(|path| SYSTEM.iter().any(|system| path.starts_with(system))).collect();
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in hidden {
            self.hide(path.into());
        }
    }

    /// `/dev`, `/proc` and `/sys`. The kernel gives uid 0 rights over these by ownership alone,
    /// with no capability, so a root caller gets them read-only and without the owner-only files.
    fn kernel(&mut self, is_root: bool) {
        for device in DEVICES.iter().filter(|device| Path::new(device).exists()) {
            self.bind(Source::Host(device.into()), device, Access::Device);
        }
        self.steps
            .extend(LINKS.iter().map(|(path, target)| Step::Symlink { path: path.into(), target: target.into() }));
        self.steps.push(Step::Terminals("/dev/pts".into()));

        // Programs write their own /proc/self/comm, and debuggers their children's mem.
        self.bind(Source::Host("/proc".into()), "/proc", Access::Write);
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name.as_encoded_bytes()[0].is_ascii_digit() {
                continue;
            }
            let Ok(found) = entry.metadata() else { continue };
            if name == "keys" || name == "cmdline" || (is_root && !is_public(&found)) {
                self.hide(entry.path());
            } else if !found.is_symlink() && (is_root || name == "sys") {
                self.bind(Source::Host(entry.path()), entry.path(), Access::Read);
            }
        }
        if is_root {
            self.hide("/proc/tty/driver".into());
        }

        // Runtimes size their thread pools and heaps from these.
        let processors = Path::new("/sys/devices/system/cpu");
        let mut shown = vec![PathBuf::from("/sys/kernel/mm/transparent_hugepage")];
        if is_root {
            shown.extend(["online", "possible", "present", "kernel_max"].map(|name| processors.join(name)));
        } else {
            shown.push(processors.into());
        }
        for path in shown.into_iter().filter(|path| path.exists()) {
            self.bind(Source::Host(path.clone()), path, Access::Read);
        }
    }

    fn hide(&mut self, path: PathBuf) {
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => self.steps.push(Step::Cover(path)),
            Ok(found) if !found.is_symlink() => self.steps.push(Step::Mask(path)),
            _ => {}
        }
    }
}

/// What the host has of the system's directories, and of the shared entries of `/etc`.
pub(crate) fn system_entries() -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let paths = SYSTEM.iter().map(PathBuf::from).chain(etc::shared());
    paths.filter_map(|path| fs::symlink_metadata(&path).ok().map(|found| (path, found)))
}

/// Whether every user may read it.
fn is_public(file: &fs::Metadata) -> bool {
    file.mode() & 0o004 != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writable(workdir: &str, access: Access) -> [Vec<PathBuf>; 2] {
        let account = etc::Account {
            uid: 1000,
            gid: 1000,
            name: "user".into(),
            group: "user".into(),
            home: "/home/user".into(),
            shell: "/bin/bash".into(),
        };
        let plan = Plan::common(false).complete(&Spec {
            account: &account,
            shares: &[Share {
                path: workdir.into(),
                source: workdir.into(),
                host: fs::File::open("/").unwrap().into(),
                access,
                is_git: false,
                covered: Vec::new(),
            }],
            files: Vec::new(),
            memory: 1 << 30,
            private_home: Path::new("home"),
            scratch: Path::new("scratch"),
            reserved: &[],
        });
        <[_; 2]>::from(plan.writable())
            .map(|paths| paths.into_iter().filter(|path| !path.starts_with("/dev")).map(Into::into).collect())
    }

    #[test]
    fn the_jail_writes_by_itself_only_in_private_directories_that_hold_no_share() {
        let paths = |list: &[&str]| list.iter().map(PathBuf::from).collect::<Vec<_>>();
        let private = ["/proc", "/tmp", "/var/tmp", CARRY, "/home/user"];
        assert_eq!(writable("/srv/app", Access::Read), [paths(&private), paths(&[])]);
        assert_eq!(writable("/srv/app", Access::Write), [paths(&private), paths(&["/srv/app"])]);
        assert_eq!(
            writable("/home/user/app", Access::Write),
            [paths(&private[..4]), paths(&["/home/user", "/home/user/app"])]
        );
    }
}
