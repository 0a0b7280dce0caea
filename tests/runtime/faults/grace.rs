//! A server that may have forgotten its locks gets a grace period, and no other does.

use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::{LockGuard, LockManager, LossReason};
use lock_testkit::{Cluster, Proxy, Redis, Sentinel, eventually, until};
use tokio::task::block_in_place;

use super::another_server;
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test(flavor = "multi_thread")]:
    after_a_restart,
    after_an_outage_in_which_the_holder_has_slowed_its_dials,
    after_the_address_has_moved_from_a_host_that_went_dark,
    a_first_server_gets_none_and_nor_does_a_new_connection_to_it,
    a_call_that_cannot_wait_it_out_is_unavailable_and_asks_for_nothing,
    renewals_and_releases_go_on,
    a_release_wins_nothing_for_the_next_caller_in_the_process,
    a_hand_over_is_not_taken,
];

const CAUSE: &str = "grace period";

/// One manager holds "k" and four others wait, when `fault` makes the store forget the lock.
async fn no_rival_enters_until_a_second_after_the_holder_is_told(url: &str, fault: impl FnOnce()) {
    let locks = connect(url).await;
    let guard = hold(&locks, "k").await;
    let mut rivals = Vec::new();
    for _ in 0..4 {
        let lock = connect(url).await.lock("k").wait(ms(60_000));
        rivals.push(tokio::spawn(lock.run(async |_| Instant::now())));
    }
    in_line(&locks, "k", 4).await;
    let told = tokio::spawn(async move {
        guard.lost().await;
        let told = Instant::now();
        assert_lost(guard.release().await, LossReason::Removed);
        told
    });
    block_in_place(fault);
    let told = told.await.unwrap();
    for entered in join_all(rivals).await {
        let entered = entered.unwrap().unwrap();
        let (early, late) = (told.duration_since(entered), entered.duration_since(told));
        assert!(late >= ms(1000), "{early:?} before, or {late:?} after");
    }
}

/// Makes the replica miss "k", as if replication had lagged. Waiters' heartbeats would write it
/// again, so the primary must be gone or frozen.
fn lose_the_lock_on(replica: &Redis) {
    replica.query::<()>(&["CONFIG", "SET", "replica-read-only", "no"]);
    replica.query::<()>(&["FLUSHALL"]);
}

async fn after_a_restart<S: Server>() {
    let mut server = S::start();
    no_rival_enters_until_a_second_after_the_holder_is_told(&server.url(), || {
        server.restart_empty()
    })
    .await;
}

async fn after_an_outage_in_which_the_holder_has_slowed_its_dials<S: Server>() {
    let mut server = S::start();
    no_rival_enters_until_a_second_after_the_holder_is_told(&server.url(), || {
        server.kill();
        std::thread::sleep(ms(4000));
        server.restart_empty();
    })
    .await;
}

