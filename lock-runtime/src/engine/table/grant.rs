//! A lock that the store gave to this process, and the callers that use it.
//!
//! ```text
//! Offered ──the offer's time is up──▶ InUse ──local pass──▶ Offered
//!    └────────the hold ends──────────────┴──▶ Lost ──WIND_DOWN──▶ no seats left
//! ```
//!
//! Each caller has a seat. A grant with no seats left is released, at whatever stage, unless its last
//! caller has left a legacy. It then lasts until that is settled.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::lease::Lease;
use super::queue::Queue;
use super::settlement::Settlement;
use super::ticket::{Seat, Ticket};
use super::{Step, Trouble};
use crate::error::LossReason;
use crate::model::timing::{OFFER_DOUBLINGS, OFFER_TIME, TURN_BODIES, TURN_TIME, WIND_DOWN};
use crate::model::{Holder, Moment, Standing, Terms, VoucherId};
use crate::store::{Claim, Keep, Op, StoreError};

pub(super) struct Grant {
    pub claim: Claim,
    pub token: u64,
    /// When the winning answer came.
    pub won: Moment,
    pub lease: Lease,
    /// One writer or permit holder, or any number of readers; sorted by id.
    seats: SmallVec<[Arc<Ticket>; 1]>,
    passes: u64,
    stage: Stage,
    /// What its callers need the store to keep once it is released.
    pub keep: Keep,
    /// How long the store keeps the key if it is never released, at least.
    pub first_ttl: Duration,
    /// The voucher that won it, until a body has started.
    pub unused_voucher: Option<Arc<VoucherId>>,
    pub settlement: Option<Box<Settlement>>,
    renewals_failing: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Offered { until: Moment },
    InUse,
    Lost { free_at: Moment },
}

impl Grant {
    pub fn new(claim: Claim, terms: &Terms, token: u64, lease: Lease, now: Moment) -> Self {
        Self {
            claim,
            token,
            won: now,
            lease,
            seats: SmallVec::new(),
            passes: 0,
            stage: Stage::InUse,
            keep: Keep::default(),
            first_ttl: terms.first_ttl(),
            unused_voucher: terms.resume.clone(),
            settlement: None,
            renewals_failing: false,
        }
    }

    pub fn offer(&mut self, ticket: Arc<Ticket>, step: &mut Step<'_>) {
        let until = step.now + OFFER_TIME * (1 << ticket.missed_offers.min(OFFER_DOUBLINGS));
        if ticket.site != self.claim.site || self.unused_voucher.is_some() {
            // The store names another function, or the detacher. An early renewal corrects that.
            self.claim.site = ticket.site;
            self.lease.renew_by(until);
        }
        self.stage = match self.stage {
            Stage::Offered { until: other } if !self.seats.is_empty() => Stage::Offered {
                until: until.max(other),
            },
            _ => Stage::Offered { until },
        };
        let seat = Seat {
            owner: self.claim.owner,
            end: self.lease.end.clone(),
        };
        ticket.offer(self.token + self.passes, seat);
        let position = self.seats.partition_point(|seat| seat.id < ticket.id);
        self.seats.insert(position, ticket.clone());
        step.wake(ticket);
    }

    /// Removes the caller's seat. False if it has none here.
    pub fn unseat(&mut self, ticket: &Ticket, step: &Step<'_>) -> bool {
        let Ok(seat) = self.seats.binary_search_by_key(&ticket.id, |seat| seat.id) else {
            return false;
        };
        self.seats.remove(seat);
        if let Some(body) = ticket.body() {
            self.unused_voucher = None;
            // A lost body must linger. Its caller can't say so if it isn't polled, or its code runs on.
            if self.lease.end.loss(step.now).is_some() {
                ticket.cut(body, false, &step.common.body_times, step.now);
            }
            let (keep, aftermath) = (&mut self.keep, ticket.aftermath());
            keep.min_hold = keep.min_hold.max(ticket.terms.min_hold);
            keep.linger = keep.linger.max(aftermath.linger_left(step.now));
            keep.rest_of_lease |= aftermath.rest_of_lease;
        }
        true
    }

    /// Begins to store the legacy of `leaver`. False if it has none, or the hold has ended.
    pub fn settle_for(&mut self, leaver: &Arc<Ticket>, step: &Step<'_>) -> bool {
        let end = &self.lease.end;
        // The loss must be one that the caller will hear of, or it would count on its legacy.
        let is_lost = || leaver.loss(|| step.now).is_some();
        let Some(legacy) = leaver.take_legacy().filter(|_| !is_lost()) else {
            return false;
        };
        end.lift_limit();
        if let Some(at) = step.common.grace_ends {
            end.limit(at, LossReason::ShutDown);
        }
        self.settlement = Some(Settlement::new(legacy, leaver.clone(), step.now));
        true
    }

