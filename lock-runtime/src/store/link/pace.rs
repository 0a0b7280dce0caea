//! How fast a server has lately answered, and what follows for repeats and pings.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::brake::Brake;
use crate::model::timing::{FAR_HEARTBEAT, HEARTBEAT};

/// A connection that is idle is pinged within this long, so that no NAT forgets it.
pub(super) const PING_AFTER: Duration = Duration::from_millis(1900);
/// Pings are most of what a crowd sends. So a connection skips some while its server is slow, and
/// while the manager waits far back in a line. A holder skips none, as a ping may show it a new server.
const SKIPPED_IF_SLOW: u32 = 3;
const SKIPPED_IF_FAR_BACK: u32 = 1;
/// A reply within this long is no sign of a slow server.
const QUICK: Duration = Duration::from_millis(100);
/// How long a slow reply counts as a sign that the server is slow.
const SLOWNESS_LASTS: Duration = Duration::from_secs(10);

/// How fast one address answers, on all of its connections.
pub(crate) struct Pace {
    /// For a dial, and for each request.
    pub timeout: Duration,
    pub brake: Brake,
    created: Instant,
    /// The longest that a recent reply took, and when it came.
    slowest_reply: Mutex<(Duration, Instant)>,
    far_back_until: Mutex<Instant>,
    overloaded_until: Mutex<Instant>,
    /// The watchdog's flag, if it uses this address.
    pub(super) holds_locks: OnceLock<Arc<AtomicBool>>,
}

impl Pace {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            brake: Brake::default(),
            created: Instant::now(),
            holds_locks: OnceLock::new(),
            far_back_until: Mutex::new(Instant::now()),
            overloaded_until: Mutex::new(Instant::now()),
            slowest_reply: Mutex::new((Duration::ZERO, Instant::now())),
        }
    }

    pub fn replied_after(&self, took: Duration) {
        let mut slowest = self.slowest_reply.lock();
        if took >= slowest.0 * 3 / 4 || slowest.1.elapsed() > SLOWNESS_LASTS {
            *slowest = (took, Instant::now());
        }
    }

    /// Takes in a reply on a connection that was suspected, wrongly, after this long a `silence`.
    pub(super) fn suspect_replied(&self, silence: Duration) {
        self.replied_after(silence);
        let until = &mut *self.overloaded_until.lock();
        *until = (Instant::now() + SLOWNESS_LASTS.min(silence * 3)).max(*until);
    }

    /// Whether an open connection is kept however silent it is. A dial costs a server as much as
    /// several requests, so the dials of a crowd would keep one behind that answers, but late.
    /// A holder still dials, as it must find a new server within the grace period.
    pub(super) fn spares_dials(&self) -> bool {
        Instant::now() < *self.overloaded_until.lock() && !self.holds_locks()
    }

    /// How long a connection may be silent before it is suspected. A server that has lately been
    /// slow gets longer than `patience`, as new connections would only add to its load.
    pub fn tolerated_silence(&self, patience: Duration) -> Duration {
        let (took, when) = *self.slowest_reply.lock();
        match when.elapsed() <= SLOWNESS_LASTS {
            true => patience.max((took * 2).min(self.timeout)),
            false => patience,
        }
    }

    /// Takes in a request for a lock that was answered in time, after all its round trips.
    pub fn served(&self, sent: Instant) {
        self.brake.lift();
        self.note_reply(sent);
    }

    pub(super) fn note_reply(&self, sent: Instant) {
        let took = sent.elapsed();
        if took > QUICK {
            self.replied_after(took);
        }
    }

    /// Takes in one whose time ran out, though each of its round trips may have been quick enough.
    pub fn overran(&self) {
        self.brake.apply();
        self.replied_after(self.timeout);
    }

    /// Takes in an answer which says that a waiter is far back.
    pub fn far_back(&self) {
        *self.far_back_until.lock() = Instant::now() + FAR_HEARTBEAT + HEARTBEAT;
    }

    /// As `Store::holds_back`. A slow server gets no repeat of what it is still working on.
    pub fn holds_back(&self, unanswered: Option<Duration>) -> Option<Duration> {
        let rest =
            unanswered.and_then(|time| self.tolerated_silence(Duration::ZERO).checked_sub(time));
        let rest = rest.filter(|rest| !rest.is_zero());
        rest.or_else(|| (!self.brake.lets_pass()).then_some(self.timeout))
    }

    /// Whether a connection that has been `quiet` for so long leaves out the ping that is due.
    pub fn skips_ping(&self, quiet: Duration) -> bool {
        let skipped = if self.holds_locks() {
            0
        } else if self.tolerated_silence(Duration::ZERO) > HEARTBEAT {
            SKIPPED_IF_SLOW
        } else {
            SKIPPED_IF_FAR_BACK * u32::from(Instant::now() < *self.far_back_until.lock())
        };
        quiet < PING_AFTER * skipped
    }

    pub(super) fn holds_locks(&self) -> bool {
        (self.holds_locks.get()).is_some_and(|holds| holds.load(Ordering::Relaxed))
    }

    /// When to ping a connection that was last used at `time`. All idle connections are pinged at
    /// the same moments, so that the server and the watchdog wake only once for them.
    pub fn next_ping(&self, time: Instant) -> Instant {
        let since_beat = (time - self.created).as_nanos() % PING_AFTER.as_nanos();
        let until_beat = PING_AFTER - Duration::from_nanos(since_beat as u64);
        // A connection that carries a waiter's heartbeats needs no ping between two of them.
        match until_beat < PING_AFTER / 3 {
            true => time + until_beat + PING_AFTER / 2,
            false => time + until_beat,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_connections_are_pinged_in_time_and_fall_into_one_beat() {
        let pace = Pace::new(Duration::ZERO);
        let round_trip = Duration::from_millis(3);
        for offset in (0..4000).step_by(10).map(Duration::from_millis) {
            let used = pace.created + offset;
            let first = pace.next_ping(used);
            assert!((HEARTBEAT..=PING_AFTER).contains(&(first - used)));
            let second = pace.next_ping(first + round_trip);
            let off_beat = (second - pace.created).as_nanos() % PING_AFTER.as_nanos();
            assert_eq!(off_beat, 0, "{offset:?}");
            assert_eq!(pace.next_ping(second + round_trip), second + PING_AFTER);
        }
    }
}
