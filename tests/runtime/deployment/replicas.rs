//! `replica_acks`, and what a failover can lose without it.

use lock_runtime::{LockManager, LossReason};
use lock_testkit::Redis;

use crate::support::*;

async fn acknowledged(redis: &Redis) -> LockManager {
    let builder = LockManager::builder(redis.url()).replica_acks(1);
    builder.connect().await.unwrap()
}

#[tokio::test]
async fn an_unacknowledged_write_neither_grants_nor_extends() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let locks = acknowledged(&primary).await;
    let guard = locks.lock("held").lease(ms(1500)).acquire().await.unwrap();
    assert_eq!(replica.keys(), ["held"]);

    replica.pause();
    let refused = locks.lock("new").run(async |_| panic!("it ran")).await;
    assert_unavailable(refused, "0 of the 1 replicas");
    within(ms(2000), "the hold ends", guard.lost()).await;
    assert_lost(guard.release().await, LossReason::NotRenewed);
    emptied(&primary).await;

    replica.resume();
    primary.await_replicas(1);
    locks
        .lock("new")
        .wait(LONG)
        .run(async |_| ())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_voucher_is_given_or_used_only_once_the_replicas_know() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let locks = acknowledged(&primary).await;
    let (guard, voucher) = (hold(&locks, "held").await, detached(&locks, "kept").await);
    replica.pause();
    let (detach, resume) = (guard.detach(HOUR), locks.lock("kept").resume(&voucher));
    let (detached, resumed) = tokio::join!(detach, resume.acquire());
    assert!(detached.unwrap_err().is_unavailable() && resumed.unwrap_err().is_unavailable());

    replica.resume();
    freed(&locks, "held").await;
    drop(
        locks
            .lock("kept")
            .resume(&voucher)
            .wait(LONG)
            .acquire()
            .await
            .unwrap(),
    );
}

#[tokio::test]
async fn a_wait_for_replicas_stalls_no_other_request() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let builder = LockManager::builder(primary.url()).replica_acks(1);
    let locks = builder.request_timeout(ms(60_000)).connect().await.unwrap();
    let guard = hold(&locks, "held").await;
    primary.query::<()>(&["SET", "foreign", "x"]);
    replica.pause();

    let stalled = spawn_waiter(locks.lock("new"));
    lock_testkit::eventually("it waits", async || primary.info("blocked_clients") != "0").await;
    within(ms(5000), "the others go on", async {
        guard.release().await.unwrap();
        assert_busy(locks.lock("foreign")).await;
    })
    .await;
    assert!(!stalled.is_finished());
    replica.resume();
    drop(stalled.await.unwrap());
}

#[tokio::test]
async fn replica_acks_fails_closed_where_wait_is_missing() {
    let without = Redis::start_with(&["--rename-command", "WAIT", ""]);
    let builder = LockManager::builder(without.url()).replica_acks(1);
    assert_unavailable(builder.connect().await, "replica_acks needs WAIT");

    let redis = Redis::start();
    let locks = acknowledged(&redis).await;
    redis.query::<()>(&["ACL", "SETUSER", "default", "-wait"]);
    assert_unavailable(
        locks.lock("k").run(async |_| panic!("it ran")).await,
        "NOPERM",
    );
    emptied(&redis).await;
}

#[tokio::test]
async fn a_failover_that_forgets_a_lock_tells_its_holder_and_raises_the_token() {
    let Proxied {
        server: mut redis,
        proxy,
        locks,
        ..
    } = Proxied::<Redis>::start().await;
    let replica = redis.start_replica();
    replica.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    let first = hold(&locks, "k").await;
    let second = hold(&connect(&replica.url()).await, "k").await;
    assert!(second.fencing_token() > first.fencing_token());

    proxy.repoint(replica.port());
    redis.kill();
    within(ms(2000), "the first holder is told", first.lost()).await;
    drop(first);
    second.release().await.unwrap();
}
