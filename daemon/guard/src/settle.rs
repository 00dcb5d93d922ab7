//! Deciding what becomes of the jail's versions once they are written: each reaches the host, or is held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use palisade_policy::git_config;
use palisade_sys::{lock, paths};
use palisade_workdir::broker::{Author, Change, Entry, Incident, Inode, Operation, TEMPORARY, Turn, about_to_block};
use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;
use tracing::debug;

use crate::classify::{Class, Role, View};
use crate::contents::Contents;
use crate::versions::Version;
use crate::{Guard, State, findings, placeholders};

/// What one author has done to guarded files since it was last told.
#[derive(Default)]
pub struct Work {
    pub held: BTreeSet<PathBuf>,
    pub passed: BTreeSet<PathBuf>,
    /// What the host had at each path that it deleted.
    pub deleted: BTreeMap<PathBuf, (Class, Contents)>,
    /// The secrets whose stand-ins it has opened for writing.
    pub stand_ins: BTreeSet<PathBuf>,
    /// The secrets, and their directories, that it believes it has deleted.
    pub kept: BTreeSet<PathBuf>,
    /// The repositories whose refs it writes, each with the lock that says so.
    pub refs: HashMap<PathBuf, Option<File>>,
}

#[derive(Default)]
pub struct Finished {
    pub held: Vec<PathBuf>,
    /// The guarded files that it deleted.
    pub deleted: Vec<PathBuf>,
    /// The secrets that it changed or deleted, which the host still has as they were.
    pub kept: Vec<PathBuf>,
}

impl Guard {
    /// Call when a command has its result, and again when its job has ended.
    pub fn finish(&self, author: &Arc<Author>, has_job: bool) -> Result<Finished> {
        let finished = self.settle_work(author, has_job);
        self.drafts.forget(author);
        let jobs = &mut self.state_mut().jobs;
        _ = if has_job { jobs.insert(author.id.clone()) } else { jobs.remove(&author.id) };
        finished
    }

    fn settle_work(&self, author: &Arc<Author>, has_job: bool) -> Result<Finished> {
        self.or_end(|| {
            self.look_at_written(has_job);
            if self.state().has_resized {
                self.take_events().and_then(|()| self.sync_git())?;
            }
            if !self.state().work.contains_key(&author.id) {
                return Ok(Finished::default());
            }
            self.take_events()?;
            self.settle(Some(author))?;
            let (turn, mut state) = (self.broker.exclusive_turn()?, self.state_mut());
            let is_done = |version: &Version| {
                version.author.as_ref().is_some_and(|own| own.id == author.id)
                    && !(has_job && self.is_being_written(version))
            };
            let done: Vec<_> =
                state.versions.iter().filter(|(_, version)| is_done(version)).map(|(path, _)| path.clone()).collect();
            done.iter().try_for_each(|path| self.retire(&mut state, author, path))?;
            self.remove_unused_copies(&mut state)?;
            let Work { held, passed, mut deleted, refs, stand_ins, mut kept } =
                state.work.remove(&author.id).unwrap_or_default();
            kept.retain(|path| self.has_stand_in(&state, path));
            kept.extend(stand_ins.into_iter().filter(|path| self.is_edited(&state, path)));
            if !done.is_empty() {
                self.broker.announce(&turn)?;
            }
            let ended_refs = match has_job {
                true => state.work.insert(author.id.clone(), Work { refs, ..Work::default() }).unwrap_or_default().refs,
                false => refs,
            };
            drop((state, turn));
            ended_refs.into_iter().for_each(|(git, lock)| self.after_ref_writes(&git, lock));
            self.refresh_index(&passed);
            // Before the person's next commit can take a held file for deleted.
            if !self.state().absent.is_empty() || !self.state().marked.is_empty() {
                self.take_events().and_then(|()| self.sync_git())?;
            }
            let agent = Arc::clone(&self.state().agent);
            // A setting that went with its whole project is an ordinary deletion.
            let is_in_deleted_project = |path: &Path| {
                let is_gone = |above: &&Path| self.tree.stat(above).is_none();
                let top = self.tree.between(path).take_while(is_gone).last();
                top.is_some_and(|top| self.state().layout.roles(&self.view(&agent), top).is_empty())
            };
            let is_worth_telling = |path: &Path| {
                !self.is_in_dependency_tree(path) && self.tree.stat(path).is_none() && !is_in_deleted_project(path)
            };
            deleted.retain(|path, (class, old)| {
                let is_inert = *class == Class::Setting
                    && agent.guarded().is_inert(self.tree.relative(path).unwrap_or(path), &old.bytes.0);
                !is_inert
                    && is_worth_telling(path)
                    && (*class < Class::Hook || self.tree.stat(paths::parent(path)).is_some())
            });
            Ok(Finished {
                held: held.into_iter().collect(),
                deleted: deleted.into_keys().collect(),
                kept: kept.into_iter().collect(),
            })
        })
    }

