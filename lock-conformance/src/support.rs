//! What the cases share, with each other and with the library's own tests.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use lock_runtime::{Lock, LockError, LockGuard, LockManager, LossReason, Voucher};
use tokio::task::JoinHandle;
use tokio::time::sleep;

/// A wait that only a failing test sits through.
pub const LONG: Duration = Duration::from_secs(20);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const HOUR: Duration = Duration::from_secs(3600);

pub async fn hold(locks: &LockManager, key: &str) -> LockGuard {
    locks.lock(key).acquire().await.unwrap()
}

/// Runs a body that gives `value`, unless the key has a result.
pub async fn once<T>(lock: Lock, value: T) -> Result<T, LockError>
where
    T: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    lock.run_once(HOUR, async |_| Ok(value)).await
}

pub async fn detached(locks: &LockManager, key: &str) -> Voucher {
    hold(locks, key).await.detach(HOUR).await.unwrap()
}

#[track_caller]
pub fn assert_lapsed<T: Debug>(outcome: Result<T, LockError>) {
    assert!(
        matches!(outcome, Err(LockError::Lapsed { .. })),
        "{outcome:?}"
    );
}

/// Waits for the lock in a task of its own.
pub fn spawn_waiter(lock: Lock) -> JoinHandle<LockGuard> {
    tokio::spawn(async { lock.wait(LONG).acquire().await.unwrap() })
}

/// Waits until this many processes are in line for `key`.
pub async fn in_line(locks: &LockManager, key: &str, processes: usize) {
    let length = async || {
        locks
            .inspect(key)
            .await
            .unwrap()
            .map(|info| info.waiters.len())
    };
    within(LONG, "the line has its length", async {
        while length().await != Some(processes) {
            sleep(ms(5)).await;
        }
    })
    .await;
}

pub async fn is_free(locks: &LockManager, key: &str) -> bool {
    locks.inspect(key).await.unwrap().is_none()
}

/// Waits until `key` is free. It gives up long before a default lease could expire.
pub async fn freed(locks: &LockManager, key: &str) {
    within(ms(10_000), "the key is free", async {
        while !is_free(locks, key).await {
            sleep(ms(5)).await;
        }
    })
    .await;
}

pub async fn assert_busy(lock: Lock) {
    let error = lock.acquire().await.unwrap_err();
    assert!(error.is_busy(), "{error}");
}

#[track_caller]
pub fn assert_lost<T: Debug>(outcome: Result<T, LockError>, expected: LossReason) {
    let is_expected = matches!(outcome, Err(LockError::Lost { reason, .. }) if reason == expected);
    assert!(is_expected, "{outcome:?}");
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T, LockError>, words: &str) {
    let is_expected =
        matches!(&outcome, Err(LockError::Refused { reason, .. }) if reason.contains(words));
    assert!(is_expected, "{outcome:?}");
}

/// Holds `work` to a bound that the library promises.
pub async fn within<T>(bound: Duration, what: &str, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(bound, work).await;
    outcome.unwrap_or_else(|_| panic!("not within {bound:?}: {what}"))
}

/// Checks that `lock` stays busy for this long.
pub async fn stays_busy(lock: Lock, time: Duration) {
    let start = Instant::now();
    assert_busy(lock.wait(time)).await;
    assert!(start.elapsed() >= time);
}

/// Counts the bodies that run at once.
#[derive(Default)]
pub struct Occupancy {
    now: AtomicUsize,
    most: AtomicUsize,
}

impl Occupancy {
    pub async fn during(&self, body: impl Future<Output = ()>) {
        let now = self.now.fetch_add(1, Ordering::SeqCst) + 1;
        self.most.fetch_max(now, Ordering::SeqCst);
        body.await;
        self.now.fetch_sub(1, Ordering::SeqCst);
    }

    pub fn most(&self) -> usize {
        self.most.load(Ordering::SeqCst)
    }
}
