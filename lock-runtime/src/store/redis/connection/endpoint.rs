//! One address of Redis, and what is known of the server behind it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::dial::{Dialer, History};
use super::fault;
use super::greeting::Stream;
use crate::store::StoreError;
use crate::store::link::{self, ServerId};
use crate::store::redis::config::url::Address;

pub(crate) type Endpoint = link::Endpoint<Target>;
pub(crate) type Server = link::Server<Batching>;

pub(crate) struct Target {
    pub address: Address,
    pub dialer: Arc<Dialer>,
    history: History,
    is_proxy: AtomicBool,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Endpoint {
    pub fn at(address: &Address, dialer: &Arc<Dialer>) -> Arc<Self> {
        let target = Target {
            address: address.clone(),
            dialer: dialer.clone(),
            history: History::default(),
            is_proxy: AtomicBool::new(false),
        };
        Self::new(target, dialer.timeout)
    }

    pub fn address(&self) -> &Address {
        &self.target.address
    }

    /// A new stream, and the server at its other end. Its errors are marked as unsent.
    pub async fn open_stream(&self) -> Result<(Box<dyn Stream>, Arc<Server>), StoreError> {
        let (target, began) = (&self.target, Instant::now());
        let dialed = target.dialer.dial(&target.address, &target.history).await;
        let dialed = dialed.map_err(StoreError::unsent)?;
        self.pace.replied_after(dialed.took);
        let other = dialed.server;
        // A server that has become unfit counts as another, which ends the connections to it.
        let suffix = other.unfit.map_or("", |_| " unfit");
        let run = other.fingerprint.map(|run| run + suffix);
        let objection = |known: &Server, is_another| {
            let has_moved = is_another && known.id.run.is_some();
            if other.is_replica && (target.dialer.needs_primary || has_moved) {
                return Some("leads to a replica, which is READONLY");
            }
            // Its grace period must not start before holders can check their locks there.
            let is_due_grace = has_moved || is_another && known.replaces_another;
            (other.cluster_is_down && is_due_grace)
                .then_some("leads to a new server, which answers CLUSTERDOWN")
        };
        let server = self.meet(ServerId { run, history: None }, began, objection)?;
        // An unfit server is refused only after it has superseded the old one. We must leave the
        // old one in any case, since other clients will use the new.
        match (other.has_coarse_clock, other.unfit) {
            (true, _) => Err(fault::coarse_clock(&target.address).unsent()),
            (_, Some(unfit)) => Err(unfit.at(&target.address).unsent()),
            _ => Ok((dialed.stream, server)),
        }
    }

    /// Notes that the address is a proxy's. It can be given more servers at any time, so no test of
    /// where it keeps keys can be trusted.
    pub fn mark_as_proxy(&self) {
        self.target.is_proxy.store(true, Ordering::Relaxed);
    }

    pub fn is_proxy(&self) -> bool {
        self.target.is_proxy.load(Ordering::Relaxed)
    }
}

/// Whether different keys may share a script call on a server, and when `topology/placement` last
/// tested that. A proxy can be given more servers, so a result is trusted only for a while.
#[derive(Default)]
pub(crate) struct Batching(Mutex<Option<(bool, Instant)>>);

impl Batching {
    /// A batch asks for a new test after this long. The old result lasts as long again.
    const FRESH_FOR: Duration = Duration::from_secs(20);

    pub fn keeps_keys_together(&self) -> bool {
        let is_valid = |tested: Instant| tested.elapsed() < Self::FRESH_FOR * 2;
        (self.0.lock()).is_some_and(|(together, tested)| together && is_valid(tested))
    }

    pub fn wants_test(&self) -> bool {
        (self.0.lock()).is_none_or(|(_, tested)| tested.elapsed() >= Self::FRESH_FOR)
    }

    pub fn set_keeps_keys_together(&self, together: bool) {
        *self.0.lock() = Some((together, Instant::now()));
    }

    pub(super) fn forget(&self) {
        *self.0.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_placement_counts_only_while_it_is_tested_again() {
        let server = Batching::default();
        for _ in 0..3 {
            server.set_keeps_keys_together(true);
            tokio::time::advance(Batching::FRESH_FOR).await;
            assert!(server.keeps_keys_together());
        }
        tokio::time::advance(Batching::FRESH_FOR).await;
        assert!(!server.keeps_keys_together() && server.wants_test());
    }
}
