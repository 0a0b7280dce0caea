//! Requests for further permits, sent beside the waiter's so that free permits come together.
//!
//! A spare takes no place in line and is never repeated. Whichever request wins, the grant goes to
//! the head of the queue. Without spares, 200 free permits would take 200 round trips, and not one.

use super::Step;
use super::agenda::Agenda;
use super::ticket::Ticket;
use crate::model::timing::HEARTBEAT;
use crate::model::{Moment, Terms};
use crate::store::{Op, Owner};

pub(super) struct Spares {
    /// The spares that have no answer yet, by when they time out.
    pub unanswered: Agenda<Terms>,
    /// How many more may be sent. A busy key sets it to zero, and each grant raises it again.
    allowance: usize,
    /// Until then, unanswered spares are expected to win, so their callers need no waiter.
    trusted_until: Moment,
}

impl Spares {
    pub fn new(now: Moment) -> Box<Self> {
        Box::new(Self {
            unanswered: Agenda::default(),
            allowance: usize::MAX,
            trusted_until: now,
        })
    }

    /// Asks for permits like `head`'s until `wanted` are unanswered.
    pub fn ask(&mut self, wanted: usize, head: &Ticket, step: &mut Step<'_>) {
        while self.unanswered.len() < wanted && self.allowance > 0 {
            self.allowance -= 1;
            self.trusted_until = step.now + HEARTBEAT;
            let owner = step.new_owner();
            let lost_at = self.trusted_until + step.common.request_timeout;
            self.unanswered.insert(owner, head.terms.clone(), lost_at);
            let op = Op::Acquire {
                claim: head.claim(owner),
                ttl: head.terms.first_ttl(),
                line: None,
                remembers: false,
            };
            // A lane drops a request whose patience is over, and no repeat would take a spare's place.
            step.send(op, lost_at - step.now);
        }
    }

    /// Gives the terms of the spare, if the owner is one.
    pub fn remove(&mut self, owner: Owner) -> Option<Terms> {
        self.unanswered.remove(owner).map(|terms| *terms)
    }

    pub fn note_outcome(&mut self, got_a_permit: bool) {
        self.allowance = match got_a_permit {
            true => self.allowance.saturating_add(2),
            false => 0,
        };
    }

    /// Whether the unanswered spares are enough for this many callers.
    pub fn cover(&self, callers: usize, now: Moment) -> bool {
        now < self.trusted_until && self.unanswered.len() >= callers
    }

    pub fn due(&self, now: Moment) -> Option<Moment> {
        let lost_at = self.unanswered.next_due()?;
        Some(match now < self.trusted_until {
            true => lost_at.min(self.trusted_until),
            false => lost_at,
        })
    }
}
