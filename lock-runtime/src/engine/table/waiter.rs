//! This process's one place in the store's line for a key, kept for the caller at the head of the
//! queue.
//!
//! ```text
//! ──▶ asking ──busy, or a fault──▶ resting ──heartbeat, notice or retry──▶ asking
//!       │ ▲ silence: asks again       │
//!       └─┴──────a grant, in an answer or a notice──────▶ it becomes a `Grant`
//! ```
//!
//! A request with no usable answer may still have won the lock, and each repeat would extend that
//! hold. So after a request timeout of them, the owner is released and a new one starts over.

use std::time::Duration;

use smallvec::SmallVec;

use super::Step;
use super::budget::Slot;
use super::queue::Queue;
use super::retry::RetrySchedule;
use super::ticket::{Failure, Ticket};
use crate::model::timing::{
    FAILURE_SLACK, FAR_HEARTBEAT, HEARTBEAT, LAST_TRY_BEFORE, NO_HURRY, REST_AFTER_SETBACKS,
    RETRY_AFTER_FAULT, TIME_AFTER_REST, WAITER_LIFE,
};
use crate::model::{Access, Holder, Mode, Moment, Terms};
use crate::store::{
    Blocked, Claim, Delay, HandOver, InLine, Op, Owner, Place, RequestNumber, StoreError,
};

pub(super) struct Waiter {
    pub claim: Claim,
    pub terms: Terms,
    pub place: Place,
    retry: RetrySchedule,
    slot: Slot,
    /// Set while the store holds its next request back.
    pub held_until: Option<Moment>,
    /// How many requests in a row have timed out, or were answered late while it was far back.
    setbacks: u32,
    rests_until: Option<Moment>,
    /// The next request skips the manager's budget: it is the first, or the lock is ours to take.
    is_urgent: bool,
    /// The store said that it is far back, so its next request asks for a long life.
    is_far: bool,
    /// Its last answer or fault came late. A short life could lapse between two requests, and in a
    /// line that lapses no one is far back, which keeps the store slow.
    is_delayed: bool,
    /// How long its latest request is awaited before it is repeated.
    patience: Duration,
    /// The number of the latest request.
    requests: RequestNumber,
    /// The requests that a hand-over may still name, and when each was sent.
    send_times: SmallVec<[(RequestNumber, Moment); 2]>,
    /// When the latest request was sent, while it is unanswered.
    asking_since: Option<Moment>,
    /// When the owner is to be released, unless a usable answer comes first.
    give_back_at: Option<Moment>,
    /// What the store said last.
    obstacle: Option<Failure>,
    /// When its last refusal or fault came.
    heard_at: Moment,
    /// Whether the store may have an entry for this owner.
    may_be_stored: bool,
    follows_foreign: bool,
}

impl Waiter {
    pub fn new(head: &Ticket, place: Place, due: Moment, step: &mut Step<'_>) -> Box<Self> {
        Box::new(Self {
            claim: head.claim(step.new_owner()),
            terms: head.terms.clone(),
            place,
            retry: RetrySchedule::starting(due),
            slot: Slot::default(),
            held_until: None,
            setbacks: 0,
            rests_until: None,
            is_urgent: true,
            is_far: false,
            is_delayed: false,
            patience: HEARTBEAT,
            requests: 0,
            send_times: SmallVec::new(),
            asking_since: None,
            give_back_at: None,
            obstacle: None,
            heard_at: step.now,
            may_be_stored: false,
            follows_foreign: false,
        })
    }

    /// When to ask again.
    pub fn due(&self) -> Moment {
        self.slot.not_before(self.may_ask_at())
    }

    fn may_ask_at(&self) -> Moment {
        // An owner that may have won is given back, whatever the store holds back.
        let held_until = (self.held_until.max(self.rests_until))
            .map(|until| self.give_back_at.map_or(until, |at| at.min(until)));
        let wanted = self.wants_to_ask_at();
        held_until.map_or(wanted, |until| until.max(wanted))
    }

