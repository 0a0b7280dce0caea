//! Keys that outlive their calls: finished ones, which keep a result, and detached ones, which are
//! kept for a voucher. Either has one keeper, and no holder.

use std::time::Duration;

use super::entry::{Entry, Mark, Micros, Role, later};
use super::line::Operation;
use crate::model::{Bequest, Legacy, ResultText, VoucherId};
use crate::store::{
    Blocked, Claim, ClientId, Hint, Identity, InLine, Leaving, Owner, Place, Reply,
};

impl Entry {
    /// The keeper that a hold leaves if it settles at `now`. The hold was won at `since`.
    pub fn settled(
        client: &Identity,
        claim: &Claim,
        legacy: &Legacy,
        since: Micros,
        now: Micros,
    ) -> Self {
        let ((id, owner), mark, since) = match &legacy.content {
            Bequest::Result(result) => {
                let mark = Mark::Finished(result.clone());
                ((client.client, claim.owner), mark, now)
            }
            Bequest::Voucher(voucher) => (voucher.keeper(), Mark::Detached, since),
        };
        Self {
            client: id,
            owner,
            role: Role::Keeper,
            access: claim.access,
            since,
            expires: later(now, legacy.time),
            written: now,
            hand_over: None,
            mark,
            who: client.who(claim),
        }
    }
}

impl Operation<'_> {
    /// True if the key has the legacy afterwards. If not, nothing has changed.
    pub fn settle(&mut self, claim: &Claim, token: u64, legacy: &Legacy) -> bool {
        let (now, us) = (self.now, self.client.client);
        let Some(first) = self.live_holder() else {
            return false;
        };
        let mut keeper = Entry::settled(self.client, claim, legacy, first.since, now);
        let is_ours = first.is(us, claim.owner) && first.role == Role::Holder { token };
        let is_repeat = first.is(keeper.client, keeper.owner) && first.mark == keeper.mark;
        if !is_ours && !is_repeat {
            return false;
        }
        // A repeat writes too, so that it is not reported before the first copy is durable.
        if is_repeat {
            keeper.since = first.since;
        }
        self.record.prune(now);
        self.record.holders = vec![keeper];
        if let Bequest::Result(_) = legacy.content {
            self.call_to_result(|_| true);
            // Removing them from a row would make the write fail whenever one has just asked again.
            if !self.record.is_row {
                self.record.waiters.clear();
            }
        }
        true
    }

    /// The answer to every acquire of a finished key.
    pub fn replay(&self, line: Option<InLine>) -> Option<Blocked> {
        let (keeper, result) = self.finished()?;
        let place = line.map(|it| it.place).filter(|it| *it != Place::BACK);
        Some(Blocked {
            holder: keeper.describe(),
            place: place.unwrap_or(Place(self.now)),
            expires_in: Some(Duration::from_micros(keeper.expires - self.now)),
            is_far: false,
            result: Some(result.clone()),
        })
    }

    /// True if the key is finished, so that a release lets no one in.
    ///
    /// In a row, a waiter may have joined just as the key finished. Whichever of the two wrote last
    /// follows that with a release that has no owner, which calls the waiter.
    pub fn leaves_finished_key(&mut self, owner: Owner) -> bool {
        let Some(finisher) = self.finished().map(|(keeper, _)| keeper.client) else {
            return false;
        };
        if owner == Owner::NONE {
            let us = self.client.client;
            self.call_to_result(|client| finisher == us || client == us);
        }
        true
    }

    fn call_to_result(&mut self, is_wanted: impl Fn(ClientId) -> bool) {
        let waiters = self.record.waiters.iter().filter(|it| is_wanted(it.client));
        (self.notices).extend(waiters.map(|it| (it.client, Hint::CalledIn(it.owner))));
    }

    /// The entry keeps its description, note included, in case the voucher is returned.
    pub fn resume(&mut self, claim: &Claim, ttl: Duration, voucher: VoucherId) -> Reply {
        let (now, us) = (self.now, self.client.client);
        let is_repeat = self.live_holder().is_some_and(|it| it.is(us, claim.owner));
        let token = match self.token_of(claim.owner) {
            Some(token) if is_repeat => token,
            _ if self.is_kept_for(voucher) => now.max(self.record.last_token + 1),
            _ => return Reply::Lapsed,
        };
        self.record.prune(now);
        self.record.last_token = self.record.last_token.max(token);
        let (entry, mut expires) = (&mut self.record.holders[0], later(now, ttl));
        if is_repeat {
            expires = expires.max(entry.expires);
        } else {
            (entry.client, entry.owner, entry.since) = (us, claim.owner, now);
            (entry.role, entry.mark) = (Role::Holder { token }, Mark::Resumed(entry.expires - now));
        }
        entry.expire_at(expires, now);
        Reply::Granted { token }
    }

    /// True if the owner's hold has become the voucher's keeper again.
    pub fn returns_voucher(&mut self, owner: Owner, leaving: Leaving) -> bool {
        let now = self.now;
        if let Leaving::Returning(voucher) = leaving
            && let Some(entry) = self.holder(owner)
            && let Mark::Resumed(left) = entry.mark
            // After the clock has stepped back, `since` lies in the future.
            && let expires = entry.since.min(now) + left
            && expires > now
        {
            (entry.client, entry.owner) = voucher.keeper();
            (entry.role, entry.mark) = (Role::Keeper, Mark::Detached);
            entry.expire_at(expires, now);
            return true;
        }
        false
    }

    /// Removes the keeper of a voucher that is revoked.
    pub fn revoke(&mut self, leaving: Leaving) -> Option<Entry> {
        matches!(leaving, Leaving::Revoking(voucher) if self.is_kept_for(voucher))
            .then(|| self.record.holders.remove(0))
    }

    fn is_kept_for(&self, voucher: VoucherId) -> bool {
        let (client, owner) = voucher.keeper();
        self.live_holder().is_some_and(|it| it.is(client, owner))
    }

    fn finished(&self) -> Option<(&Entry, &ResultText)> {
        let keeper = self.live_holder()?;
        match &keeper.mark {
            Mark::Finished(result) => Some((keeper, result)),
            _ => None,
        }
    }

    /// The holder or keeper that has the key alone.
    fn live_holder(&self) -> Option<&Entry> {
        match &self.record.holders[..] {
            [only] if only.expires > self.now => Some(only),
            _ => None,
        }
    }
}
