//! One owner's part in a lock.

use std::time::Duration;

use crate::model::timing::CLOCK_SLACK;
use crate::model::{Access, Holder, Process, ResultText, Standing, Who};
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
    pub mark: Mark,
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

/// Why a keeper keeps its key, or how a holder came by it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Mark {
    None,
    /// Its body was cut short.
    Lingers,
    Finished(ResultText),
    /// Its ids are those of a voucher.
    Detached,
    /// It holds by a voucher, which had this long left at `since`.
    Resumed(Micros),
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
    /// A result stays for longer instead, as reading one must write nothing.
    pub(super) fn follow_clock(&mut self, now: Micros) {
        if self.written > later(now, CLOCK_SLACK) && !matches!(self.mark, Mark::Finished(_)) {
            self.expire_at(now + self.expires.saturating_sub(self.written), now);
        }
    }

    pub fn describe(&self) -> Holder {
        Holder::ours(Process {
            who: self.who.clone(),
            access: self.access,
            since: self.since,
            standing: match (self.role, &self.mark) {
                (Role::Waiter | Role::Holder { .. }, _) => Standing::Active,
                (Role::Keeper, Mark::Lingers) => Standing::Lingering,
                (Role::Keeper, Mark::Finished(_)) => Standing::Finished,
                (Role::Keeper, Mark::Detached) => Standing::Detached,
                (Role::Keeper, Mark::None | Mark::Resumed(_)) => Standing::Kept,
            },
        })
    }
}
