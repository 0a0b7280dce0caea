//! All that this process has to do with one key.
//!
//! Callers wait in the `queue`. For the one at its head the process keeps one `Waiter`, which asks
//! the store. Every request names an owner, and an owner goes through these states:
//!
//! ```text
//! Waiter ──granted──▶ Grant ──its last caller leaves──▶ Release ──confirmed──▶ forgotten
//!    └────────no caller wants it any more──────────────────┘
//! ```
//!
//! A writer's grant passes from caller to caller for one turn, and no waiter exists meanwhile.
//! Readers and permit holders may have many grants at once, with a waiter beside them.
//!
//! This file has the callers' events, and the grants and releases. `waiting` has the queue and the
//! waiter, `answers` what the store says, and `legacy` results and vouchers.

mod answers;
mod legacy;
mod waiting;

use std::sync::Arc;

use super::Step;
use super::agenda::Agenda;
use super::asks::Asks;
use super::grant::Grant;
use super::look::Looks;
use super::queue::Queue;
use super::release::Release;
use super::resumption::Resumption;
use super::spares::Spares;
use super::ticket::{Failure, Left, Ticket};
use super::waiter::Waiter;
use super::watch::Watch;
use crate::error::LossReason;
use crate::model::{Access, Moment};
use crate::store::Owner;

#[derive(Default)]
pub(crate) struct KeyState {
    queue: Queue,
    waiter: Option<Box<Waiter>>,
    spares: Option<Box<Spares>>,
    resumptions: Vec<Resumption>,
    watch: Option<Box<Watch>>,
    grants: Agenda<Grant>,
    releases: Agenda<Release>,
    /// The grant that has the key alone. While there is one, asking the store is pointless.
    writer: Option<Owner>,
    /// How many grants are lost, but have bodies that are not dropped yet. No caller of this
    /// process enters before they are.
    lost_grants: u32,
    /// How many releases have `bars_asking` set.
    barring_releases: u32,
    /// No new waiter asks before then, so that other clients get their chance at the key.
    pause_ends: Option<Moment>,
    /// When a reconnect or a notice last showed that the store may have lost the key's holds. A
    /// grant that was asked for before then is checked as soon as it arrives.
    doubted_at: Option<Moment>,
    /// When the store last confirmed a release. An earlier refusal may name the entry that it removed.
    released_at: Option<Moment>,
    pub(super) asks: Asks,
}

/// Events from callers.
impl KeyState {
    pub fn arrive(&mut self, ticket: Arc<Ticket>, step: &mut Step<'_>) {
        // A shutdown admits only calls from running bodies. Once it stops, nothing could release a key.
        if step.is_stopping() || (step.is_shut_down() && !ticket.has_grace()) {
            return step.turn_away(ticket, Failure::ShutDown);
        }
        if let Some(&voucher) = ticket.terms.resume.as_deref() {
            return self.arrive_with(voucher, ticket);
        }
        // The waiter knows that the key is finished, but doesn't keep the result.
        if let Some(waiter) = &mut self.waiter
            && ticket.terms.remembers
            && matches!(waiter.obstacle(), Some(Failure::Busy(holder, _)) if holder.is_finished())
        {
            waiter.called_in(step.now);
        }
        self.queue.push(ticket);
    }

    pub fn watch(&mut self, step: &Step<'_>) -> Looks {
        let watch = self.watch.get_or_insert_with(|| Watch::new(step.now));
        watch.join(step.now)
    }

