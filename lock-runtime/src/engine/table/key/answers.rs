//! How a key's state takes in the store's answers and notices.

use std::time::Duration;

use super::KeyState;
use crate::engine::table::grant::Grant;
use crate::engine::table::lease::Lease;
use crate::engine::table::release::Release;
use crate::engine::table::settlement::Settlement;
use crate::engine::table::ticket::Failure;
use crate::engine::table::waiter::Waiter;
use crate::engine::table::{Step, Trouble};
use crate::error::LossReason;
use crate::model::timing::{HANDED_LEASE, HEARTBEAT};
use crate::model::{Access, Moment, Terms};
use crate::store::{
    Claim, Hint, InLine, Leaving, Op, Owner, Place, Reply, Request, RequestNumber, StoreError,
};

type Outcome = Result<Reply, StoreError>;

impl KeyState {
    pub fn take_hint(&mut self, hint: Hint, step: &mut Step<'_>) {
        match hint {
            Hint::Granted {
                owner,
                request,
                token,
            } => self.handed_over(owner, request, token, step),
            Hint::CalledIn(owner) => {
                if let Some(waiter) = self.waiter_of(owner) {
                    waiter.called_in(step.now);
                }
            }
            Hint::Retry(pause) => {
                if let Some(waiter) = &mut self.waiter {
                    waiter.ask_by(step.now + pause);
                }
            }
            Hint::Undone(owner) => {
                self.give_back(Release::of_unused(owner, HANDED_LEASE[1], step.now), step)
            }
            Hint::Check => {
                self.doubted_at = Some(step.now);
                self.update_grants(step, |grant, step| grant.lease.doubt(step.now));
            }
        }
    }

    /// Offers the store again what it has held back.
    pub fn answering(&mut self, step: &mut Step<'_>) {
        self.waiter.iter_mut().for_each(|it| it.held_until = None);
        self.update_releases(step, |release| release.held_until = None);
        self.update_settlements(step, |it, _| it.held_until = None);
    }

    pub fn reconnected(&mut self, step: &mut Step<'_>) {
        self.update_releases(step, Release::reconnected);
        self.hurry_releases(usize::MAX, step);
        self.update_settlements(step, Settlement::reconnected);
        self.take_hint(Hint::Check, step);
        self.take_hint(Hint::Retry(Duration::ZERO), step);
    }

    pub fn take_answer(&mut self, request: &Request, outcome: Outcome, step: &mut Step<'_>) {
        let sent = request.sent;
        if let Op::Acquire { claim, .. } | Op::Resume { claim, .. } = &request.op {
            self.asks
                .note_answer(claim.owner, sent + step.common.request_timeout);
            if let Some(fault) = outcome.as_ref().err().filter(|it| it.may_run_yet()) {
                let strays = step.common.owners.strays.entry(claim.owner).or_default();
                strays.push((sent, fault.clone()));
            }
        }
        match &request.op {
            Op::Acquire {
                claim, ttl, line, ..
            } => {
                let owner = claim.owner;
                if self.waiter_of(owner).is_some() {
                    self.waiter_answered(sent, *line, outcome, step);
                } else if let Some(terms) = self.spares.as_mut().and_then(|s| s.remove(owner)) {
                    self.spare_answered(claim, &terms, sent, &outcome, step);
                } else {
                    let release = Release::of_unused(owner, *ttl, step.now);
                    self.late_answer(release, sent, line.is_some(), &outcome, step);
                }
            }
            Op::Resume {
                claim,
                ttl,
                voucher,
            } => {
                if (self.resumption(*voucher)).is_some_and(|it| it.awaits(claim.owner)) {
                    if let Ok(Reply::Lapsed) = outcome {
                        self.check_lapse(*voucher, step);
                    }
                    let resumption = self.resumption(*voucher);
                    let ended = resumption.and_then(|it| it.answered(sent, outcome, step));
                    self.try_ended(ended, step);
                } else {
                    let release = Release::of_unused(claim.owner, *ttl, step.now);
                    let release = release.leaving(Leaving::Returning(*voucher));
                    self.late_answer(release, sent, false, &outcome, step);
                }
            }
            Op::Settle { claim, .. } => {
                let grant = self.grants.get(claim.owner);
                let loss = grant.and_then(|it| it.lease.end.loss(step.now));
                self.update_settlement(claim.owner, step, |it, step| match outcome {
                    Ok(Reply::Settled(is_stored)) => it.answered(is_stored, loss, step),
                    Ok(_) => {}
                    Err(fault) => it.failed(fault, step),
                });
            }
            Op::Renew { claim, .. } => {
                self.update_grant(claim.owner, step, |grant, step| match outcome {
                    Ok(Reply::Renewed(true)) => grant.renewed(sent, step),
                    // Its settlement may have run first. The answer to that will tell.
                    Ok(_) if grant.settlement.is_some() => {}
                    // The lease had run out, as on a starved runtime. That stays the reason of the loss.
                    Ok(_) if grant.lease.end.loss(step.now).is_some() => {}
                    Ok(_) => grant.lease.end.lose(LossReason::Removed),
                    Err(fault) => grant.renewal_failed(fault, step),
                });
            }
            Op::Release { owner, .. } => self.release_answered(*owner, sent, outcome, step),
            Op::Inspect => {
                if let Some(watch) = &mut self.watch {
                    watch.answered(sent, outcome, step);
                }
            }
            Op::ForceRelease => {}
        }
    }

