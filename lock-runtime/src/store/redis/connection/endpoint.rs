//! One address, and the server that it leads to.
//!
//! A name or a load balancer can move to another server while the old one stays up. So every new
//! connection asks who answers. Another answer than before supersedes the old server, which ends
//! every connection to it and voids its replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::dial::{Dialer, History, Stream};
use super::greeting::Introduction;
use super::{PING_AFTER, fault};
use crate::model::LOG_TARGET;
use crate::store::redis::config::url::Address;
use crate::store::{GracePeriod, StoreError};

/// How long a slow reply counts as a sign that the server is slow.
const SLOWNESS_LASTS: Duration = Duration::from_secs(10);

pub(crate) struct Endpoint {
    pub address: Address,
    pub dialer: Arc<Dialer>,
    history: History,
    created: Instant,
    server: watch::Sender<Arc<Server>>,
    /// The longest that a recent reply took, and when it came.
    slowest_reply: Mutex<(Duration, Instant)>,
    abandoned: AtomicBool,
    is_proxy: AtomicBool,
}

/// One run of a server's process, as far as it can be told from another.
pub(crate) struct Server {
    pub fingerprint: Option<String>,
    pub grace: GracePeriod,
    /// Its keys were on another server before.
    replaces_another: bool,
    met: Instant,
    superseded: AtomicBool,
    keeps_keys_together: AtomicBool,
    placement_is_stale: AtomicBool,
}

impl Endpoint {
    pub fn new(address: Address, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            address,
            dialer,
            history: History::default(),
            created: Instant::now(),
            server: watch::Sender::new(Server::new(None, false)),
            slowest_reply: Mutex::new((Duration::ZERO, Instant::now())),
            abandoned: AtomicBool::new(false),
            is_proxy: AtomicBool::new(false),
        })
    }

    /// A new stream, and the server at its other end. Its errors are marked as unsent.
    pub async fn dial(&self) -> Result<(Box<dyn Stream>, Arc<Server>), StoreError> {
        let began = Instant::now();
        let dialed = self.dialer.dial(&self.address, &self.history).await;
        let mut dialed = dialed.map_err(StoreError::unsent)?;
        self.replied_after(dialed.took);
        let has_coarse_clock = dialed.server.has_coarse_clock;
        let unfit = dialed.server.unfit;
        // A server that has become unfit counts as another, which ends the connections to it.
        if let (Some(_), Some(fingerprint)) = (unfit, &mut dialed.server.fingerprint) {
            fingerprint.push_str(" unfit");
        }
        let server = self.meet(dialed.server, began);
        let server = server.map_err(StoreError::unsent)?;
        // Only now, so that the old server is left too: other clients will use the new one.
        if has_coarse_clock {
            return Err(fault::coarse_clock(&self.address).unsent());
        }
        if let Some(unfit) = unfit {
            return Err(unfit.at(&self.address).unsent());
        }
        Ok((dialed.stream, server))
    }

    fn meet(&self, other: Introduction, dial_began: Instant) -> Result<Arc<Server>, StoreError> {
        let address = &self.address;
        let mut outcome = Err("answered from the server that it led to before");
        let mut moved = false;
        self.server.send_if_modified(|current| {
            let is_same = other.fingerprint.is_none() || other.fingerprint == current.fingerprint;
            let is_first = current.fingerprint.is_none();
            let replaces_another = current.replaces_another || !is_first;
            if other.is_replica && (self.dialer.needs_primary || !is_same && !is_first) {
                outcome = Err("leads to a replica, which is READONLY");
            } else if is_same {
                outcome = Ok(current.clone());
            } else if other.cluster_is_down && replaces_another {
                // Its grace period must not start before holders can check their locks there.
                outcome = Err("leads to a new server, which answers CLUSTERDOWN");
            } else if is_first || dial_began >= current.met {
                current.superseded.store(true, Ordering::SeqCst);
                *current = Server::new(other.fingerprint, replaces_another);
                (outcome, moved) = (Ok(current.clone()), !is_first);
                return true;
            }
            false
        });
        if moved {
            tracing::info!(target: LOG_TARGET, %address, "the server has restarted or moved");
        }
        outcome.map_err(|why| StoreError::transient(format_args!("{address} {why}")))
    }

    /// Says that the address has taken over the keys of another. Its server gets a grace period,
    /// counted from the next connection to it.
    pub fn take_over(&self) {
        self.server.send_modify(|current| {
            current.superseded.store(true, Ordering::SeqCst);
            *current = Server::new(None, true);
        });
    }

    pub fn server(&self) -> Arc<Server> {
        self.server.borrow().clone()
    }

    /// Resolves once the address is known to lead to another server than `server`.
    pub async fn has_left(&self, server: &Server) {
        let mut servers = self.server.subscribe();
        let _ = servers.wait_for(|_| server.is_superseded()).await;
    }

    pub(super) fn replied_after(&self, took: Duration) {
        let mut slowest = self.slowest_reply.lock();
        if took >= slowest.0 * 3 / 4 || slowest.1.elapsed() > SLOWNESS_LASTS {
            *slowest = (took, Instant::now());
        }
    }

    /// How long a connection may be silent before it is suspected. A server that has lately been
    /// slow gets longer than `patience`, as new connections would only add to its load.
    pub(super) fn tolerated_silence(&self, patience: Duration) -> Duration {
        let (took, when) = *self.slowest_reply.lock();
        match when.elapsed() <= SLOWNESS_LASTS {
            true => patience.max((took * 2).min(self.dialer.timeout)),
            false => patience,
        }
    }

    /// When to ping a connection that was last used at `time`. Idle connections fall into one
    /// beat, so that their pings wake the server and the watchdog once.
    pub fn next_ping(&self, time: Instant) -> Instant {
        let since_beat = (time - self.created).as_nanos() % PING_AFTER.as_nanos();
        let until_beat = PING_AFTER - Duration::from_nanos(since_beat as u64);
        // A connection that carries a waiter's heartbeats needs no ping between two of them.
        match until_beat < PING_AFTER / 3 {
            true => time + until_beat + PING_AFTER / 2,
            false => time + until_beat,
        }
    }

    /// Says that the address is no primary's any more. Its connections close once they are idle.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    /// Says that the address is a proxy's, which can be given more servers at any time. No test of
    /// where it keeps keys counts then.
    pub fn mark_as_proxy(&self) {
        self.is_proxy.store(true, Ordering::Relaxed);
    }

    pub fn is_proxy(&self) -> bool {
        self.is_proxy.load(Ordering::Relaxed)
    }
}

