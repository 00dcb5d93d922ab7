//! What befalls a session as a whole, such as a limit that is met. No one process is to blame, so
//! every command that is running at the time is told.

use std::collections::VecDeque;
use std::sync::Mutex;

use palisade_policy::Finding;

const KEPT: usize = 64;

#[derive(Clone, PartialEq)]
pub enum Incident {
    Refusal(Finding),
}

#[derive(Default)]
pub struct Incidents(Mutex<Log>);

#[derive(Default)]
struct Log {
    count: u64,
    latest: VecDeque<(u64, Incident)>,
}

impl Incidents {
    pub fn refusal(&self, finding: Finding) {
        self.add(Incident::Refusal(finding));
    }

    pub fn add(&self, incident: Incident) {
        let log = &mut *crate::lock(&self.0);
        log.count += 1;
        log.latest.retain(|(_, earlier)| *earlier != incident);
        log.latest.push_back((log.count, incident));
        if log.latest.len() > KEPT {
            log.latest.pop_front();
        }
    }

    /// A mark for [`Self::since`].
    pub fn now(&self) -> u64 {
        crate::lock(&self.0).count
    }

    /// Returns the incidents after `mark`, and moves it past them.
    pub fn since(&self, mark: &mut u64) -> Vec<Incident> {
        let log = crate::lock(&self.0);
        let seen = std::mem::replace(mark, log.count);
        log.latest.iter().filter(|(number, _)| *number > seen).map(|(_, incident)| incident.clone()).collect()
    }
}
