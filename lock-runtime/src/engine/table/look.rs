//! What the table tells the watchers of a key.

use tokio::sync::watch;

use crate::model::LockInfo;
use crate::store::StoreError;

pub(super) type Seen = Result<Option<LockInfo>, StoreError>;

/// The latest look at a key, and its number. The first is number 1.
#[derive(Clone)]
pub(super) struct Look {
    pub number: u64,
    pub seen: Seen,
}

/// Wakes the watchers, or ends them if it has no look, so it waits until the table is unlocked.
pub(crate) struct Report {
    pub(super) watchers: watch::Sender<Look>,
    pub(super) look: Option<Look>,
}

impl Report {
    pub fn deliver(self) {
        // Another thread may have delivered a later one meanwhile.
        self.watchers.send_if_modified(|latest| {
            let newer = self.look.filter(|look| look.number > latest.number);
            newer.map(|look| *latest = look).is_some()
        });
    }
}

/// One watcher's end. The key is looked at until all of these are dropped.
pub(crate) struct Looks {
    pub(super) receiver: watch::Receiver<Look>,
    /// Looks up to this number were taken before it began, or it has had them.
    pub(super) passed: u64,
}

impl Looks {
    /// `None` once the manager is shut down.
    pub async fn next(&mut self) -> Option<Seen> {
        let passed = self.passed;
        let is_new = |look: &Look| look.number > passed;
        let look = self.receiver.wait_for(is_new).await.ok()?.clone();
        self.passed = look.number;
        Some(look.seen)
    }
}
