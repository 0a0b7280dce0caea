//! Distinct keys leave nothing behind. `FOOTPRINT_KEYS=1000000` runs more of them.
//!
//! It is a program of its own because it counts the whole process's memory.

use std::alloc::System;
use std::ops::Range;
use std::time::Duration;

use cap::Cap;
use futures_util::{StreamExt, stream};
use lock_runtime::LockManager;
use lock_testkit::{Redis, eventually};
use tokio::runtime::Handle;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

/// Buffers and tables keep the size of the busiest moment.
const SLACK_BYTES: usize = 512 * 1024;

async fn cycle(locks: &LockManager, rival: &LockManager, keys: Range<usize>) {
    let one = async |number: usize| {
        let key = format!("key:{number}");
        let lock = locks.lock(&key);
        match number % 3 {
            0 => lock.run(async |_| ()).await.unwrap(),
            1 => {
                let guard = rival.lock(&key).acquire().await.unwrap();
                let timed_out = lock.wait(Duration::from_millis(1)).acquire().await;
                assert!(timed_out.unwrap_err().is_busy());
                guard.release().await.unwrap();
            }
            _ => {
                let mut cancelled = Box::pin(lock.acquire());
                let _ = futures_util::poll!(&mut cancelled);
                // Keeps the cancellations from running ahead of the server.
                locks.inspect(&key).await.unwrap();
            }
        }
    };
    stream::iter(keys).for_each_concurrent(128, one).await;
}

/// The watchdog connects when it first renews, and when it first releases a dropped guard.
async fn connect_watchdog(locks: &LockManager, key: &str) {
    let lease = Duration::from_secs(2);
    let guard = locks.lock(key).lease(lease).acquire().await.unwrap();
    tokio::time::sleep(lease).await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn success_timeout_and_cancellation_leave_everything_where_it_started() {
    let count = std::env::var("FOOTPRINT_KEYS").map_or(30_000, |count| count.parse().unwrap());
    let redis = Redis::start();
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let rival = LockManager::connect(redis.url()).await.unwrap();
    let guard = locks.lock("held").acquire().await.unwrap();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let connections = || redis.info("connected_clients").parse::<usize>().unwrap();
    let settled = || eventually("one key is left", async || redis.keys() == ["held"]);

    tokio::join!(connect_watchdog(&locks, "a"), connect_watchdog(&rival, "b"));
    cycle(&locks, &rival, 0..3000).await;
    settled().await;
    let before = (ALLOCATOR.allocated(), tasks(), connections());
    cycle(&locks, &rival, 3000..3000 + count).await;
    settled().await;
    eventually("memory, tasks and connections are back", async || {
        ALLOCATOR.allocated() <= before.0 + SLACK_BYTES
            && tasks() <= before.1
            && connections() <= before.2
    })
    .await;
    let after = (ALLOCATOR.allocated(), tasks(), connections());
    println!("bytes, tasks and connections: {before:?} before {count} keys, {after:?} after");
    guard.release().await.unwrap();
}