    /// A program is about to start. What has been written and closed reaches the host first, so that the program
    /// does not list a temporary file which is gone when it comes to use it.
    pub fn before_exec(&self) -> Result<()> {
        let is_due = |version: &Version| {
            version.author.is_some() && version.is_dirty.load(Ordering::Relaxed) && !self.is_being_written(version)
        };
        if !self.state().versions.values().any(is_due) && self.settling.try_lock().is_ok() {
            return Ok(());
        }
        about_to_block();
        self.or_end(|| self.take_events().and_then(|()| self.settle(None)))
    }

    /// Settles the versions that nobody has open, and all of those that `finishing` wrote.
    pub(crate) fn settle(&self, finishing: Option<&Author>) -> Result<()> {
        let is_ready = |version: &Version| {
            version.author.as_ref().is_some_and(|author| {
                finishing.map_or_else(|| !self.is_being_written(version), |own| own.id == author.id)
            })
        };
        let is_due = |version: &Version| finishing.is_some() || version.is_dirty.load(Ordering::Relaxed);
        let _settling = lock(&self.settling);
        let (mut ready, mut doubtful) = (Vec::new(), Vec::new());
        let state = self.state();
        for (path, version) in state.versions.iter().filter(|(_, version)| is_due(version) && is_ready(version)) {
            version.is_dirty.fetch_and(finishing.is_some(), Ordering::Relaxed);
            let Some(contents) = self.unsettled(&state, path, version) else { continue };
            let view = View { added: Some((path, Some(&contents))), ..self.view(&state.agent) };
            let (exposed, unfit) = self.objections(&state, &view, path, &contents);
            doubtful.extend(exposed.into_iter().filter_map(|path| Some((Contents::on_host(&self.tree, &path)?, path))));
            doubtful.extend(unfit.filter(|class| *class <= Class::Hook).map(|_| (contents.clone(), path.clone())));
            ready.push(path.clone());
        }
        drop(state);
        if ready.is_empty() {
            return Ok(());
        }
        // Git takes milliseconds, and no write waits for it.
        self.look_in_branches(doubtful);
        let turn = self.broker.exclusive_turn()?;
        let state = &mut *self.state_mut();
        ready.retain(|path| state.versions.get(path).is_some_and(is_ready));
        ready
            .iter()
            .try_for_each(|path| self.follow_host(state, path).and_then(|()| self.settle_one(state, path, &turn)))
    }

    /// A version's contents, unless they have been judged already.
    fn unsettled(&self, state: &State, path: &Path, version: &Version) -> Option<Contents> {
        let late =
            version.renamed_from.as_ref().and_then(|(file, then)| Contents::read(file).filter(|now| now != then));
        let contents = late.or_else(|| self.seen(state, path))?;
        let is_lock =
            || state.layout.roles(&self.view(&state.agent), path).iter().any(|role| role.class == Class::ConfigLock);
        Some(contents).filter(|contents| version.settled.as_ref() != Some(contents) && !is_lock())
    }

    /// The files that `contents` at `path` would give a role that they may not have, and the role, if any, that
    /// those contents may not have themselves.
    fn objections(
        &self,
        state: &State,
        view: &View,
        path: &Path,
        contents: &Contents,
    ) -> (Vec<PathBuf>, Option<Class>) {
        let roles = state.layout.roles_of(view, path, contents.is_link());
        let points = contents.is_link()
            || roles.iter().any(|role| matches!(role.class, Class::GitLink | Class::Config | Class::Program));
        let seeds = state.layout.affected_by(path).into_iter().chain([(path.into(), false)]);
        let is_unfit = |role: &&Role| !self.is_acceptable(state, view, role, path, contents);
        (
            if points { self.exposed(state, view, seeds.collect(), None) } else { Vec::new() },
            roles.iter().find(is_unfit).map(|role| role.class),
        )
    }

