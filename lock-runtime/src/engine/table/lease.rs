//! How long a grant can be trusted, and when to renew it.

use std::sync::Arc;
use std::time::Duration;

use super::end::HoldEnd;
use crate::error::LossReason;
use crate::model::timing::{
    FIXED_MARGIN_DIVISOR, LEAST_MARGIN, RENEWAL_GRID, RENEWAL_PATIENCE, RENEWAL_PAUSE,
    RENEWED_MARGIN_DIVISOR,
};
use crate::model::{Moment, Terms};

pub(super) struct Lease {
    length: Duration,
    /// A lease that isn't renewed uses renewals only to check that the store still has it.
    is_renewed: bool,
    /// When the request that won it was sent.
    pub began: Moment,
    pub end: Arc<HoldEnd>,
    renew_at: Option<Moment>,
    /// When we learnt that the store may have lost it. A renewal sent after that clears this.
    doubted_at: Option<Moment>,
}

impl Lease {
    /// The lease won by a request that was sent at `sent`, as we learnt at `now`.
    pub fn won(terms: &Terms, sent: Moment, now: Moment, epoch: Moment) -> Self {
        let (divisor, reason) = match terms.renew {
            true => (RENEWED_MARGIN_DIVISOR, LossReason::NotRenewed),
            false => (FIXED_MARGIN_DIVISOR, LossReason::LeaseEnded),
        };
        let end = HoldEnd::new(trusted_until(sent, terms.lease, divisor), reason);
        if let Some(max_hold) = terms.max_hold {
            end.limit(now + max_hold, LossReason::MaxHold);
        }
        Self {
            length: terms.lease,
            is_renewed: terms.renew,
            began: sent,
            end: Arc::new(end),
            renew_at: terms.renew.then(|| next_renewal(sent, terms.lease, epoch)),
            doubted_at: None,
        }
    }

    /// What a renewal asks for.
    pub fn extension(&self) -> Duration {
        self.length * u32::from(self.is_renewed)
    }

    /// Checks at once that the store still has it.
    pub fn doubt(&mut self, now: Moment) {
        self.doubted_at = Some(now);
        self.renew_by(now);
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubted_at.is_some()
    }

    pub fn renew_at(&self) -> Option<Moment> {
        self.renew_at
    }

    pub fn renew_by(&mut self, at: Moment) {
        self.renew_at = Some(self.renew_at.map_or(at, |planned| planned.min(at)));
    }

    /// If a renewal is due, gives how long to wait for its answer. That leaves time for another
    /// try on a new connection before the deadline.
    pub fn start_renewal(&mut self, now: Moment) -> Option<Duration> {
        self.renew_at.filter(|at| *at <= now)?;
        let [least, most] = RENEWAL_PATIENCE;
        let patience = ((self.end.deadline() - now) / 2).clamp(least, most);
        // The repeat comes a little after the patience ends, so that it avoids the silent connection.
        self.renew_at = Some(now + patience + patience / 8);
        Some(patience)
    }

    /// Takes in the success of a renewal that was sent at `sent`.
    pub fn renewed(&mut self, sent: Moment, now: Moment, epoch: Moment) {
        self.doubted_at.take_if(|at| *at <= sent);
        let deadline = trusted_until(sent, self.length, RENEWED_MARGIN_DIVISOR);
        let is_overtaken = self.is_renewed && !self.end.extend(deadline, now);
        if !is_overtaken && !self.is_in_doubt() {
            self.renew_at = (self.is_renewed).then(|| next_renewal(sent, self.length, epoch));
        }
    }

    pub fn renewal_failed(&mut self, now: Moment) {
        let [least, most] = RENEWAL_PAUSE;
        let pause = ((self.end.deadline() - now) / 8).clamp(least, most);
        self.renew_at = Some(now + pause);
    }
}

/// The lease counts from when the request was sent, as the store can only start it later.
fn trusted_until(sent: Moment, lease: Duration, margin_divisor: u32) -> Moment {
    sent + (lease - lease / margin_divisor - LEAST_MARGIN)
}

/// After a third of the lease, rounded down so that many renewals fall together and share a request.
fn next_renewal(sent: Moment, lease: Duration, epoch: Moment) -> Moment {
    let exact = sent + lease / 3;
    let grid = (lease / 30).min(RENEWAL_GRID).as_nanos() as u64;
    let past_grid = (exact - epoch).as_nanos() as u64 % grid;
    exact - Duration::from_nanos(past_grid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::table::tests::{PLAIN, ms};

    fn renewed() -> Terms {
        Terms {
            lease: ms(3000),
            ..PLAIN
        }
    }

    #[test]
    fn the_deadline_counts_from_the_send_however_late_the_answer() {
        let sent = Moment::now();
        let mut lease = Lease::won(&renewed(), sent, sent + ms(900), sent);
        assert_eq!(lease.end.at(), sent + ms(2690));

        lease.renewed(sent + ms(1000), sent + ms(1900), sent);
        assert_eq!(lease.end.at(), sent + ms(3690));
        assert_eq!(lease.renew_at(), Some(sent + ms(2000)));
    }

    #[test]
    fn an_overtaken_answer_shortens_nothing() {
        let sent = Moment::now();
        let mut lease = Lease::won(&renewed(), sent, sent, sent);
        lease.renewed(sent + ms(2000), sent + ms(2000), sent);
        lease.renewed(sent + ms(1000), sent + ms(2000), sent);
        assert_eq!(lease.end.at(), sent + ms(4690));
    }

    #[test]
    fn unanswered_renewals_are_repeated_before_the_deadline() {
        let sent = Moment::now();
        let mut lease = Lease::won(&renewed(), sent, sent, sent);
        let mut tries = 0;
        while let Some(now) = lease.renew_at().filter(|at| *at < lease.end.at()) {
            assert!(lease.start_renewal(now).is_some());
            tries += 1;
        }
        assert!((3..20).contains(&tries), "{tries} tries");
    }

    #[test]
    fn only_a_renewal_that_was_sent_after_a_doubt_settles_it() {
        let sent = Moment::now();
        let mut lease = Lease::won(&renewed(), sent, sent, sent);
        lease.doubt(sent + ms(1001));
        lease.renewed(sent + ms(1000), sent + ms(1002), sent);
        assert!(lease.is_in_doubt() && lease.renew_at() <= Some(sent + ms(1001)));
        lease.renewed(sent + ms(1001), sent + ms(1003), sent);
        assert!(!lease.is_in_doubt() && lease.renew_at() == Some(sent + ms(2000)));
    }

    #[test]
    fn checking_a_fixed_lease_does_not_extend_it() {
        let sent = Moment::now();
        let fixed = Terms {
            renew: false,
            ..renewed()
        };
        let mut lease = Lease::won(&fixed, sent, sent, sent);
        lease.renew_by(sent + ms(500));
        lease.renewed(sent + ms(500), sent + ms(500), sent);
        assert_eq!(lease.end.at(), sent + ms(2960));
        let loss = lease.end.loss(sent + ms(2960));
        assert_eq!(loss, Some(LossReason::LeaseEnded));
        assert_eq!(lease.renew_at(), None);
    }
}
