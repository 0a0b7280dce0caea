//! The `metrics` feature.

use std::collections::BTreeMap;

use lock_runtime::{LockError, distributed_lock};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::time::timeout;

use crate::traces::logged_locks;
use crate::{SECOND, ship, ship_while};

/// Every series that `work` touches, with its count or its samples in whole seconds.
async fn measure(work: impl Future<Output = ()>) -> BTreeMap<String, Vec<u64>> {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    work.await;
    let mut series = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels = key
            .key()
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()));
        let values = match value {
            DebugValue::Counter(count) => vec![count],
            DebugValue::Histogram(samples) => {
                samples.iter().map(|sample| sample.0 as u64).collect()
            }
            DebugValue::Gauge(calls) => vec![calls.0.abs() as u64],
        };
        series.insert(
            key.key().name().to_owned() + &labels.collect::<String>(),
            values,
        );
    }
    series
}

#[tokio::test(start_paused = true)]
async fn the_histograms_hold_the_wait_and_the_hold() {
    let locks = logged_locks();
    locks.make_busy("order:1");
    let series = measure(async {
        ship_while(&locks, 3, || {}).await.unwrap_err();
        ship_while(&locks, 3, || locks.free("order:1"))
            .await
            .unwrap();
    });
    let series = series.await;
    assert_eq!(
        series["distributed_lock_wait_seconds key=order:<id>"],
        [5, 2]
    );
    assert_eq!(series["distributed_lock_hold_seconds key=order:<id>"], [3]);
}

#[tokio::test(start_paused = true)]
async fn every_call_counts_once_under_its_outcome() {
    #[distributed_lock(key = "order:<id>", lease = SECOND / 1000)]
    async fn misconfigured(id: u32) -> Result<(), LockError> {
        Ok(())
    }

    let locks = logged_locks();
    let manager = locks.manager();
    let mut series = measure(manager.scope(async {
        ship(1, 1).await.unwrap();
        timeout(SECOND, ship(2, 60)).await.unwrap_err();
        misconfigured(1).await.unwrap_err();
        ship_while(&locks, 60, || locks.make_busy("order:1"))
            .await
            .unwrap_err();
        ship(1, 1).await.unwrap_err();
        timeout(SECOND, ship(1, 1)).await.unwrap_err();
        locks.set_outage(true);
        ship(3, 1).await.unwrap_err();
        manager.shutdown(SECOND).await;
        ship(3, 1).await.unwrap_err();
    }))
    .await;

    let mut count = |outcome| {
        series.remove(&format!(
            "distributed_lock_calls_total key=order:<id> outcome={outcome}"
        ))
    };
    for outcome in [
        "released",
        "dropped",
        "refused",
        "lost",
        "busy",
        "cancelled",
        "unavailable",
        "shut_down",
    ] {
        assert_eq!(count(outcome), Some(vec![1]), "{outcome}");
    }
    for gauge in ["waiting", "held"] {
        let calls = series.remove(&format!("distributed_lock_{gauge} key=order:<id>"));
        assert_eq!(calls, Some(vec![0]), "{gauge}");
    }
    assert_eq!(series.len(), 2, "only the histograms are left: {series:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_number_of_series_does_not_grow_with_the_keys() {
    #[distributed_lock(key = ["from:<id>", "to:<id>"])]
    async fn transfer(id: u32) -> Result<(), LockError> {
        Ok(())
    }

    let manager = logged_locks().manager();
    let (by_builder, line) = (|id| manager.lock(format!("user:{id}")), line!());
    let series = measure(manager.scope(async {
        for id in 0..300 {
            ship(id, 0).await.unwrap();
            transfer(id).await.unwrap();
            drop(by_builder(id).acquire().await.unwrap());
        }
    }))
    .await;

    assert_eq!(series.len(), 3 * 5, "{:#?}", series.keys());
    for label in [
        "order:<id>",
        "from:<id>, to:<id>",
        &format!("{}:{line}", file!()),
    ] {
        let name = format!("distributed_lock_calls_total key={label} outcome=released");
        assert_eq!(series.get(&name), Some(&vec![300]), "{:#?}", series.keys());
    }
}

#[tokio::test(start_paused = true)]
async fn a_computed_key_is_labelled_by_its_source_text() {
    #[distributed_lock(key = [std::cmp::max(id, 5), format!("order:{}", -id), "<id.abs()>"])]
    async fn computed(id: i32) -> Result<(), LockError> {
        Ok(())
    }

    let call = logged_locks().manager().scope(computed(1));
    let series = measure(async { call.await.unwrap() }).await;
    let label = r#"std::cmp::max(id, 5), format!("order:{}", -id), <id.abs()>"#;
    let name = format!("distributed_lock_calls_total key={label} outcome=released");
    assert!(series.contains_key(&name), "{series:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_runs_to_its_end_is_not_counted_as_dropped() {
    #[distributed_lock(key = "job", on_cancel = "finish")]
    async fn finishing() -> Result<(), LockError> {
        tokio::time::sleep(3 * SECOND).await;
        Ok(())
    }

    let series = measure(logged_locks().manager().scope(async {
        timeout(SECOND, finishing()).await.unwrap_err();
        tokio::time::sleep(5 * SECOND).await;
    }));
    let series = series.await;
    assert_eq!(series["distributed_lock_hold_seconds key=job"], [3]);
    assert_eq!(
        series["distributed_lock_calls_total key=job outcome=released"],
        [1]
    );
    assert_eq!(series.len(), 5, "{series:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_gauges_count_holders_and_waiters_by_name_but_no_standby() {
    let manager = logged_locks().manager();
    let lock = manager.lock("job").name("nightly").wait_forever();
    let work = |_| std::future::pending::<()>();
    let series = measure(async {
        for _ in 0..4 {
            tokio::spawn(lock.clone().run(work));
        }
        tokio::spawn(lock.clone().lead(work));
        tokio::time::sleep(SECOND).await;
    });
    let series = series.await;
    assert_eq!(series["distributed_lock_held key=nightly"], [1]);
    assert_eq!(series["distributed_lock_waiting key=nightly"], [3]);
}
