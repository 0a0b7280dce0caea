//! Locks in Redis: a single server, one under Sentinel, or a cluster.
//!
//! A batch goes from its lane's `session` to one `script_call` for each group of keys that may
//! share one, which takes a connection from the lane's `nodes`. What the lanes share of a server
//! is its `primary`. `listen` hears the notices.

mod config;
mod connection;
#[cfg(feature = "cli")]
mod diagnosis;
mod listen;
mod nodes;
mod primary;
mod script;
mod script_call;
mod session;
mod topology;
mod watchdog;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

#[cfg(feature = "cli")]
pub(super) use self::config::url::is_url;
use self::config::url::{Address, Topology, Url};
use self::connection::dial::Dialer;
use self::connection::endpoint::Endpoint;
use self::listen::ForeignKeys;
use self::primary::Primary;
use self::script::wire;
use self::session::RedisSession;
use self::topology::cluster;
use self::topology::discovery::Discovery;
use self::topology::routes::Routes;
use self::topology::sentinel::Sentinels;
use self::watchdog::WatchdogLanes;
use super::tls::Tls;
use super::{Identity, Key, Lane, Notice, Session, Settings, Store, StoreError};

pub(crate) struct RedisStore {
    identity: Identity,
    dialer: Arc<Dialer>,
    replica_acks: u32,
    script_hash: String,
    prefix: String,
    /// How the keys start that test a server.
    probe_stem: String,
    /// The addresses in the URL.
    seeds: Vec<Address>,
    url_names_cluster: bool,
    sentinels: Option<Sentinels>,

    discovery: Discovery,
    /// Set once the store has connected. Until then `routes` means nothing.
    deployment: OnceLock<Deployment>,
    routes: watch::Sender<Routes>,
    /// Those in `routes`, and nodes that a redirect named since it last changed.
    primaries: Mutex<Vec<Arc<Primary>>>,
    watchdog: WatchdogLanes,
    /// A node failed or redirected a request.
    routes_in_doubt: Notify,
    /// A server that was taken for a primary refused a write.
    demoted: Notify,
    foreign_keys: ForeignKeys,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deployment {
    Single,
    Sentinel,
    Cluster,
}

impl RedisStore {
    pub fn open(settings: Settings, identity: Identity) -> Result<Arc<Self>, String> {
        let url =
            Url::parse(&settings.url).map_err(|why| format!("the Redis URL is invalid: {why}"))?;
        let hosts: Vec<_> = url.addresses.iter().filter_map(Address::host).collect();
        let tls = Tls::new(url.tls, &settings.tls, &hosts)?.map(Arc::new);
        let (timeout, url_names_cluster) =
            (settings.request_timeout, url.topology == Topology::Cluster);
        let sentinels = match url.topology {
            Topology::Sentinel { service, login } => {
                let dialer = Dialer {
                    login,
                    credentials: None,
                    tls: tls.clone(),
                    timeout,
                    probe_key: None,
                    needs_primary: false,
                };
                Some(Sentinels::new(service, url.addresses.clone(), dialer))
            }
            Topology::Single | Topology::Cluster => None,
        };
        let probe_stem = format!("{}lock:probe-", settings.prefix);
        let dialer = Dialer {
            login: url.login,
            credentials: settings.credentials,
            tls,
            timeout,
            probe_key: Some(probe_stem.clone()),
            needs_primary: sentinels.is_some(),
        };
        Ok(Arc::new(Self {
            identity,
            dialer: Arc::new(dialer),
            replica_acks: settings.replica_acks,
            script_hash: redis::Script::new(wire::SCRIPT).get_hash().to_owned(),
            prefix: settings.prefix,
            probe_stem,
            routes: watch::Sender::new(Routes::single(url.addresses[0].clone())),
            seeds: url.addresses,
            url_names_cluster,
            sentinels,
            discovery: Discovery::new(),
            deployment: OnceLock::new(),
            primaries: Mutex::default(),
            watchdog: WatchdogLanes::default(),
            routes_in_doubt: Notify::new(),
            demoted: Notify::new(),
            foreign_keys: ForeignKeys::default(),
        }))
    }

    fn is_cluster(&self) -> bool {
        self.deployment.get() == Some(&Deployment::Cluster)
    }

    fn primary(&self, address: &Address) -> Arc<Primary> {
        let mut primaries = self.primaries.lock();
        let is_there = |known: &&Arc<Primary>| known.endpoint.address == *address;
        primaries.iter().find(is_there).cloned().unwrap_or_else(|| {
            let endpoint = Endpoint::new(address.clone(), self.dialer.clone());
            let primary = Primary::new(endpoint, &self.watchdog);
            primaries.push(primary.clone());
            primary
        })
    }

    /// Never empty.
    fn primaries(&self) -> Vec<Arc<Primary>> {
        let addresses = self.routes.borrow().primaries().to_vec();
        addresses.iter().map(|at| self.primary(at)).collect()
    }

    fn is_primary(&self, address: &Address) -> bool {
        self.routes.borrow().primaries().contains(address)
    }

    /// Whether the sentinels have named another primary, which voids this one's answers.
    fn has_left(&self, address: &Address) -> bool {
        self.sentinels.is_some() && !self.is_primary(address)
    }

    fn set_routes(&self, new: Routes) {
        let current = new.primaries().to_vec();
        let replace = |routes: &mut Routes| {
            // Before any request can follow the new routes. A manager's first routes replace none.
            if self.deployment.get().is_some() {
                for address in new.promoted_since(routes) {
                    self.primary(address).endpoint.take_over();
                }
            }
            std::mem::replace(routes, new) != *routes
        };
        if self.routes.send_if_modified(replace) {
            let mut primaries = self.primaries.lock();
            let former = primaries.extract_if(.., |old| !current.contains(&old.endpoint.address));
            former.for_each(|primary| primary.endpoint.abandon());
        }
    }

    /// Resolves once the primaries are others than these.
    async fn primaries_change(&self, from: &[Arc<Primary>]) {
        let addresses = || from.iter().map(|primary| &primary.endpoint.address);
        let is_changed = |routes: &Routes| {
            !routes.primaries().iter().eq(addresses())
                || from.iter().any(|primary| primary.endpoint.is_abandoned())
        };
        let _ = self.routes.subscribe().wait_for(is_changed).await;
    }

    async fn tend_primaries(&self) {
        loop {
            let primaries = self.primaries();
            tokio::select! {
                _ = join_all(primaries.iter().map(|primary| primary.tend(self))) => {}
                () = self.primaries_change(&primaries) => {}
            }
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    fn name(&self) -> &'static str {
        "Redis"
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.discovery.connect(self).await
    }

    fn hands_over(&self) -> bool {
        self.replica_acks == 0
    }

    fn session(self: Arc<Self>, lane: Lane) -> Arc<dyn Session> {
        Arc::new(RedisSession::new(self, lane))
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        self.discovery.keep_trying(self).await;
        let follow = async {
            match &self.sentinels {
                Some(sentinels) => sentinels.follow(self).await,
                None if self.is_cluster() => cluster::follow(self).await,
                None => {}
            }
        };
        tokio::join!(follow, self.tend_primaries(), listen::listen(self, notify));
    }

    fn follow_foreign(&self, key: &Key, following: bool) {
        self.foreign_keys.set(key, following);
    }

    #[cfg(feature = "cli")]
    async fn diagnose(&self, prefix: &str) -> Vec<super::diagnosis::Report> {
        let mut reports = Vec::new();
        for primary in self.primaries() {
            reports.push(diagnosis::examine(self, &primary.endpoint.address, prefix).await);
        }
        reports
    }
}
