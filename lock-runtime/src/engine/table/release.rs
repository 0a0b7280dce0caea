//! The removal of an owner's entry from the store, be it a hold or a place in line.
//!
//! The release is sent, and sent again with back-off, until the store confirms it or would have
//! expired the entry anyway. A caller that awaits it is let go at the first answer or failure, or
//! after a request timeout.

use std::sync::Arc;
use std::time::Duration;

use super::budget::Slot;
use super::grant::Grant;
use super::ticket::Ticket;
use super::{Step, Trouble};
use crate::error::LossReason;
use crate::model::timing::{COURTEOUS_STREAK, HEARTBEAT, STRAY_REPEAT, STRAY_WINDOW};
use crate::model::{Access, Moment, Terms, VoucherId};
use crate::store::{Keep, Leaving, Op, Owner, StoreError};

pub(super) struct Release {
    pub owner: Owner,
    /// Each repeat asks for the whole linger, as the body's write may be delayed just as much.
    leaving: Leaving,
    /// Set if the owner is known to have held the lock.
    hold: Option<EndedHold>,
    /// The caller that awaits the answer.
    caller: Option<Arc<Ticket>>,
    began: Moment,
    /// An acquire of the same owner may have run this late. A release sent earlier must be repeated.
    counts_from: Moment,
    /// How long the store may keep the entry if it is never released.
    ttl: Duration,
    resend_at: Moment,
    slot: Slot,
    /// Set while the store holds its next copy back.
    pub held_until: Option<Moment>,
    /// How often it has failed or gone unanswered.
    setbacks: u32,
    unanswered: u32,
    /// When the latest copy was sent, while it is unanswered.
    asking_since: Option<Moment>,
    /// The store has run it, and it goes on only for an acquire that may yet arrive.
    is_confirmed: bool,
    last_repeat: Option<Moment>,
    /// While its first try is unanswered, no new waiter asks for the key. The store would find our
    /// own entry in the way, or the answer may tell us to pause.
    pub bars_asking: bool,
}

#[derive(Clone, Copy)]
struct EndedHold {
    /// Until then, the store can't have expired it.
    deadline: Moment,
    /// In the sense of [`Leaving::Brief`].
    is_brief: bool,
}

impl Release {
    /// For an owner that may have a place in line, or a lock that nobody used.
    pub fn of_unused(owner: Owner, ttl: Duration, now: Moment) -> Self {
        Self {
            owner,
            leaving: Leaving::Keeping(Keep::default()),
            hold: None,
            caller: None,
            began: now,
            counts_from: now,
            ttl,
            resend_at: now + HEARTBEAT,
            slot: Slot::default(),
            held_until: None,
            setbacks: 0,
            unanswered: 0,
            asking_since: None,
            is_confirmed: false,
            last_repeat: None,
            bars_asking: false,
        }
    }

    pub fn of_waiter(owner: Owner, terms: &Terms, now: Moment) -> Self {
        Self::of_unused(owner, terms.first_ttl(), now)
    }

    pub fn leaving(self, leaving: Leaving) -> Self {
        Self { leaving, ..self }
    }

    pub fn of_grant(grant: &Grant, caller: Option<Arc<Ticket>>, now: Moment) -> Self {
        let deadline = grant.lease.end.deadline();
        let is_brief = grant.claim.access == Access::Write
            && grant.keep.is_nothing()
            && grant.unused_voucher.is_none()
            && now < grant.won + COURTEOUS_STREAK;
        // The caller's runtime may be blocked before it sends the first try. The watchdog's repeat
        // must then come while the lease lasts.
        let patience = (deadline - now) / 2;
        Self {
            leaving: (grant.unused_voucher.as_deref())
                .map_or(Leaving::Keeping(grant.keep), |it| Leaving::Returning(*it)),
            hold: Some(EndedHold { deadline, is_brief }),
            caller,
            resend_at: now + patience.clamp(HEARTBEAT / 10, HEARTBEAT),
            ..Self::of_unused(grant.claim.owner, grant.first_ttl, now)
        }
    }

    pub fn send(&mut self, step: &mut Step<'_>) {
        self.unanswered += 1;
        self.asking_since = Some(step.now);
        let is_brief = self.hold.is_some_and(|hold| hold.is_brief);
        let leaving = match is_brief && self.is_first_try() {
            true => Leaving::Brief,
            false => self.leaving,
        };
        let owner = self.owner;
        step.send(Op::Release { owner, leaving }, HEARTBEAT);
    }

    pub fn is_of_unused(&self) -> bool {
        self.hold.is_none()
    }

    pub fn returns(&self, voucher: VoucherId) -> bool {
        self.leaving == Leaving::Returning(voucher)
    }

    pub fn is_returning(&self, voucher: VoucherId) -> bool {
        self.returns(voucher) && !self.is_confirmed
    }

    pub fn is_unconfirmed(&self) -> bool {
        !self.is_confirmed
    }

    pub fn is_first_try(&self) -> bool {
        self.setbacks == 0 && !self.is_confirmed
    }

    /// Whether its entry may be what keeps out a caller whose wait ends at `deadline`. Later releases
    /// don't count, as a busy pool of permits always has one under way.
    pub fn may_block(&self, deadline: Moment, step: &Step<'_>) -> bool {
        let may_hold = self.hold.is_some() || step.now < self.caller_leaves_at(step);
        may_hold && !self.is_confirmed && self.began <= deadline
    }

