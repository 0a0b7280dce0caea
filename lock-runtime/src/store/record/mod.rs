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
//! A store that can't run this code, but only a script, is held to it by a differential test.

mod entry;
mod line;
mod pause;

use std::time::Duration;

pub(crate) use self::entry::{Entry, Micros, Role, Who, later};
use self::line::Change;
pub(crate) use self::pause::Neighbours;
use super::{
    Claim, ClientId, Forced, Hint, Identity, InLine, Keep, Next, Op, Owner, Place, Reply, Successor,
};
use crate::model::LockInfo;
use crate::model::timing::WAITER_LIFE;

/// The notices that an operation calls for. Send them only once its change is stored.
pub(crate) type Notices = Vec<(ClientId, Hint)>;

/// Whether the store can tell that a client would hear a notice now.
pub(crate) type Listens<'a> = &'a dyn Fn(ClientId) -> bool;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// Holders and keepers, oldest first.
    pub holders: Vec<Entry>,
    /// In order of place.
    pub waiters: Vec<Entry>,
    /// Each new token is greater than this, even if the clock stands still.
    pub last_token: u64,
    pub neighbours: Neighbours,
    /// When the present run of hand-overs began. Only a store with neighbours needs it.
    pub chain_began: Option<Micros>,
}

impl Record {
    /// Runs one operation at the store's time `now`. An inspection's key is left empty.
    pub fn apply(
        &mut self,
        client: &Identity,
        op: &Op,
        now: Micros,
        listens: Listens<'_>,
    ) -> (Reply, Notices) {
        let mut change = Change {
            record: self,
            client,
            now,
            listens,
            notices: Vec::new(),
        };
        let reply = match op {
            Op::Acquire { claim, ttl, line } => change.acquire(claim, *ttl, *line),
            Op::Renew { claim, ttl, token } => {
                Reply::Renewed(change.extend(claim, *ttl, Some(*token)).is_some())
            }
            Op::Release {
                owner,
                keep,
                successor,
                ..
            } => change.release(*owner, *keep, successor.as_deref()),
            Op::Inspect => Reply::Inspected(change.record.inspect(now)),
            Op::ForceRelease => Reply::Forced(change.force_release()),
        };
        let notices = change.notices;
        if self.is_empty() {
            self.chain_began = None;
        }
        (reply, notices)
    }

    /// An empty record is a free lock, and needn't be stored.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.waiters.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.holders.iter().chain(&self.waiters)
    }

    /// When its last entry expires.
    pub fn expires(&self) -> Option<Micros> {
        self.entries().map(|entry| entry.expires).max()
    }

    /// Removes the entries whose time is up. True if there were any.
    fn prune(&mut self, now: Micros) -> bool {
        let before = self.entries().count();
        for entries in [&mut self.holders, &mut self.waiters] {
            entries.retain_mut(|entry| {
                entry.follow_clock(now);
                entry.expires > now
            });
        }
        self.entries().count() < before
    }

    fn inspect(&self, now: Micros) -> Option<LockInfo> {
        let mut live = self.clone();
        live.prune(now);
        let last_holder = live.holders.iter().map(|holder| holder.expires).max();
        let expires = last_holder.or(live.expires())?;
        Some(LockInfo {
            key: String::new(),
            holders: live.holders.iter().map(Entry::describe).collect(),
            waiters: live.waiters.iter().map(Entry::describe).collect(),
            ttl: Some(Duration::from_micros(expires - now)),
        })
    }
}

/// The operations.
impl Change<'_> {
    fn acquire(&mut self, claim: &Claim, ttl: Duration, line: Option<InLine>) -> Reply {
        // The request was sent twice, or the owner has not heard of its hand-over.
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
            _ if someone_died => self.call_in(0..called, None),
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
        holder.who = Who::new(client, claim);
        Some(held)
    }

    fn release(&mut self, owner: Owner, keep: Keep, next: Option<&Successor>) -> Reply {
        let now = self.now;
        self.record.prune(now);
        let found = self.holder(owner).is_some() || self.waiter(owner).is_some();
        self.leave_line(owner);
        let leaver = self.end_hold(owner, keep);

        let next = next.filter(|next| {
            let owner = next.claim.owner;
            let is_known = self.holder(owner).is_some() || self.waiter(owner).is_some();
            !is_known && self.other_permits(next.claim.access).is_none()
        });
        let joined = next.map(|next| (next.claim.owner, self.join(&next.claim, Some(next.line))));
        let successor = joined.map(|(owner, _)| owner);
        if let Some(leaver) = &leaver
            && let Some(pause) = self.break_chain(leaver, successor)
        {
            let next = Next::Pause(pause);
            return Reply::Released { found, next };
        }

        let called = self.admit(successor.unwrap_or(owner), next.and_then(|next| next.ttl));
        self.call_in(0..called, successor);
        // Waiters have seen the lease, and a short keep ends before they ask again.
        if leaver.is_some()
            && let Some(kept_until) = self.holder(owner).map(|keeper| keeper.expires)
            && kept_until < later(now, WAITER_LIFE)
            && let Some(first) = self.record.waiters.first()
        {
            let pause = Duration::from_millis((kept_until - now).div_ceil(1000) + 1);
            self.notices.push((first.client, Hint::Retry(pause)));
        }
        let next = joined.map_or(Next::Ask, |(successor, place)| {
            match (self.token_of(successor), self.waiter(successor)) {
                (Some(token), _) => Next::Granted { token },
                (None, Some(position)) if position >= called => Next::Wait(self.blocked(place)),
                (None, _) => Next::Ask,
            }
        });
        Reply::Released { found, next }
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
            (holder.role, holder.lingers) = (Role::Keeper, kept_until == lingers_until);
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
        self.notices
            .extend(holders.map(|holder| (holder.client, Hint::Check)));
        let called = self.admit(Owner::NONE, None);
        self.call_in(0..called, None);
        Forced::Freed
    }
}