    pub(crate) fn settle_one(&self, state: &mut State, path: &Path, turn: &Turn) -> Result<()> {
        let Some((version, author)) =
            state.versions.get(path).and_then(|version| Some((version, version.author.clone()?)))
        else {
            return Ok(());
        };
        let Some(contents) = self.unsettled(state, path, version) else { return Ok(()) };
        let (base, is_config) = (version.real_base().cloned(), version.is_config && !contents.is_link());
        let has_tokens = version.has_tokens;
        if self.seen(state, path).as_ref() != Some(&contents) {
            self.set_version(state, path, &contents)?
                .renamed_from
                .iter_mut()
                .for_each(|(_, then)| *then = contents.clone());
        }
        let agent = Arc::clone(&state.agent);
        let (for_host, mut objection) = match is_config {
            true => self.split_config(state, path, base.as_ref(), &contents),
            false if has_tokens => (None, base.as_ref().and_then(|base| objection_to_edit(state, base, &contents))),
            false => match self.objections(
                state,
                &View { added: Some((path, Some(&contents))), ..self.view(&agent) },
                path,
                &contents,
            ) {
                // The jail's version needs a file to be mounted on, and the app the rest of its variables.
                (_, Some(class @ Class::Environment)) if base.is_none() && !contents.is_link() => {
                    let harmless = contents.with_bytes(palisade_secrets::without_steering(&contents.bytes.0));
                    (Some(harmless), Some(findings::why_held(class).to_owned()))
                }
                (_, Some(class)) => (None, Some(findings::why_held(class).to_owned())),
                (exposed, None) => match exposed.first() {
                    Some(other) => (None, Some(format!("the host would then run {}", self.tree.shown(other)))),
                    None => (Some(contents.clone()), None),
                },
            },
        };
        if let Some(for_host) = for_host.filter(|new| Some(new) != base.as_ref()) {
            if self.has_secret_name(state, path) {
                self.remember_own_secret(state, path, &for_host.bytes.0);
            } else if for_host == contents && is_config && contents.redacted() != contents {
                state.remember_own(&contents.bytes.0);
            }
            match self.pass(state, &author, path, &for_host).map_err(anyhow::Error::downcast::<Errno>) {
                Ok(()) => self.broker.announce(turn)?,
                Err(Ok(errno)) => objection = Some(format!("it could not be written: {errno}")),
                Err(Err(error)) => return Err(error),
            }
        }
        let Some(version) = state.versions.get_mut(path) else { return Ok(()) };
        (version.settled, version.is_held) = (Some(contents.clone()), objection.is_some());
        let is_pointer =
            state.layout.roles(&self.view(&agent), path).first().is_some_and(|role| role.class >= Class::CommonDir);
        match objection {
            None => self.release(state, path).map(drop),
            // Nobody should accept these, and the jail's git would be misled by them.
            Some(why) if is_pointer => {
                author.report(Incident::Refusal(findings::cannot_hold(
                    self.tree.shown(path),
                    &format!("It was not saved, because {why}."),
                )));
                state.versions.entry(path.into()).and_modify(|version| version.is_held = false);
                self.retire(state, &author, path)
            }
            Some(why) => {
                self.hold(state, path, &contents, &why);
                Ok(())
            }
        }
    }

    /// The new text for the host, and why the rest of the jail's is held.
    fn split_config(
        &self,
        state: &State,
        path: &Path,
        base: Option<&Contents>,
        edited: &Contents,
    ) -> (Option<Contents>, Option<String>) {
        let real = base.map_or(&[][..], |base| &base.bytes.0);
        let (view, on_host) = (self.view(&state.agent), |text| base.unwrap_or(edited).with_bytes(text));
        let (text, objection) = match git_config::apply(real, &edited.bytes.0) {
            Ok(text) => (text, None),
            Err(_) if self.is_users_own(state, path, &Contents::file(0o644, git_config::redact(&edited.bytes.0))) => {
                (git_config::with_credentials(real, &edited.bytes.0).unwrap_or_else(|_| real.to_vec()), None)
            }
            Err(error) => (git_config::apply_harmless(real, &edited.bytes.0), Some(error.to_string())),
        };
        let new = on_host(text);
        let after = View { added: Some((path, Some(&new))), ..view };
        let leads_out = self
            .config_objection(&after, path, &new.bytes.0)
            .filter(|_| self.config_objection(&view, path, real).is_none());
        let seeds = state.layout.affected_by(path).into_iter().chain([(paths::parent(path).into(), false)]).collect();
        let exposed = self
            .exposed(state, &after, seeds, None)
            .first()
            .map(|other| format!("git on the host would then run {}", self.tree.shown(other)));
        match leads_out.map(String::from).or(exposed) {
            // A new repository needs some config, and the jail's version needs a file to be mounted on.
            Some(why) => (base.is_none().then(|| on_host(Vec::new())), Some(why)),
            None => (Some(new), objection),
        }
    }

