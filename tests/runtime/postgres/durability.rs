//! Crashes, standbys and the order of tokens.

use lock_testkit::{PgBouncer, eventually};

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn holds_survive_a_crash_even_where_commits_do_not_wait_by_default() {
    let mut postgres = Postgres::start_with(&[
        "synchronous_commit = off",
        "wal_writer_delay = 10s",
        "wal_writer_flush_after = 1GB",
    ]);
    let pooler = PgBouncer::before(&postgres);
    for url in [postgres.url(), pooler.url()] {
        let (locks, rival) = (patient(&url).await, patient(&postgres.url()).await);
        let first = hold(&rival, "awaited").await;
        let waiter = spawn_waiter(locks.lock("awaited"));
        in_line(&rival, "awaited", 1).await;
        first.release().await.unwrap();
        let awaited = waiter.await.unwrap();
        let free = hold(&locks, "free").await;
        postgres.restart();

        for (key, guard) in [("free", free), ("awaited", awaited)] {
            let is_busy = async || match rival.lock(key).acquire().await {
                Ok(_) => panic!("the crash forgot {key:?}"),
                Err(error) => error.is_busy(),
            };
            eventually("the server answers", is_busy).await;
            assert!(guard.is_held());
            let token = guard.fencing_token();
            guard.release().await.unwrap();
            let next = spawn_waiter(rival.lock(key)).await.unwrap();
            assert!(next.fencing_token() > token);
            next.release().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_a_crash_undoes_is_sent_again() {
    let mut postgres = Postgres::start_with(&["wal_writer_delay = 10s"]);
    let locks = patient(&postgres.url()).await;
    let read = || locks.lock("k").mode(lock_runtime::Mode::Read).acquire();
    let (leaves, stays) = (read().await.unwrap(), read().await.unwrap());
    let many = locks.lock_all((0..500).map(|key| key.to_string()));
    let many = many.lease(LONG * 10).acquire().await.unwrap();
    leaves.release().await.unwrap();
    many.release().await.unwrap();
    let waits = "SELECT pg_current_wal_insert_lsn() = pg_current_wal_flush_lsn()";
    assert_eq!(postgres.query(waits), "f", "a release waited for the disk");
    postgres.restart();
    let entries = "lock_records, unnest(entries)";
    eventually("one is left", async || count(&postgres, entries) == 1).await;
    stays.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_that_is_held_up_gets_a_token_from_after_the_delay() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let other_writer = postgres.session();
    other_writer.send_line(
        "BEGIN; SELECT 'locked', pg_advisory_xact_lock( \
           ('x' || left(encode(sha256('k'), 'hex'), 16))::bit(64)::bigint);",
    );
    other_writer.expect_line("locked");
    let acquire = spawn_waiter(locks.lock("k"));
    write_is_held_up(&postgres).await;

    other_writer
        .send_line("SELECT 'at', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint; COMMIT;");
    let let_go: u64 = other_writer.expect_line("at|").parse().unwrap();
    let token = acquire.await.unwrap().fencing_token();
    let soon_after = let_go + LONG.as_micros() as u64;
    assert!((let_go..soon_after).contains(&token), "{token} {let_go}");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_its_synchronous_standby_nothing_is_granted_and_no_backends_pile_up() {
    let postgres = Postgres::start();
    patient(&postgres.url()).await.shutdown(LONG).await;
    let builder = LockManager::builder(postgres.url()).request_timeout(ms(700));
    let locks = builder.connect_lazy().unwrap();
    take_and_free(&locks, "k").await;
    reconfigure(&postgres, "synchronous_standby_names", "absent");
    let fails = async || locks.lock("probe").run(async |_| ()).await.is_err();
    eventually("commits wait", fails).await;

    for number in 0..6 {
        // The second statement waits on the connection behind the first.
        let [first, second] = ["a", "b"].map(|name| locks.lock(format!("{name}{number}")));
        let second = async {
            tokio::time::sleep(ms(50)).await;
            second.acquire().await
        };
        let (first, second) = tokio::join!(first.acquire(), second);
        assert_unavailable(first, "PostgreSQL");
        assert_unavailable(second, "PostgreSQL");
    }
    // A commit that was cancelled shows for a moment, so a later try may find the key busy.
    let error = locks.lock("k").wait(ms(2000)).acquire().await.unwrap_err();
    assert!(error.is_unavailable() || error.is_busy(), "{error}");
    eventually("few backends are left", async || backends(&postgres) <= 4).await;
    reconfigure(&postgres, "synchronous_standby_names", "");
    take_and_free(&locks, "after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_wait_for_the_standby_is_cancelled_grants_nothing() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    take_and_free(&locks, "k").await;
    reconfigure(&postgres, "synchronous_standby_names", "absent");
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    // Until the server's checkpointer has read the setting, commits don't wait.
    for number in 0.. {
        let acquire = tokio::spawn(locks.lock(format!("k{number}")).acquire());
        let mut was_cancelled = false;
        eventually("the acquire ends", async || {
            was_cancelled |= !postgres.query(cancel).is_empty();
            acquire.is_finished()
        })
        .await;
        match acquire.await.unwrap() {
            outcome if was_cancelled => return assert_unavailable(outcome, "PostgreSQL"),
            outcome => std::mem::forget(outcome),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_no_standby_has_lets_no_one_in() {
    let postgres = Postgres::start_with(&["synchronous_standby_names = '*'"]);
    let mut standby = postgres.start_standby();
    let named = |name| format!("{}?application_name={name}", postgres.url());
    let stuck = |name| {
        format!("pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = '{name}'")
    };
    let (locks, rival) = (patient(&named("old")).await, patient(&named("new")).await);
    let guard = locks.lock("k").lease(LONG * 10).acquire().await.unwrap();
    let waiter = spawn_waiter(rival.lock("k"));
    in_line(&locks, "k", 1).await;
    standby.crash();

    guard.release().await.unwrap();
    let has_heard = async || waiter.is_finished() || count(&postgres, &stuck("new")) > 0;
    eventually("the waiter hears of it", has_heard).await;
    assert!(!waiter.is_finished(), "no standby has this grant");

    standby.restart();
    waiter.await.unwrap().release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_with_two_hosts_finds_the_primary_and_keeps_its_hold_through_a_failover() {
    let mut primary = Postgres::start();
    let standby = primary.start_standby();
    reconfigure(&primary, "synchronous_standby_names", "*");
    let on_standby = LockManager::builder(standby.url()).request_timeout(LONG);
    assert_unavailable(on_standby.connect().await, "standby");

    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port(), primary.port());
    let locks = patient(&format!("postgres://postgres@{hosts}/postgres")).await;
    let guard = hold(&locks, "k").await;
    let expiry = "SELECT expires_at FROM lock_records";
    let granted_until = primary.query(expiry);
    primary.crash();
    standby.query("SELECT pg_promote()");

    assert_busy(patient(&standby.url()).await.lock("k")).await;
    let is_renewed = async || standby.query(expiry) != granted_until;
    eventually("the hold is renewed on the new primary", is_renewed).await;
    assert!(guard.is_held());
    guard.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_loses_its_race_waits_for_no_standby() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let now = micros(&postgres);
    let [expired, renewed] =
        [ms(0), LONG * 10].map(|life| foreign_holder(1, r#""write""#, now, life));
    insert_row(&postgres, "k", now, &expired);
    let other_writer = postgres.session();
    other_writer.send_line(
        "SET synchronous_commit = local; BEGIN; SELECT 'locked' FROM lock_records FOR UPDATE;",
    );
    other_writer.expect_line("locked");
    reconfigure(&postgres, "synchronous_standby_names", "absent");
    tokio::spawn(locks.lock("probe").acquire());
    let stuck = "pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("commits wait", async || count(&postgres, stuck) > 0).await;

    let acquire = tokio::spawn(patient(&postgres.url()).await.lock("k").acquire());
    let waits_for_row = "pg_locks WHERE NOT granted AND locktype = 'transactionid'";
    eventually("the grant waits", async || {
        count(&postgres, waits_for_row) > 0
    })
    .await;
    other_writer.send_line(&format!(
        "UPDATE lock_records SET entries = ARRAY[{renewed}] WHERE key = 'k'; COMMIT;"
    ));
    assert!(acquire.await.unwrap().unwrap_err().is_busy());
}
