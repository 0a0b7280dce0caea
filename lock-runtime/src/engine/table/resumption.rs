//! The callers that would resume one voucher, and the one request that is made for them. They need no
//! place in the line, as the key is kept for that voucher and for no one else.
//!
//! Every repeat has the same owner, so a lost reply doesn't use the voucher up. But a try of ours that
//! no caller took may have the voucher for a moment, and "lapsed" is not believed until that has been
//! answered and the voucher is back. If it has timed out, the voucher is returned once more first.

use std::time::Duration;

use super::Step;
use super::budget::Slot;
use super::grant::Grant;
use super::lease::Lease;
use super::queue::Queue;
use super::release::Release;
use super::ticket::{Failure, Ticket};
use crate::model::timing::{FAILURE_SLACK, HEARTBEAT, REQUESTS_PER_SECOND};
use crate::model::{Moment, Terms, VoucherId};
use crate::store::{Claim, Leaving, Op, Owner, Reply, StoreError};

/// After a fault, and while the store holds a request back.
const PAUSE: Duration = Duration::from_millis(1000 / REQUESTS_PER_SECOND as u64);

pub(super) struct Resumption {
    pub voucher: VoucherId,
    pub callers: Queue,
    current: Option<Try>,
    /// Tries that have ended, while a copy of their request is unanswered.
    past: Vec<Try>,
    /// Whether a caller has the voucher from one of those, so that their copies can't take it again.
    is_taken: bool,
    has_doubted_a_lapse: bool,
}

struct Try {
    claim: Claim,
    terms: Terms,
    send_at: Moment,
    slot: Slot,
    last_sent: Option<Moment>,
    unanswered: u32,
    last_fault: Option<StoreError>,
    may_have_won: bool,
    /// It was under way while the voucher was on its way back.
    is_in_doubt: bool,
}

/// How a try ends, if it leaves the key anything to do.
pub(super) enum Ended {
    Won(Box<Grant>),
    Unused(Box<Release>),
}

impl Resumption {
    pub fn new(voucher: VoucherId) -> Self {
        Self {
            voucher,
            callers: Queue::default(),
            current: None,
            past: Vec::new(),
            is_taken: false,
            has_doubted_a_lapse: false,
        }
    }

    /// Counts an answer for this owner. False if that is not the current try, so the answer is late.
    pub fn awaits(&mut self, owner: Owner) -> bool {
        let mut tries = self.current.iter_mut().chain(&mut self.past);
        if let Some(answered) = tries.find(|it| it.claim.owner == owner) {
            answered.unanswered = answered.unanswered.saturating_sub(1);
        }
        (self.current.as_ref()).is_some_and(|it| it.claim.owner == owner)
    }

    /// Takes in the answer to the current try's request of `sent`.
    pub fn answered(
        &mut self,
        sent: Moment,
        outcome: Result<Reply, StoreError>,
        step: &mut Step<'_>,
    ) -> Option<Ended> {
        let current = self.current.as_mut()?;
        match outcome {
            Ok(Reply::Granted { token }) => {
                current.may_have_won = true;
                let lease = Lease::won(&current.terms, sent, step.now, step.common.epoch);
                // If the answer has outlasted its lease, a repeat shows whether the hold is still there.
                if lease.end.loss(step.now).is_some() {
                    return None;
                }
                let Some(caller) = self.callers.pop_with(&current.terms) else {
                    return self.end_try(step);
                };
                let mut grant = Grant::new(
                    current.claim.clone(),
                    &current.terms,
                    token,
                    lease,
                    step.now,
                );
                grant.offer(caller, step);
                self.is_taken = true;
                self.past.extend(self.current.take());
                Some(Ended::Won(grant.into()))
            }
            Ok(Reply::Lapsed) => {
                if !current.is_in_doubt {
                    self.fail_all(&Failure::Lapsed, step);
                }
                self.end_try(step)
            }
            Ok(_) => None,
            Err(fault) => {
                current.failed(fault.clone(), step.now);
                if !fault.is_transient() {
                    self.fail_all(&Failure::Unavailable(fault), step);
                }
                None
            }
        }
    }

