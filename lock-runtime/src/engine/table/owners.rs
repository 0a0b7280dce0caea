//! The numbers that name this manager's tries for locks.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::model::Moment;
use crate::store::{Owner, StoreError};

/// How many past waiters are remembered. It must cover the notices that are still on their way.
const REMEMBERED: usize = 1024;
/// A random number serves for this long, and further owners count on from it. A system call for
/// each owner would cost a twentieth of a busy client's time. A snapshot taken within this time has
/// a call under way, which docs/guarantees.md rules out.
const DRAW_LASTS: Duration = Duration::from_micros(100);

/// Two copies of one VM snapshot have the same manager id and the same memory. So the numbers take
/// fresh randomness from the system as they are made, or both copies would pass for one holder.
pub(crate) struct Owners {
    last: u64,
    drawn_at: Option<Moment>,
    random: fn() -> u64,
    past_waiters: VecDeque<Owner>,
    /// The acquires that have timed out and may run yet, and when each was sent. They are kept until
    /// their owner's release has ended.
    pub(super) strays: BTreeMap<Owner, Vec<(Moment, StoreError)>>,
}

impl Owners {
    pub fn new() -> Self {
        // The system has given randomness for the manager's id, and does not stop giving it.
        Self::with(|| getrandom::u64().unwrap_or_default())
    }

    pub fn with(random: fn() -> u64) -> Self {
        Self {
            last: Owner::NONE.0,
            drawn_at: None,
            random,
            past_waiters: VecDeque::new(),
            strays: BTreeMap::new(),
        }
    }

    /// A random step of up to 2^40 past the last. So owners sort by age, except where they wrap
    /// around, which takes about 30 million draws.
    pub fn next(&mut self, now: Moment) -> Owner {
        let mut step = 1;
        if self.drawn_at.is_none_or(|at| now >= at + DRAW_LASTS) {
            self.drawn_at = Some(now);
            step += (self.random)() >> 24;
        }
        self.last = self.last.wrapping_add(step).max(1);
        Owner(self.last)
    }

    /// Notes a waiter that has ended, though one of its requests may yet put it back in line.
    pub fn remember(&mut self, owner: Owner) {
        if self.past_waiters.len() == REMEMBERED {
            self.past_waiters.pop_front();
        }
        self.past_waiters.push_back(owner);
    }

    /// Only these owners may be released on a notice. Clones of a virtual machine hear each other's
    /// notices, so an unknown owner may be a clone's.
    pub fn is_past_waiter(&self, owner: Owner) -> bool {
        self.past_waiters.contains(&owner)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn copies_that_start_from_one_state_share_no_owner() {
        let (mut original, start) = (Owners::new(), Moment::now());
        original.next(start);
        let [one, other] = [(); 2].map(|()| {
            let mut copy = Owners {
                past_waiters: VecDeque::new(),
                strays: BTreeMap::new(),
                ..original
            };
            let times = (100..1100).map(|micros| start + Duration::from_micros(micros));
            BTreeSet::from_iter(times.map(|now| copy.next(now)))
        });
        assert!(one.len() == 1000 && one.is_disjoint(&other));
    }
}
