//! A standby is promoted, and may lack locks that the old primary had granted.

use std::sync::Arc;
use std::time::Instant;

use lock_runtime::LossReason;
use lock_testkit::{PgBouncer, Proxy, eventually};
use tokio::time::sleep;

use super::*;
use crate::support::*;

fn url_of(ports: [u16; 2], role: &str) -> String {
    let [first, second] = ports;
    format!("postgres://{role}@127.0.0.1:{first},127.0.0.1:{second}/postgres")
}

/// A primary whose table the plain role `app` may use, and a standby that gets no later change.
async fn primary_and_stale_standby() -> (Postgres, Postgres) {
    let primary = Postgres::start();
    patient(&primary.url()).await.shutdown(LONG).await;
    primary.query(
        "CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON lock_records TO app",
    );
    let mut standby = primary.start_standby();
    standby.query("ALTER SYSTEM SET primary_conninfo = ''");
    standby.restart();
    (primary, standby)
}

async fn assert_rival_waits_for_the_holder(url: &str, fail_over: impl FnOnce() + Send + 'static) {
    assert_waits_for_the_holder(patient(url).await, patient(url).await, fail_over).await;
}

/// `locks` holds a key and `rival` waits for it when `fail_over` runs. What that returns is kept.
async fn assert_waits_for_the_holder<T: Send + 'static>(
    locks: LockManager,
    rival: LockManager,
    fail_over: impl FnOnce() -> T + Send + 'static,
) {
    // Its first renewal is far off, so only a check on the new server can tell this holder.
    let guard = locks.lock("k").lease(LONG * 10).acquire().await.unwrap();
    let waiter = spawn_waiter(rival.lock("k"));
    in_line(&locks, "k", 1).await;
    let failover = tokio::task::spawn_blocking(fail_over);

    let told = async {
        within(LONG, "the holder is told", guard.lost()).await;
        Instant::now()
    };
    let (told, (_next, entered)) =
        tokio::join!(told, async { (waiter.await.unwrap(), Instant::now()) });
    assert!(entered >= told + ms(1000), "{told:?} {entered:?}");
    assert_lost(guard.release().await, LossReason::Removed);
    failover.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rival_enters_a_second_after_the_holder_of_a_forgotten_lock_is_told() {
    let (mut old, new) = primary_and_stale_standby().await;
    let (url, new) = (url_of([old.port(), new.port()], "app"), Arc::new(new));
    let promoted = new.clone();
    let fail_over = move || {
        old.crash();
        promoted.query("SELECT pg_promote()");
    };
    assert_rival_waits_for_the_holder(&url, fail_over).await;
}

/// The holder's dials hang, and the rival's are refused, so the rival finds the new primary first.
#[tokio::test(flavor = "multi_thread")]
async fn so_it_does_where_the_old_host_goes_dark() {
    let (old, new) = primary_and_stale_standby().await;
    let ways = [(); 2].map(|()| Proxy::to(old.port()));
    let manager = async |way: &Proxy| patient(&url_of([way.port(), new.port()], "app")).await;
    let (locks, rival) = (manager(&ways[0]).await, manager(&ways[1]).await);
    let fail_over = move || {
        ways.iter().for_each(Proxy::cut);
        ways[0].heal();
        ways[0].silence();
        std::thread::sleep(ms(1100));
        new.query("SELECT pg_promote()");
        (ways, new)
    };
    assert_waits_for_the_holder(locks, rival, fail_over).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_it_does_where_a_pooler_hides_the_failover() {
    let (old, new) = primary_and_stale_standby().await;
    new.query("SELECT pg_promote()");
    let address = Arc::new(Proxy::to(old.port()));
    let pooler = PgBouncer::before_port(address.port());
    let (moved, port) = (address.clone(), new.port());
    let fail_over = move || {
        moved.repoint(port);
        moved.cut();
        moved.heal();
    };
    assert_rival_waits_for_the_holder(&pooler.url(), fail_over).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_are_unavailable_during_the_grace_period_of_another_system() {
    let (old, new) = (Postgres::start(), Postgres::start());
    let address = Proxy::to(old.port());
    let locks = patient(&Postgres::url_at(address.port())).await;
    take_and_free(&locks, "k").await;
    // A manager's first server has no grace period.
    let _first = hold(&patient(&new.url()).await, "first").await;
    address.repoint(new.port());
    address.cut();
    address.heal();
    assert_unavailable(first_answer(&locks).await, "grace period");
    take_and_free(&locks, "k").await;
}

/// The outcome of the first call that reaches a server.
async fn first_answer(locks: &LockManager) -> Result<(), LockError> {
    let ask = async {
        loop {
            match locks.lock("probe").run(async |_| ()).await {
                Err(error) if !error.to_string().contains("grace period") => sleep(ms(20)).await,
                outcome => return outcome,
            }
        }
    };
    within(LONG, "a server answers", ask).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_gets_a_grace_period_only_where_it_looks_like_a_failover() {
    let mut postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    postgres.query(
        "CREATE ROLE app LOGIN; GRANT ALL ON lock_records TO app; \
         REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC",
    );
    let blind = patient(&url_as(&postgres, "app")).await;
    take_and_free(&blind, "k").await;
    postgres.restart();
    assert_unavailable(first_answer(&blind).await, "grace period");
    first_answer(&locks).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_was_replaced_and_comes_back_gets_no_lock() {
    let (mut old, mut new) = primary_and_stale_standby().await;
    let url = url_of([old.port(), new.port()], "app");
    let locks = patient(&url).await;
    old.crash();
    new.query("SELECT pg_promote()");
    let lock = locks.lock("k").lease(LONG * 10).wait(LONG);
    let guard = lock.acquire().await.unwrap();
    old.restart();
    assert_busy(patient(&url).await.lock("k")).await;

    new.crash();
    let names_the_cause = async || {
        let error = locks.lock("other").acquire().await.unwrap_err().to_string();
        error.contains("former primary on timeline 1")
    };
    eventually("the old primary is refused", names_the_cause).await;
    new.restart();
    take_and_free(&locks, "other").await;
    guard.release().await.unwrap();
    assert_eq!(count(&old, "lock_records"), 0);
}
