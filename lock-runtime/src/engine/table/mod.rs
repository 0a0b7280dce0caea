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
mod look;
mod nesting;
mod owners;
mod queue;
mod release;
mod resumption;
mod retry;
mod settlement;
mod spares;
mod step;
#[cfg(test)]
mod tests;
pub(super) mod ticket;
mod waiter;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::budget::Budget;
pub(crate) use self::key::KeyState;
pub(crate) use self::look::Looks;
pub(crate) use self::nesting::Nesting;
pub(crate) use self::owners::Owners;
use self::step::Common;
pub(crate) use self::step::{Effects, HoldsBack, Step, Trouble};
use crate::model::{BodyTimes, Moment};
use crate::store::{Identity, Key};

pub(crate) struct Table {
    keys: HashMap<Key, Box<TimedKey>>,
    /// When each key next needs attention. A timer may fire too early, which does no harm.
    timers: BTreeMap<Timer, Key>,
    next_timer: u64,
    common: Common,
}

type Timer = (Moment, u64);

#[derive(Default)]
struct TimedKey {
    state: KeyState,
    timer: Option<Timer>,
}

impl Table {
    pub fn new(
        identity: Identity,
        request_timeout: Duration,
        owners: Owners,
        holds_back: HoldsBack,
        now: Moment,
    ) -> Self {
        Self {
            keys: HashMap::new(),
            timers: BTreeMap::new(),
            next_timer: 0,
            common: Common {
                identity,
                request_timeout,
                epoch: now,
                heartbeats: Budget::new(now),
                releases: Budget::new(now),
                holds_back,
                owners,
                grants: 0,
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
        let timed = self.keys.entry(key.clone()).or_default();
        let mut step = Step {
            now,
            key,
            common: &mut self.common,
            effects,
        };
        let earlier_requests = step.effects.requests.len();
        event(&mut timed.state, &mut step);
        let due = timed.state.advance(&mut step);
        for request in &effects.requests[earlier_requests..] {
            timed
                .state
                .asks
                .note_request(request, self.common.request_timeout);
        }
        let due = due.or_else(|| timed.state.asks.awaited_until(now));

        if let Some(timer) = timed.timer {
            if due.is_some_and(|due| now < timer.0 && timer.0 <= due) {
                return;
            }
            self.timers.remove(&timer);
        }
        let Some(due) = due else {
            return self.forget(key);
        };
        self.next_timer += 1;
        timed.timer = Some((due, self.next_timer));
        self.timers.insert((due, self.next_timer), key.clone());
    }

    fn forget(&mut self, key: &Key) {
        self.keys.remove(key);
        if self.keys.capacity() > 1024.max(self.keys.len() * 8) {
            self.keys.shrink_to(self.keys.len() * 2);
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

    pub fn holds_locks(&self) -> bool {
        self.common.grants > 0
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// From now on, admits only callers in a running body. Each key must then be told.
    pub fn shut_down(&mut self, grace_ends: Moment) {
        let earliest = self.common.grace_ends.get_or_insert(grace_ends);
        *earliest = grace_ends.min(*earliest);
    }

    pub fn is_shut_down(&self) -> bool {
        self.common.grace_ends.is_some()
    }
}
