//! Each side keeps the other out.

use std::time::{Duration, Instant};

use lock_runtime::{LockError, LossReason};
use lock_testkit::eventually;

use crate::stage::{RLOCK, Stage};

pub async fn every_mode_excludes_redisson(stage: &mut Stage, kind: &str) {
    let key = "lock:coupon:1";
    for (mode, lock) in stage.modes(key) {
        let guard = lock.acquire().await.unwrap();
        assert!(!stage.java.try_lock(kind, key), "{kind} entered {mode}");
        guard.release().await.unwrap();

        // Only `min_hold` needs the wait.
        stage.java.begin_to_wait(kind, key);
        stage.java.locked_at();
        stage.java.unlock();
    }
}

pub async fn redisson_excludes_every_mode(stage: &mut Stage, kind: &str) {
    let key = "lock:coupon:2";
    assert!(stage.java.try_lock(kind, key));
    let hash = |stage: &Stage| stage.node_of(key).query::<Vec<String>>(&["HGETALL", key]);
    let before = hash(stage);

    for (mode, lock) in stage.modes(key) {
        for wait in [Duration::ZERO, Duration::from_millis(50)] {
            let outcome = lock.clone().wait(wait).acquire().await;
            let Err(LockError::Busy { holder, .. }) = outcome else {
                panic!("{mode} against {kind} gave {outcome:?}");
            };
            assert_eq!(holder.to_string(), format!("Redisson client {}", before[0]));
        }
    }
    assert_eq!(hash(stage), before, "we wrote into Redisson's key");
    stage.java.unlock();
    stage.locks.lock(key).run(async |_| ()).await.unwrap();
}

pub async fn min_hold_excludes_redisson_after_the_release(stage: &mut Stage) {
    let key = "lock:nightly-job";
    let job = stage.locks.lock(key).min_hold(Duration::from_secs(600));
    job.run(async |_| ()).await.unwrap();
    assert!(!stage.java.try_lock(RLOCK, key));
}

pub async fn renewal_keeps_redisson_out_beyond_the_lease(stage: &mut Stage) {
    let key = "lock:coupon:3";
    let lock = stage.locks.lock(key).lease(Duration::from_millis(1500));
    let guard = lock.acquire().await.unwrap();
    stage.java.send(&format!("lock {RLOCK} {key} 2000"));
    stage.java.expect("busy");
    guard.release().await.unwrap();
}

pub async fn force_unlock_shows_as_lost(stage: &mut Stage) {
    let key = "lock:coupon:4";
    let lock = stage.locks.lock(key).lease(Duration::from_secs(3));
    let call = tokio::spawn(lock.run(|_| std::future::pending::<()>()));
    eventually("our hold", async || {
        stage.node_of(key).query::<bool>(&["EXISTS", key])
    })
    .await;

    stage.java.send(&format!("force {RLOCK} {key}"));
    assert_eq!(stage.java.expect("forced"), "true");
    let forced = Instant::now();
    assert!(stage.java.try_lock(RLOCK, key));

    let outcome = tokio::time::timeout(Duration::from_secs(10), call).await;
    let error = outcome.expect("the body ran on").unwrap().unwrap_err();
    let LockError::Lost { reason, .. } = error else {
        panic!("expected a loss, but got: {error}");
    };
    assert_eq!(reason, LossReason::Removed);
    println!(
        "  forceUnlock seen after {:.0?} (lease 3s)",
        forced.elapsed()
    );
    // This throws if our clean-up took Redisson's new hold with it.
    stage.java.unlock();
}
