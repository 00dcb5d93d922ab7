//! The guard's answers to the writes and renames that wait at the gate.

use std::path::Path;

use anyhow::Result;
use palisade_policy::Finding;
use rustix::io::Errno;

use super::state::State;
use super::{Ruling, findings, repository};
use crate::paths;

impl State {
    pub fn before_write(&mut self, path: &Path) -> Result<Ruling> {
        let has_secret_name =
            self.site.tree().relative(path).is_some_and(|relative| self.secrets.has_secret_name(relative));
        if has_secret_name || self.obstacle(path).is_some() {
            self.take_events(&mut |_| {})?;
        }
        if let Some(finding) = self.obstacle(path) {
            return Ok(Ruling::Refuse(Errno::ACCESS, finding));
        }
        if has_secret_name {
            // Without a watcher, nothing has told us if the host has just made this file.
            self.secrets.judge(&mut self.site, path)?;
            if !self.secrets.hidden.contains_key(path) {
                self.secrets.claim(path);
            }
        }
        Ok(Ruling::Proceed)
    }

    pub fn before_rename(&mut self, from: &Path, to: &Path) -> Result<Ruling> {
        let is_config = matches!(paths::name(to), b"config" | b"config.worktree")
            && from.as_os_str() == to.with_added_extension("lock");
        if is_config
            && self.host_files.frozen_at(to).is_none()
            && repository::is_git_directory(self.site.tree(), paths::parent(to))
        {
            self.take_events(&mut |_| {})?;
            return Ok(match self.host_files.configs.save(&mut self.site, from, to)? {
                Ok(()) if self.host_files.configs.is_mounted(to) => Ruling::Done,
                Ok(()) => Ruling::Proceed,
                Err(objection) => {
                    Ruling::Refuse(Errno::ACCESS, findings::config_refused(self.site.shown(to), &objection))
                }
            });
        }
        // What the agent has just written must be seen under the name that it was claimed by.
        if self.site.covers.held_below(from).is_some() || self.secrets.has_claims() {
            self.take_events(&mut |_| {})?;
        }
        let held = self.site.covers.held_below(from).map(|held| {
            findings::immovable(self.site.shown(from), self.site.shown(held), self.secrets.hidden.contains_key(held))
        });
        match self.obstacle(from).or(held) {
            Some(finding) => Ok(Ruling::Refuse(Errno::ACCESS, finding)),
            None => self.before_write(to),
        }
    }

    /// Why the mounts will not let `path` be changed, if they will not.
    pub fn obstacle(&self, path: &Path) -> Option<Finding> {
        let is_secret = self.secrets.hidden.contains_key(path);
        let is_guarded =
            is_secret || self.host_files.configs.is_mounted(path) || self.host_files.frozen_at(path).is_some();
        is_guarded.then(|| findings::unchangeable(self.site.shown(path), is_secret))
    }
}
