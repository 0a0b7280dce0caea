//! The rules of the line and the modes, as a pure function on the record of one lock.
//!
//! An owner's entry moves between these roles, and is gone once it expires:
//!
//! ```text
//! acquire ──busy──▶ Waiter ──its own request, or a hand-over──▶ Holder ──release──▶ gone
//!    └────────────────────────────free────────────────────────────┘ └──a `Keep`──▶ Keeper
//! ```
//!
//! After every change, waiters enter from the front of the line as far as they fit beside the
//! holders. One that can take a hand-over, and whose process listens, becomes a holder there and
//! then, with its whole lease. Any other is called in, and its room is kept until it asks.
//!
//! A holder may also settle: it becomes a keeper with a result, or one that a voucher can turn into a
//! holder again. `legacy` has those rules.
//!
//! A store that can't run this code, but only a script, is held to it by a differential test.

mod entry;
mod legacy;
mod line;
mod pause;
mod state;

use std::time::Duration;

use self::entry::later;
pub(crate) use self::entry::{Entry, Mark, Micros, Role};
use self::line::Operation;
pub(crate) use self::line::{Listens, Notices};
pub(crate) use self::state::{Neighbours, Record};
use super::{Claim, Forced, Hint, Identity, InLine, Keep, Leaving, Op, Owner, Place, Reply};
use crate::model::timing::WAITER_LIFE;

impl Record {
    /// Runs one operation at the store's time `now`.
    pub fn apply(
        &mut self,
        client: &Identity,
        key: &str,
        op: &Op,
        now: Micros,
        listens: Listens<'_>,
    ) -> (Reply, Notices) {
        let mut operation = Operation {
            record: self,
            client,
            now,
            listens,
            notices: Vec::new(),
        };
        let reply = match op {
            Op::Acquire {
                claim, ttl, line, ..
            } => operation.acquire(claim, *ttl, *line),
            Op::Resume {
                claim,
                ttl,
                voucher,
            } => operation.resume(claim, *ttl, *voucher),
            Op::Settle {
                claim,
                token,
                legacy,
            } => Reply::Settled(operation.settle(claim, *token, legacy)),
            Op::Renew { claim, ttl, token } => {
                Reply::Renewed(operation.extend(claim, *ttl, Some(*token)).is_some())
            }
            Op::Release { owner, leaving } => operation.release(*owner, *leaving),
            Op::Inspect => Reply::Inspected(operation.record.inspect(key, now)),
            Op::ForceRelease => Reply::Forced(operation.force_release()),
        };
        let notices = operation.notices;
        if self.is_empty() {
            self.streak_began = None;
        }
        (reply, notices)
    }
}

/// The operations.
impl Operation<'_> {
    fn acquire(&mut self, claim: &Claim, ttl: Duration, line: Option<InLine>) -> Reply {
        if let Some(finished) = self.replay(line) {
            return Reply::Blocked(finished);
        }
        // The owner may hold already: the request came twice, or it has not heard of its hand-over.
        if let Some(token) = self.extend(claim, ttl, None) {
            return Reply::Granted { token };
        }
        let someone_died = self.record.prune(self.now);
        if self.holder(claim.owner).is_some() {
            return Reply::Blocked(self.blocked(Place(self.now)));
        }
        if let Some(permits) = self.other_permits(claim.access) {
            return Reply::PermitsDiffer(permits);
        }

        let only_visits = line.is_none() && self.waiter(claim.owner).is_none();
        let place = self.join(claim, line);
        let called = self.admit(claim.owner, Some(ttl));
        let token = self.token_of(claim.owner);
        match token {
            _ if someone_died => self.call_in(0..called),
            Some(_) => self.call_in_next(called),
            None => {}
        }
        if let Some(token) = token {
            return Reply::Granted { token };
        }
        let blocked = self.blocked(place);
        if only_visits {
            self.leave_line(claim.owner);
        }
        Reply::Blocked(blocked)
    }

    /// Makes the owner's hold last at least `ttl` more, if it has `token`. Gives the hold's token.
    fn extend(&mut self, claim: &Claim, ttl: Duration, token: Option<u64>) -> Option<u64> {
        let (now, client) = (self.now, self.client);
        let held = self.token_of(claim.owner)?;
        let holder = self.holder(claim.owner)?;
        if holder.expires <= now || token.is_some_and(|token| token != held) {
            return None;
        }
        holder.follow_clock(now);
        holder.expire_at(holder.expires.max(later(now, ttl)), now);
        holder.who = client.who(claim);
        Some(held)
    }

    fn release(&mut self, owner: Owner, leaving: Leaving) -> Reply {
        let now = self.now;
        self.record.prune(now);
        let was_waiting = self.waiter(owner).is_some();
        self.leave_line(owner);
        let ended = |found| Reply::Released { found, pause: None };
        if self.leaves_finished_key(owner) {
            return ended(was_waiting);
        }
        if self.returns_voucher(owner, leaving) {
            return ended(true);
        }
        let revoked = self.revoke(leaving);
        let found = was_waiting || revoked.is_some() || self.holder(owner).is_some();
        let leaver = revoked.or_else(|| self.end_hold(owner, leaving.keep()));
        let pause = leaver.as_ref().and_then(|leaver| self.break_streak(leaver));
        let called = self.admit(Owner::NONE, None);
        self.call_in(0..called);
        // Waiters expect the key to stay taken for the lease. A short keep ends before their next
        // heartbeat, so the first of them is told when.
        if leaver.is_some()
            && let Some(kept_until) = self.holder(owner).map(|keeper| keeper.expires)
            && let Some(first) = self.record.waiters.first()
            && kept_until < later(now, WAITER_LIFE).max(first.expires)
        {
            let pause = Duration::from_millis((kept_until - now).div_ceil(1000) + 1);
            self.notices.push((first.client, Hint::Retry(pause)));
        }
        Reply::Released { found, pause }
    }

    /// Removes the owner's hold, or makes it a keeper. Gives the entry as it was.
    fn end_hold(&mut self, owner: Owner, keep: Keep) -> Option<Entry> {
        let (now, client) = (self.now, self.client.client);
        self.token_of(owner)?;
        let holder = self.holder(owner)?;
        let leaver = holder.clone();
        // After the clock has stepped back, `since` lies in the future.
        let lingers_until = later(now, keep.linger);
        let mut kept_until = later(holder.since.min(now), keep.min_hold).max(lingers_until);
        if keep.rest_of_lease {
            kept_until = kept_until.max(holder.expires);
        }
        if kept_until > now {
            holder.role = Role::Keeper;
            holder.mark = match kept_until == lingers_until {
                true => Mark::Lingers,
                false => Mark::None,
            };
            holder.expire_at(kept_until, now);
        } else {
            self.record.holders.retain(|other| !other.is(client, owner));
        }
        Some(leaver)
    }

    fn force_release(&mut self) -> Forced {
        let now = self.now;
        if self.record.holders.iter().all(|held| held.expires <= now) {
            return Forced::NotHeld;
        }
        self.record.prune(now);
        let holders = self.record.holders.drain(..);
        let holders = holders.filter(|holder| !matches!(holder.mark, Mark::Finished(_)));
        self.notices
            .extend(holders.map(|holder| (holder.client, Hint::Check)));
        let called = self.admit(Owner::NONE, None);
        self.call_in(0..called);
        Forced::Freed
    }
}
