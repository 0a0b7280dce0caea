//! What kind of endpoint an address is, and whether it always leads to the same server.

use std::collections::HashSet;
use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::store::StoreError;
use crate::store::diagnosis::{Finding, Verdict};
use crate::store::redis::config::url::Address;
use crate::store::redis::connection::endpoint::Endpoint;
use crate::store::redis::connection::multiplexed::Link;
use crate::store::redis::state::{Deployment, StoreState};
use crate::store::redis::topology::placement::{self, Placement};

/// With this many, a random balancer over two servers is mistaken for one server once in 2^11 runs.
const DIALS: usize = 12;
const KEYS_MUST_STAY: &str = "Locks are safe only while each key stays on its server. \
                              Don't let the proxy eject a server or rehash.";

pub(super) async fn kind(store: &StoreState, node: &Link) -> Finding {
    let role = match store.deployment.get() {
        Some(Deployment::Cluster) => {
            return Verdict::Fine.on("a primary of a Cluster; the keys of one slot share a call");
        }
        Some(Deployment::Sentinel) => "a primary under Sentinel",
        _ => "one server",
    };
    let alone = "each key has a call of its own";
    let is_proxy = store.primary(node.address()).endpoint.is_proxy();
    match placement::test(node, &store.probe_stem).await {
        Ok(Placement::Together) if is_proxy => {
            Verdict::Warning(KEYS_MUST_STAY).on(format!("a proxy with one server so far; {alone}"))
        }
        Ok(Placement::Together) => Verdict::Fine.on(format!("{role}; any keys share a call")),
        Ok(Placement::HiddenShards) => {
            Verdict::Fine.on(format!("an endpoint that hides its shards; {alone}"))
        }
        Ok(Placement::NeedsAKey) => Verdict::Fine.on(format!(
            "an endpoint that needs a key in every script; {alone}"
        )),
        Ok(Placement::RoutedByFirstKey) => Verdict::Warning(KEYS_MUST_STAY).on(format!(
            "a proxy that routes a script by its first key; {alone}"
        )),
        Err(fault) => Verdict::Warning(
            "Until a test succeeds, each key has a call of its own, which is safe but slower.",
        )
        .on(format!("unknown: {}", fault.in_full())),
    }
}

pub(super) async fn address(node: &Link) -> Finding {
    one_server_behind(node, &resolved(node).await).await
}

/// Every address of the host's name. A resolver may always put the same one first here, and
/// another on the next machine, as with a headless Kubernetes Service.
async fn resolved(node: &Link) -> Vec<Address> {
    let Address::Tcp(host, port) = node.address() else {
        return Vec::new();
    };
    let found = timeout(node.endpoint.pace.timeout, lookup_host((&**host, *port))).await;
    let found = found.into_iter().flatten().flatten();
    let to_address = |socket: SocketAddr| Address::Tcp(socket.ip().to_string().into(), *port);
    found.map(to_address).collect()
}

async fn one_server_behind(node: &Link, resolved: &[Address]) -> Finding {
    let dial = async |address: &Address| {
        let endpoint = Endpoint::at(address, &node.endpoint.target.dialer);
        Ok::<_, StoreError>(endpoint.open_stream().await?.1.id.run.clone())
    };
    let (by_name, by_address) = tokio::join!(
        join_all((0..DIALS).map(|_| dial(node.address()))),
        join_all(resolved.iter().map(dial)),
    );
    // A name may well have addresses that this machine can't use, such as those of IPv6.
    let by_address = by_address.into_iter().filter(Result::is_ok);
    let servers: Result<HashSet<_>, _> = by_name.into_iter().chain(by_address).collect();
    match servers {
        Ok(servers) if servers.len() > 1 => Verdict::Broken(
            "Two holders can be granted one lock. Give an address that leads only to the primary.",
        )
        .on(format!("new connections reach {} servers", servers.len())),
        Ok(servers) if servers.contains(&None) => Verdict::Warning(
            "If the address moves while the old server stays up, restart your services.",
        )
        .on("the server can't be told from another"),
        Ok(_) => Verdict::Fine.on(format!("{DIALS} new connections reach the same server")),
        Err(fault) => Verdict::Broken("A manager needs four connections, and makes new ones.")
            .on(fault.in_full()),
    }
}

#[cfg(test)]
mod tests {
    use lock_testkit::{Port, Redis};

    use super::*;
    use crate::store::redis::connection::dial::Dialer;

    #[tokio::test]
    async fn a_name_fails_if_any_of_its_addresses_leads_to_another_server() {
        let (first, second, closed) = (Redis::start(), Redis::start(), Port::reserve());
        let at = |port| Address::Tcp("127.0.0.1".into(), port);
        let name = Address::Tcp("localhost".into(), first.port());
        let node = Link::apart(&name, &Dialer::plain());
        assert!(resolved(&node).await.contains(&at(first.port())));

        let finding = one_server_behind(&node, &[at(first.port()), at(closed.number())]).await;
        assert!(matches!(finding.verdict, Verdict::Fine), "{}", finding.seen);
        let finding = one_server_behind(&node, &[at(first.port()), at(second.port())]).await;
        assert!(matches!(finding.verdict, Verdict::Broken(_)));
        assert_eq!(finding.seen, "new connections reach 2 servers");
    }
}
