//! Each option reaches the runtime. Time is paused, so the figures are exact enough to compare.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockError, LockManager, LossReason, distributed_lock};
use tokio::time::{Instant, sleep};

use crate::probe::{Outcome, holds, holds_in, probe, while_busy};

const SECOND: Duration = Duration::from_secs(1);

async fn ttl(locks: &LockManager) -> Outcome<Duration> {
    Ok(locks.inspect("k").await?.unwrap().ttl.unwrap())
}

/// The call's result, and how many whole seconds it took.
async fn timed<T>(locks: &TestLocks, call: impl Future<Output = T>) -> (T, u64) {
    let start = Instant::now();
    let output = locks.manager().scope(call).await;
    (output, (start.elapsed() + SECOND / 2).as_secs())
}

#[tokio::test(start_paused = true)]
async fn lease_as_people_type_it() -> Outcome {
    macro_rules! assert_lease {
        ($($lease:expr => $millis:expr),*) => {$({
            #[distributed_lock(key = "k", manager = locks, lease = $lease)]
            async fn leased(locks: &LockManager) -> Outcome<Duration> {
                ttl(locks).await
            }
            assert_eq!(leased(&LockManager::in_memory()).await?.as_millis(), $millis);
        })*};
    }

    assert_lease!("500ms" => 500, "30 s" => 30_000, "1.5s" => 1500, "2min" => 120_000);
    assert_lease!("30S" => 30_000, "1m 30s" => 90_000, SECOND * 2 => 2000);
    Ok(())
}

#[tokio::test]
async fn a_computed_value_out_of_range_is_refused() {
    macro_rules! assert_refused {
        ($($option:tt)*) => {{
            #[distributed_lock(key = "k", $($option)*)]
            async fn computed() -> Outcome {
                panic!("the body ran");
            }
            let error = LockManager::in_memory().scope(computed()).await;
            assert!(matches!(error, Err(LockError::Refused { .. })), "{error:?}");
        }};
    }

    assert_refused!(lease = Duration::ZERO);
    assert_refused!(lease = Duration::MAX);
    assert_refused!(permits = u32::MIN);
    assert_refused!(max_hold = Duration::ZERO);
    assert_refused!(min_hold = Duration::MAX);
    assert_refused!(min_hold = SECOND * 2, max_hold = SECOND);
}

#[tokio::test(start_paused = true)]
async fn wait_is_zero_bounded_or_endless() {
    macro_rules! outcome {
        ($($wait:expr)?) => {{
            #[distributed_lock(key = "k", $(wait = $wait)?)]
            async fn waiting() -> Outcome {
                Ok(())
            }
            let locks = TestLocks::new();
            locks.make_busy("k");
            let free_later = async {
                sleep(SECOND * 100).await;
                locks.free("k");
            };
            let ((result, seconds), ()) = tokio::join!(timed(&locks, waiting()), free_later);
            (result.map_err(|error| error.is_busy()), seconds)
        }};
    }

    assert_eq!(outcome!(), (Err(true), 0));
    assert_eq!(outcome!("0s"), (Err(true), 0));
    assert_eq!(outcome!("5s"), (Err(true), 5));
    assert_eq!(outcome!("forever"), (Ok(()), 100));
}

#[tokio::test(start_paused = true)]
async fn renew_max_hold_and_on_lost() {
    macro_rules! outcome {
        ($($option:tt)*) => {{
            #[distributed_lock(key = "k", lease = "2s", guard = held, $($option)*)]
            async fn slow() -> Outcome<bool> {
                sleep(SECOND * 10).await;
                Ok(held.is_held())
            }
            match timed(&TestLocks::new(), slow()).await {
                (Err(LockError::Lost { reason, .. }), seconds) => (Err(reason), seconds),
                (result, seconds) => (Ok(result.unwrap()), seconds),
            }
        }};
    }

    assert_eq!(outcome!(), (Ok(true), 10));
    assert_eq!(outcome!(renew = false), (Err(LossReason::LeaseEnded), 2));
    assert_eq!(
        outcome!(max_hold = "5s", on_lost = "cancel"),
        (Err(LossReason::MaxHold), 5)
    );
    assert_eq!(
        outcome!(max_hold = "5s", on_lost = "finish"),
        (Ok(false), 10)
    );
}

#[tokio::test(start_paused = true)]
async fn min_hold_keeps_the_key_after_the_call_returns() {
    #[distributed_lock(key = "k", min_hold = "1m", or_else = |_| false)]
    async fn job() -> bool {
        true
    }

    let locks = TestLocks::new();
    assert_eq!(timed(&locks, job()).await, (true, 0));
    sleep(SECOND * 59).await;
    assert_eq!(timed(&locks, job()).await, (false, 0));
    sleep(SECOND * 2).await;
    assert_eq!(timed(&locks, job()).await, (true, 0));
}

