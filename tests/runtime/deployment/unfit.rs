//! Servers on which two could hold one lock are refused.

use lock_runtime::LockManager;
use lock_testkit::{Gateway, Proxy, Quirk, eventually};

use super::access::documented_user;
use super::whole_cycle;
use crate::support::*;

const ACTIVE_REPLICA: Quirk = Quirk::Reports {
    line: "role:active-replica",
    in_scripts: true,
};

/// The URL of the documented user, through the gateway.
fn least_privileged(gateway: &Gateway, changes: &[&str]) -> String {
    let server = &gateway.servers[0];
    let address = format!("127.0.0.1:{}", gateway.port());
    documented_user(server, changes).replace(&server.address(), &address)
}

async fn assert_refused_as(url: &str, words: &str) {
    let builder = LockManager::builder(url).request_timeout(LONG);
    assert_unavailable(builder.clone().connect().await, words);
    let lock = builder.connect_lazy().unwrap().lock("lock:k");
    let call = lock.wait_forever().run(async |_| panic!("it ran"));
    assert_unavailable(call.await, words);
}

#[tokio::test]
async fn a_server_that_shares_its_writes_with_other_primaries_is_refused_by_name() {
    for (line, name) in [
        ("role:active-replica", "KeyDB active replica"),
        ("crdt_config_version:1", "Active-Active"),
        ("upstash_version:1.19.8", "Upstash"),
    ] {
        for in_scripts in [true, false] {
            let gateway = Gateway::start(Quirk::Reports { line, in_scripts });
            assert_refused_as(&least_privileged(&gateway, &[]), name).await;
        }
    }
}

#[tokio::test]
async fn a_sign_within_another_line_is_none() {
    for in_scripts in [true, false] {
        let line = "config_file:/etc/role:active-replica";
        let gateway = Gateway::start(Quirk::Reports { line, in_scripts });
        connect(&gateway.url()).await.ready().await.unwrap();
    }
}

#[tokio::test]
async fn garnet_is_refused_without_its_transaction_mode() {
    let transaction_mode = false;
    let gateway = Gateway::start(Quirk::Garnet { transaction_mode });
    for changes in [&[][..], &["-info"]] {
        let url = least_privileged(&gateway, changes);
        assert_refused_as(&url, "--lua-transaction-mode").await;
    }
}

#[tokio::test]
async fn garnet_is_used_with_its_transaction_mode() {
    let transaction_mode = true;
    let gateway = Gateway::start(Quirk::Garnet { transaction_mode });
    let url = least_privileged(&gateway, &[]);
    whole_cycle(&connect(&url).await, &connect(&url).await, "lock:k").await;
    emptied(&gateway.servers[0]).await;
    assert!(gateway.servers[0].calls("hlen") >= 20_000, "it was tested");
}

#[tokio::test]
async fn a_server_that_becomes_unfit_under_open_connections_is_left() {
    // The same server, which tells of its new role only through the gateway.
    let gateway = Gateway::start(ACTIVE_REPLICA);
    let server = &gateway.servers[0];
    let proxy = Proxy::to(server.port());
    let locks = connect(&proxy.url()).await;
    locks.ready().await.unwrap();
    subscribed(server, 1).await;
    proxy.repoint(gateway.port());
    server.query::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("locks are refused", async || {
        let outcome = locks.ready().await;
        outcome.is_err_and(|error| error.to_string().contains("active replica"))
    })
    .await;

    proxy.repoint(server.port());
    eventually("it is used again", async || locks.ready().await.is_ok()).await;
}
