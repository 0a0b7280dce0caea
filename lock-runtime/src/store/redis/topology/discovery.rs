//! Connecting: from a URL to a deployment whose primaries are known and checked.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::routes::Routes;
use super::sentinel::Sentinels;
use super::{cluster, placement, probe};
use crate::log;
use crate::model::LOG_TARGET;
use crate::store::StoreError;
use crate::store::link::Backoff;
use crate::store::redis::connection::fault;
use crate::store::redis::connection::multiplexed::Link;
use crate::store::redis::state::{Deployment, StoreState};

/// The longest pause between tries while calls wait for one, and while none does.
const IN_DEMAND: Duration = Duration::from_millis(300);
const IN_BACKGROUND: Duration = Duration::from_secs(5);

/// Lets one try run at a time, and shares its failure with those who waited for it.
pub(crate) struct Discovery {
    pub sentinels: Option<Sentinels>,
    url_names_cluster: bool,
    tries: Mutex<Tries>,
}

struct Tries {
    backoff: Backoff,
    last_failure: Option<(Instant, StoreError)>,
}

impl Discovery {
    pub fn new(sentinels: Option<Sentinels>, url_names_cluster: bool) -> Self {
        let tries = Mutex::new(Tries {
            backoff: Backoff::up_to(IN_DEMAND),
            last_failure: None,
        });
        Self {
            sentinels,
            url_names_cluster,
            tries,
        }
    }

    /// Returns at once if the store is connected. Otherwise it makes or joins one try.
    pub async fn connect(&self, store: &StoreState) -> Result<(), StoreError> {
        let asked = Instant::now();
        let mut tries = self.tries.lock().await;
        match &tries.last_failure {
            _ if store.deployment.get().is_some() => return Ok(()),
            Some((failed, fault)) if *failed > asked => return Err(fault.clone()),
            _ => tries.backoff.wait().await,
        }
        match Box::pin(discover(self, store)).await {
            Ok(deployment) => {
                store.deployment.get_or_init(|| deployment);
                Ok(())
            }
            Err(fault) => {
                let fault = fault.unsent();
                tries.last_failure = Some((Instant::now(), fault.clone()));
                Err(fault)
            }
        }
    }

    pub async fn keep_trying(&self, store: &StoreState) {
        let mut backoff = Backoff::up_to(IN_BACKGROUND);
        let mut logged = String::new();
        loop {
            backoff.wait().await;
            let Err(fault) = self.connect(store).await else {
                return;
            };
            let error = fault.in_full().to_string();
            if error != logged {
                logged.clone_from(&error);
                log::write(move || {
                    tracing::warn!(target: LOG_TARGET, %error, "can't connect to Redis; retrying");
                });
            }
        }
    }
}

async fn discover(discovery: &Discovery, store: &StoreState) -> Result<Deployment, StoreError> {
    let (deployment, routes) = match (&discovery.sentinels, discovery.url_names_cluster) {
        (Some(sentinels), _) => (Deployment::Sentinel, sentinels.discover().await?),
        (None, true) => {
            let routes = cluster::discover(&store.seeds, &store.dialer).await?;
            (Deployment::Cluster, routes)
        }
        (None, false) => match one_address(store).await? {
            Some(routes) => (Deployment::Cluster, routes),
            None => return Ok(Deployment::Single),
        },
    };
    store.set_routes(routes);

    let primaries = store.primaries();
    let checks = primaries.iter().map(async |primary| {
        let link = Link::to(primary.endpoint.clone());
        check(store, &link, &probe::info(&link).await?, deployment).await
    });
    // One good primary is enough: a cluster that lacks a node still serves the other keys.
    let checks = join_all(checks).await;
    checks.into_iter().reduce(Result::or).unwrap_or(Ok(()))?;
    Ok(deployment)
}

/// The routes of the cluster that the URL's one address belongs to, or else a check of its server.
async fn one_address(store: &StoreState) -> Result<Option<Routes>, StoreError> {
    store.set_routes(Routes::single(store.seeds[0].clone()));
    let link = Link::to(store.primary(&store.seeds[0]).endpoint.clone());
    let info = probe::info(&link).await?;
    if probe::is_cluster_node(&link, &info)? {
        match cluster::ask(&link).await {
            // A proxy passed `INFO` on to a node of the cluster that it hides.
            Err(fault) if fault::reason(&fault).is_some() && !fault.is_transient() => {}
            routes => return routes.map(Some),
        }
    }
    check(store, &link, &info, Deployment::Single).await?;
    Ok(None)
}

async fn check(
    store: &StoreState,
    link: &Link,
    info: &redis::InfoDict,
    deployment: Deployment,
) -> Result<(), StoreError> {
    probe::check(link, info, store.replica_acks).await?;
    // Loading the script and testing the placement only save time, so their failures are ignored.
    match deployment {
        Deployment::Single if probe::is_proxy(link).await? => link.endpoint.mark_as_proxy(),
        Deployment::Cluster => drop(placement::load_script(link).await),
        _ => drop(placement::test(link, &store.probe_stem).await),
    }
    Ok(())
}
