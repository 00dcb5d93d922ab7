//! A user's part of the state directory, which is the supervisor's working directory.
//!
//! ```text
//! v1/workdirs/HASH/home/          the private HOME of one agent in one workdir
//! v1/workdirs/HASH/layers/        what it wrote over the host's package caches
//! v1/workdirs/HASH/ledger.jsonl   which files were hidden there, and which the agent wrote
//! v1/workdirs/HASH/set-aside/     what it planted for the host to run
//! v1/sessions/ID/                 a session's /tmp and job logs, locked while it lives
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::messages::SessionKey;

const WORKDIRS: &str = "v1/workdirs";
const SESSIONS: &str = "v1/sessions";

pub struct Store {
    /// What outlives the session.
    pub lasting: PathBuf,
    pub scratch: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open(id: &str, key: &SessionKey) -> io::Result<Self> {
        let lasting =
            Path::new(WORKDIRS).join(crate::paths::hash(&[key.agent.as_bytes(), b"\0", &key.workdir.0].concat()));
        make(&lasting.join("home"))?;

        make(Path::new(SESSIONS))?;
        let scratch = Path::new(SESSIONS).join(id);
        // Holding this keeps a sweep from finding the directory before it is locked.
        let all = File::open(SESSIONS)?;
        all.lock_shared()?;
        ["jobs", "git", "carry", "network"].iter().try_for_each(|name| make(&scratch.join(name)))?;
        let lock = File::open(&scratch)?;
        lock.lock()?;
        for name in ["tmp", "var-tmp"] {
            fs::create_dir(scratch.join(name))?;
            fs::set_permissions(scratch.join(name), Permissions::from_mode(0o1777))?;
        }
        Ok(Self { lasting, scratch, _lock: lock })
    }

    pub fn home(&self) -> PathBuf {
        self.lasting.join("home")
    }

    /// Call once the jail is dead.
    pub fn remove_scratch(&self) {
        // What is left, the next sweep takes.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

/// Removes the directories of sessions that were killed.
pub fn sweep() -> io::Result<()> {
    let all = File::open(SESSIONS)?;
    all.lock()?;
    let is_dead = |path: &PathBuf| File::open(path).is_ok_and(|directory| directory.try_lock().is_ok());
    let dead: Vec<_> = fs::read_dir(SESSIONS)?.flatten().map(|entry| entry.path()).filter(is_dead).collect();
    drop(all);
    dead.iter().try_for_each(fs::remove_dir_all)
}

fn make(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}
