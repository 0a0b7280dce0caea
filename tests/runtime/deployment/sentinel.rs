//! Following the sentinels.

use lock_runtime::LockManager;
use lock_testkit::{Redis, Sentinel, eventually};

use crate::support::*;

#[tokio::test]
async fn a_manual_failover_moves_locks_off_the_old_primary_at_once() {
    let sentinel = Sentinel::start();
    let [old, new] = &sentinel.nodes[..] else {
        unreachable!()
    };
    let locks = connect(&sentinel.url()).await;
    let guard = locks.lock("held").lease(ms(3000)).acquire().await.unwrap();
    old.await_replicas(1);

    sentinel.fail_over();
    eventually("it is announced", async || {
        sentinel.primary().port() == new.port()
    })
    .await;
    within(ms(1000), "the subscriber moves", subscribed(new, 1)).await;
    let _fresh = spawn_waiter(locks.lock("fresh")).await.unwrap();
    assert_eq!(old.info("role"), "master", "it would still grant locks");
    assert!(!old.query::<bool>(&["EXISTS", "fresh"]));
    assert!(new.query::<bool>(&["EXISTS", "fresh"]));

    stays_busy(connect(&sentinel.url()).await.lock("held"), ms(3500)).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_crash_of_the_primary_and_a_sentinel_is_followed() {
    let mut sentinel = Sentinel::start();
    let builder = LockManager::builder(sentinel.url()).replica_acks(1);
    let acknowledged = builder.connect().await.unwrap();
    let guard = acknowledged
        .lock("held")
        .lease(ms(120_000))
        .acquire()
        .await
        .unwrap();
    let locks = connect(&sentinel.url()).await;
    sentinel.nodes[0].kill();
    sentinel.sentinels[2].kill();

    let fresh = locks
        .lock("fresh")
        .wait(ms(90_000))
        .acquire()
        .await
        .unwrap();
    assert!(fresh.fencing_token() > guard.fencing_token());
    assert_busy(connect(&sentinel.url()).await.lock("held")).await;
    guard.release().await.unwrap();
    freed(&locks, "held").await;
}

#[tokio::test]
async fn mistakes_in_a_sentinel_url_are_explained() {
    let sentinel = Sentinel::start();
    let one = &sentinel.sentinels[0];
    assert_unavailable(
        LockManager::connect(one.url()).await,
        "write redis+sentinel://",
    );
    let url = |rest| format!("redis+sentinel://{}/{rest}", one.address());
    assert_unavailable(LockManager::connect(url("typo")).await, "No such master");

    one.query::<()>(&["ACL", "SETUSER", "default", "resetpass", ">pw"]);
    assert_unavailable(
        LockManager::connect(url("locks")).await,
        "sentinel_password",
    );
    let locks = connect(&url("locks?sentinel_password=pw")).await;
    locks.lock("k").run(async |_| ()).await.unwrap();
}

#[tokio::test]
async fn a_grant_is_void_if_the_primary_changed_during_its_wait_for_replicas() {
    let sentinel = Sentinel::start();
    let (old, new) = (&sentinel.nodes[0], Redis::start());
    let _replica = new.start_replica();
    let builder = LockManager::builder(sentinel.url()).replica_acks(1);
    let locks = builder.request_timeout(ms(60_000)).connect().await.unwrap();
    let _rival = hold(&connect(&new.url()).await, "k").await;

    sentinel.nodes[1].pause();
    let call = tokio::spawn(locks.lock("k").acquire());
    eventually("it waits", async || old.info("blocked_clients") != "0").await;
    // The service is set up anew, so the epoch does not rise.
    for one in &sentinel.sentinels {
        one.query::<()>(&["SENTINEL", "REMOVE", Sentinel::SERVICE]);
        let port = new.port().to_string();
        one.query::<()>(&[
            "SENTINEL",
            "MONITOR",
            Sentinel::SERVICE,
            "127.0.0.1",
            &port,
            "2",
        ]);
    }
    subscribed(&new, 2).await;
    sentinel.nodes[1].resume();
    assert!(call.await.unwrap().is_err());
}

#[tokio::test]
async fn a_replica_that_the_sentinels_take_for_the_primary_is_refused() {
    let sentinel = Sentinel::start();
    let (one, replica) = (&sentinel.sentinels[0], sentinel.nodes[1].port().to_string());
    one.query::<()>(&["SENTINEL", "MONITOR", "stale", "127.0.0.1", &replica, "2"]);
    let url = format!("redis+sentinel://{}/stale", one.address());
    assert_unavailable(LockManager::connect(url).await, "leads to a replica");
}
