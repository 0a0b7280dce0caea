//! What one event on one key can see, and what it can ask for.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::budget::Budget;
use super::owners::Owners;
use super::ticket::Ticket;
use crate::error::LossReason;
use crate::model::{BodyTimes, Moment};
use crate::store::{Identity, Key, Op, Owner, Request, StoreError};

/// What all keys share.
pub(super) struct Common {
    pub identity: Identity,
    pub request_timeout: Duration,
    /// Renewals are timed on a grid that starts here.
    pub epoch: Moment,
    /// Two budgets, so that no crowd of waiters delays a release. Renewals have no limit.
    pub heartbeats: Budget,
    pub releases: Budget,
    pub owners: Owners,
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
    pub troubles: Vec<(Key, Trouble)>,
}

/// Worth a line in the log.
pub(crate) enum Trouble {
    Lost(LossReason),
    AcquireFailed(StoreError),
    RenewalFailed(StoreError),
    ReleaseFailed(StoreError),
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

    /// Sends a request that will be sent again if `patience` passes with no answer.
    pub(super) fn send(&mut self, op: Op, patience: Duration) {
        self.effects.requests.push(Request {
            key: self.key.clone(),
            op,
            sent: self.now,
            patience: Some(patience),
        });
    }

    pub(super) fn wake(&mut self, ticket: Arc<Ticket>) {
        self.effects.wakes.push(ticket);
    }

    pub(super) fn follow_foreign(&mut self, follows: bool) {
        self.effects.follows.push((self.key.clone(), follows));
    }

    pub(super) fn report(&mut self, trouble: Trouble) {
        self.effects.troubles.push((self.key.clone(), trouble));
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.common.grace_ends.is_some()
    }
}
