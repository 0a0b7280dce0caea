//! One owner's part in a lock.

use std::time::Duration;

use crate::model::timing::CLOCK_SLACK;
use crate::model::{Access, Holder, Process, Standing, Who};
use crate::store::{ClientId, HandOver, Owner};

/// The store's time: microseconds since 1970.
pub(crate) type Micros = u64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub client: ClientId,
    pub owner: Owner,
    pub role: Role,
    pub access: Access,
    /// When a holder won, or a waiter's place in line.
    pub since: Micros,
    pub expires: Micros,
    /// The store's time when `expires` was set, which shows whether its clock has stepped back.
    pub written: Micros,
    /// Only a waiter has one, from its latest request.
    pub hand_over: Option<HandOver>,
    /// It is a keeper because its body was cut short.
    pub lingers: bool,
    pub who: Who,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Waiter,
    Holder {
        token: u64,
    },
    /// It has released, but the key stays taken for a while.
    Keeper,
}

pub(crate) fn later(time: Micros, span: Duration) -> Micros {
    time + span.as_nanos().div_ceil(1000) as u64
}

impl Entry {
    pub(super) fn is(&self, client: ClientId, owner: Owner) -> bool {
        self.owner == owner && self.client == client
    }

    pub(super) fn expire_at(&mut self, expires: Micros, now: Micros) {
        (self.expires, self.written) = (expires, now);
    }

    /// After the clock has stepped back, gives the entry no more life than its last write did.
    pub(super) fn follow_clock(&mut self, now: Micros) {
        if self.written > later(now, CLOCK_SLACK) {
            self.expire_at(now + self.expires.saturating_sub(self.written), now);
        }
    }

    pub fn describe(&self) -> Holder {
        Holder::ours(Process {
            who: self.who.clone(),
            access: self.access,
            since: self.since,
            standing: match self.role {
                Role::Keeper if self.lingers => Standing::Lingering,
                Role::Keeper => Standing::Kept,
                Role::Waiter | Role::Holder { .. } => Standing::Active,
            },
        })
    }
}
