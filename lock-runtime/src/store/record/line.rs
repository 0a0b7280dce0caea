//! Joining the line, and entering from it.

use std::ops::Range;
use std::time::Duration;

use super::entry::{Entry, Mark, Micros, Role, later};
use super::state::Record;
use crate::model::timing::{
    CALL_WINDOW, FAR_BACK, FAR_BACK_IN_A_ROW, FAR_WAITER_LIFE, WAITER_LIFE,
};
use crate::model::{Access, Holder};
use crate::store::{Blocked, Claim, ClientId, HandOver, Hint, Identity, InLine, Owner, Place};

/// The notices that an operation calls for. Send them only once its change is stored.
pub(crate) type Notices = Vec<(ClientId, Hint)>;

/// Whether the store can tell that a client would hear a notice now.
pub(crate) type Listens<'a> = &'a dyn Fn(ClientId) -> bool;

/// One operation of one client on a record. Owners in its methods are that client's.
pub(super) struct Operation<'a> {
    pub record: &'a mut Record,
    pub client: &'a Identity,
    pub now: Micros,
    pub listens: Listens<'a>,
    pub notices: Notices,
}

impl Operation<'_> {
    /// The owner's entry as a holder or a keeper.
    pub fn holder(&mut self, owner: Owner) -> Option<&mut Entry> {
        let mut holders = self.record.holders.iter_mut();
        holders.find(|holder| holder.is(self.client.client, owner))
    }

    pub fn token_of(&mut self, owner: Owner) -> Option<u64> {
        match self.holder(owner)?.role {
            Role::Holder { token } => Some(token),
            Role::Waiter | Role::Keeper => None,
        }
    }

    /// The owner's position in line.
    pub fn waiter(&self, owner: Owner) -> Option<usize> {
        let mut waiters = self.record.waiters.iter();
        waiters.position(|waiter| waiter.is(self.client.client, owner))
    }

    /// The number of permits in use, if `access` names a different one.
    pub fn other_permits(&self, access: Access) -> Option<u32> {
        let mut entries = self.record.entries();
        entries.find_map(|entry| match (entry.access, access) {
            (Access::Permit(theirs), Access::Permit(ours)) if theirs != ours => Some(theirs),
            _ => None,
        })
    }

    /// Takes a place in line, or keeps the one that the owner has. Without `line`, an entry that
    /// is there gets no longer life.
    pub fn join(&mut self, claim: &Claim, line: Option<InLine>) -> Place {
        let known = self.waiter(claim.owner);
        let waiters = &mut self.record.waiters;
        let since = match (known, line.map_or(Place::BACK, |line| line.place)) {
            (Some(position), _) if line.is_none() => return Place(waiters[position].since),
            (Some(position), _) => waiters[position].since,
            // After the clock has stepped back, the time alone would put a newcomer first.
            (None, Place::BACK) => self
                .now
                .max(waiters.last().map_or(0, |last| last.since + 1)),
            (None, Place(since)) => since,
        };
        let life = match line {
            Some(line) if line.is_far => FAR_WAITER_LIFE,
            _ => WAITER_LIFE,
        };
        let waiter = Entry {
            client: self.client.client,
            owner: claim.owner,
            role: Role::Waiter,
            access: claim.access,
            since,
            expires: later(self.now, life),
            written: self.now,
            hand_over: line.and_then(|line| line.hand_over),
            mark: Mark::None,
            who: self.client.who(claim),
        };
        match known {
            Some(position) => waiters[position] = waiter,
            None => waiters.insert(waiters.partition_point(|w| w.since <= since), waiter),
        }
        Place(since)
    }

    pub fn leave_line(&mut self, owner: Owner) {
        if let Some(position) = self.waiter(owner) {
            self.record.waiters.remove(position);
        }
    }

    /// Lets the front of the line in, as far as it fits. With a `ttl`, `asker` gets that lease,
    /// and no notice. Returns how many fit but must ask for themselves: they are now the first in
    /// line.
    pub fn admit(&mut self, asker: Owner, ttl: Option<Duration>) -> usize {
        let (record, now) = (&mut *self.record, self.now);
        // Those who enter together share the key, so their tokens need no order.
        let token = now.max(record.last_token + 1);
        let mut called = 0;
        while called < CALL_WINDOW
            && let Some(next) = record.waiters.get(called)
        {
            let inside = record.holders.first().unwrap_or(&record.waiters[0]).access;
            if next.access != inside || record.holders.len() + called >= inside.capacity() {
                break;
            }
            let is_asker = next.is(self.client.client, asker);
            let ttl = ttl.filter(|_| is_asker);
            // A whole lease is too much to give to a process that has died.
            let handed = (next.hand_over).filter(|_| ttl.is_none() && (self.listens)(next.client));
            let Some(ttl) = ttl.or(handed.map(|handed| handed.lease)) else {
                called += 1;
                continue;
            };

            let mut holder = record.waiters.remove(called);
            record.last_token = token;
            (holder.role, holder.since) = (Role::Holder { token }, now);
            holder.expire_at(later(now, ttl), now);
            holder.hand_over = None;
            if let Some(HandOver { request, .. }) = handed {
                let owner = holder.owner;
                let granted = Hint::Granted {
                    owner,
                    request,
                    token,
                };
                self.notices.push((holder.client, granted));
            }
            record.holders.push(holder);
        }
        called
    }

    /// Tells the waiters at these positions to ask. One that joined far back may have died, and must
    /// not keep the others out for the whole of its long life.
    pub fn call_in(&mut self, positions: Range<usize>) {
        let latest = later(self.now, WAITER_LIFE);
        for waiter in &mut self.record.waiters[positions] {
            if waiter.expires > latest {
                waiter.expire_at(latest, self.now);
            }
            (self.notices).push((waiter.client, Hint::CalledIn(waiter.owner)));
        }
    }

    /// At most `CALL_WINDOW` are called in at once. When one of them enters, this calls one more.
    pub fn call_in_next(&mut self, called: usize) {
        if called == CALL_WINDOW {
            self.call_in(called - 1..called);
        }
    }

    pub fn blocked(&self, place: Place) -> Blocked {
        let record = &*self.record;
        let obstacles = record.entries().take(record.holders.len().max(1));
        let soonest = obstacles.map(|entry| entry.expires).min();
        let first = record.entries().next();
        let far_back = if record.is_row {
            FAR_BACK_IN_A_ROW
        } else {
            FAR_BACK
        };
        let is_far = (record.waiters.get(far_back)).is_some_and(|far| far.since <= place.0);
        // The first in line always expires soon. Those near it are enough to notice that.
        let soonest = soonest.filter(|_| !is_far || !record.holders.is_empty());
        Blocked {
            holder: first.map_or_else(Holder::unknown, Entry::describe),
            place,
            expires_in: soonest.map(|expires| Duration::from_micros(expires - self.now)),
            is_far,
            result: None,
        }
    }
}