    /// Notes that an acquire of the same owner may have run as late as `now`.
    pub fn repeat_after(&mut self, now: Moment) {
        self.counts_from = now;
        if std::mem::take(&mut self.is_confirmed) {
            self.resend_at = now;
        }
    }

    /// Cuts its back-off short, as the store may be back.
    pub fn hurry(&mut self, now: Moment) {
        if self.setbacks > 0 && !self.is_confirmed {
            self.resend_at = now;
        }
    }

    /// Its latest copy may be on a connection that is gone, so a slow store is no reason to wait.
    pub fn reconnected(&mut self) {
        (self.asking_since, self.held_until) = (None, None);
    }

    /// Takes in the answer to the request sent at `sent`. False if the release is done.
    pub fn confirmed(&mut self, sent: Moment, found: bool, step: &mut Step<'_>) -> bool {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.asking_since.take_if(|latest| *latest <= sent);
        self.held_until = None;
        // After the deadline the entry may simply have expired. The body had ended before that.
        let is_missing = !found && self.hold.is_some_and(|hold| step.now < hold.deadline);
        // One copy of a release finds nothing if another copy ran first. So the caller is told of a
        // loss only once every copy has found nothing.
        if is_missing && self.caller.is_some() && self.unanswered > 0 {
            self.resend_at = self.caller_leaves_at(step);
            return true;
        }
        self.dismiss_caller(is_missing.then_some(LossReason::Removed), step);
        self.is_confirmed = sent >= self.counts_from;
        let repeat = match self.is_confirmed {
            true => self.repeat_for_strays(sent, step),
            false => Some(step.now),
        };
        repeat.inspect(|at| self.resend_at = *at).is_some()
    }

    /// When to go again for an acquire that may arrive after the copy that was `sent`.
    fn repeat_for_strays(&mut self, sent: Moment, step: &Step<'_>) -> Option<Moment> {
        let mut strays = step
            .common
            .owners
            .strays
            .get(&self.owner)
            .into_iter()
            .flatten();
        let asked = match strays.find(|(_, fault)| !fault.was_over_by(sent)) {
            Some((asked, _)) => *asked,
            // A copy on a connection that broke seldom runs late, and we may not know of it. For an
            // acquire that costs a lease at most, but a resume would use its voucher up.
            None if matches!(self.leaving, Leaving::Returning(_)) => self.began,
            None => return None,
        };
        let Some(last_repeat) = self.last_repeat else {
            let [least, most] = STRAY_WINDOW;
            self.last_repeat = Some(step.now + (step.now - asked).clamp(least, most));
            return Some(step.now + STRAY_REPEAT);
        };
        (sent < last_repeat).then_some(last_repeat)
    }

    /// Takes in a failure. False if it is not worth another try.
    pub fn failed(&mut self, fault: StoreError, step: &mut Step<'_>) -> bool {
        let retry = self.may_end_a_hold() || fault.is_transient();
        if self.hold.is_some() && self.is_first_try() {
            step.report(Trouble::ReleaseFailed(fault));
        }
        self.dismiss_caller(None, step);
        (self.asking_since, self.held_until) = (None, None);
        self.resend_at = step.now + self.back_off();
        self.setbacks += 1;
        retry
    }

    fn may_end_a_hold(&self) -> bool {
        self.hold.is_some() || !matches!(self.leaving, Leaving::Keeping(_))
    }

    /// Longer for an owner that never held the lock: an outage leaves such a release behind for
    /// every failed call, and few of those have anything to free.
    fn back_off(&self) -> Duration {
        let doublings = if self.may_end_a_hold() { 4 } else { 7 };
        Duration::from_millis(50 << (self.setbacks / 2).min(doublings))
    }

    /// Does what is due, and says when to look again. `None` once it is given up.
    pub fn advance(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        let caller_leaves_at = self.caller_leaves_at(step);
        if step.now >= caller_leaves_at {
            self.dismiss_caller(None, step);
        }
        let give_up_at = match step.is_stopping() {
            true if self.is_confirmed => step.now,
            true => caller_leaves_at,
            false => caller_leaves_at + self.ttl,
        };
        if step.now >= give_up_at {
            return None;
        }
        if step.now >= self.may_resend_at() && self.slot.take(&mut step.common.releases, step.now) {
            let was_callers = self.hold.is_some() && self.is_first_try();
            self.held_until = step.held_back(self.asking_since, was_callers);
            if self.held_until.is_none() {
                self.setbacks += 1;
                self.resend_at = step.now + self.back_off().max(HEARTBEAT);
                self.send(step);
            }
        }
        let limit = match self.caller {
            Some(_) => caller_leaves_at,
            // The last body may end at any time, and the shutdown must not then wait for `ttl`.
            None if step.is_shut_down() => give_up_at.min(step.now + HEARTBEAT),
            None => give_up_at,
        };
        Some(limit.min(self.slot.not_before(self.may_resend_at())))
    }

    fn may_resend_at(&self) -> Moment {
        (self.held_until).map_or(self.resend_at, |until| until.max(self.resend_at))
    }

    fn caller_leaves_at(&self, step: &Step<'_>) -> Moment {
        self.began + step.common.request_timeout
    }

    fn dismiss_caller(&mut self, loss: Option<LossReason>, step: &mut Step<'_>) {
        if let Some(caller) = self.caller.take() {
            if caller.close(loss) {
                step.report(Trouble::Lost(LossReason::Removed));
            }
            step.wake(caller);
        }
    }
}
