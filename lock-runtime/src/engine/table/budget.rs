//! The rate limit on what a manager repeats, for all its keys together.
//!
//! Without one, a slow store would be sent more and more, and renewals would drown in it.

use std::time::Duration;

use crate::model::Moment;
use crate::model::timing::REPEATS_PER_SECOND;

const SPACING: Duration = Duration::from_nanos(1_000_000_000 / REPEATS_PER_SECOND as u64);
/// An idle budget saves up this much time.
const BURST: Duration = Duration::from_millis(100);

pub(super) struct Budget {
    /// The next free time to send, with requests evenly spaced.
    spent_until: Moment,
}

/// One repeated request's claim on a budget.
#[derive(Default)]
pub(super) struct Slot(Option<Moment>);

impl Budget {
    pub fn new(now: Moment) -> Self {
        Self { spent_until: now }
    }
}

impl Slot {
    /// Whether the request may go now. If not, a time is booked for it, and it must ask again at
    /// [`not_before`](Self::not_before).
    pub fn take(&mut self, budget: &mut Budget, now: Moment) -> bool {
        let at = *self.0.get_or_insert_with(|| {
            budget.spent_until = budget.spent_until.max(now) + SPACING;
            now + (budget.spent_until - now).saturating_sub(BURST)
        });
        self.0.take_if(|_| at <= now).is_some()
    }

    pub fn not_before(&self, due: Moment) -> Moment {
        self.0.map_or(due, |at| at.max(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_spread_out_and_a_trickle_is_not_delayed() {
        let start = Moment::now();
        let mut budget = Budget::new(start);
        let mut slots: Vec<_> = (0..31_000).map(|_| Slot::default()).collect();
        let at_once = slots.iter_mut().map(|slot| slot.take(&mut budget, start));
        assert_eq!(at_once.filter(|went| *went).count(), 1000);

        let last = slots.last_mut().unwrap();
        let end = start + Duration::from_secs(3);
        assert_eq!(last.not_before(start), end);
        assert!(!last.take(&mut budget, end - SPACING) && last.take(&mut budget, end));
        assert!(Slot::default().take(&mut budget, end + SPACING));
    }
}
