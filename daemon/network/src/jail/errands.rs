//! Work for the thread that is in the jail's namespaces. A socket made there stays in the jail's
//! network, whichever thread uses it later.

use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result};
use tokio::sync::Semaphore;

/// Runs a closure to its end on the thread that is in the jail's network and mount namespaces.
pub type Inside = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Errands {
    inside: Inside,
    /// One thread runs them all, so one thread is enough to wait for it.
    turn: Semaphore,
}

impl Errands {
    pub fn new(inside: Inside) -> Self {
        Self { inside, turn: Semaphore::new(1) }
    }

    pub fn run<T: Send + 'static>(&self, errand: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        run(&self.inside, errand)
    }

    /// Keeps open connections moving while the jail's thread is busy with other work.
    pub async fn send<T: Send + 'static>(&self, errand: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (_turn, inside) = (self.turn.acquire().await?, self.inside.clone());
        tokio::task::spawn_blocking(move || run(&inside, errand)).await?
    }
}

fn run<T: Send + 'static>(inside: &Inside, errand: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (reply, result) = mpsc::sync_channel(1);
    inside(Box::new(move || drop(reply.send(errand()))));
    result.recv().context("the jail is gone")?
}
