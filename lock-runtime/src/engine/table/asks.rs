//! Counts a key's unanswered acquires.
//!
//! An acquire that was sent twice can win the key after its owner's release. We learn that from its
//! answer, and then release again. So the table keeps the key, and a shutdown waits, until every
//! answer has come.

use std::time::Duration;

use crate::model::Moment;
use crate::store::Request;

#[derive(Default)]
pub(super) struct Asks {
    unanswered: u32,
    /// When to stop waiting, since a request that dies with its runtime is never answered.
    time_out_at: Option<Moment>,
}

impl Asks {
    pub fn count_request(&mut self, request: &Request, timeout: Duration) {
        if request.op.is_acquire() {
            let earlier = self.awaited_until(request.sent).map(|_| self.unanswered);
            self.unanswered = earlier.unwrap_or(0).saturating_add(1);
            self.time_out_at = Some(request.sent + timeout);
        }
    }

    pub fn count_answer(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    pub fn awaited_until(&self, now: Moment) -> Option<Moment> {
        self.time_out_at
            .filter(|at| self.unanswered > 0 && now < *at)
    }
}