#[tokio::test(start_paused = true)]
async fn mode_and_permits_decide_how_many_run_at_once() {
    macro_rules! seconds_for_six {
        ($($option:tt)*) => {{
            #[distributed_lock(key = "k", wait = "1m", $($option)*)]
            async fn work() -> Outcome {
                sleep(SECOND).await;
                Ok(())
            }
            let (results, seconds) = timed(&TestLocks::new(), join_all((0..6).map(|_| work()))).await;
            assert!(results.iter().all(Result::is_ok), "{results:?}");
            seconds
        }};
    }

    assert_eq!(seconds_for_six!(), 6);
    assert_eq!(seconds_for_six!(mode = "write"), 6);
    assert_eq!(seconds_for_six!(mode = "read"), 1);
    assert_eq!(seconds_for_six!(permits = 3), 2);
    assert_eq!(seconds_for_six!(permits = 1 + 1), 3);
}

#[tokio::test]
async fn when_false_evaluates_no_other_option() -> Outcome {
    #[distributed_lock(key = "k", when = locks.is_some(), manager = locks.unwrap())]
    async fn optional(locks: Option<&LockManager>) -> Outcome {
        probe().await;
        Ok(())
    }

    let locks = TestLocks::new();
    holds_in(&locks, &["k"], optional(Some(&locks.manager()))).await?;
    holds_in(&locks, &[], optional(None)).await
}

#[tokio::test]
async fn the_manager_may_be_owned_borrowed_shared_or_static() -> Outcome {
    static STORE: LazyLock<TestLocks> = LazyLock::new(TestLocks::new);
    static LOCKS: LazyLock<LockManager> = LazyLock::new(|| STORE.manager());

    struct Counter {
        locks: Arc<LockManager>,
        count: u8,
    }

    impl Counter {
        #[distributed_lock(key = "a", manager = self.locks)]
        #[distributed_lock(key = "b", manager = &self.locks)]
        #[distributed_lock(key = "c", manager = STORE.manager())]
        #[distributed_lock(key = "d", manager = LOCKS)]
        async fn add(&mut self) -> Outcome<u8> {
            self.count += 1;
            probe().await;
            Ok(self.count)
        }
    }

    let (locks, count) = (Arc::new(STORE.manager()), 0);
    let mut counter = Counter { locks, count };
    let under_another = LockManager::in_memory().scope(counter.add());
    assert_eq!(
        holds_in(&STORE, &["a", "b", "c", "d"], under_another).await?,
        1
    );
    Ok(())
}

#[tokio::test]
async fn with_no_manager_the_body_does_not_run() {
    #[distributed_lock(key = "k")]
    async fn orphan() -> Outcome {
        panic!("the body ran");
    }

    assert!(matches!(orphan().await, Err(LockError::NoManager { .. })));
}

#[tokio::test]
async fn or_else_sees_the_arguments_as_they_were_at_entry() {
    #[distributed_lock(
        key = "k",
        or_else = |error| format!("{id} {name} lost={}", error.is_lost()),
    )]
    async fn report((mut id, _): (u8, String), name: &str, lose: Option<&TestLocks>) -> String {
        id += 1;
        if let Some(locks) = lose {
            locks.lose("k");
            std::future::pending::<()>().await;
        }
        probe().await;
        format!("{id} ran")
    }

    let locks = TestLocks::new();
    let call = |lose| report((1, String::new()), "ann", lose);
    assert_eq!(holds(&["k"], call(None)).await, "2 ran");
    assert_eq!(while_busy("k", call(None)).await, "1 ann lost=false");
    assert_eq!(
        locks.manager().scope(call(Some(&locks))).await,
        "1 ann lost=true"
    );
}

#[tokio::test(start_paused = true)]
async fn await_release_decides_whether_the_call_waits_for_the_store() {
    #[distributed_lock(key = "k", await_release = awaits, manager = locks)]
    async fn work(locks: &LockManager, awaits: bool, has_run: &Cell<bool>) -> Outcome {
        has_run.set(true);
        Ok(())
    }
    let locks = LockManager::in_memory();
    for awaits in [true, false, false, true] {
        let (has_run, mut waited) = (Cell::new(false), false);
        let mut call = pin!(work(&locks, awaits, &has_run));
        let watched = poll_fn(|cx| {
            waited = has_run.get();
            call.as_mut().poll(cx)
        });
        watched.await.unwrap();
        assert_eq!(waited, awaits);
    }
}
