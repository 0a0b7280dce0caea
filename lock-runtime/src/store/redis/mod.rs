//! Locks in Redis: a single server, one under Sentinel, or a cluster.
//!
//! A batch goes from its lane's `session` to one `script_call` for each group of keys that may
//! share one, which takes a connection from the lane's `nodes`. What the lanes share of a server
//! is its `primary`. `listen` hears the notices.

mod config;
mod connection;
#[cfg(feature = "cli")]
mod diagnosis;
mod foreign;
mod listen;
mod nodes;
mod primary;
mod script;
mod script_call;
mod session;
mod state;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

#[cfg(feature = "cli")]
pub(super) use self::config::url::is_url;
use self::config::url::{Address, Topology, Url};
use self::connection::dial::Dialer;
use self::session::RedisSession;
use self::state::StoreState;
use self::topology::cluster;
use self::topology::discovery::Discovery;
use self::topology::sentinel::Sentinels;
use super::tls::Tls;
use super::{Identity, Key, Lane, Notice, Session, Settings, Store, StoreError};

pub(crate) struct RedisStore {
    state: Arc<StoreState>,
    discovery: Arc<Discovery>,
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
        let dialer = Dialer {
            login: url.login,
            credentials: settings.credentials.clone(),
            tls,
            timeout,
            probe_key: Some(format!("{}lock:probe-", settings.prefix)),
            needs_primary: sentinels.is_some(),
        };
        Ok(Arc::new(Self {
            state: Arc::new(StoreState::new(&settings, identity, dialer, url.addresses)),
            discovery: Arc::new(Discovery::new(sentinels, url_names_cluster)),
        }))
    }
}

#[async_trait]
impl Store for RedisStore {
    fn name(&self) -> &'static str {
        "Redis"
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.discovery.connect(&self.state).await
    }

    fn session(self: Arc<Self>, lane: Lane) -> Arc<dyn Session> {
        let (state, discovery) = (self.state.clone(), self.discovery.clone());
        Arc::new(RedisSession::new(state, discovery, lane))
    }

    async fn listen(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let state = &*self.state;
        self.discovery.keep_trying(state).await;
        let follow = async {
            match &self.discovery.sentinels {
                Some(sentinels) => sentinels.follow(state).await,
                None if state.is_cluster() => cluster::follow(state).await,
                None => {}
            }
        };
        tokio::join!(
            follow,
            state.tend_primaries(notify),
            listen::listen(state, notify)
        );
    }

    fn holds_back(&self, key: &str, unanswered: Option<Duration>) -> Option<Duration> {
        self.state.holds_back(key, unanswered)
    }

    fn note_holds(&self, holds_locks: bool) {
        self.state.watchdog.note_holds(holds_locks);
    }

    fn follow_foreign(&self, key: &Key, following: bool) {
        self.state.foreign_keys.set(key, following);
    }

    #[cfg(feature = "cli")]
    async fn diagnose(&self, prefix: &str) -> Vec<super::diagnosis::Report> {
        let mut reports = Vec::new();
        for primary in self.state.primaries() {
            reports.push(diagnosis::examine(&self.state, primary.endpoint.address(), prefix).await);
        }
        reports
    }
}
