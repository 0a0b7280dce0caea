//! Many processes, permits or keys cost the server no more each than a few do.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::{join_all, try_join_all};
use lock_runtime::LockManager;
use lock_testkit::Redis;
use tokio::time::timeout;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_crowd_of_processes_is_served_in_order_and_its_line_is_seldom_read_whole,
    free_keys_and_free_permits_come_together,
    a_call_whose_max_hold_is_too_short_for_its_keys_starts_again_slowly,
];

async fn a_crowd_of_processes_is_served_in_order_and_its_line_is_seldom_read_whole<S: Server>() {
    const CROWD: usize = 60;
    let (server, locks, bystander) = server_and_managers::<S>().await;
    let (guard, unrelated) = (hold(&locks, "k").await, hold(&bystander, "other").await);
    let (order, mut waiters) = (Arc::new(Mutex::new(Vec::new())), Vec::new());
    for place in 0..CROWD {
        let (lock, order) = (connect(&server.url()).await.lock("k"), order.clone());
        let body = async move |_| order.lock().unwrap().push(place);
        waiters.push(tokio::spawn(lock.wait_forever().run(body)));
        in_line(&locks, "k", place + 1).await;
    }
    // Only Redis can read part of a line.
    let whole_reads = || server.as_redis().map_or(0, |redis| redis.calls("hgetall"));
    let (reads, start) = (whole_reads(), Instant::now());
    guard.release().await.unwrap();
    for outcome in join_all(waiters).await {
        outcome.unwrap().unwrap();
    }
    // On an overloaded machine, a waiter can miss its place and a chain can be broken.
    if start.elapsed() < ms(500) {
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..CROWD));
        // The last six have no index, and each is called in and then asks.
        assert!(whole_reads() - reads < 20);
    }
    assert_eq!(order.lock().unwrap().len(), CROWD);
    unrelated.release().await.unwrap();
    emptied(&server).await;
}

/// Each would cost a round trip if they came one by one.
async fn free_keys_and_free_permits_come_together<S: Server>() {
    let server = S::start();
    let builder = LockManager::builder(server.url()).request_timeout(LONG);
    let locks = builder.connect().await.unwrap();

    let before = server.requests();
    let keys = (0..1000).map(|key| key.to_string());
    let all = locks.lock_all(keys).acquire().await.unwrap();
    assert!(server.requests() - before < 200);
    assert_eq!(server.keys().len(), 1000);
    all.release().await.unwrap();

    // A row's cost grows with the square of its holders. If that takes seconds, as for 1,000 on a
    // busy machine, callers begin to ask one by one beside the batches.
    let count = server.as_redis().map_or(250, |_| 1000);
    let before = server.requests();
    let permits = (0..count).map(|_| locks.lock("k").permits(count).acquire());
    let permits = try_join_all(permits).await.unwrap();
    assert!(server.requests() - before < 200);
    assert_busy(locks.lock("k").permits(count)).await;
    let releases = permits.into_iter().map(|permit| permit.release());
    try_join_all(releases).await.unwrap();
    emptied(&server).await;
}

#[tokio::test]
async fn a_large_hash_of_data_is_busy_and_never_read() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    let fill = "for field = 1, 50000 do redis.call('HSET', KEYS[1], field, 'x') end";
    redis.query::<()>(&["EVAL", fill, "1", "k"]);
    stays_busy(locks.lock("k"), ms(600)).await;
    assert_refused(locks.force_release("k").await, "another program");
    assert_eq!(redis.calls("hgetall"), 0);
    assert_eq!(redis.query::<u32>(&["HLEN", "k"]), 50_000);
}

async fn a_call_whose_max_hold_is_too_short_for_its_keys_starts_again_slowly<S: Server>() {
    let (server, locks, _) = server_and_managers::<S>().await;
    for micros in [1, 30, 100, 300] {
        let lock = locks.lock_all(["x", "y", "z"]).wait_forever();
        let lock = lock.max_hold(std::time::Duration::from_micros(micros));
        let (before, start) = (server.requests(), Instant::now());
        let _ = timeout(ms(500), lock.run(async |_| ())).await;
        let restarts = 3 + start.elapsed().as_millis() as u64 / 100;
        assert!(server.requests() - before <= 6 * restarts);
    }
}
