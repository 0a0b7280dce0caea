//! The ways in which Redis is run and reached.

mod access;
mod cluster;
mod connections;
mod credentials;
mod endpoints;
mod lazy;
mod replicas;
mod sentinel;
#[cfg(feature = "tls")]
mod tls;
mod unfit;

use lock_runtime::{LockManager, Mode};

use crate::support::*;

/// Acquires, renews, waits, shares and releases.
async fn whole_cycle(locks: &LockManager, rival: &LockManager, key: &str) {
    let guard = locks.lock(key).lease(ms(1000)).acquire().await.unwrap();
    stays_busy(rival.lock(key), ms(1200)).await;
    let waiter = spawn_waiter(rival.lock(key).mode(Mode::Read));
    lock_testkit::eventually("the reader waits", async || {
        let waiters = locks.inspect(key).await.unwrap().unwrap().waiters;
        waiters
            .iter()
            .any(|waiter| waiter.mode() == Some(Mode::Read))
    })
    .await;
    guard.release().await.unwrap();
    let reader = within(ms(2000), "the waiter enters", waiter).await.unwrap();
    locks
        .lock(key)
        .mode(Mode::Read)
        .run(async |_| ())
        .await
        .unwrap();
    reader.release().await.unwrap();
    assert!(is_free(locks, key).await);
}
