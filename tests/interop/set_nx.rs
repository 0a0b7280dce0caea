//! Clients whose lock is a string, taken with `SET NX`.

use std::time::Duration;

use lock_runtime::{LockError, LockManager};
use lock_testkit::Redis;
use tokio::task::JoinHandle;

use crate::peer::Peer;

const KEY: &str = "lock:coupon:7";
const LEASE: Duration = Duration::from_secs(30);

/// Checks that the other client's hold keeps us out, and returns a call that waits for it.
async fn wait_behind_it(locks: &LockManager) -> JoinHandle<Result<(), LockError>> {
    let lock = locks.lock(KEY).wait(Duration::from_secs(10));
    let waiter = tokio::spawn(lock.run(async |_| ()));
    let brief = locks.lock(KEY).wait(Duration::from_millis(700));
    let outcome = brief.acquire().await;
    assert!(
        matches!(&outcome, Err(LockError::Busy { holder, .. }) if holder.is_foreign()),
        "{outcome:?}"
    );
    assert!(!waiter.is_finished());
    waiter
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_py_and_we_exclude_each_other() {
    let redis = Redis::start();
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let mut python = Peer::redis_py();
    python.open("redis-py", &redis.url());

    let guard = locks.lock(KEY).acquire().await.unwrap();
    assert!(!python.try_lock("redis-py", KEY));
    guard.release().await.unwrap();

    assert!(python.try_lock("redis-py", KEY));
    let waiter = wait_behind_it(&locks).await;
    // This raises if its value was changed.
    python.unlock();
    waiter.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn rslock_and_we_exclude_each_other() {
    let redis = Redis::start();
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let theirs = rslock::LockManager::new(vec![redis.url()]);

    let guard = locks.lock(KEY).acquire().await.unwrap();
    let outcome = theirs.lock(KEY, LEASE).await;
    assert!(matches!(outcome, Err(rslock::LockError::Unavailable)));
    // Each failed try of rslock's ends with an unlock, which must have left our hold alone.
    guard.release().await.unwrap();

    let lock = theirs.lock(KEY, LEASE).await.unwrap();
    let waiter = wait_behind_it(&locks).await;
    assert_eq!(redis.query::<Vec<u8>>(&["GET", KEY]), lock.val);
    theirs.unlock(&lock).await;
    waiter.await.unwrap().unwrap();
}
