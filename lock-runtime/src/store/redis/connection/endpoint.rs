//! One address of Redis, and what is known of the server behind it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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

/// Whether different keys may share a script call on a server. `topology/placement` tests that.
#[derive(Default)]
pub(crate) struct Batching {
    keeps_keys_together: AtomicBool,
    /// Unless this is set, the next batch asks for a new test.
    is_fresh: AtomicBool,
}

impl Batching {
    pub fn keeps_keys_together(&self) -> bool {
        self.keeps_keys_together.load(Ordering::Relaxed)
    }

    pub fn set_keeps_keys_together(&self, together: bool) {
        self.keeps_keys_together.store(together, Ordering::Relaxed);
        self.is_fresh.store(true, Ordering::Relaxed);
    }

    pub fn want_new_test(&self) {
        self.is_fresh.store(false, Ordering::Relaxed);
    }

    /// Called at intervals, since a proxy can be given more servers. The last result stays in force
    /// while batches keep asking for new tests, but not after a whole interval with no batch.
    pub fn age(&self) {
        if !self.is_fresh.swap(false, Ordering::Relaxed) {
            self.forget();
        }
    }

    /// Gives each key a call of its own until a new test.
    pub(super) fn forget(&self) {
        self.keeps_keys_together.store(false, Ordering::Relaxed);
        self.want_new_test();
    }

    /// Returns the flag that asks for a new test, and clears it.
    pub fn take_wish_for_test(&self) -> bool {
        !self.is_fresh.swap(true, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_counts_only_while_it_is_tested_again() {
        let server = Batching::default();
        for _ in 0..3 {
            server.set_keeps_keys_together(true);
            server.age();
            assert!(server.keeps_keys_together());
        }
        server.age();
        assert!(!server.keeps_keys_together());
        assert!(server.take_wish_for_test());
    }
}