    fn wants_to_ask_at(&self) -> Moment {
        // A store that is slow gets fewer requests, not more.
        let patience = self
            .patience
            .max(HEARTBEAT * (1 + u32::from(self.give_back_at.is_some())));
        self.asking_since
            .map_or(self.retry.due(), |sent| sent + patience)
    }

    /// Ends a rest that a caller has no time for. What the store said before it may be long out of date.
    pub fn wake_for(&mut self, wait_ends: Moment, now: Moment) {
        if (self.rests_until).is_some_and(|rest| now < rest && wait_ends < rest + TIME_AFTER_REST) {
            self.called_in(now);
        }
    }

    /// Suits its patience to the first caller whose wait will end.
    pub fn pace_for(&mut self, queue: &Queue, step: &Step<'_>) {
        self.patience = match queue.first_deadline() {
            Some(at) if at > step.now + NO_HURRY => {
                (step.common.request_timeout + FAILURE_SLACK).clamp(HEARTBEAT, FAR_HEARTBEAT)
            }
            Some(_) => HEARTBEAT,
            None => self.patience,
        };
    }

    /// Whether a request is due, and the manager's budget has room for it.
    pub fn is_due(&mut self, step: &mut Step<'_>) -> bool {
        self.may_ask_at() <= step.now
            && (self.is_urgent || self.slot.take(&mut step.common.heartbeats, step.now))
    }

    /// Whether an answer is on its way, and not yet overdue.
    pub fn expects_answer(&self, now: Moment) -> bool {
        self.asking_since.is_some() && now < self.wants_to_ask_at()
    }

    /// Whether its first request is on its way.
    pub fn is_fresh(&self) -> bool {
        self.requests == 1 && self.asking_since.is_some()
    }