    /// Passes the lock from `leaver` to the next caller with no round trip, if the turn allows.
    pub fn pass_on(&mut self, leaver: &Ticket, queue: &mut Queue, step: &mut Step<'_>) {
        let turn = step.now - self.won;
        let passes = self.passes + 1;
        let may_pass = leaver.terms.is_plain()
            && self.keep.is_nothing()
            && !self.lease.is_in_doubt()
            && passes < TURN_BODIES
            && turn < TURN_TIME
            // Each pass adds one to the token, which must not outrun the store's clock.
            && u128::from(passes) <= turn.as_micros()
            && self.lease.end.loss(step.now).is_none();
        if may_pass && let Some(next) = queue.pop_if(|next| next.terms == leaver.terms) {
            self.passes = passes;
            self.offer(next, step);
        }
    }

    pub fn renewed(&mut self, sent: Moment, step: &mut Step<'_>) {
        self.renewals_failing = false;
        self.lease.renewed(sent, step.now, step.common.epoch);
    }

    pub fn renewal_failed(&mut self, fault: StoreError, step: &mut Step<'_>) {
        self.lease.renewal_failed(step.now);
        if !std::mem::replace(&mut self.renewals_failing, true) {
            step.report(Trouble::RenewalFailed(fault));
        }
    }

    /// Does what is due, and says when to look again.
    pub fn advance(&mut self, step: &mut Step<'_>) -> Moment {
        if let Some(settlement) = &mut self.settlement {
            // Renewals may go through while a result is refused, and must not go on for ever.
            let latest = settlement.began + settlement.legacy.time + self.first_ttl;
            let is_held =
                self.lease.end.loss(step.now).is_none() && self.lease.end.deadline() <= latest;
            let due = settlement.advance(&self.claim, self.token, is_held, step);
            return if is_held {
                due.min(self.keep_alive(step))
            } else {
                due
            };
        }
        if !self.is_lost()
            && let Some(reason) = self.lease.end.loss(step.now)
        {
            self.announce_loss(reason, step);
        }
        match self.stage {
            Stage::Offered { until } if step.now >= until => {
                self.withdraw_offers(step);
                self.stage = Stage::InUse;
            }
            Stage::Lost { free_at } if step.now >= free_at => {
                while let Some(seat) = self.seats.last().cloned() {
                    self.unseat(&seat, step);
                }
            }
            Stage::Offered { .. } | Stage::InUse | Stage::Lost { .. } => {}
        }
        match self.stage {
            Stage::Offered { until } => until.min(self.keep_alive(step)),
            Stage::InUse => self.keep_alive(step),
            Stage::Lost { free_at } => free_at,
        }
    }

    /// Renews the lease if that is due, and says when it next needs attention.
    fn keep_alive(&mut self, step: &mut Step<'_>) -> Moment {
        if !self.is_vacant()
            && let Some(patience) = self.lease.start_renewal(step.now)
        {
            let op = Op::Renew {
                claim: self.claim.clone(),
                ttl: self.lease.extension(),
                token: self.token,
            };
            step.send(op, patience);
        }
        let end = self.lease.end.at();
        self.lease.renew_at().map_or(end, |at| at.min(end))
    }

    fn announce_loss(&mut self, reason: LossReason, step: &mut Step<'_>) {
        self.withdraw_offers(step);
        self.stage = Stage::Lost {
            free_at: step.now + WIND_DOWN,
        };
        for seat in &self.seats {
            step.wake(seat.clone());
        }
        if !self.seats.is_empty() {
            step.report(Trouble::Lost(reason));
        }
    }

    fn withdraw_offers(&mut self, step: &mut Step<'_>) {
        self.seats.retain(|seat| {
            let is_unclaimed = seat.withdraw();
            if is_unclaimed {
                step.wake(seat.clone());
            }
            !is_unclaimed
        });
    }

    pub fn is_vacant(&self) -> bool {
        self.seats.is_empty() && (self.settlement.as_ref()).is_none_or(|it| it.outcome.is_some())
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.stage, Stage::Lost { .. })
    }

    pub fn holder(&self, step: &Step<'_>) -> Holder {
        step.common
            .identity
            .holder(&self.claim, self.token, Standing::Active)
    }
}