    /// Keeps the current try's "lapsed" from being believed. False if that was done once before.
    pub fn doubt_lapse(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_doubted_a_lapse, true);
        self.current
            .iter_mut()
            .for_each(|it| it.is_in_doubt |= is_first);
        is_first
    }

    fn end_try(&mut self, step: &Step<'_>) -> Option<Ended> {
        let ended = self.current.take()?;
        let release = Release::of_waiter(ended.claim.owner, &ended.terms, step.now);
        let release = release.leaving(Leaving::Returning(self.voucher));
        let may_have_won = ended.may_have_won;
        self.past.push(ended);
        may_have_won.then_some(Ended::Unused(release.into()))
    }

    /// Turns away the callers whose time is up, and ends a try that no one wants.
    pub fn give_up_overdue(&mut self, step: &mut Step<'_>) -> Option<Ended> {
        while self.gives_up_at(step).is_some_and(|at| at <= step.now)
            && let Some(caller) = self.callers.pop_first_deadline()
        {
            let fault = self.current.as_ref().and_then(|it| it.last_fault.clone());
            let fault = fault.unwrap_or_else(|| step.no_answer());
            step.turn_away(caller, Failure::Unavailable(fault));
        }
        let unwanted = self.current.as_mut().filter(|_| self.callers.len() == 0)?;
        // A release could overtake the request, so the voucher is returned once that has ended.
        if unwanted.awaited_until(step).is_some() {
            return None;
        }
        unwanted.may_have_won |= unwanted.unanswered > 0;
        self.end_try(step)
    }

    /// As in the queue, a request that is unanswered gets up to one request timeout more.
    fn gives_up_at(&self, step: &Step<'_>) -> Option<Moment> {
        let has_failed = |it: &Try| it.unanswered == 0 && it.last_fault.is_some();
        let waits_on = !self.current.as_ref().is_some_and(has_failed);
        Some(self.callers.first_deadline()? + step.common.request_timeout * u32::from(waits_on))
    }

    /// Asks if that is due, and says when to look again. `None` means there is nothing to keep.
    /// `is_returning` says whether a release of ours is giving the voucher back.
    pub fn advance(&mut self, is_returning: bool, step: &mut Step<'_>) -> Option<Moment> {
        self.past.retain(|it| it.awaited_until(step).is_some());
        self.is_taken &= !is_returning;
        let is_in_doubt = is_returning || !self.past.is_empty() && !self.is_taken;
        let mut next_ask = None;
        match self.callers.head() {
            _ if is_in_doubt => self.current.iter_mut().for_each(|it| it.is_in_doubt = true),
            Some(head) => {
                let current = self.current.get_or_insert_with(|| Try::new(head, step));
                next_ask = Some(current.ask_if_due(self.voucher, step));
            }
            None => {}
        }
        let awaited =
            (self.current.iter().chain(&self.past)).filter_map(|it| it.awaited_until(step));
        awaited.chain(next_ask).chain(self.gives_up_at(step)).min()
    }

    fn fail_all(&mut self, failure: &Failure, step: &mut Step<'_>) {
        for caller in self.callers.take_all(|_| true) {
            step.turn_away(caller, failure.clone());
        }
    }
}

impl Try {
    fn new(head: &Ticket, step: &mut Step<'_>) -> Self {
        Self {
            claim: head.claim(step.new_owner()),
            terms: head.terms.clone(),
            send_at: step.now,
            slot: Slot::default(),
            last_sent: None,
            unanswered: 0,
            last_fault: None,
            may_have_won: false,
            is_in_doubt: false,
        }
    }

    fn awaited_until(&self, step: &Step<'_>) -> Option<Moment> {
        let sent = self.last_sent.filter(|_| self.unanswered > 0)?;
        Some(sent + step.common.request_timeout + FAILURE_SLACK).filter(|at| step.now < *at)
    }

    fn failed(&mut self, fault: StoreError, now: Moment) {
        self.may_have_won |= fault.may_have_run();
        self.last_fault = Some(fault);
        if self.unanswered == 0 {
            self.send_at = now + PAUSE;
        }
    }

    /// Says when to ask next.
    fn ask_if_due(&mut self, voucher: VoucherId, step: &mut Step<'_>) -> Moment {
        let is_first = self.last_sent.is_none();
        if step.now < self.send_at
            || !(is_first || self.slot.take(&mut step.common.heartbeats, step.now))
        {
            return self.slot.not_before(self.send_at);
        }
        let asking_since = self.last_sent.filter(|_| self.unanswered > 0);
        if let Some(until) = step.held_back(asking_since, self.unanswered == 1) {
            self.send_at = until.min(step.now + PAUSE);
            return self.send_at;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        // A store that is slow gets fewer requests, not more.
        let patience = HEARTBEAT * self.unanswered.min(2);
        (self.last_sent, self.send_at) = (Some(step.now), step.now + patience);
        let (claim, ttl) = (self.claim.clone(), self.terms.first_ttl());
        step.send(
            Op::Resume {
                claim,
                ttl,
                voucher,
            },
            patience,
        );
        self.send_at
    }
}