impl Server {
    fn new(fingerprint: Option<String>, replaces_another: bool) -> Arc<Self> {
        Arc::new(Self {
            fingerprint,
            grace: match replaces_another {
                true => GracePeriod::starting_now(),
                false => GracePeriod::default(),
            },
            replaces_another,
            met: Instant::now(),
            superseded: AtomicBool::new(false),
            keeps_keys_together: AtomicBool::new(false),
            placement_is_stale: AtomicBool::new(true),
        })
    }

    pub fn is_superseded(&self) -> bool {
        self.superseded.load(Ordering::SeqCst)
    }

    /// Whether it has shown that any keys may share a script call.
    pub fn keeps_keys_together(&self) -> bool {
        self.keeps_keys_together.load(Ordering::Relaxed)
    }

    pub fn set_keeps_keys_together(&self, together: bool) {
        self.keeps_keys_together.store(together, Ordering::Relaxed);
        self.placement_is_stale.store(false, Ordering::Relaxed);
    }

    /// Has the next batch ask for a new test of where the server keeps keys.
    pub fn doubt_placement(&self) {
        self.placement_is_stale.store(true, Ordering::Relaxed);
    }

    /// Called at intervals, since a proxy can be given more servers. The last test still counts
    /// while batches keep asking for new ones, but not after a whole interval with no batch.
    pub fn age_placement(&self) {
        if self.placement_is_stale.swap(true, Ordering::Relaxed) {
            self.forget_placement();
        }
    }

    /// Gives each key a call of its own until a new test.
    pub(super) fn forget_placement(&self) {
        self.keeps_keys_together.store(false, Ordering::Relaxed);
        self.doubt_placement();
    }

    /// True once for each doubt.
    pub fn take_placement_doubt(&self) -> bool {
        self.placement_is_stale.swap(false, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::timing::HEARTBEAT;

    #[test]
    fn idle_connections_are_pinged_in_time_and_fall_into_one_beat() {
        let endpoint = Endpoint::new(Address::Unix("unused".into()), Dialer::plain());
        let round_trip = Duration::from_millis(3);
        for offset in (0..4000).step_by(10).map(Duration::from_millis) {
            let used = endpoint.created + offset;
            let first = endpoint.next_ping(used);
            assert!((HEARTBEAT..=PING_AFTER).contains(&(first - used)));
            let second = endpoint.next_ping(first + round_trip);
            let off_beat = (second - endpoint.created).as_nanos() % PING_AFTER.as_nanos();
            assert_eq!(off_beat, 0, "{offset:?}");
            assert_eq!(endpoint.next_ping(second + round_trip), second + PING_AFTER);
        }
    }

    #[test]
    fn a_placement_counts_only_while_it_is_tested_again() {
        let server = Server::new(None, false);
        for _ in 0..3 {
            server.set_keeps_keys_together(true);
            server.age_placement();
            assert!(server.keeps_keys_together());
        }
        server.age_placement();
        assert!(!server.keeps_keys_together());
        assert!(server.take_placement_doubt());
    }
}