    fn waiter_answered(
        &mut self,
        sent: Moment,
        line: Option<InLine>,
        outcome: Outcome,
        step: &mut Step<'_>,
    ) {
        self.note_for_spares(matches!(outcome, Ok(Reply::Granted { .. })));
        let Some(waiter) = &mut self.waiter else {
            return;
        };
        let access = waiter.terms.access;
        match outcome {
            Ok(Reply::Granted { token }) => self.granted(token, sent, step),
            Ok(Reply::Blocked(blocked)) => {
                if blocked.holder.is_lingering() {
                    self.queue.met_linger(step.now);
                }
                let finished = (blocked.result.clone()).map(|it| (blocked.holder.clone(), it));
                waiter.blocked(blocked, sent, line, step);
                if let Some((holder, result)) = finished {
                    self.replay(&holder, &result, step);
                }
                if self.released_at > Some(sent) {
                    self.ask_again_if_refused_by_itself(step);
                }
            }
            Ok(Reply::PermitsDiffer(permits)) => {
                waiter.ask_again(step.now);
                let failure = Failure::PermitsDiffer(permits);
                self.fail_front(&failure, |ticket| ticket.terms.access == access, step);
            }
            // A reply of another kind is no answer, so the request is sent again.
            Ok(_) => {}
            Err(fault) if fault.is_transient() => {
                if waiter.last_fault().is_none() && self.queue.has_time_to_wait(step.now) {
                    step.report(Trouble::AcquireFailed(fault.clone()));
                }
                waiter.failed(fault, sent, step);
            }
            Err(fault) => {
                waiter.failed(fault.clone(), sent, step);
                self.fail_front(&Failure::Unavailable(fault), |_| true, step);
            }
        }
    }

    /// The waiter's request of `sent` won the lock.
    fn granted(&mut self, token: u64, sent: Moment, step: &mut Step<'_>) {
        let Some(waiter) = &mut self.waiter else {
            return;
        };
        let lease = Lease::won(&waiter.terms, sent, step.now, step.common.epoch);
        match lease.end.loss(step.now) {
            None => self.waiter_won(token, lease, step),
            Some(_) => waiter.outlasted(step),
        }
    }

    /// A release has made the owner a holder, with the lease that its `request` had named.
    fn handed_over(
        &mut self,
        owner: Owner,
        request: RequestNumber,
        token: u64,
        step: &mut Step<'_>,
    ) {
        let doubted_at = self.doubted_at;
        if let Some(waiter) = self.waiter_of(owner) {
            match waiter.handed_since(request, step.now) {
                Some(sent) if doubted_at.is_none_or(|doubt| doubt < sent) => {
                    self.granted(token, sent, step);
                }
                // The notice can't be trusted, so ask. If we do hold the lock, the answer says so.
                _ => waiter.called_in(step.now),
            }
        } else if self.grants.get(owner).is_none() && step.common.owners.is_past_waiter(owner) {
            self.give_back(Release::of_unused(owner, HANDED_LEASE[1], step.now), step);
        }
    }

    fn waiter_won(&mut self, token: u64, lease: Lease, step: &mut Step<'_>) {
        if let Some(mut waiter) = self.waiter.take() {
            if !waiter.is_fresh() {
                step.common.owners.remember(waiter.claim.owner);
            }
            waiter.end(step);
            let grant = Grant::new(waiter.claim, &waiter.terms, token, lease, step.now);
            self.seat_callers(grant, &waiter.terms, waiter.place, step);
        }
    }

    /// Offers a new grant to the head of the queue, or gives it back and rejoins at `place`.
    /// True if a caller wanted it.
    fn seat_callers(
        &mut self,
        mut grant: Grant,
        terms: &Terms,
        place: Place,
        step: &mut Step<'_>,
    ) -> bool {
        let owner = grant.claim.owner;
        if let Some(first) = self.queue.pop_with(terms) {
            grant.offer(first, step);
            while terms.access == Access::Read
                && let Some(reader) = self.queue.pop_if(|next| next.terms == *terms)
            {
                grant.offer(reader, step);
            }
        }
        if grant.is_vacant() {
            self.replace_owner(owner, terms, place, step);
            // Our unused grant blocks the new waiter's first request, so it asks again at once.
            self.waiter.iter_mut().for_each(|it| it.called_in(step.now));
            return false;
        }
        self.add_grant(grant, step);
        true
    }