/// The holder's dial to the old host hangs for its whole request timeout.
async fn after_the_address_has_moved_from_a_host_that_went_dark<S: Server>() {
    let (old, new) = (S::start(), another_server::<S>());
    let address = Proxy::to(old.port());
    let locks = LockManager::builder(S::url_through(&address)).request_timeout(LONG);
    let guard = hold(&locks.connect().await.unwrap(), "k").await;
    subscribed(&old, 1).await;
    address.cut();
    address.heal();
    address.silence();
    let before = address.accepted();
    tokio::time::sleep(ms(1500)).await;
    assert!(address.accepted() > before, "no dial hangs");
    address.repoint(new.port());
    address.heal();
    within(
        ms(2500),
        "the holder is told within the grace period",
        guard.lost(),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_sentinel_failover() {
    let mut sentinel = Sentinel::start();
    no_rival_enters_until_a_second_after_the_holder_is_told(&sentinel.url(), || {
        sentinel.nodes[0].kill();
        lose_the_lock_on(&sentinel.nodes[1]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_cluster_failover() {
    let mut cluster = Cluster::start(1);
    let owner = cluster.owner_of("k");
    no_rival_enters_until_a_second_after_the_holder_is_told(&cluster.url(), || {
        cluster.nodes[owner].kill();
        lose_the_lock_on(&cluster.nodes[owner + 3]);
    })
    .await;
}

/// Such a node takes connections at once, but checks no hold for its first two seconds.
#[tokio::test(flavor = "multi_thread")]
async fn after_a_restart_of_a_cluster_node() {
    let mut cluster = Cluster::start(0);
    let owner = cluster.owner_of("k");
    no_rival_enters_until_a_second_after_the_holder_is_told(&cluster.url(), || {
        cluster.nodes[owner].restart();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_replica_that_a_redirect_names_gets_one_for_its_own_keys() {
    let cluster = Cluster::start(1);
    let owner = cluster.owner_of("a");
    assert_ne!(cluster.owner_of("b"), owner);
    let locks = connect(&cluster.url()).await;
    locks.lock("a").run(async |_| ()).await.unwrap();
    // No routine refresh of the routes can now come before the redirect.
    for primary in &cluster.nodes[..3] {
        primary.query::<()>(&["ACL", "SETUSER", "default", "-cluster"]);
    }
    cluster.nodes[owner + 3].query::<()>(&["CLUSTER", "FAILOVER"]);
    until("the roles are swapped", || {
        cluster.nodes[owner].info("role") == "slave"
    });
    assert_unavailable(locks.lock("a").acquire().await, CAUSE);
    locks.lock("b").run(async |_| ()).await.unwrap();
    locks.lock("a").wait(LONG).run(async |_| ()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_joins_a_cluster_and_is_given_slots_gets_none() {
    let mut cluster = Cluster::start(0);
    let locks = connect(&cluster.url()).await;
    let held = hold(&locks, "{k}held").await;
    let new = cluster.add_primary();
    let finish = cluster.begin_migration_to("k", new);
    locks.lock("{k}asked").run(async |_| ()).await.unwrap();
    finish();
    let moved = hold(&locks, "{k}moved").await;
    assert_eq!(cluster.nodes[new].keys().len(), 2);
    for guard in [held, moved] {
        guard.release().await.unwrap();
    }
}

async fn a_first_server_gets_none_and_nor_does_a_new_connection_to_it<S: Server>() {
    let mut server = S::start();
    server.kill();
    let lazy = LockManager::builder(server.url()).connect_lazy().unwrap();
    assert_unavailable(lazy.ready().await, S::DOWN);
    server.restart_empty();
    for locks in [lazy, connect(&server.url()).await] {
        locks.lock("k").run(async |_| ()).await.unwrap();
        server.close_connections();
        locks.lock("k").run(async |_| ()).await.unwrap();
    }
}

/// Restarts a server with its locks, and returns once `witness` shows that its manager has met it.
async fn restart_with_a_snapshot<S: Server>(server: &mut S, witness: LockGuard) {
    server.delete("witness");
    server.restart_with_its_locks();
    witness.lost().await;
}

async fn a_call_that_cannot_wait_it_out_is_unavailable_and_asks_for_nothing<S: Server>() {
    let (mut server, locks, _) = server_and_managers::<S>().await;
    restart_with_a_snapshot(&mut server, hold(&locks, "witness").await).await;
    for wait in [ms(0), ms(300)] {
        let call = locks.lock("k").wait(wait).run(async |_| panic!("it ran"));
        assert_unavailable(call.await, CAUSE);
    }
    assert_eq!(server.keys(), [""; 0]);
    if let Some(redis) = server.as_redis() {
        assert_eq!(redis.calls("hset"), 0);
    }
    let call = locks.lock("k").wait(LONG).run(async |_| ());
    within(ms(3000), "it ends", call).await.unwrap();
}

async fn renewals_and_releases_go_on<S: Server>() {
    let (mut server, locks, _) = server_and_managers::<S>().await;
    let renewed = locks.lock("renewed").lease(ms(2000)).acquire().await;
    let (renewed, released) = (renewed.unwrap(), hold(&locks, "released").await);
    restart_with_a_snapshot(&mut server, hold(&locks, "witness").await).await;
    released.release().await.unwrap();
    assert_eq!(server.keys(), ["renewed"]);
    assert_unavailable(locks.ready().await, CAUSE);
    // The grace period is longer than the lease.
    eventually("it is over", async || locks.ready().await.is_ok()).await;
    renewed.release().await.unwrap();
}

async fn a_release_wins_nothing_for_the_next_caller_in_the_process<S: Server>() {
    let (mut server, locks, _) = server_and_managers::<S>().await;
    // With a `max_hold` the lock is passed on through the server.
    let guard = locks.lock("k").max_hold(LONG).acquire().await.unwrap();
    let next = spawn_waiter(locks.lock("k"));
    let witness = hold(&locks, "witness").await;
    let before = Instant::now();
    restart_with_a_snapshot(&mut server, witness).await;
    guard.release().await.unwrap();
    let _guard = next.await.unwrap();
    assert!(before.elapsed() >= ms(2000), "{:?}", before.elapsed());
}

async fn a_hand_over_is_not_taken<S: Server>() {
    let (mut server, locks, rival) = server_and_managers::<S>().await;
    let (guard, witness) = (hold(&rival, "k").await, hold(&locks, "witness").await);
    let waiter = spawn_waiter(locks.lock("k"));
    in_line(&rival, "k", 1).await;
    let before = Instant::now();
    restart_with_a_snapshot(&mut server, witness).await;
    subscribed(&server, 2).await;
    // Its watchdog is connected once it has got as far as this refusal.
    assert_unavailable(locks.ready().await, CAUSE);
    guard.release().await.unwrap();
    let _guard = waiter.await.unwrap();
    assert!(before.elapsed() >= ms(2000), "{:?}", before.elapsed());
}