    /// The caller is done with the key, whether it waited for it, was offered it or held it.
    pub fn leave(&mut self, ticket: &Arc<Ticket>, step: &mut Step<'_>) {
        let Some(left) = ticket.leave(step.now) else {
            return;
        };
        step.wake(ticket.clone());
        self.queue.advance(step.now);
        match left {
            Left::Queue => {
                let resuming = self.resumptions.iter_mut().map(|it| &mut it.callers);
                (resuming.chain([&mut self.queue])).for_each(|it| drop(it.remove(ticket.id)));
            }
            Left::Seat(owner) => {
                if let Some(grant) = self.grants.get_mut(owner)
                    && grant.unseat(ticket, step)
                {
                    if grant.settle_for(ticket, step) {
                        return self.update_grant(owner, step, |_, _| {});
                    }
                    grant.pass_on(ticket, &mut self.queue, step);
                    if grant.is_vacant() {
                        return self.end_grant(owner, Some(ticket), step);
                    }
                    self.update_grant(owner, step, |_, _| {});
                }
            }
        }
        ticket.close(None);
    }

    /// This process forced the key free with a request sent at `sent`.
    pub fn forced(&mut self, sent: Moment, step: &mut Step<'_>) {
        self.update_grants(step, |grant, _| {
            if grant.won <= sent {
                grant.lease.end.lose(LossReason::Removed);
            }
        });
    }

    /// Keeps new waiters from asking until then.
    pub fn pause(&mut self, until: Moment) {
        self.pause_ends = self.pause_ends.max(Some(until));
    }

    /// The manager's shutdown has begun, or its grace was shortened.
    pub fn shut_down(&mut self, step: &mut Step<'_>) {
        if let Some(at) = step.common.grace_ends {
            self.update_grants(step, |grant, _| {
                grant.lease.end.limit(at, LossReason::ShutDown);
            });
        }
        self.update_releases(step, |_| {});
        self.turn_away_for_shutdown(step);
    }

    /// Fails the queued callers that are not in a running body. After the grace, fails all of them.
    fn turn_away_for_shutdown(&mut self, step: &mut Step<'_>) {
        let is_over = step.is_past_grace();
        let resuming = self.resumptions.iter_mut().map(|it| &mut it.callers);
        for queue in resuming.chain([&mut self.queue]) {
            for ticket in queue.take_all(|ticket| is_over || !ticket.has_grace()) {
                step.turn_away(ticket, Failure::ShutDown);
            }
        }
    }
}

/// What follows from the state and the time.
impl KeyState {
    /// Does all that is due, and says when to look again. `None` means there is nothing to keep.
    pub(super) fn advance(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        if step.is_past_grace() {
            self.turn_away_for_shutdown(step);
        }
        self.pause_ends.take_if(|ends| *ends <= step.now);
        self.queue.advance(step.now);
        for owner in self.releases.take_due(step.now) {
            self.update_release(owner, step, |_, _| true);
        }
        for owner in self.grants.take_due(step.now) {
            self.update_grant(owner, step, |_, _| {});
        }
        let resuming = self.advance_resumptions(step);
        let waiting = self.advance_waiting(step);
        let watching = self.watch.as_mut().and_then(|watch| watch.advance(step));
        if let Some(watch) = self.watch.take_if(|_| watching.is_none()) {
            watch.end(step);
        }
        let (grants, releases) = (self.grants.next_due(), self.releases.next_due());
        let times = [
            resuming,
            waiting,
            watching,
            grants,
            releases,
            self.pause_ends,
        ];
        let due = times.into_iter().flatten().min()?;
        let grace_ends = step.common.grace_ends.filter(|ends| *ends > step.now);
        Some(grace_ends.map_or(due, |ends| ends.min(due)))
    }

    /// Takes in a new grant, which has been offered to its callers.
    fn add_grant(&mut self, mut grant: Grant, step: &mut Step<'_>) {
        let owner = grant.claim.owner;
        if self.doubted_at >= Some(grant.lease.began) {
            grant.lease.doubt(step.now);
        }
        if let Some(at) = step.common.grace_ends {
            grant.lease.end.limit(at, LossReason::ShutDown);
        }
        if grant.claim.access == Access::Write {
            self.writer = Some(owner);
        }
        self.grants.insert(owner, grant, step.now);
        step.common.grants += 1;
        self.update_grant(owner, step, |_, _| {});
    }

