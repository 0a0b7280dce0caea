//! What one event on one key can see, and what it can ask for.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use smallvec::SmallVec;

use super::budget::Budget;
use super::look::Report;
use super::owners::Owners;
use super::ticket::{Failure, Ticket};
use crate::error::LossReason;
use crate::model::{BodyTimes, Holder, Moment, Site};
use crate::store::{Delay, Identity, Key, Op, Owner, Request, StoreError};

/// `Store::holds_back`.
pub(crate) type HoldsBack = Box<dyn Fn(&str, Option<Duration>) -> Option<Duration> + Send>;

/// What all keys share.
pub(super) struct Common {
    pub identity: Identity,
    pub request_timeout: Duration,
    /// Renewals are timed on a grid that starts here.
    pub epoch: Moment,
    /// Two budgets, so that no crowd of waiters delays a release. Renewals have no limit.
    pub heartbeats: Budget,
    pub releases: Budget,
    pub holds_back: HoldsBack,
    pub owners: Owners,
    /// How many grants all keys have.
    pub grants: usize,
    pub body_times: Arc<BodyTimes>,
    /// Set by a shutdown: when the holds that remain are lost.
    pub grace_ends: Option<Moment>,
}

/// What the table wants done once its lock is released.
#[derive(Default)]
pub(crate) struct Effects {
    pub requests: Vec<Request>,
    pub wakes: SmallVec<[Arc<Ticket>; 2]>,
    /// Keys whose foreign holders to start or stop listening for.
    pub follows: Vec<(Key, bool)>,
    pub reports: Vec<Report>,
    pub troubles: Vec<(Key, Trouble)>,
}

/// Worth a line in the log.
pub(crate) enum Trouble {
    Lost(LossReason),
    AcquireFailed(StoreError),
    RenewalFailed(StoreError),
    ReleaseFailed(StoreError),
    ResultDelayed(StoreError),
    ResultNotStored(StoreError),
    /// A call at `site` has waited long for `holder`, while its call chain holds `held`.
    MayDeadlock {
        site: Site,
        held: Vec<Key>,
        holder: Holder,
    },
}

/// The surroundings of one event on one key.
pub(crate) struct Step<'a> {
    pub(super) now: Moment,
    pub(super) key: &'a Key,
    pub(super) common: &'a mut Common,
    pub(super) effects: &'a mut Effects,
}

impl Step<'_> {
    pub(super) fn new_owner(&mut self) -> Owner {
        self.common.owners.next(self.now)
    }

    /// Until when a request must wait for a slow or silent store. With `None` it must be sent now.
    ///
    /// A caller's own request may be stuck on its runtime, so its repeat waits only half as long.
    pub(super) fn held_back(
        &self,
        unanswered_since: Option<Moment>,
        was_callers: bool,
    ) -> Option<Moment> {
        let haste = 1 + u32::from(was_callers);
        let unanswered = unanswered_since.map(|sent| (self.now - sent) * haste);
        (self.common.holds_back)(self.key, unanswered)
            .map(|pause| self.now + pause / haste + Duration::from_millis(1))
    }

    /// Sends a request that will be sent again if `patience` passes with no answer.
    pub(super) fn send(&mut self, op: Op, patience: Duration) {
        // Most events make one request, and the usual room for four is a large allocation.
        self.effects
            .requests
            .reserve_exact(usize::from(self.effects.requests.capacity() == 0));
        self.effects.requests.push(Request {
            key: self.key.clone(),
            op,
            sent: self.now,
            patience: Some(patience),
        });
    }

    /// The fault of a request that has had no answer, not even a failure.
    pub(super) fn no_answer(&self) -> StoreError {
        let timeout = format_duration(self.common.request_timeout);
        let message = format!("timed out: no answer within the request timeout of {timeout}");
        StoreError::delayed(Delay::NoAnswer, message)
    }

    pub(super) fn wake(&mut self, ticket: Arc<Ticket>) {
        self.effects.wakes.push(ticket);
    }

    /// Fails a caller that has been taken out of its queue.
    pub(super) fn turn_away(&mut self, ticket: Arc<Ticket>, failure: Failure) {
        ticket.fail(failure);
        self.wake(ticket);
    }

    pub(super) fn follow_foreign(&mut self, follows: bool) {
        self.effects.follows.push((self.key.clone(), follows));
    }

    pub(super) fn report(&mut self, trouble: Trouble) {
        self.effects.troubles.push((self.key.clone(), trouble));
    }

    pub(super) fn is_past_grace(&self) -> bool {
        self.common.grace_ends.is_some_and(|ends| ends <= self.now)
    }

    /// Whether a shutdown has nothing left to wait for but releases. No body can take a key any more.
    pub(super) fn is_stopping(&self) -> bool {
        self.is_past_grace() || (self.is_shut_down() && self.common.grants == 0)
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.common.grace_ends.is_some()
    }
}
