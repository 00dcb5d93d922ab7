//! Keeping a server up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::{START_PATIENCE, Shared, State};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A server that has lived this long is not failing in a loop.
const STEADY: Duration = Duration::from_secs(30);

/// The pause between starts doubles while they fail. A call cuts it short.
pub async fn keep(shared: Arc<Shared>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let Err(error) = serve(&shared).await;
        let closer = Arc::clone(&shared);
        let last_words = spawn_blocking(move || closer.host.close()).await.unwrap_or_default();
        let why = match last_words.trim() {
            "" => format!("{error:#}"),
            words => format!("{error:#}. Its last words: {words}"),
        };
        let was_up = matches!(*shared.state.borrow(), State::Ready(_));
        shared.state.send_replace(State::Failed(why));
        if was_up && started.elapsed() > STEADY {
            pause = FIRST_PAUSE;
        }
        tokio::select! {
            () = sleep(pause) => {}
            () = shared.wanted.notified() => {}
        }
        pause = LONGEST_PAUSE.min(pause * 2);
        shared.state.send_replace(State::Starting);
    }
}

async fn serve(shared: &Arc<Shared>) -> Result<std::convert::Infallible> {
    let opener = Arc::clone(shared);
    let endpoint = spawn_blocking(move || opener.host.open()).await??;
    let silent = || format!("it did not answer within {} seconds", START_PATIENCE.as_secs());
    let (connection, mut watcher) =
        timeout(START_PATIENCE, Connection::open(endpoint)).await.with_context(silent)??;
    loop {
        let tools = timeout(START_PATIENCE, connection.tools()).await.with_context(silent)??;
        let is_new = shared.tools.send_if_modified(|known| *std::mem::replace(known, tools.into()) != **known);
        shared.state.send_replace(State::Ready(Arc::clone(&connection)));
        if is_new {
            shared.host.tools_changed();
        }
        watcher.next_change(&connection).await?;
    }
}