    /// Why the lock can't be had, unless a fresher answer is on its way.
    pub fn obstacle(&self) -> Option<&Failure> {
        self.obstacle
            .as_ref()
            .filter(|_| self.asking_since.is_none())
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.obstacle(), Some(Failure::Busy(..)))
    }

    /// Whether the store's last refusal also applies to a caller with this access.
    pub fn speaks_for(&self, access: Access) -> bool {
        let bars_all = |holder: &Holder| holder.is_foreign() || holder.mode() == Some(Mode::Write);
        access == self.terms.access
            || matches!(self.obstacle(), Some(Failure::Busy(holder, _)) if bars_all(holder))
    }

    pub fn last_holder(&self) -> Option<&Holder> {
        match &self.obstacle {
            Some(Failure::Busy(holder, _)) => Some(holder),
            _ => None,
        }
    }

    pub fn last_fault(&self) -> Option<&StoreError> {
        match &self.obstacle {
            Some(Failure::Unavailable(fault)) => Some(fault),
            _ => None,
        }
    }

    /// Sends a request for the callers in `queue`, unless the store holds it back.
    pub fn ask(&mut self, queue: &Queue, step: &mut Step<'_>) {
        if let Some(unanswered) = self.asking_since {
            self.may_have_won(unanswered, step);
        }
        self.held_until = step.held_back(self.asking_since, self.requests == 1);
        if self.held_until.is_some() {
            return self.forget_refusal();
        }
        self.asking_since = Some(step.now);
        let joins_line = queue.has_time_to_wait(step.now);
        self.may_be_stored |= joins_line;
        self.is_urgent = false;
        self.requests = self.requests.saturating_add(1);
        self.retry.sent(step.now);

        let (place, request, lease) = (self.place, self.requests, self.terms.lease);
        let is_far = self.is_far || self.is_delayed;
        let takes_hand_over =
            self.terms.takes_hand_over() && !is_far && request < RequestNumber::MAX;
        let hand_over = takes_hand_over.then_some(HandOver { request, lease });
        self.send_times.retain(|it| step.now < it.1 + lease / 3);
        self.send_times.push((request, step.now));
        let op = Op::Acquire {
            claim: self.claim.clone(),
            ttl: self.terms.first_ttl(),
            line: joins_line.then_some(InLine {
                place,
                hand_over,
                is_far,
            }),
            remembers: self.terms.remembers,
        };
        step.send(op, self.patience);
    }

    fn may_have_won(&mut self, sent: Moment, step: &Step<'_>) {
        self.may_be_stored = true;
        self.give_back_at
            .get_or_insert(Self::overdue_at(sent, step));
    }

    fn overdue_at(sent: Moment, step: &Step<'_>) -> Moment {
        sent + step.common.request_timeout + FAILURE_SLACK
    }

    /// Once a usable answer is overdue, switches to a new owner, and returns the old one to release.
    pub fn start_over(&mut self, step: &mut Step<'_>) -> Option<Owner> {
        self.give_back_at.take_if(|at| *at <= step.now)?;
        self.requests = 0;
        self.send_times.clear();
        (self.asking_since, self.may_be_stored) = (None, false);
        self.forget_refusal();
        self.retry.sent(step.now);
        Some(std::mem::replace(&mut self.claim.owner, step.new_owner()))
    }

    /// When the request that a hand-over names was sent. `None` if a body can't start on it: a
    /// later request has found the lock busy, or it is so old that the lease is due for renewal.
    pub fn handed_since(&self, request: RequestNumber, now: Moment) -> Option<Moment> {
        let (_, sent) = *self.send_times.iter().find(|it| it.0 == request)?;
        (now < sent + self.terms.lease / 3).then_some(sent)
    }

    /// The request that was `sent` has been refused, or has failed.
    fn note_outcome(&mut self, sent: Moment, now: Moment) {
        self.is_delayed = now > sent + (WAITER_LIFE - HEARTBEAT);
        (self.heard_at, self.held_until) = (now, None);
    }

    /// While the store is not answering, callers must hear `Unavailable`, and not its last "busy".
    fn forget_refusal(&mut self) {
        self.obstacle
            .take_if(|old| matches!(old, Failure::Busy(..)));
    }

    /// Takes in the refusal of the request that was sent at `sent`.
    pub fn blocked(
        &mut self,
        blocked: Blocked,
        sent: Moment,
        line: Option<InLine>,
        step: &mut Step<'_>,
    ) {
        // A finished key has no line to join, so a replay needs no release.
        self.may_be_stored &= !(self.is_fresh() && blocked.result.is_some());
        (self.asking_since, self.give_back_at) = (None, None);
        self.send_times.retain(|it| it.1 >= sent);
        self.is_far = blocked.is_far && !self.is_urgent;
        self.note_outcome(sent, step.now);
        match self.is_far && self.is_delayed {
            true => self.rest_after_setback(step.now),
            false => (self.setbacks, self.rests_until) = (0, None),
        }
        if let Some(line) = line {
            self.place = blocked.place;
            if line.is_far && (self.is_far || self.is_delayed && !self.is_urgent) {
                self.retry.slow_down(sent);
            }
            self.follow_foreign(blocked.holder.is_foreign(), step);
        } else {
            // That request didn't join the line. Join now, for the callers that arrived since.
            self.retry.ask_by(step.now);
        }
        // The store sends no notice when an entry expires, so ask again just after that.
        if let Some(expires_in) = blocked.expires_in {
            self.retry
                .ask_by(step.now + expires_in + Duration::from_millis(1));
        }
        // A holder that still runs may renew or release at any time, so its expiry says nothing.
        // Nor does that of one holder among several.
        let is_kept = blocked.holder.has_ended() && blocked.holder.mode() == Some(Mode::Write);
        let kept_for = blocked.expires_in.filter(|_| is_kept);
        let busy = Failure::Busy(blocked.holder, kept_for.map(|time| step.now + time));
        // If the waiter was called in meanwhile, this refusal is out of date.
        self.obstacle = (!self.is_urgent).then_some(busy);
    }

    /// Takes in the failure of the request that was sent at `sent`.
    pub fn failed(&mut self, fault: StoreError, sent: Moment, step: &Step<'_>) {
        self.note_outcome(sent, step.now);
        let later_request = self.asking_since.filter(|latest| *latest > sent);
        if fault.may_have_run() {
            self.may_have_won(sent, step);
        } else if self.give_back_at == Some(Self::overdue_at(sent, step)) {
            self.give_back_at = later_request.map(|sent| Self::overdue_at(sent, step));
        }
        if fault.may_run_yet() {
            // Its request timeout is over, so the owner is released now.
            (self.asking_since, self.give_back_at) = (None, Some(step.now));
            self.retry.override_due(step.now);
            self.rest_after_setback(step.now);
        } else if later_request.is_none() {
            self.asking_since = None;
            self.retry.ask_by(step.now + RETRY_AFTER_FAULT);
        }
        self.obstacle = Some(Failure::Unavailable(fault));
    }

    /// A timeout costs the store a release and a new entry, and no one enters while answers are late.
    /// So a crowd spreads out further each time, or the store would never catch up. An entry that
    /// expires meanwhile gets its place back with the next request.
    fn rest_after_setback(&mut self, now: Moment) {
        // The first may have met a dead connection.
        if let Some(doublings) = self.setbacks.checked_sub(1) {
            let [first, longest] = REST_AFTER_SETBACKS;
            let most = longest.min(first * (1 << doublings.min(10)));
            // Owners are random.
            let thousandths = 500 + (self.claim.owner.0 % 500) as u32;
            self.rests_until = Some(now + most * thousandths / 1000);
        }
        self.setbacks = self.setbacks.saturating_add(1);
    }

    /// The lock was granted, but too late to be of use.
    pub fn outlasted(&mut self, step: &Step<'_>) {
        let fault = "the lock was granted, but the answer outlasted its lease";
        let fault = StoreError::delayed(Delay::LateGrant, fault);
        self.failed(fault, step.now, step);
        self.give_back_at = Some(step.now);
    }

    /// Asks again at `at`, after an answer that was neither a grant nor an obstacle.
    pub fn ask_again(&mut self, at: Moment) {
        self.asking_since = None;
        self.called_in(at);
    }

    /// Asks at `at` whatever the rate limits, since the lock is ours to take then.
    pub fn called_in(&mut self, at: Moment) {
        (self.obstacle, self.slot, self.is_urgent) = (None, Slot::default(), true);
        (self.is_far, self.rests_until) = (false, None);
        self.retry.override_due(at);
    }

    /// Asks again at `at` if the last refusal, or one that is on its way, may be out of date.
    pub fn doubt_refusal(&mut self, at: Moment) {
        if self.is_blocked() || self.asking_since.is_some() {
            self.called_in(at);
        }
    }

    /// Asks by `at` if the rate limits allow, since the lock may be free then.
    pub fn ask_by(&mut self, at: Moment) {
        self.retry.ask_by(at);
    }

    /// Plans a request just before a caller's wait ends, as a key can come free with no notice.
    pub fn plan_last_try(&mut self, wait_ends: Moment, now: Moment) {
        if wait_ends < self.retry.due() && now + LAST_TRY_BEFORE < wait_ends {
            self.retry.ask_by(wait_ends - LAST_TRY_BEFORE);
        }
    }

    /// Whether a late timer has carried a request past the end of the wait, while there is still
    /// time for an answer. Without it the caller would be turned away on an old refusal.
    pub fn owes_last_try(&self, wait_ends: Moment, step: &Step<'_>) -> bool {
        let due = self.due();
        self.is_blocked()
            && (self.heard_at < due && due < wait_ends)
            && (wait_ends..wait_ends + step.common.request_timeout / 2).contains(&step.now)
    }

    /// Takes over the rate limit of the waiter that this one replaced, with a request sent `now`.
    pub fn inherit_rate_limit(&mut self, replaced: Self, now: Moment) {
        self.retry = replaced.retry;
        self.retry.sent(now);
    }

    /// Ends the wait. True if the store may have an entry to remove.
    pub fn end(&mut self, step: &mut Step<'_>) -> bool {
        self.follow_foreign(false, step);
        self.may_be_stored || self.asking_since.is_some()
    }

    fn follow_foreign(&mut self, follows: bool, step: &mut Step<'_>) {
        if std::mem::replace(&mut self.follows_foreign, follows) != follows {
            step.follow_foreign(follows);
        }
    }
}
