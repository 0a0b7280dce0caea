//! Spaces out tries, so that a crowd of managers doesn't fall on a server all at once.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The first and the longest pause for a server that is silent. It may be overloaded, and in the end
/// a process must cost it no more than one that waits far back in a line.
const IN_SILENCE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];

/// The pause from one try's start to the next doubles until a try succeeds.
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    last_start: Option<Instant>,
    /// Since the last success.
    tries: u32,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self {
            first: FIRST_PAUSE,
            longest,
            last_start: None,
            tries: 0,
        }
    }

    pub fn for_silence() -> Self {
        let [first, longest] = IN_SILENCE;
        Self {
            first,
            ..Self::up_to(longest)
        }
    }

    /// Counts a try, and says when it may start.
    pub fn next_start(&mut self) -> Instant {
        let pause = self.first * (1 << self.tries.saturating_sub(1).min(10));
        let pause = jittered(pause.min(self.longest));
        let now = Instant::now();
        let start = self.last_start.map_or(now, |last| now.max(last + pause));
        self.tries = self.tries.saturating_add(1);
        *self.last_start.insert(start)
    }

    /// Counts a try that is not made, so that the next has to wait.
    pub fn skip_one(&mut self) {
        self.last_start = Some(Instant::now());
        self.tries = self.tries.saturating_add(1);
    }

    pub async fn wait(&mut self) {
        wait_until(self.next_start()).await;
    }

    pub fn succeeded(&mut self) {
        self.tries = 0;
    }

    pub fn tries(&self) -> u32 {
        self.tries
    }
}

/// Unlike a bare timer, this doesn't wait for the next millisecond if the time has come.
pub(crate) async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

/// A random time from half of `longest` to all of it.
pub(crate) fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + 0.5 * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_to_their_limit_and_start_over_after_a_success() {
        let mut backoff = Backoff::up_to(Duration::from_millis(500));
        let mut last = backoff.next_start();
        assert_eq!(last, Instant::now());
        for (succeeded, most) in [(false, 100), (false, 200), (false, 400), (false, 500)]
            .into_iter()
            .chain([(false, 500), (true, 100)])
        {
            if succeeded {
                backoff.succeeded();
            }
            let start = backoff.next_start();
            assert!((most / 2..=most).contains(&(start - last).as_millis()));
            last = start;
        }
    }
}
