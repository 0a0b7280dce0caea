//! Calls that wait on their thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use lock_runtime::{LockManager, LossReason, OnCancel, OnLost};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::harness::Managers;
use crate::support::*;

cases![
    blocking:
    threads_with_no_runtime_exclude_each_other_and_re_enter,
    a_blocked_thread_is_renewed,
    a_loss_is_reported_after_the_body_has_run_on,
    a_panic_frees_the_key,
    a_guard_from_async_code_is_released_while_its_runtime_is_blocked,
    blocking_works_inside_every_kind_of_runtime,
    re_entry_follows_the_stack_across_async_and_blocking_calls,
    a_nested_call_behind_a_suspended_one_is_busy_after_its_wait,
];

/// Runs `test` on a thread that knows no runtime.
async fn on_a_plain_thread(test: impl FnOnce() + Send + 'static) {
    let (end, ended) = oneshot::channel();
    thread::spawn(move || {
        test();
        end.send(())
    });
    ended.await.expect("the thread panicked");
}

async fn threads_with_no_runtime_exclude_each_other_and_re_enter(Managers { a, b, .. }: Managers) {
    on_a_plain_thread(move || {
        let (count, last_token) = (AtomicU64::new(0), AtomicU64::new(0));
        let add_one = |locks: &LockManager| {
            let lock = locks.lock("k").reentrant(true);
            lock.clone().wait(LONG).run_blocking(|held| {
                let token = held.fencing_token();
                assert!(last_token.swap(token, SeqCst) < token);
                let read = count.load(SeqCst);
                let nested = lock.run_blocking(|held| held.fencing_token());
                assert_eq!(nested.unwrap(), token);
                thread::yield_now();
                count.store(read + 1, SeqCst);
            })
        };
        thread::scope(|threads| {
            for locks in [&a, &a, &b, &b] {
                threads.spawn(|| (0..25).for_each(|_| add_one(locks).unwrap()));
            }
        });
        assert_eq!(count.into_inner(), 100);
    })
    .await;
}

async fn a_blocked_thread_is_renewed(Managers { a, b, .. }: Managers) {
    on_a_plain_thread(move || {
        let guard = a.lock("k").lease(ms(3000)).acquire_blocking().unwrap();
        let rival = b.lock("k").wait(ms(3500)).acquire_blocking();
        assert!(rival.unwrap_err().is_busy());
        guard.release_blocking().unwrap();
        b.lock("k").run_blocking(drop).unwrap();
    })
    .await;
}

async fn a_loss_is_reported_after_the_body_has_run_on(Managers { a, .. }: Managers) {
    on_a_plain_thread(move || {
        let mut ended = 0;
        let mut outlast = |on_lost| {
            let lock = a.lock("k").wait(LONG).max_hold(ms(500)).on_lost(on_lost);
            lock.on_cancel(OnCancel::Release).run_blocking(|held| {
                let end = Instant::now() + LONG;
                while held.is_held() {
                    assert!(Instant::now() < end, "the lock was never lost");
                    thread::sleep(ms(5));
                }
                ended += 1;
                ended
            })
        };
        assert_lost(outlast(OnLost::Cancel), LossReason::MaxHold);
        assert_eq!(outlast(OnLost::Finish).unwrap(), 2);
    })
    .await;
}

async fn a_panic_frees_the_key(Managers { a, .. }: Managers) {
    on_a_plain_thread(move || {
        let mut token = 0;
        let panics = || {
            a.lock("k").run_blocking(|held| {
                token = held.fencing_token();
                std::panic::resume_unwind(Box::new(()))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        let next = a
            .lock("k")
            .wait(LONG)
            .run_blocking(|held| held.fencing_token());
        assert!(next.unwrap() > token);
    })
    .await;
}

async fn blocking_works_inside_every_kind_of_runtime(Managers { a, b, .. }: Managers) {
    // More calls than a task's budget, after which tokio would put their wake-ups off.
    let block = async move || {
        let guard = a.lock("k").acquire_blocking().unwrap();
        let nested = || a.lock("n").reentrant(true).run_blocking(drop).unwrap();
        a.lock("n")
            .reentrant(true)
            .run_blocking(|_| (0..300).for_each(|_| nested()))
            .unwrap();
        let rival = b.lock("k").wait(ms(50)).run_blocking(drop);
        assert!(rival.unwrap_err().is_busy());
        guard.release_blocking().unwrap();
        b.lock("k").run_blocking(drop).unwrap();
    };
    on_a_plain_thread(move || {
        for builder in [
            Builder::new_current_thread().enable_all(),
            Builder::new_multi_thread().worker_threads(1).enable_all(),
            // With neither timers nor I/O.
            &mut Builder::new_current_thread(),
        ] {
            let runtime = builder.build().unwrap();
            let in_task = block.clone();
            runtime.block_on(block());
            runtime
                .block_on(runtime.spawn(async move { in_task().await }))
                .unwrap();
            LocalSet::new().block_on(&runtime, block());
        }
    })
    .await;
}

async fn re_entry_follows_the_stack_across_async_and_blocking_calls(Managers { a, .. }: Managers) {
    let token = |held: lock_runtime::Held| held.fencing_token();
    let outer = a.lock("k").run(async |held| {
        let nested = a.lock("k").reentrant(true).run_blocking(token);
        assert_eq!(nested.unwrap(), token(held));
        let elsewhere = a.lock("k");
        let elsewhere = tokio::task::spawn_blocking(|| elsewhere.run_blocking(drop));
        assert!(elsewhere.await.unwrap().unwrap_err().is_busy());
    });
    outer.await.unwrap();

    let runtime = tokio::runtime::Handle::current();
    on_a_plain_thread(move || {
        let outer = a.lock("k").reentrant(true).run_blocking(|held| {
            let nested = runtime.block_on(a.lock("k").run(async |held| token(held)));
            assert_eq!(nested.unwrap(), token(held));
        });
        outer.unwrap();
    })
    .await;
}

async fn a_nested_call_behind_a_suspended_one_is_busy_after_its_wait(Managers { a, .. }: Managers) {
    let outer = a.lock("k").run(async |_| {
        let mut suspended = Box::pin(a.lock("k").run(|_| std::future::pending::<()>()));
        assert!(futures_util::poll!(&mut suspended).is_pending());
        let start = std::time::Instant::now();
        let behind = a.lock("k").reentrant(true).wait(ms(50)).run_blocking(drop);
        assert!(behind.unwrap_err().is_busy());
        assert!((ms(50)..LONG).contains(&start.elapsed()));
    });
    outer.await.unwrap();
}

async fn a_guard_from_async_code_is_released_while_its_runtime_is_blocked(
    Managers { a, b, .. }: Managers,
) {
    on_a_plain_thread(move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            hold(&a, "k").await.release_blocking().unwrap();
            b.lock("k").run_blocking(drop).unwrap();
        });
    })
    .await;
}
