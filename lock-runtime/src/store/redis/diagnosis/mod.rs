//! Whether a server is fit to keep locks, and what to change if not.

mod endpoint;
mod permissions;
mod settings;

use redis::{InfoDict, cmd};

use super::config::url::Address;
use super::connection::multiplexed::Link;
use super::state::{Deployment, StoreState};
use crate::store::diagnosis::{Report, latency};

pub(super) async fn examine(store: &StoreState, address: &Address, prefix: &str) -> Report {
    let node = &Link::apart(address, &store.dialer);
    let info = node.query::<InfoDict>(&cmd("INFO")).await;
    let ping = || async {
        // A refusal makes the same round trip.
        let pong = node.query(&cmd("PING")).await;
        pong.or_else(|fault| fault.is_denial().then_some(()).ok_or(fault))
    };
    let mut findings = vec![
        ("endpoint", endpoint::kind(store, node).await),
        ("address", endpoint::address(node).await),
        ("latency", latency(ping).await),
        ("eviction", settings::judge(&info, settings::eviction)),
        ("persistence", settings::persistence(node, &info).await),
        ("replicas", settings::judge(&info, settings::replicas)),
    ];
    if store.deployment.get() == Some(&Deployment::Sentinel) {
        findings.push(("partition", settings::judge(&info, settings::partition)));
    }
    let permissions = permissions::check(prefix, node, info.as_ref().ok()).await;
    findings.push(("permissions", permissions));
    let title = format!("primary {address}");
    Report { title, findings }
}
