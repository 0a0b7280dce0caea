//! Each side's release wakes the other.

use std::time::{Duration, SystemTime};

use crate::stage::{RLOCK, Stage};

/// With no notice we would ask again after 500 ms, and Redisson after 30 s.
const NOTICED_WITHIN: Duration = Duration::from_millis(200);

/// Redisson names its channel in two ways, with a hash tag and without.
fn keys(case: &str) -> impl Iterator<Item = String> {
    (0..9).map(move |id| match id % 2 {
        0 => format!("lock:{case}:{id}"),
        _ => format!("lock:{{{id}}}:{case}"),
    })
}

fn check(what: &str, latencies: Vec<Duration>) {
    // One may meet a stall of the machine.
    let late = latencies.iter().filter(|time| **time >= NOTICED_WITHIN);
    assert!(late.count() <= 1, "{what} too late: {latencies:?}");
    let mut sorted = latencies;
    sorted.sort();
    let (median, longest) = (sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
    println!("  {what}: median {median:.1?}, longest {longest:.1?}");
}

fn between(released: SystemTime, locked: SystemTime) -> Duration {
    let latency = locked.duration_since(released);
    latency.expect("the waiter entered before the release")
}

pub async fn our_release_wakes_redisson(stage: &mut Stage, kind: &str) {
    let mut latencies = Vec::new();
    for key in keys(&format!("wakes-{kind}")) {
        let guard = stage.locks.lock(&key).acquire().await.unwrap();
        stage.java.begin_to_wait(kind, &key);
        stage.until_waiter_sleeps(&key).await;

        let released = SystemTime::now();
        guard.release().await.unwrap();
        latencies.push(between(released, stage.java.locked_at()));
        stage.java.unlock();
    }
    check(&format!("we wake {kind}"), latencies);
}

pub async fn redissons_release_wakes_us(stage: &mut Stage, kind: &str) {
    let mut latencies = Vec::new();
    for key in keys(&format!("woken-by-{kind}")) {
        assert!(stage.java.try_lock(kind, &key));
        let lock = stage.locks.lock(&key).wait(Duration::from_secs(10));
        let waiter = tokio::spawn(lock.run(async |_| SystemTime::now()));
        stage.until_waiter_sleeps(&key).await;

        let released = stage.java.unlock();
        latencies.push(between(released, waiter.await.unwrap().unwrap()));
        stage.until_listeners(&key, false).await;
    }
    check(&format!("{kind} wakes us"), latencies);
}

/// Redisson falls asleep for our lease of 30 s, and gives up after 10 s.
pub async fn the_end_of_every_mode_wakes_redisson(stage: &mut Stage) {
    let key = "lock:coupon:5";
    for (_, lock) in stage.modes(key) {
        let guard = lock.acquire().await.unwrap();
        stage.java.begin_to_wait(RLOCK, key);
        stage.until_waiter_sleeps(key).await;

        guard.release().await.unwrap();
        stage.java.locked_at();
        stage.java.unlock();
        stage.until_listeners(key, false).await;
    }
}
