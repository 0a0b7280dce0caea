//! Every decision about the keys in use in this process, with no I/O and no clock.
//!
//! An event changes one key's [`KeyState`]. The state then advances: it does whatever is due,
//! which yields [`Effects`], and names the time at which it next needs attention. Nothing depends on
//! a caller being polled or on a request being answered: what is overdue is done again at that time.

mod agenda;
mod asks;
mod budget;
mod end;
mod grant;
mod key;
mod lease;
mod owners;
mod queue;
mod release;
mod retry;
mod spares;
#[cfg(test)]
mod tests;
pub(super) mod ticket;
mod waiter;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use self::budget::Budget;
pub(crate) use self::key::KeyState;
pub(crate) use self::owners::Owners;
use self::ticket::Ticket;
use crate::error::LossReason;
use crate::model::{BodyTimes, Moment};
use crate::store::{Identity, Key, Op, Owner, Request, StoreError};

pub(crate) struct Table {
    rows: HashMap<Key, Box<Row>>,
    /// At most one for each row. It may be early, never late.
    timers: BTreeMap<Timer, Key>,
    next_timer: u64,
    common: Common,
}

type Timer = (Moment, u64);

#[derive(Default)]
struct Row {
    state: KeyState,
    timer: Option<Timer>,
}

/// What all keys share.
struct Common {
    identity: Identity,
    request_timeout: Duration,
    /// Whether the store lets a notice grant a lock.
    hands_over: bool,
    /// Renewals are timed on a grid that starts here.
    epoch: Moment,
    /// Two budgets, so that no crowd of waiters delays a release. Renewals have no limit.
    heartbeats: Budget,
    releases: Budget,
    owners: Owners,
    body_times: Arc<BodyTimes>,
    /// Set by a shutdown: when the holds that remain are lost.
    grace_ends: Option<Moment>,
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
    now: Moment,
    key: &'a Key,
    common: &'a mut Common,
    effects: &'a mut Effects,
}

impl Table {
    pub fn new(
        identity: Identity,
        request_timeout: Duration,
        hands_over: bool,
        owners: Owners,
        now: Moment,
    ) -> Self {
        Self {
            rows: HashMap::new(),
            timers: BTreeMap::new(),
            next_timer: 0,
            common: Common {
                identity,
                request_timeout,
                hands_over,
                epoch: now,
                heartbeats: Budget::new(now),
                releases: Budget::new(now),
                owners,
                body_times: Arc::default(),
                grace_ends: None,
            },
        }
    }

    /// Applies `event` to the key's state, which exists only while it has something to remember.
    pub fn update(
        &mut self,
        key: &Key,
        now: Moment,
        effects: &mut Effects,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>),
    ) {
        let row = self.rows.entry(key.clone()).or_default();
        let mut step = Step {
            now,
            key,
            common: &mut self.common,
            effects,
        };
        let earlier_requests = step.effects.requests.len();
        event(&mut row.state, &mut step);
        let due = row.state.advance(&mut step);
        for request in &effects.requests[earlier_requests..] {
            row.state.asks.sent(request, self.common.request_timeout);
        }
        let due = due.or_else(|| row.state.asks.awaited_until(now));

        if let Some(timer) = row.timer {
            if due.is_some_and(|due| now < timer.0 && timer.0 <= due) {
                return;
            }
            self.timers.remove(&timer);
        }
        let Some(due) = due else {
            return self.forget(key);
        };
        self.next_timer += 1;
        row.timer = Some((due, self.next_timer));
        self.timers.insert((due, self.next_timer), key.clone());
    }

    fn forget(&mut self, key: &Key) {
        self.rows.remove(key);
        if self.rows.capacity() > 1024.max(self.rows.len() * 8) {
            self.rows.shrink_to(self.rows.len() * 2);
        }
    }

    /// Advances up to `most` of the keys whose time has come.
    pub fn run_timers(&mut self, now: Moment, most: usize, effects: &mut Effects) {
        for _ in 0..most {
            match self.timers.first_key_value() {
                Some((&(due, _), key)) if due <= now => {
                    self.update(&key.clone(), now, effects, |_, _| {});
                }
                _ => return,
            }
        }
    }

    /// Callers add to these without the table's lock.
    pub fn body_times(&self) -> Arc<BodyTimes> {
        self.common.body_times.clone()
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first_key_value().map(|(timer, _)| timer.0)
    }

    /// The keys in use, in an order that does not depend on hashing.
    pub fn keys(&self) -> Vec<Key> {
        self.timers.values().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Refuses new callers from now on. Each key must then be told.
    pub fn shut_down(&mut self, grace_ends: Moment) {
        let earliest = self.common.grace_ends.get_or_insert(grace_ends);
        *earliest = grace_ends.min(*earliest);
    }

    pub fn is_shut_down(&self) -> bool {
        self.common.grace_ends.is_some()
    }
}

impl Step<'_> {
    fn new_owner(&mut self) -> Owner {
        self.common.owners.next(self.now)
    }

    /// Sends a request that will be sent again if `patience` passes with no answer.
    fn send(&mut self, op: Op, patience: Duration) {
        self.effects.requests.push(Request {
            key: self.key.clone(),
            op,
            sent: self.now,
            patience: Some(patience),
        });
    }

    fn wake(&mut self, ticket: Arc<Ticket>) {
        self.effects.wakes.push(ticket);
    }

    fn follow_foreign(&mut self, follows: bool) {
        self.effects.follows.push((self.key.clone(), follows));
    }

    fn report(&mut self, trouble: Trouble) {
        self.effects.troubles.push((self.key.clone(), trouble));
    }

    fn is_shut_down(&self) -> bool {
        self.common.grace_ends.is_some()
    }
}
