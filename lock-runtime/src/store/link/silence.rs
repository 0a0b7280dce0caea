//! Tells a connection that has died unseen from a server that is only slow.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::pace::{PING_AFTER, Pace};
use crate::store::error::CatchUp;

/// A connection is suspected of being dead once a ping has gone unanswered this long.
pub(crate) const PING_PATIENCE: Duration = Duration::from_secs(1);
/// How long a request waits for an overdue ping to be answered, before it dials.
const OVERDUE_PING: Duration = Duration::from_millis(250);

/// When one connection last heard from its server, and whether it is suspected of being dead.
pub(crate) struct Pulse {
    pace: Arc<Pace>,
    last_heard: Mutex<Instant>,
    ping_due: Mutex<Instant>,
    suspect: AtomicBool,
    /// When the silence began that made the connection suspect.
    silent_since: Mutex<Option<Instant>>,
    /// Rung when it hears something while it is suspect, or after it has missed a ping.
    pub(super) revived: Notify,
    /// Rung when a request that is in a hurry finds it silent.
    pub(super) kept_waiting: Notify,
    /// For the requests that have timed out since the last ping was sent.
    catch_up: Mutex<Option<CatchUp>>,
}

impl Pulse {
    pub(super) fn new(pace: Arc<Pace>) -> Arc<Self> {
        Arc::new(Self {
            pace,
            last_heard: Mutex::new(Instant::now()),
            ping_due: Mutex::new(Instant::now()),
            suspect: AtomicBool::new(false),
            silent_since: Mutex::new(None),
            revived: Notify::new(),
            kept_waiting: Notify::new(),
            catch_up: Mutex::new(None),
        })
    }

    pub fn heard(&self) {
        let now = Instant::now();
        let before = std::mem::replace(&mut *self.last_heard.lock(), now);
        let was_suspect = self.is_suspect();
        if was_suspect {
            self.suspect.store(false, Ordering::Relaxed);
            if let Some(began) = self.silent_since.lock().take() {
                self.pace.suspect_replied(began.elapsed());
            }
        }
        if was_suspect || now > before + PING_AFTER + PING_PATIENCE {
            self.revived.notify_waiters();
        }
    }

    pub(super) fn last_heard(&self) -> Instant {
        *self.last_heard.lock()
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    /// Whether it has missed its ping, as when the process was frozen. A NAT may have forgotten it.
    pub(super) fn is_stale(&self) -> bool {
        self.last_heard().elapsed() > PING_AFTER + PING_PATIENCE
            && self.ping_due.lock().elapsed() > self.pace.tolerated_silence(PING_PATIENCE)
    }

    pub(super) fn plan_ping(&self, due: Instant) -> Instant {
        *self.ping_due.lock() = due;
        due
    }

    /// Gives a stale connection a moment to answer its ping, which is cheaper than a dial.
    pub(super) async fn await_overdue_ping(&self) {
        let revived = pin!(self.revived.notified());
        if self.is_stale() && !self.is_suspect() {
            let _ = timeout(OVERDUE_PING, revived).await;
        }
    }

    pub fn suspect(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    /// A server answers one connection in order. So a request that has timed out has run, if it ever
    /// will, once the next ping is answered.
    pub(super) fn next_catch_up(&self) -> CatchUp {
        self.catch_up.lock().get_or_insert_default().clone()
    }

    pub(super) fn take_catch_up(&self) -> Option<CatchUp> {
        self.catch_up.lock().take()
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