    /// The one way in which a grant changes: `event`, and then whatever is due.
    fn update_grant(
        &mut self,
        owner: Owner,
        step: &mut Step<'_>,
        event: impl FnOnce(&mut Grant, &mut Step<'_>),
    ) {
        let Some(grant) = self.grants.get_mut(owner) else {
            return;
        };
        let was_lost = grant.is_lost();
        event(grant, step);
        let due = grant.advance(step);
        self.lost_grants += u32::from(grant.is_lost() && !was_lost);
        match grant.is_vacant() {
            true => self.end_grant(owner, None, step),
            false => self.grants.reschedule(owner, due),
        }
    }

    fn update_grants(&mut self, step: &mut Step<'_>, event: impl Fn(&mut Grant, &mut Step<'_>)) {
        for owner in Vec::from_iter(self.grants.owners()) {
            self.update_grant(owner, step, &event);
        }
    }

    /// Releases a grant that has no seats left. `caller`, who left last, awaits the answer.
    fn end_grant(&mut self, owner: Owner, caller: Option<&Arc<Ticket>>, step: &mut Step<'_>) {
        let Some(grant) = self.grants.remove(owner) else {
            return;
        };
        step.common.grants -= 1;
        self.writer.take_if(|writer| *writer == owner);
        self.lost_grants -= u32::from(grant.is_lost());
        if let Some(settlement) = &grant.settlement {
            return self.end_settled(&grant, settlement, step);
        }
        if !grant.keep.linger.is_zero() {
            self.queue.met_linger(step.now);
        }
        let release = Release::of_grant(&grant, caller.cloned(), step.now);
        self.release(release, step);
    }

    fn release(&mut self, mut release: Release, step: &mut Step<'_>) {
        release.send(step);

        // While callers are queued, only one release at a time makes them wait, or they might starve.
        release.bars_asking = self.barring_releases == 0 || self.queue.len() == 0;
        self.barring_releases += u32::from(release.bars_asking);
        let owner = release.owner;
        if release.is_of_unused() {
            step.common.owners.remember(owner);
        }
        self.releases.insert(owner, release, step.now);
        self.update_release(owner, step, |_, _| true);
    }

    /// The one way in which a release changes: `event`, which says whether the release goes on,
    /// and then whatever is due.
    fn update_release(
        &mut self,
        owner: Owner,
        step: &mut Step<'_>,
        event: impl FnOnce(&mut Release, &mut Step<'_>) -> bool,
    ) {
        let Some(release) = self.releases.get_mut(owner) else {
            return;
        };
        let goes_on = event(release, step);
        let due = goes_on.then(|| release.advance(step)).flatten();
        if (due.is_none() || !release.is_first_try()) && std::mem::take(&mut release.bars_asking) {
            self.barring_releases -= 1;
        }
        match due {
            Some(due) => self.releases.reschedule(owner, due),
            None => {
                self.releases.remove(owner);
                step.common.owners.strays.remove(&owner);
            }
        }
    }

    /// An acquire of this owner may have run since its release did.
    fn repeat_release(&mut self, owner: Owner, step: &mut Step<'_>) {
        self.update_release(owner, step, |release, step| {
            release.repeat_after(step.now);
            true
        });
    }

    fn update_releases(&mut self, step: &mut Step<'_>, event: impl Fn(&mut Release)) {
        for owner in Vec::from_iter(self.releases.owners()) {
            self.update_release(owner, step, |release, _| {
                event(release);
                true
            });
        }
    }

    /// Sends the newest `most` releases again at once, if they have failed or gone unanswered.
    fn hurry_releases(&mut self, most: usize, step: &mut Step<'_>) {
        for owner in Vec::from_iter(self.releases.owners().rev().take(most)) {
            self.update_release(owner, step, |release, step| {
                release.hurry(step.now);
                true
            });
        }
    }
}
