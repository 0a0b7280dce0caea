//! The end of a grant that leaves a result or a voucher on its key, in place of a release.
//!
//! The request is repeated until the store says whether it has the legacy. Meanwhile the grant is
//! renewed, so that no one else can do the work again.

use std::sync::Arc;

use super::budget::Slot;
use super::ticket::Ticket;
use super::{Step, Trouble};
use crate::error::LossReason;
use crate::model::timing::{HEARTBEAT, RETRY_AFTER_FAULT};
use crate::model::{Bequest, Legacy, Moment};
use crate::store::{Claim, Op, StoreError};

pub(super) struct Settlement {
    pub legacy: Legacy,
    pub outcome: Option<Settled>,
    /// The caller that awaits the answer.
    caller: Option<Arc<Ticket>>,
    pub began: Moment,
    send_at: Moment,
    slot: Slot,
    /// Set while the store holds its next copy back.
    pub held_until: Option<Moment>,
    /// When the latest copy was sent, while it is unanswered.
    asking_since: Option<Moment>,
    copies: u32,
    last_fault: Option<StoreError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Settled {
    Stored,
    /// The store no longer had the hold.
    Refused,
    /// A copy may have run, or may yet.
    GivenUp,
}

impl Settlement {
    pub fn new(legacy: Legacy, caller: Arc<Ticket>, now: Moment) -> Box<Self> {
        Box::new(Self {
            legacy,
            outcome: None,
            caller: Some(caller),
            began: now,
            send_at: now,
            slot: Slot::default(),
            held_until: None,
            asking_since: None,
            copies: 0,
            last_fault: None,
        })
    }

    /// `loss` is what the grant itself knows of the hold's end.
    pub fn answered(&mut self, is_stored: bool, loss: Option<LossReason>, step: &mut Step<'_>) {
        let loss = (!is_stored).then(|| loss.unwrap_or(LossReason::Removed));
        self.dismiss_caller(loss, step);
        if let Some(reason) = loss {
            step.report(Trouble::Lost(reason));
        }
        self.outcome = Some(if is_stored {
            Settled::Stored
        } else {
            Settled::Refused
        });
    }

    pub fn failed(&mut self, fault: StoreError, step: &mut Step<'_>) {
        (self.asking_since, self.held_until) = (None, None);
        self.send_at = step.now + HEARTBEAT.min(RETRY_AFTER_FAULT * self.copies);
        let is_first = self.last_fault.replace(fault.clone()).is_none();
        match self.legacy.content {
            Bequest::Result(_) if is_first => {
                self.dismiss_caller(None, step);
                step.report(Trouble::ResultDelayed(fault));
            }
            Bequest::Voucher(_) if !fault.is_transient() => self.give_up(step),
            _ => {}
        }
    }

    /// Its latest copy may be on a connection that is gone.
    pub fn reconnected(&mut self, now: Moment) {
        (self.asking_since, self.held_until, self.send_at) = (None, None, now);
    }

    pub fn give_up(&mut self, step: &mut Step<'_>) {
        let fault = self.last_fault.take().unwrap_or_else(|| step.no_answer());
        if let Bequest::Result(_) = self.legacy.content {
            step.report(Trouble::ResultNotStored(fault));
        } else if let Some(caller) = self.caller.take() {
            caller.fail_to_detach(fault);
            step.wake(caller);
        }
        self.dismiss_caller(None, step);
        self.outcome = Some(Settled::GivenUp);
    }

    /// Does what is due, and says when to look again. A result is tried for as long as the hold lasts.
    pub fn advance(
        &mut self,
        claim: &Claim,
        token: u64,
        is_held: bool,
        step: &mut Step<'_>,
    ) -> Moment {
        if self.outcome.is_some() {
            return step.now;
        }
        let caller_leaves_at = self.began + step.common.request_timeout;
        if step.now >= caller_leaves_at {
            if !is_held || matches!(self.legacy.content, Bequest::Voucher(_)) {
                self.give_up(step);
                return step.now;
            }
            self.dismiss_caller(None, step);
        }
        if step.now >= self.may_send_at()
            && (self.copies == 0 || self.slot.take(&mut step.common.releases, step.now))
        {
            // Like a release, its first try is never held back.
            self.held_until = (self.copies > 0)
                .then(|| step.held_back(self.asking_since, self.copies == 1))
                .flatten();
            if self.held_until.is_none() {
                self.send(claim.clone(), token, step);
            }
        }
        match step.now < caller_leaves_at {
            true => self.may_send_at().min(caller_leaves_at),
            false => self.may_send_at(),
        }
    }

    fn send(&mut self, claim: Claim, token: u64, step: &mut Step<'_>) {
        self.copies = self.copies.saturating_add(1);
        self.asking_since = Some(step.now);
        // A store that is slow gets fewer requests, not more.
        let patience = HEARTBEAT * self.copies.min(2);
        self.send_at = step.now + patience;
        let legacy = self.legacy.clone();
        step.send(
            Op::Settle {
                claim,
                token,
                legacy,
            },
            patience,
        );
    }

    fn may_send_at(&self) -> Moment {
        let allowed = (self.held_until).map_or(self.send_at, |until| until.max(self.send_at));
        self.slot.not_before(allowed)
    }

    fn dismiss_caller(&mut self, loss: Option<LossReason>, step: &mut Step<'_>) {
        if let Some(caller) = self.caller.take() {
            caller.close(loss);
            step.wake(caller);
        }
    }
}
