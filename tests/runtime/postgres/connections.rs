//! How many connections a manager has, and where they lead.

use futures_util::future::join_all;
use lock_runtime::LossReason;
use lock_testkit::{Proxy, eventually};

use super::*;
use crate::support::*;

const OURS: &str = "pg_stat_activity WHERE application_name = 'lock-runtime'";

#[tokio::test(flavor = "multi_thread")]
async fn a_manager_keeps_two_connections_and_a_third_once_it_renews_pings_them_and_closes_them() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let keys: Vec<_> = (0..500)
        .map(|number| format!("k{}", number % 250))
        .collect();
    join_all(keys.iter().map(|key| take_and_free(&locks, key))).await;
    eventually("two are open", async || backends(&postgres) == 2).await;
    let renewed = locks.lock("k").lease(ms(3000)).acquire().await.unwrap();
    eventually("three are open", async || backends(&postgres) == 3).await;
    renewed.release().await.unwrap();

    let idle_from = postgres.query("SELECT now()");
    let pinged = format!("{OURS} AND query LIKE '%/ SELECT' AND query_start > '{idle_from}'");
    eventually("each is pinged", async || count(&postgres, &pinged) == 3).await;
    drop(locks);
    eventually("all are closed", async || backends(&postgres) == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_hold_is_granted_while_renewals_cannot_connect() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app");
    let locks = patient(&url_as(&postgres, "app")).await;
    // Only the caller's connection sends a free lock's release, so that shows which one it is.
    let mut callers = String::new();
    eventually("the caller's connection is known", async || {
        take_and_free(&locks, "k").await;
        callers = postgres.query(&format!(
            "SELECT pid FROM {OURS} AND query LIKE '%AND sole_owner = %'"
        ));
        callers.parse::<u32>().is_ok()
    })
    .await;
    postgres.query("ALTER ROLE app CONNECTION LIMIT 1");
    postgres.query(&format!(
        "SELECT pg_terminate_backend(pid) FROM {OURS} AND pid <> {callers}"
    ));
    let has_noticed = async || postgres.log().matches("too many connections").count() >= 2;
    eventually("the manager dials again", has_noticed).await;

    assert!(is_free(&locks, "k").await, "the caller's connection works");
    assert_unavailable(locks.lock("k").acquire().await, "too many connections");
    postgres.query("ALTER ROLE app CONNECTION LIMIT -1");
    take_and_free(&locks, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn when_one_connection_reaches_another_server_all_follow() {
    let (old, new) = (Postgres::start(), Postgres::start());
    let proxy = Proxy::to(old.port());
    let locks = patient(&Postgres::url_at(proxy.port())).await;
    let guard = hold(&locks, "k").await;
    proxy.repoint(new.port());

    // Another runtime needs a connection of its own.
    let elsewhere = locks.clone();
    let dial = move || {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(take_and_free(&elsewhere, "other"));
    };
    tokio::task::spawn_blocking(dial).await.unwrap();
    within(ms(8000), "the loss is noticed", guard.lost()).await;
    assert_lost(guard.release().await, LossReason::Removed);
    eventually("the old server is left", async || backends(&old) == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lazy_manager_waits_for_its_server_and_replaces_silent_connections() {
    let mut postgres = Postgres::start();
    postgres.crash();
    let proxy = Proxy::to(postgres.port());
    let builder = LockManager::builder(Postgres::url_at(proxy.port()));
    let locks = builder.connect_lazy().unwrap();
    assert_unavailable(locks.ready().await, "PostgreSQL is unavailable");
    let waiter = spawn_waiter(locks.lock("k"));
    postgres.restart();
    waiter.await.unwrap().release().await.unwrap();

    proxy.silence();
    assert_unavailable(locks.lock("silent").acquire().await, "PostgreSQL");
    proxy.heal();
    take_and_free(&locks, "healed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_outlasts_the_loss_of_the_renewals_connection() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app");
    let locks = patient(&url_as(&postgres, "app")).await;
    let guard = locks.lock("k").lease(ms(3000)).acquire().await.unwrap();
    let renewing = format!("{OURS} AND query LIKE '%edit AS MATERIALIZED%'");
    postgres.query("ALTER ROLE app NOLOGIN");
    let end_it = async || {
        let ended = postgres.query(&format!("SELECT pg_terminate_backend(pid) FROM {renewing}"));
        ended == "t"
    };
    eventually("the renewals' connection is ended", end_it).await;
    let lost = tokio::time::timeout(ms(4000), guard.lost()).await;
    assert!(lost.is_err(), "{lost:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_is_told_to_give_up_on_a_dead_link_within_seconds() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    // Only a connection's own statements can read its socket's options.
    postgres.query(
        "ALTER TABLE lock_records ADD options text DEFAULT \
           current_setting('tcp_keepalives_idle') || ' ' || \
           current_setting('tcp_keepalives_interval') || ' ' || \
           current_setting('tcp_keepalives_count') || ' ' || current_setting('tcp_user_timeout')",
    );
    let _guard = hold(&locks, "k").await;
    let options = postgres.query("SELECT options FROM lock_records");
    assert_eq!(options, "5 1 5 10000");
}
