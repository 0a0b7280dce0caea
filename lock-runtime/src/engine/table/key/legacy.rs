//! What becomes of a key that outlives its call: results, and vouchers on their way out and back.

use std::sync::Arc;
use std::time::Duration;

use super::KeyState;
use crate::engine::table::Step;
use crate::engine::table::grant::Grant;
use crate::engine::table::release::Release;
use crate::engine::table::resumption::{Ended, Resumption};
use crate::engine::table::settlement::{Settled, Settlement};
use crate::engine::table::ticket::{Failure, Ticket};
use crate::model::{Bequest, Holder, Moment, ResultText, Standing, VoucherId};
use crate::store::{Leaving, Owner};

impl KeyState {
    /// Gives the result to every queued caller that would take one.
    pub(super) fn replay(&mut self, holder: &Holder, result: &ResultText, step: &mut Step<'_>) {
        for ticket in self.queue.take_all(|ticket| ticket.terms.remembers) {
            step.turn_away(ticket, Failure::Finished(holder.clone(), result.clone()));
        }
    }

    /// Follows up on a grant whose settlement has an outcome.
    pub(super) fn end_settled(
        &mut self,
        grant: &Grant,
        settlement: &Settlement,
        step: &mut Step<'_>,
    ) {
        let (owner, legacy) = (grant.claim.owner, &settlement.legacy);
        let release = Release::of_unused(owner, grant.first_ttl.max(legacy.time), step.now);
        match (settlement.outcome, &legacy.content) {
            (Some(Settled::Stored), content) => {
                if let Bequest::Result(result) = content {
                    let finished_at = grant.token + (step.now - grant.won).as_micros() as u64;
                    let identity = &step.common.identity;
                    let holder = identity.holder(&grant.claim, finished_at, Standing::Finished);
                    self.replay(&holder, result, step);
                }
                if step.common.owners.strays.contains_key(&owner) {
                    self.release(release, step);
                }
            }
            (_, Bequest::Voucher(voucher)) => {
                self.release(release.leaving(Leaving::Revoking(*voucher)), step);
            }
            (Some(Settled::Refused), _) => self.release(release, step),
            // A release would let the work be done again sooner, and keep a late copy from landing.
            _ => drop(step.common.owners.strays.remove(&owner)),
        }
    }

    /// The caller that detached for `time` has left without its voucher, so the key must be freed.
    pub fn revoke(&mut self, voucher: VoucherId, time: Duration, step: &mut Step<'_>) {
        let is_detaching = |grant: &&Grant| {
            let content = grant.settlement.as_ref().map(|it| &it.legacy.content);
            matches!(content, Some(Bequest::Voucher(its)) if *its == voucher)
        };
        let detaching = self.grants.items().find(is_detaching);
        match detaching.map(|grant| grant.claim.owner) {
            Some(owner) => self.update_settlement(owner, step, |it, step| it.give_up(step)),
            None => {
                let release = Release::of_unused(step.new_owner(), time, step.now);
                self.release(release.leaving(Leaving::Revoking(voucher)), step);
            }
        }
    }

    pub(super) fn update_settlement(
        &mut self,
        owner: Owner,
        step: &mut Step<'_>,
        event: impl FnOnce(&mut Settlement, &mut Step<'_>),
    ) {
        self.update_grant(owner, step, |grant, step| {
            if let Some(settlement) = &mut grant.settlement {
                event(settlement, step);
            }
        });
    }

    /// Leaves alone the grants that are not settling, which are nearly all.
    pub(super) fn update_settlements(
        &mut self,
        step: &mut Step<'_>,
        event: impl Fn(&mut Settlement, Moment),
    ) {
        let settling = self.grants.items().filter(|it| it.settlement.is_some());
        for owner in Vec::from_iter(settling.map(|grant| grant.claim.owner)) {
            self.update_settlement(owner, step, |it, step| event(it, step.now));
        }
    }

    pub(super) fn arrive_with(&mut self, voucher: VoucherId, ticket: Arc<Ticket>) {
        if let Some(known) = self.resumption(voucher) {
            return known.callers.push(ticket);
        }
        let mut new = Resumption::new(voucher);
        new.callers.push(ticket);
        self.resumptions.push(new);
    }

    pub(super) fn resumption(&mut self, voucher: VoucherId) -> Option<&mut Resumption> {
        self.resumptions.iter_mut().find(|it| it.voucher == voucher)
    }

    /// A resume of ours that timed out may have run since its voucher was returned, and so be why
    /// the voucher looks lapsed. It is then returned again, and asked for once more.
    pub(super) fn check_lapse(&mut self, voucher: VoucherId, step: &mut Step<'_>) {
        let returns = self.releases.items().filter(|it| it.returns(voucher));
        let strays = &step.common.owners.strays;
        let suspects = Vec::from_iter(
            returns
                .map(|it| it.owner)
                .filter(|it| strays.contains_key(it)),
        );
        if !suspects.is_empty()
            && self
                .resumption(voucher)
                .is_some_and(Resumption::doubt_lapse)
        {
            for owner in suspects {
                self.repeat_release(owner, step);
            }
        }
    }

    pub(super) fn try_ended(&mut self, ended: Option<Ended>, step: &mut Step<'_>) {
        match ended {
            Some(Ended::Won(grant)) => self.add_grant(*grant, step),
            Some(Ended::Unused(release)) => self.release(*release, step),
            None => {}
        }
    }

    /// Does what is due for those who resume, and says when to look again.
    pub(super) fn advance_resumptions(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        let (mut resumptions, mut earliest) = (std::mem::take(&mut self.resumptions), None);
        resumptions.retain_mut(|resumption| {
            let ended = resumption.give_up_overdue(step);
            self.try_ended(ended, step);
            let is_returning =
                (self.releases.items()).any(|it| it.is_returning(resumption.voucher));
            let due = resumption.advance(is_returning, step);
            earliest = earliest.into_iter().chain(due).min();
            due.is_some()
        });
        self.resumptions = resumptions;
        earliest
    }
}
