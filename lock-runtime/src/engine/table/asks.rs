//! A key's unanswered acquires.
//!
//! An acquire that was sent twice can win the key after its owner's release. We learn that from its
//! answer, and then release again. So the table keeps the key, and a shutdown waits, until every
//! answer has come.

use std::time::Duration;

use smallvec::SmallVec;

use crate::model::Moment;
use crate::store::{Op, Owner, Request};

/// Each acquire's owner and when to stop waiting for it, oldest first. The wait must end, since a
/// request that dies with its runtime is never answered.
#[derive(Default)]
pub(super) struct Asks(SmallVec<[(Owner, Moment); 1]>);

impl Asks {
    pub fn note_request(&mut self, request: &Request, timeout: Duration) {
        if let Op::Acquire { claim, .. } | Op::Resume { claim, .. } = &request.op {
            let overdue = self.0.partition_point(|(_, until)| *until <= request.sent);
            self.0.drain(..overdue);
            self.0.push((claim.owner, request.sent + timeout));
        }
    }

    /// `until` is the request's time of sending plus the timeout.
    pub fn note_answer(&mut self, owner: Owner, until: Moment) {
        if let Some(index) = self.0.iter().position(|ask| *ask == (owner, until)) {
            self.0.remove(index);
        }
    }

    pub fn awaited_until(&self, now: Moment) -> Option<Moment> {
        self.0.last().map(|ask| ask.1).filter(|until| now < *until)
    }

    pub fn awaits_another_than(&self, owner: Owner, now: Moment) -> bool {
        self.0.iter().any(|ask| ask.0 != owner && now < ask.1)
    }
}