    /// Puts `contents` on the host, beneath the jail's version. That stays until its author ends, since git takes a
    /// file whose inode changes under it for modified.
    fn pass(&self, state: &mut State, author: &Arc<Author>, path: &Path, contents: &Contents) -> Result<()> {
        let contents = &Contents { mode: contents.mode.map(|mode| mode & !0o002), ..contents.clone() };
        self.write_on_host(state, author, path, contents)?;
        debug!(?path, "passed to the host");
        placeholders::unlist(&self.session, path);
        state
            .versions
            .entry(path.into())
            .and_modify(|version| (version.base, version.is_placeholder) = (Some(contents.clone()), false));
        state.work.entry(author.id.clone()).or_default().passed.insert(path.into());
        self.refresh(state, path)
    }

    /// Keeps the jail's version, if it has one, mounted throughout.
    pub(crate) fn write_on_host(&self, state: &State, author: &Author, path: &Path, contents: &Contents) -> Result<()> {
        let is_config = crate::classify::is_named(path, &["config", "config.worktree"]) && !contents.is_link();
        let real = Contents::on_host(&self.tree, path).filter(|_| !contents.is_link());
        if real.is_none_or(|real| self.without_credentials(state, is_config, path, &real).is_none()) {
            let version = state.versions.get(path).filter(|_| state.copy_above(path).is_none());
            return self.install(author, path, contents, version.map(|version| &version.name));
        }
        // A rename would uncover the credentials in other sessions.
        let change = Change::Open(OFlags::WRONLY | OFlags::TRUNC);
        let file = author.apply(&Operation::Change { file: Inode::on_host(&self.tree, path)?, change })?;
        Ok(file.map_or(Ok(()), |file| contents.fill(file)).map_err(palisade_sys::errno)?)
    }

    /// Replaces the host's file in one step. The version `shown` is mounted on it from before it has its name.
    pub(crate) fn install(
        &self,
        author: &Author,
        path: &Path,
        contents: &Contents,
        shown: Option<&String>,
    ) -> Result<()> {
        let (temporary, entry) = (path.with_file_name(TEMPORARY), |path| Entry::on_host(&self.tree, path));
        placeholders::list(&self.session, &temporary).map_err(palisade_sys::errno)?;
        let remove = || author.apply(&Operation::Remove { at: entry(&temporary)?, is_directory: false });
        if self.tree.stat(&temporary).is_some() {
            remove()?;
        }
        let file = author.apply(&Operation::Create { at: entry(&temporary)?, node: contents.node() })?;
        let finish = || {
            shown.map_or(Ok(()), |name| self.show(name, &temporary, self.tree.access(path)))?;
            file.map_or(Ok(()), |file| contents.fill(file)).map_err(palisade_sys::errno)?;
            let (from, to) = (entry(&temporary)?, entry(path)?);
            match shown {
                Some(_) => author.replace(from, to)?,
                None => author.apply(&Operation::Rename { from, to, flags: RenameFlags::empty() })?,
            };
            anyhow::Ok(())
        };
        let finished = finish().inspect_err(|_| _ = remove());
        placeholders::unlist(&self.session, &temporary);
        finished
    }

    /// Its author can write this version no more. It stays only if it is held and has somewhere to be.
    fn retire(&self, state: &mut State, author: &Author, path: &Path) -> Result<()> {
        self.follow_host(state, path)?;
        let Some(version) = state.versions.get_mut(path) else { return Ok(()) };
        (version.author, version.renamed_from) = (None, None);
        if !version.is_placeholder {
            return if version.is_held { Ok(()) } else { self.drop_version(state, path) };
        }
        if Contents::read(self.open_version(version)?).is_none() {
            author.report(Incident::Refusal(findings::not_held(self.tree.shown(path), "it is too large")));
        }
        // The person may have opened it, to write their own.
        let real = self.tree.open(path, OFlags::RDONLY | OFlags::NONBLOCK);
        if !real.is_ok_and(|file| palisade_sys::is_being_written(&file.into())) {
            let removed = Entry::on_host(&self.tree, path)
                .and_then(|at| author.apply(&Operation::Remove { at, is_directory: false }));
            debug!(?path, removed = removed.is_ok(), "removing a placeholder");
        }
        self.drop_version(state, path)?;
        let Some(hold) = self.holds.get(path) else { return Ok(()) };
        state.absent.insert(path.into());
        state.needs_sync = true;
        self.show_hold(state, &hold)
    }
}

/// No change to a file with the user's tokens passes unseen, since even their own version of it may lack one.
fn objection_to_edit(state: &State, base: &Contents, edited: &Contents) -> Option<String> {
    let restored = state.secrets.key.with_tokens(&base.bytes.0, &edited.bytes.0);
    let why = restored.warning.unwrap_or(findings::why_held(Class::Setting));
    (edited.with_bytes(restored.bytes) != *base).then(|| why.into())
}
