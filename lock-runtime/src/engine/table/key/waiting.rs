//! The callers that wait for a key, and the requests made for them.

use humantime::format_duration;

use super::KeyState;
use crate::engine::table::release::Release;
use crate::engine::table::spares::Spares;
use crate::engine::table::ticket::{Failure, Ticket};
use crate::engine::table::waiter::Waiter;
use crate::engine::table::{Step, Trouble};
use crate::model::{Access, Holder, Moment, Terms};
use crate::store::{Delay, Identity, Owner, Place, StoreError};

/// A new waiter hurries this many failed releases, in case their entries are in its way.
const RELEASES_TO_HURRY: usize = 4;

impl KeyState {
    /// Does what is due for those who wait, and says when to look again.
    pub(super) fn advance_waiting(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        if let Some((waiter, wait_ends)) = self.waiter.as_mut().zip(self.queue.first_deadline()) {
            waiter.wake_for(wait_ends, step.now);
            if waiter.owes_last_try(wait_ends, step) {
                self.ask_if_due(step);
            }
        }
        let suspect = self.report_suspects(step);
        self.turn_away_overdue(step);
        self.give_up_lost_spares(step);
        self.waiter
            .iter_mut()
            .for_each(|it| it.pace_for(&self.queue, step));
        self.end_useless_waiter(step);
        if self.barring_releases == 0 && self.start_waiter(Place::BACK, step) {
            self.hurry_releases(RELEASES_TO_HURRY, step);
        }
        self.ask_if_due(step);
        self.ask_for_spares(step);

        let deadline = self.queue.first_deadline().map(|at| match at > step.now {
            true => at,
            false => at + step.common.request_timeout,
        });
        let waiter = self.waiter.as_ref().map(|waiter| waiter.due());
        let spares = self.spares.as_ref().and_then(|spares| spares.due(step.now));
        [deadline, waiter, spares, suspect]
            .into_iter()
            .flatten()
            .min()
    }

    /// Warns of the nested callers whose wait looks like a deadlock, and says when the next will.
    fn report_suspects(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        if self.queue.next_suspect_at()? <= step.now {
            // Don't warn until the store has named a holder. Its next answer runs this check again.
            let holder = self.last_known_holder(step)?;
            while let Some(ticket) = self.queue.next_suspect(step.now) {
                if let Some(held) = ticket.keys_to_report() {
                    let (site, holder) = (ticket.site, holder.clone());
                    step.report(Trouble::MayDeadlock { site, held, holder });
                }
            }
        }
        self.queue.next_suspect_at()
    }

    fn last_known_holder(&self, step: &Step<'_>) -> Option<Holder> {
        (self.own_writer(step)).or_else(|| self.waiter.as_ref()?.last_holder().cloned())
    }

    fn own_writer(&self, step: &Step<'_>) -> Option<Holder> {
        Some(self.grants.get(self.writer?)?.holder(step))
    }

    /// Fails the callers whose wait is over. While a request is unanswered, they get up to one
    /// request timeout more: only an answer can tell a busy key from a silent store.
    fn turn_away_overdue(&mut self, step: &mut Step<'_>) {
        while let Some(deadline) = self.queue.first_deadline().filter(|at| *at <= step.now) {
            let failure = match self.obstacle(deadline, step) {
                Some(obstacle) => obstacle,
                None if step.now >= deadline + step.common.request_timeout => {
                    self.out_of_time(deadline, step)
                }
                None => return,
            };
            if let Some(ticket) = self.queue.pop_first_deadline() {
                let failure = self.permits_differ(&ticket).unwrap_or(failure);
                step.turn_away(ticket, failure);
            }
        }
    }

    /// Refuses a queued caller whose number of permits is not the waiter's. The store never sees it.
    fn permits_differ(&self, ticket: &Ticket) -> Option<Failure> {
        let waiter = self.waiter.as_ref().filter(|waiter| waiter.is_blocked())?;
        match (waiter.terms.access, ticket.terms.access) {
            (Access::Permit(known), Access::Permit(asked)) if known != asked => {
                Some(Failure::PermitsDiffer(known))
            }
            _ => None,
        }
    }

