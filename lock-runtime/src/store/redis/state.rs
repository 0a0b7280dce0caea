//! What all lanes share of a Redis deployment: its settings, and which primary has which keys.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::config::url::Address;
use super::connection::dial::Dialer;
use super::connection::endpoint::Endpoint;
use super::foreign::ForeignKeys;
use super::primary::Primary;
use super::script::wire;
use super::topology::routes::Routes;
use crate::store::link::Watchdog;
use crate::store::{Identity, Notice, Settings};

pub(crate) struct StoreState {
    pub identity: Identity,
    pub dialer: Arc<Dialer>,
    pub replica_acks: u32,
    /// Whether releases pause for other libraries.
    pub pauses: bool,
    pub script_hash: String,
    pub prefix: String,
    /// How the keys start that test a server.
    pub probe_stem: String,
    /// The addresses in the URL.
    pub seeds: Vec<Address>,

    /// Set once the store has connected. Until then `routes` means nothing.
    pub deployment: OnceLock<Deployment>,
    pub routes: watch::Sender<Routes>,
    /// Those in `routes`, and nodes that a redirect named since it last changed.
    primaries: Mutex<Vec<Arc<Primary>>>,
    pub watchdog: Watchdog,
    /// A node failed or redirected a request.
    pub routes_in_doubt: Notify,
    /// A server that was taken for a primary refused a write.
    pub demoted: Notify,
    pub foreign_keys: ForeignKeys,
    pub hears_notices: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deployment {
    Single,
    Sentinel,
    Cluster,
}

impl StoreState {
    pub fn new(
        settings: &Settings,
        identity: Identity,
        dialer: Dialer,
        seeds: Vec<Address>,
    ) -> Self {
        Self {
            identity,
            replica_acks: settings.replica_acks,
            pauses: settings.pauses,
            script_hash: redis::Script::new(wire::SCRIPT).get_hash().to_owned(),
            prefix: settings.prefix.clone(),
            probe_stem: dialer.probe_key.clone().unwrap_or_default(),
            dialer: Arc::new(dialer),
            routes: watch::Sender::new(Routes::single(seeds[0].clone())),
            seeds,
            deployment: OnceLock::new(),
            primaries: Mutex::default(),
            watchdog: Watchdog::default(),
            routes_in_doubt: Notify::new(),
            demoted: Notify::new(),
            foreign_keys: ForeignKeys::new(),
            hears_notices: AtomicBool::new(false),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.deployment.get() == Some(&Deployment::Cluster)
    }

    pub(super) fn primary(&self, address: &Address) -> Arc<Primary> {
        let mut primaries = self.primaries.lock();
        let is_there = |known: &&Arc<Primary>| known.endpoint.address() == address;
        primaries.iter().find(is_there).cloned().unwrap_or_else(|| {
            let endpoint = Endpoint::at(address, &self.dialer);
            let primary = Primary::new(endpoint, self.watchdog.clone());
            primaries.push(primary.clone());
            primary
        })
    }

    pub fn holds_back(&self, key: &str, unanswered: Option<Duration>) -> Option<Duration> {
        let address = self.routes.borrow().primary_for(key).clone();
        let primaries = self.primaries.lock();
        let mut endpoints = primaries.iter().map(|primary| &primary.endpoint);
        (endpoints.find(|it| *it.address() == address)?.pace).holds_back(unanswered)
    }

    /// Never empty.
    pub(super) fn primaries(&self) -> Vec<Arc<Primary>> {
        let addresses = self.routes.borrow().primaries().to_vec();
        addresses.iter().map(|at| self.primary(at)).collect()
    }

    pub fn is_primary(&self, address: &Address) -> bool {
        self.routes.borrow().primaries().contains(address)
    }

    /// Whether the sentinels have named another primary, which voids this one's answers.
    pub fn has_left(&self, address: &Address) -> bool {
        self.deployment.get() == Some(&Deployment::Sentinel) && !self.is_primary(address)
    }

    pub fn set_routes(&self, new: Routes) {
        let current = new.primaries().to_vec();
        let replace = |routes: &mut Routes| {
            // A promoted node must be marked for its grace period before any request reaches it.
            // A manager's first routes promote no one.
            if self.deployment.get().is_some() {
                for address in new.promoted_since(routes) {
                    self.primary(address).endpoint.take_over();
                }
            }
            std::mem::replace(routes, new) != *routes
        };
        if self.routes.send_if_modified(replace) {
            let mut primaries = self.primaries.lock();
            let former = primaries.extract_if(.., |old| !current.contains(old.endpoint.address()));
            former.for_each(|primary| primary.endpoint.abandon());
        }
    }

    /// Resolves once the primaries are others than these.
    pub(super) async fn primaries_change(&self, from: &[Arc<Primary>]) {
        let addresses = || from.iter().map(|primary| primary.endpoint.address());
        let is_changed = |routes: &Routes| {
            !routes.primaries().iter().eq(addresses())
                || from.iter().any(|primary| primary.endpoint.is_abandoned())
        };
        let _ = self.routes.subscribe().wait_for(is_changed).await;
    }

    pub async fn tend_primaries(&self, notify: &(dyn Fn(Notice) + Sync)) {
        loop {
            let primaries = self.primaries();
            tokio::select! {
                _ = join_all(primaries.iter().map(|primary| primary.tend(&self.probe_stem, &self.prefix, notify))) => {}
                () = self.primaries_change(&primaries) => {}
            }
        }
    }
}
