//! The policy in force, following its files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_policy::{Policy, Source, read_sources};
use tracing::{info, warn};

use crate::history;

pub struct LivePolicy {
    path: PathBuf,
    state: PathBuf,
    pub version: u64,
    pub policy: Policy,
    pub sources: Vec<Source>,
    /// Why the files as saved are not in force.
    pub error: Option<String>,
}

impl LivePolicy {
    pub fn load(path: &Path, state: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let sources = read_sources(&path)?;
        Ok(Self {
            policy: Policy::new(&sources)?,
            version: history::keep(state, &sources)?,
            state: state.into(),
            path,
            sources,
            error: None,
        })
    }

    /// Returns whether another policy is now in force. A fault keeps the last good one.
    pub fn refresh(&mut self) -> bool {
        let result = self.reread();
        let error = result.as_ref().err().map(ToString::to_string);
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            warn!(?error, "keeping the last good policy");
        }
        self.error = error;
        result.unwrap_or(false)
    }

    fn reread(&mut self) -> Result<bool> {
        let sources = read_sources(&self.path)?;
        if sources == self.sources {
            return Ok(false);
        }
        // Editors remove or empty a file for a moment while they save it.
        let is_kept = |old: &&Source| sources.iter().any(|new| new.name == old.name && !new.text.is_empty());
        if let Some(lost) = self.sources.iter().find(|old| !old.text.is_empty() && !is_kept(old)) {
            anyhow::bail!(
                "{} is missing or empty; to drop its rules, leave a comment in it or restart the daemon",
                lost.name
            );
        }
        (self.policy, self.version) = (Policy::new(&sources)?, history::keep(&self.state, &sources)?);
        self.sources = sources;
        info!("a new policy is in force");
        Ok(true)
    }

    /// Every path that a change of policy could come through.
    pub fn paths(&self) -> Vec<PathBuf> {
        let named = [self.path.clone(), self.path.with_file_name("policy.d")];
        let all = named.into_iter().chain(self.sources.iter().map(|source| PathBuf::from(&source.name)));
        // A link can be replaced, and so can what it points to.
        all.flat_map(|path| {
            let link = path
                .ancestors()
                .skip(1)
                .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
            link.into_iter().chain(path.canonicalize())
        })
        .collect()
    }
}
