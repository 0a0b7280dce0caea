//! Sees from outside which keys the store has while a body runs.

use std::cell::RefCell;
use std::future::Future;

use lock_runtime::LockManager;
use lock_runtime::testing::TestLocks;

pub type Outcome<T = ()> = Result<T, lock_runtime::LockError>;

struct Probe {
    observer: LockManager,
    seen: RefCell<Vec<Vec<String>>>,
}

tokio::task_local! {
    static PROBE: Probe;
}

/// Called by a body: after a real suspension, notes the keys that are in the store.
pub async fn probe() {
    tokio::task::yield_now().await;
    let keys = keys_in(&PROBE.with(|probe| probe.observer.clone())).await;
    PROBE.with(|probe| probe.seen.borrow_mut().push(keys));
}

/// Runs `call`, whose body must find exactly `keys` in the store, and leave none.
pub async fn holds<T>(keys: &[&str], call: impl Future<Output = T>) -> T {
    let locks = TestLocks::new();
    holds_in(&locks, keys, locks.manager().scope(call)).await
}

/// [`holds`] for a call that names its own manager.
pub async fn holds_in<T>(locks: &TestLocks, keys: &[&str], call: impl Future<Output = T>) -> T {
    let observer = locks.manager();
    let probe = Probe {
        observer: observer.clone(),
        seen: RefCell::default(),
    };
    let with_notes = async { (call.await, PROBE.with(|probe| probe.seen.take())) };
    let (output, seen) = PROBE.scope(probe, with_notes).await;
    assert_eq!(seen, [keys], "the keys held while the body ran");
    assert_eq!(keys_in(&observer).await, [""; 0], "the keys left behind");
    output
}

/// Runs `call` while someone else has `key`.
pub async fn while_busy<T>(key: &str, call: impl Future<Output = T>) -> T {
    let locks = TestLocks::new();
    locks.make_busy(key);
    locks.manager().scope(call).await
}

pub async fn keys_in(locks: &LockManager) -> Vec<String> {
    let listed = locks.list("").await.unwrap();
    let mut keys: Vec<_> = listed.into_iter().map(|info| info.key).collect();
    keys.sort();
    keys
}