    /// What is known to keep the head of the queue from the lock, for a wait that ends at `deadline`.
    fn obstacle(&self, deadline: Moment, step: &Step<'_>) -> Option<Failure> {
        if self.lost_grants > 0 {
            return None;
        }
        if let Some(writer) = self.own_writer(step) {
            return Some(Failure::Busy(writer, None));
        }
        let waiter = self.waiter.as_ref()?;
        let is_for_head = waiter.speaks_for(self.queue.head()?.terms.access);
        let is_our_own = waiter.is_blocked()
            && (self.may_be_in_own_way(deadline, step) || self.awaits_a_stray(step));
        (waiter.obstacle())
            .filter(|_| is_for_head && !is_our_own)
            .cloned()
    }

    /// Whether the store may count entries of ours that no caller uses: those of spares that are
    /// unanswered, and of releases that are unconfirmed. No caller is `Busy` because of them.
    fn may_be_in_own_way(&self, deadline: Moment, step: &Step<'_>) -> bool {
        self.spares
            .as_ref()
            .is_some_and(|it| it.unanswered.len() > 0)
            || self.releases.items().any(|it| it.may_block(deadline, step))
    }

    /// Whether the store's refusal names this process, although this manager holds nothing. The
    /// holder may then be a stray: an acquire that was sent twice, and won again after its release.
    pub(super) fn is_refused_by_itself(&self, step: &Step<'_>) -> bool {
        let Identity { host, pid, .. } = &step.common.identity;
        let holder = self.waiter.as_ref().and_then(|waiter| waiter.last_holder());
        self.grants.len() == 0
            && holder.is_some_and(|it| {
                !it.has_ended() && it.pid() == Some(*pid) && it.host() == Some(host)
            })
    }

    /// Whether we have yet to hear of a stray in our way, or to release it.
    fn awaits_a_stray(&self, step: &Step<'_>) -> bool {
        let awaits_earlier_owner =
            |it: &Waiter| self.asks.awaits_another_than(it.claim.owner, step.now);
        self.is_refused_by_itself(step)
            && (self.waiter.as_deref().is_some_and(awaits_earlier_owner)
                || self.releases.items().any(|it| it.is_unconfirmed()))
    }

    fn out_of_time(&self, deadline: Moment, step: &Step<'_>) -> Failure {
        let timeout = step.common.request_timeout;
        // A recent grant shows that the store answers. The time went to callers further ahead, who
        // each needed a round trip because their options differ.
        let newest = self.grants.owners().next_back();
        if let Some(grant) = newest.and_then(|owner| self.grants.get(owner))
            && !grant.is_lost()
            && step.now < grant.won + timeout
            && !self.may_be_in_own_way(deadline, step)
        {
            return Failure::Busy(grant.holder(step), None);
        }
        let known = self.waiter.as_ref().and_then(|waiter| waiter.last_fault());
        Failure::Unavailable(known.cloned().unwrap_or_else(|| {
            let timeout = format_duration(timeout);
            StoreError::delayed(
                Delay::NoAnswer,
                format_args!(
                    "timed out: no answer by the end of the wait and a request timeout of {timeout}"
                ),
            )
        }))
    }

    /// Replaces the waiter if the caller at the head of the queue has other terms.
    fn end_useless_waiter(&mut self, step: &mut Step<'_>) {
        let wanted = self.queue.head().map(|head| &head.terms);
        let is_useless = |waiter: &mut Box<Waiter>| match wanted {
            Some(terms) if *terms == waiter.terms => false,
            // The old waiter keeps our place in line, so wait until a request is due anyway.
            Some(terms) if waiter.is_blocked() && waiter.speaks_for(terms.access) => {
                if terms.access != waiter.terms.access {
                    // The store decides who may enter by our access, so it must hear the new one soon.
                    waiter.ask_by(step.now);
                }
                waiter.due() <= step.now
            }
            _ => !waiter.expects_answer(step.now),
        };
        if let Some(mut ended) = self.waiter.take_if(is_useless)
            && ended.end(step)
        {
            self.replace_owner(ended.claim.owner, &ended.terms, ended.place, step);
            if let Some(next) = &mut self.waiter {
                next.inherit_rate_limit(*ended, step.now);
            }
        }
    }

