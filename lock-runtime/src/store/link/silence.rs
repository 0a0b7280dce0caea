//! Tells a connection that has died unseen from a server that is only slow.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

/// A connection that is idle is pinged within this long, so that no NAT forgets it.
const PING_AFTER: Duration = Duration::from_millis(1900);
/// A connection is suspected of being dead once a ping has gone unanswered this long.
pub(crate) const PING_PATIENCE: Duration = Duration::from_secs(1);
/// How long a slow reply counts as a sign that the server is slow.
const SLOWNESS_LASTS: Duration = Duration::from_secs(10);

/// How fast one address answers, on all of its connections.
pub(crate) struct Pace {
    /// For a dial, and for each request.
    pub timeout: Duration,
    created: Instant,
    /// The longest that a recent reply took, and when it came.
    slowest_reply: Mutex<(Duration, Instant)>,
}

impl Pace {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            created: Instant::now(),
            slowest_reply: Mutex::new((Duration::ZERO, Instant::now())),
        }
    }

    pub fn replied_after(&self, took: Duration) {
        let mut slowest = self.slowest_reply.lock();
        if took >= slowest.0 * 3 / 4 || slowest.1.elapsed() > SLOWNESS_LASTS {
            *slowest = (took, Instant::now());
        }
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

/// When one connection last heard from its server, and whether it is suspected of being dead.
pub(crate) struct Pulse {
    pace: Arc<Pace>,
    last_heard: Mutex<Instant>,
    suspect: AtomicBool,
    /// When the silence began that made the connection suspect.
    silent_since: Mutex<Option<Instant>>,
}

impl Pulse {
    pub(super) fn new(pace: Arc<Pace>) -> Arc<Self> {
        Arc::new(Self {
            pace,
            last_heard: Mutex::new(Instant::now()),
            suspect: AtomicBool::new(false),
            silent_since: Mutex::new(None),
        })
    }

    pub fn heard(&self) {
        *self.last_heard.lock() = Instant::now();
        if self.is_suspect() {
            self.suspect.store(false, Ordering::Relaxed);
            if let Some(began) = self.silent_since.lock().take() {
                self.pace.replied_after(began.elapsed());
            }
        }
    }

    pub(super) fn last_heard(&self) -> Instant {
        *self.last_heard.lock()
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    pub fn suspect(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    pub(super) fn suspect_since(&self, silence_began: Instant) {
        self.silent_since.lock().get_or_insert(silence_began);
        self.suspect();
    }

    /// Awaits the reply to what was `sent`, and suspects the connection if it falls silent.
    pub(super) async fn await_late<T>(
        &self,
        mut reply: Pin<&mut impl Future<Output = T>>,
        sent: Instant,
        patience: Duration,
        on_silence: impl FnOnce(),
    ) -> T {
        let reply = loop {
            let silence_began = sent.max(self.last_heard());
            let too_long = silence_began + self.pace.tolerated_silence(patience);
            if Instant::now() >= too_long {
                self.suspect_since(silence_began);
                on_silence();
                break reply.await;
            }
            if let Ok(reply) = timeout_at(too_long, &mut reply).await {
                break reply;
            }
        };
        // If the connection broke with no reply, that says nothing of the server's speed.
        let last_heard = self.last_heard();
        if last_heard > sent {
            self.pace.replied_after(last_heard - sent);
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::timing::HEARTBEAT;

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