    fn spare_answered(
        &mut self,
        claim: &Claim,
        terms: &Terms,
        sent: Moment,
        outcome: &Outcome,
        step: &mut Step<'_>,
    ) {
        let lease = Lease::won(terms, sent, step.now, step.common.epoch);
        let is_used = match outcome {
            Ok(Reply::Granted { token }) if lease.end.loss(step.now).is_none() => {
                let grant = Grant::new(claim.clone(), terms, *token, lease, step.now);
                self.seat_callers(grant, terms, Place::BACK, step)
            }
            // A spare that failed tells no caller. The waiter's own request does that.
            _ => {
                let release = Release::of_waiter(claim.owner, terms, step.now);
                self.late_answer(release, sent, false, outcome, step);
                false
            }
        };
        self.note_for_spares(is_used);
    }

    fn note_for_spares(&mut self, got_a_permit: bool) {
        if let Some(spares) = &mut self.spares {
            spares.note_outcome(got_a_permit);
        }
    }

    /// The answer to an acquire that was sent twice, or that we had given up on. `release` undoes it.
    fn late_answer(
        &mut self,
        release: Release,
        sent: Moment,
        joined_line: bool,
        outcome: &Outcome,
        step: &mut Step<'_>,
    ) {
        let owner = release.owner;
        if self.grants.get(owner).is_some() {
            return self.update_grant(owner, step, |grant, step| match outcome {
                _ if grant.lease.end.loss(step.now).is_some() => {}
                // A new token means that the lock was gone in between.
                Ok(Reply::Granted { token }) if *token > grant.token => {
                    grant.lease.end.lose(LossReason::Removed);
                }
                Ok(Reply::Blocked(_)) if sent > grant.lease.began => grant.lease.doubt(step.now),
                _ => {}
            });
        }
        let may_be_stored = match outcome {
            Ok(reply) => joined_line || matches!(reply, Reply::Granted { .. }),
            Err(fault) => fault.may_have_run(),
        };
        if may_be_stored {
            self.give_back(release, step);
        }
    }

    /// An acquire of this owner may have reached the store after our release, so release again.
    fn give_back(&mut self, release: Release, step: &mut Step<'_>) {
        match self.releases.get(release.owner) {
            Some(_) => self.repeat_release(release.owner, step),
            None => self.release(release, step),
        }
    }

    fn release_answered(
        &mut self,
        owner: Owner,
        sent: Moment,
        outcome: Outcome,
        step: &mut Step<'_>,
    ) {
        // A caller that is about to be turned away must not be, on a refusal that this release ends.
        let soon = self.imminent_deadline(step);
        let was_in_the_way =
            (self.releases.get(owner).zip(soon)).is_some_and(|(release, deadline)| {
                outcome.is_ok() && release.may_block(deadline, step)
            });
        match outcome {
            Ok(Reply::Released { found, pause }) => {
                self.update_release(owner, step, |it, step| it.confirmed(sent, found, step));
                self.pause_ends = self.pause_ends.max(pause.map(|pause| step.now + pause));
                self.released_at = Some(step.now);
                self.ask_again_if_refused_by_itself(step);
            }
            Ok(_) => {}
            Err(fault) => self.update_release(owner, step, |it, step| it.failed(fault, step)),
        }
        // Our release may have made room for our own waiter, and the notice of that may be lost.
        let earliest = self.earliest_ask(step);
        if let Some(waiter) = &mut self.waiter {
            waiter.ask_by(earliest);
            if was_in_the_way {
                waiter.doubt_refusal(earliest);
            }
        }
    }

    /// A release may have removed the holder that the last refusal names. A caller whose wait is over
    /// has no later request to find that out.
    fn ask_again_if_refused_by_itself(&mut self, step: &Step<'_>) {
        if self.imminent_deadline(step).is_some() && self.is_refused_by_itself(step) {
            let earliest = self.earliest_ask(step);
            self.waiter.iter_mut().for_each(|it| it.called_in(earliest));
        }
    }

    /// The end of the first caller's wait, if that comes before another heartbeat would.
    fn imminent_deadline(&self, step: &Step<'_>) -> Option<Moment> {
        (self.queue.first_deadline()).filter(|at| *at < step.now + HEARTBEAT)
    }

    fn waiter_of(&mut self, owner: Owner) -> Option<&mut Waiter> {
        let waiter = self.waiter.as_deref_mut();
        waiter.filter(|waiter| waiter.claim.owner == owner)
    }
}
