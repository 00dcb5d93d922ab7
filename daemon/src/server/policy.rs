//! The policy in force, following its files.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_policy::{Policy, Source, read_sources};
use tracing::{info, warn};

use crate::{history, sys};

pub struct LivePolicy {
    path: PathBuf,
    state: PathBuf,
    pub version: u64,
    pub policy: Policy,
    pub sources: Vec<Source>,
    /// Why the files as saved are not in force.
    pub error: Option<String>,
    lost: Option<String>,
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
            lost: None,
        })
    }

    /// Returns whether another policy is now in force. A fault keeps the last good one.
    pub fn refresh(&mut self) -> bool {
        let result = self.reread();
        let error = result.as_ref().err().map(|error| format!("{error:#}")).or_else(|| {
            let lost = self.lost.as_ref()?;
            Some(format!("{lost} is missing or empty, so its last text holds; to drop that, leave a comment in it or restart the daemon"))
        });
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            warn!(?error, "keeping the last good policy");
        }
        self.error = error;
        result.unwrap_or(false)
    }

    fn reread(&mut self) -> Result<bool> {
        let saved = read_sources(&self.path)?;
        // A file that is removed or emptied may be one that is being saved, or lost by mistake.
        // Its last text stays in force, while the other files can still change.
        let is_lost = |old: &&Source| {
            !old.text.is_empty() && !saved.iter().any(|new| new.name == old.name && !new.text.is_empty())
        };
        let lost: Vec<_> = self.sources.iter().filter(is_lost).cloned().collect();
        let mut sources: Vec<_> =
            saved.iter().filter(|new| !lost.iter().any(|old| old.name == new.name)).chain(&lost).cloned().collect();
        sources.sort_by_key(|source| (self.path != *source.name, source.name.clone()));
        self.lost = lost.first().map(|source| source.name.clone());
        if sources == self.sources {
            return Ok(false);
        }

        // Half a file can be a valid policy, and a laxer one.
        let is_open = |source: &&Source| File::open(&source.name).is_ok_and(|file| sys::is_being_written(&file));
        if let Some(open) = saved.iter().filter(|source| !self.sources.contains(source)).find(is_open) {
            bail!("{} is still open for writing", open.name);
        }
        if read_sources(&self.path)? != saved {
            return Ok(false);
        }
        (self.policy, self.version) = (Policy::new(&sources)?, history::keep(&self.state, &sources)?);
        self.sources = sources;
        info!(version = self.version, "a new policy is in force");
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