    /// Releases an owner whose terms no caller wants. If others wait, a new waiter first joins the
    /// line at the same `place`, so that no other process gets ahead in between.
    pub(super) fn replace_owner(
        &mut self,
        owner: Owner,
        terms: &Terms,
        place: Place,
        step: &mut Step<'_>,
    ) {
        // The store would refuse another number of permits while the old entry is there.
        let wanted = self.queue.head().map(|head| head.terms.access);
        let is_refused = matches!((terms.access, wanted), (Access::Permit(old), Some(Access::Permit(new))) if old != new);
        if self.queue.has_time_to_wait(step.now)
            && !is_refused
            && self.start_waiter(place, step)
            && let Some(waiter) = &mut self.waiter
        {
            waiter.ask(&self.queue, step);
        }
        self.release(Release::of_waiter(owner, terms, step.now), step);
    }

    /// Makes a waiter for the head of the queue, if it needs one.
    fn start_waiter(&mut self, place: Place, step: &mut Step<'_>) -> bool {
        let is_covered = |spares: &Spares| spares.cover(self.queue.len(), step.now);
        let is_needed = self.waiter.is_none()
            && self.writer.is_none()
            && self.lost_grants == 0
            && !self.spares.as_deref().is_some_and(is_covered);
        let Some(head) = self.queue.head().filter(|_| is_needed) else {
            return false;
        };
        let waiter = Waiter::new(head, place, self.earliest_ask(step), step);
        self.waiter.insert(waiter).pace_for(&self.queue, step);
        true
    }

    fn ask_if_due(&mut self, step: &mut Step<'_>) {
        let Some(waiter) = &mut self.waiter else {
            return;
        };
        if waiter.is_due(step) {
            if let Some(given_back) = waiter.start_over(step) {
                let release = Release::of_waiter(given_back, &waiter.terms, step.now);
                return self.release(release, step);
            }
            waiter.ask(&self.queue, step);
        }
        if let Some(deadline) = self.queue.first_deadline() {
            waiter.plan_last_try(deadline, step.now);
        }
    }

    /// Asks for as many permits as callers want, while the key looks as if it had them.
    fn ask_for_spares(&mut self, step: &mut Step<'_>) {
        if let Some(head) = self.queue.head()
            && let Access::Permit(permits) = head.terms.access
            && self.waiter.as_ref().is_some_and(|waiter| waiter.is_fresh())
        {
            let room = (permits as usize).saturating_sub(self.grants.len());
            let beside_waiter = self.queue.len().min(room).saturating_sub(1);
            let spares = self.spares.get_or_insert_with(|| Spares::new(step.now));
            spares.ask(beside_waiter, head, step);
        }
    }

    fn give_up_lost_spares(&mut self, step: &mut Step<'_>) {
        let Some(spares) = &mut self.spares else {
            return;
        };
        let overdue = spares.unanswered.take_due(step.now).into_iter();
        let lost = overdue.filter_map(|owner| Some((owner, spares.remove(owner)?)));
        for (owner, terms) in Vec::from_iter(lost) {
            let release = Release::of_waiter(owner, &terms, step.now);
            self.release(release, step);
        }
    }

    pub(super) fn fail_front(
        &mut self,
        failure: &Failure,
        affected: impl Fn(&Ticket) -> bool,
        step: &mut Step<'_>,
    ) {
        while let Some(ticket) = self.queue.pop_if(&affected) {
            step.turn_away(ticket, failure.clone());
        }
    }

    pub(super) fn earliest_ask(&self, step: &Step<'_>) -> Moment {
        self.pause_ends.unwrap_or(step.now)
    }
}
