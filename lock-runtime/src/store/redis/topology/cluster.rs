//! Learns a cluster's slots, and keeps up with them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::select_ok;
use redis::{Value, cmd, from_redis_value_ref};
use tokio::time::{sleep, timeout};

use super::routes::Routes;
use crate::store::StoreError;
use crate::store::redis::config::url::Address;
use crate::store::redis::connection::dial::Dialer;
use crate::store::redis::connection::multiplexed::Link;
use crate::store::redis::state::StoreState;

/// The least time between two refreshes, and between asking one node and the next.
const PAUSE: Duration = Duration::from_millis(100);
/// A refresh comes after this long even if no request has failed.
const ROUTINE: Duration = Duration::from_secs(5);

/// The first answer from any of the URL's nodes.
pub(crate) async fn discover(
    seeds: &[Address],
    dialer: &Arc<Dialer>,
) -> Result<Routes, StoreError> {
    let links: Vec<_> = seeds.iter().map(|seed| Link::apart(seed, dialer)).collect();
    ask_any(links.iter()).await
}

/// The first answer on any of `links`, of which there must be one. A silent node delays it little.
async fn ask_any(links: impl Iterator<Item = &Link>) -> Result<Routes, StoreError> {
    let asks = (0..).zip(links).map(|(position, link)| {
        Box::pin(async move {
            sleep(PAUSE * position).await;
            ask(link).await
        })
    });
    select_ok(asks).await.map(|(routes, _)| routes)
}

pub(crate) async fn ask(link: &Link) -> Result<Routes, StoreError> {
    let node = link.address();
    let ranges: Vec<Vec<Value>> = link.query(cmd("CLUSTER").arg("SLOTS")).await?;
    let parse = |range: &Vec<Value>| {
        let [host, port, ..] = range.get(2)?.as_sequence()? else {
            return None;
        };
        let host: String = from_redis_value_ref(host).unwrap_or_default();
        let primary = node.peer(&host, from_redis_value_ref(port).ok()?);
        Some((from_redis_value_ref(&range[0]).ok()?, primary))
    };
    Routes::cluster(ranges.iter().filter_map(parse).collect()).ok_or_else(|| {
        StoreError::transient(format_args!("the cluster of {node} has no slots assigned"))
    })
}

pub(crate) async fn follow(store: &StoreState) {
    for refresh in 0_usize.. {
        let _ = timeout(ROUTINE, store.routes_in_doubt.notified()).await;
        let mut nodes = store.primaries();
        // A node that is cut off has a stale view, so no one node is always asked first.
        let first = refresh % nodes.len();
        nodes.rotate_left(first);
        // A seed's address may belong to another cluster by now, so it is the last resort.
        let from_seeds = |_| discover(&store.seeds, &store.dialer);
        let links: Vec<_> = nodes.iter().map(|node| &node.links.cleanup).collect();
        if let Ok(routes) = ask_any(links.into_iter()).or_else(from_seeds).await {
            store.set_routes(routes);
        }
        sleep(PAUSE).await;
    }
}
