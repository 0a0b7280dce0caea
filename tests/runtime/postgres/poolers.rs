//! A pooler's connections to the server are other clients' too, and must come to no harm.

use futures_util::future::join_all;
use lock_testkit::{PgBouncer, Pgpool, Proxy, eventually};
use tokio::time::timeout;

use super::tap::Tap;
use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn crowds_with_long_keys_pass_through_a_pooler_intact() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::before(&postgres);
    let url = pooler.url();
    let managers = join_all((0..4).map(|_| patient(&url))).await;
    let padding = "x".repeat(4000);
    let task = |number: usize| {
        let locks = managers[number % managers.len()].clone();
        let key = format!("{number}:{padding}");
        tokio::spawn(async move {
            // No key is used twice: a slow acquire is sent again, and may run after its release.
            for round in 0..10 {
                locks
                    .lock(format!("{round}:{key}"))
                    .acquire()
                    .await?
                    .release()
                    .await?;
            }
            Ok::<_, lock_runtime::LockError>(())
        })
    };
    for outcome in join_all((0..256).map(task)).await {
        let outcome = outcome.unwrap().map_err(|error| error.to_string());
        outcome.map_err(|why| why.replace(&padding, "")).unwrap();
    }
    let log = postgres.log();
    assert!(!log.contains("ERROR") && !log.contains("invalid"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pooler_gets_no_statement_before_the_last_has_ended_even_if_that_was_abandoned() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::before(&postgres);
    let proxy = Proxy::to(pooler.port());
    let tap = Tap::before(proxy.port()).await;
    let locks = patient(&tap.url()).await;
    // Slow renewals borrow the connection that polls, and one of their tries is then dropped.
    let _guard = locks.lock("k").lease(ms(1500)).acquire().await.unwrap();
    proxy.delay_replies(ms(300));
    for _ in 0..3 {
        assert!(timeout(ms(100), locks.list("")).await.is_err());
        let (listed, inspected) = tokio::join!(locks.list(""), locks.inspect("k"));
        listed.and(inspected).unwrap();
    }
    assert_eq!(tap.overlaps(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconnect_through_a_session_pooler_ends_no_one_elses_session() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::in_session_mode(&postgres);
    let proxy = Proxy::to(pooler.port());
    let through = |port| Postgres::url_at(port) + "?pgbouncer=false";
    let locks = patient(&through(proxy.port())).await;
    take_and_free(&locks, "k").await;

    proxy.cut();
    let heir = patient(&through(pooler.port())).await;
    take_and_free(&heir, "k").await;
    proxy.heal();
    take_and_free(&locks, "k").await;
    take_and_free(&heir, "k").await;
    let log = postgres.log();
    assert!(!log.contains("administrator command"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn through_pgpool_reads_reach_the_primary_and_a_stall_does_not_mark_it_down() {
    let primary = Postgres::start();
    let standby = primary.start_standby();
    standby.query("SELECT pg_wal_replay_pause()");
    let pgpool = Pgpool::before(&primary, &standby);
    patient(&pgpool.url()).await.shutdown(LONG).await;
    let builder = LockManager::builder(pgpool.url()).request_timeout(ms(1000));
    let locks = builder.connect_lazy().unwrap();
    let lock = locks.lock("k").lease(LONG * 10).wait(LONG);
    let guard = lock.acquire().await.unwrap();
    let preparing = patient(&(pgpool.url() + "?pgbouncer=false")).await;
    for manager in [&locks, &preparing] {
        assert!(!is_free(manager, "k").await);
        assert_eq!(manager.list("").await.unwrap().len(), 1);
    }
    drop(preparing);

    reconfigure(&primary, "synchronous_standby_names", "absent");
    let is_given_up = async || {
        let _ = locks.lock("probe").run(async |_| ()).await;
        primary.log().contains("canceling wait")
    };
    eventually("a stalled statement is given up", is_given_up).await;
    reconfigure(&primary, "synchronous_standby_names", "");
    take_and_free(&locks, "after").await;
    guard.release().await.unwrap();
    assert!(!pgpool.log().contains("degenerat"), "{}", pgpool.log());
    assert!(!primary.log().contains("administrator command"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_a_pooler_sends_to_a_standby_is_not_believed() {
    let primary = Postgres::start();
    let address = Proxy::to(primary.port());
    let pooler = PgBouncer::before_port(address.port());
    let locks = patient(&pooler.url()).await;
    let standby = primary.start_standby();
    standby.query("SELECT pg_wal_replay_pause()");
    let guard = locks.lock("k").lease(LONG * 10).acquire().await.unwrap();
    let lead_to = |server: &Postgres| {
        address.repoint(server.port());
        address.cut();
        address.heal();
    };

    lead_to(&standby);
    let names_the_cause = async || {
        let error = locks.inspect("k").await.unwrap_err();
        error.to_string().contains("is a standby")
    };
    eventually("the standby is refused", names_the_cause).await;
    lead_to(&primary);
    take_and_free(&locks, "after").await;
    guard.release().await.unwrap();
}
