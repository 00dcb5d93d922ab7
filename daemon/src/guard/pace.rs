//! When the watcher takes events in batches.
//!
//! A build makes thousands of files, and waking for each costs more than judging it. A person's
//! save is a handful of events, and those are taken at once.

use std::time::{Duration, Instant};

/// How long events gather once they come in a stream.
pub const PAUSE: Duration = Duration::from_millis(5);
/// So many wake-ups in a row, each within a pause of the last, are a stream.
const STREAM: u32 = 32;

#[derive(Default)]
pub struct Pace {
    in_a_row: u32,
}

impl Pace {
    /// Call on waking, with when the wait began. Returns whether to pause before the next.
    pub fn is_streaming(&mut self, asleep_since: Instant, now: Instant) -> bool {
        self.in_a_row = if now - asleep_since < PAUSE { self.in_a_row.saturating_add(1) } else { 0 };
        self.in_a_row >= STREAM
    }
}

#[test]
fn only_a_long_run_of_events_is_batched_and_a_lull_ends_it() {
    let (mut pace, start) = (Pace::default(), Instant::now());
    let mut wake = |after| pace.is_streaming(start, start + after);
    assert_eq!((0..100).position(|_| wake(Duration::ZERO)), Some(STREAM as usize - 1));
    assert!(wake(PAUSE / 2));
    assert!(!wake(PAUSE));
    assert!(!wake(Duration::ZERO));
}
