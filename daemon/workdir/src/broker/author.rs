//! On whose behalf the broker writes, and the two parties that it asks first.

use std::fmt;
use std::sync::Arc;

use palisade_policy::Finding;
use rustix::fs::RenameFlags;
use rustix::io::{Errno, Result};

use super::names::Names;
use super::{Act, Entry, Inode, Opened, Operation, Turn};

/// What the guard calls a file while it writes it, before it renames it into place.
pub const TEMPORARY: &str = ".palisade-new";

/// A command with its job, a call to a server, or an undo.
pub struct Author {
    pub id: String,
    /// `None` if its changes are not recorded.
    pub journal: Option<Arc<dyn Journal>>,
    pub names: Names,
    report: Box<dyn Fn(Incident) + Send + Sync>,
}

/// Something that a command's caller is told.
#[derive(Clone, PartialEq)]
pub enum Incident {
    Refusal(Finding),
    Note(String),
    /// It waits for a person to decide on the request with this id.
    Waiting {
        approval: String,
        text: String,
    },
}

/// Where one author's writes to the host's files are noted, each before it happens.
pub trait Journal: Send + Sync {
    /// Makes the copies that may take long, before other writes are made to wait.
    fn prepare(&self, operation: &Operation);
    /// Keeps what `operation` is about to destroy, notes it, and then has `act` do it, unless that would lose a file.
    /// `process` is the calling thread, or 0 for Palisade's own.
    fn note(&self, author: &Author, process: i32, operation: &Operation, act: Act) -> Result<Opened>;
    /// Whether an open file has been kept as just its length, or not at all, by any author in the session.
    fn trusts_appends(&self) -> bool;
    /// Keeps such files whole: the one that is given, or else all, from now on.
    fn distrust_appends(&self, author: &Author, file: Option<&Inode>, is_emptied: bool) -> Result<()>;
}

/// Decides on the writes that could expose a secret, or plant something for the host to run.
pub trait Guard: Send + Sync {
    /// A quick test. An operation that does not concern the guard just goes ahead.
    fn is_concerned(&self, author: &Author, operation: &Operation) -> bool;
    /// Is told of each operation that went ahead and succeeded, before the caller is.
    fn note(&self, _: &Author, _: &Operation, _: &Opened) {}
    /// Does what may take long, before other writes are made to wait.
    fn prepare(&self, _: &Arc<Author>, _: &Operation) -> anyhow::Result<()> {
        Ok(())
    }
    /// Takes in all that has changed in the tree so far.
    fn catch_up(&self) -> anyhow::Result<()> {
        Ok(())
    }
    /// Whether the author has been told that it deleted this file, which is still there.
    fn has_kept(&self, _: &Author, _: &std::path::Path) -> bool {
        false
    }
    /// It may point `operation` at other files. The caller is a thread of the jail's, or 0 for Palisade's own.
    fn decide(&self, caller: (i32, &Arc<Author>), operation: &mut Operation, turn: &Turn) -> anyhow::Result<Ruling>;
    /// An operation that it has decided on went ahead, and succeeded.
    fn after(&self, _: &Arc<Author>, _: &Operation, _: &Turn) -> anyhow::Result<()> {
        Ok(())
    }
}

pub enum Ruling {
    Proceed,
    /// The guard has done it.
    Done(Opened),
    /// With an error that the kernel would give.
    Fail(Errno),
    Refuse(Errno, Finding),
}

impl Author {
    pub fn new(
        id: &str,
        journal: Option<Arc<dyn Journal>>,
        report: impl Fn(Incident) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self { id: id.into(), journal, names: Names::default(), report: Box::new(report) }.into()
    }

    pub fn report(&self, incident: Incident) {
        (self.report)(incident);
    }

    /// Notes and does an operation that the guard itself has asked for.
    pub fn apply(&self, operation: &Operation) -> Result<Opened> {
        self.noted(0, operation, &Operation::perform)
    }

    /// Renames one file over another, where the jail has a mount on each.
    pub fn replace(&self, from: Entry, to: Entry) -> Result<Opened> {
        self.noted(0, &Operation::Rename { from, to, flags: RenameFlags::empty() }, &Operation::perform_under_mounts)
    }

    pub(super) fn noted(&self, process: i32, operation: &Operation, act: Act) -> Result<Opened> {
        match self.journal.as_ref().filter(|_| operation.is_shared()) {
            Some(journal) => journal.note(self, process, operation, act),
            None => act(operation),
        }
        .inspect(|_| self.names.note(operation))
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refusal(finding) => finding.fmt(f),
            Self::Note(text) | Self::Waiting { text, .. } => {
                write!(f, "palisade: {}", palisade_protocol::one_line(text))
            }
        }
    }
}
