//! When a waiter next asks for its key, within the rate limit for one key.

use std::time::Duration;

use crate::model::Moment;
use crate::model::timing::{FAR_HEARTBEAT, HEARTBEAT, REQUESTS_PER_SECOND};

const SECOND: Duration = Duration::from_secs(1);

/// A request that the rate limit has delayed waits this much longer, so that a request for a newer
/// notice can go in its place. Another library's busy lock is free only just after a notice, so a
/// request at any other time is wasted.
const YIELD_TO_FRESH_HINT: Duration = Duration::from_millis(150);

pub(super) struct RetrySchedule {
    /// When the latest requests were sent, oldest first.
    recent: [Option<Moment>; REQUESTS_PER_SECOND],
    due: Moment,
}

impl RetrySchedule {
    pub fn starting(due: Moment) -> Self {
        Self {
            recent: [None; REQUESTS_PER_SECOND],
            due,
        }
    }

    pub fn due(&self) -> Moment {
        self.due
    }

    pub fn sent(&mut self, now: Moment) {
        self.recent.rotate_left(1);
        self.recent[REQUESTS_PER_SECOND - 1] = Some(now);
        self.due = now + HEARTBEAT;
    }

    /// Puts off the heartbeat that follows the request of `sent`, unless something sooner is planned.
    pub fn slow_down(&mut self, sent: Moment) {
        if self.due == sent + HEARTBEAT {
            self.due = sent + FAR_HEARTBEAT;
        }
    }

    /// Asks by `at` if the rate limit allows, since the lock may be free then.
    pub fn ask_by(&mut self, at: Moment) {
        let [oldest, next_oldest, ..] = self.recent;
        let fits = oldest.map(|sent| sent + SECOND);
        let heartbeat_after_it_fits = next_oldest.map(|sent| sent + (SECOND - HEARTBEAT));
        let allowed = fits.max(heartbeat_after_it_fits).unwrap_or(at);
        let at = if at < allowed {
            allowed + YIELD_TO_FRESH_HINT
        } else {
            at
        };
        self.due = self.due.min(at);
    }

    pub fn override_due(&mut self, at: Moment) {
        self.due = at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_goes_to_the_next_fresh_hint() {
        let start = Moment::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut retry = RetrySchedule::starting(start);
        for ms in [0, 200, 400, 600, 900] {
            retry.sent(at(ms));
        }
        retry.ask_by(at(950));
        retry.ask_by(at(1040));
        assert_eq!(retry.due(), at(1040));
    }

    #[test]
    fn under_a_storm_of_hints_four_requests_a_second_follow_one() {
        let start = Moment::now();
        let mut retry = RetrySchedule::starting(start);
        let mut hinted = 0;
        for now in (0..10_000).map(|ms| start + Duration::from_millis(ms)) {
            let heartbeat = retry.due();
            retry.ask_by(now);
            if retry.due() <= now {
                hinted += u32::from(now < heartbeat);
                retry.sent(now);
            }
        }
        assert_eq!(hinted, 40);
    }

    #[test]
    fn no_storm_of_hints_makes_more_than_five_requests_in_a_second() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let start = Moment::now();
            let mut retry = RetrySchedule::starting(start);
            let mut sends = Vec::new();
            let calm = random.u32(1..400);
            for now in (0..5000).map(|ms| start + Duration::from_millis(ms)) {
                if random.u32(..calm) == 0 {
                    retry.ask_by(now + Duration::from_millis(random.u64(..50)));
                }
                if retry.due() <= now {
                    retry.sent(now);
                    sends.push(now);
                }
            }
            assert!(
                sends.windows(6).all(|w| w[5] - w[0] >= SECOND),
                "seed {seed}"
            );
            assert!(
                sends.windows(2).all(|w| w[1] - w[0] <= HEARTBEAT),
                "seed {seed}"
            );
        }
    }
}
