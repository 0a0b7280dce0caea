//! A body that is cut short, with a write on its way.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use lock_runtime::{Lock, LockError, LockManager, LossReason, Mode, OnCancel};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::cancelling::{drop_once_started, never_ends};
use crate::harness::Managers;
use crate::support::*;

cases![
    lingering:
    a_write_that_outlives_its_caller_is_seen_by_the_next_in_any_process,
    a_slow_function_lingers_for_longer,
    busy_and_inspect_say_that_it_lingers,
    max_hold_follows_on_cancel,
    the_end_of_a_shutdowns_grace_follows_on_cancel_also_for_a_guard,
    the_other_keys_of_a_body_that_loses_one_linger,
    a_dropped_nested_call_keeps_its_turn,
    a_dropped_nested_call_outlasts_the_outer_one,
    readers_and_guards_are_freed_at_once_unless_a_guard_asks,
    a_leaders_term_lingers_for_a_second,
    another_process_that_meets_it_serves_its_newest_caller_first,
];

/// Reads the count, and has it written back after `delay`, whatever becomes of the caller.
async fn add_one(count: Arc<AtomicU32>, delay: Duration, sent: Option<oneshot::Sender<()>>) {
    let read = count.load(SeqCst);
    let write = tokio::spawn(async move {
        sleep(delay).await;
        count.store(read + 1, SeqCst);
    });
    sent.map(|sent| sent.send(()));
    write.await.unwrap();
}

async fn hang_up_in_write(lock: Lock, count: &Arc<AtomicU32>, delay: Duration) {
    let (sent, on_its_way) = oneshot::channel();
    tokio::select! {
        _ = lock.run(|_| add_one(count.clone(), delay, Some(sent))) => panic!("it ended"),
        _ = on_its_way => {}
    }
}

async fn read(lock: Lock, count: &AtomicU32) -> u32 {
    let read = lock.wait(LONG).run(async |_| count.load(SeqCst));
    read.await.unwrap()
}

async fn hang_up(lock: Lock) {
    drop_once_started(|started| lock.run(|held| never_ends(started, held))).await;
}

/// Whether the key's holder lingers, once it has ended; `None` if the key is freed instead.
async fn lingers(locks: &LockManager, key: &str) -> Option<bool> {
    within(LONG, "the holder ends", async {
        loop {
            let holder = locks.inspect(key).await.unwrap()?.holders.pop()?;
            if holder.has_ended() {
                locks.force_release(key).await.unwrap();
                return Some(holder.is_lingering());
            }
            sleep(ms(5)).await;
        }
    })
    .await
}

async fn a_write_that_outlives_its_caller_is_seen_by_the_next_in_any_process(
    Managers { a, b, .. }: Managers,
) {
    let (lock, count) = (a.lock("k"), Arc::default());
    lock.clone().run(async |_| ()).await.unwrap();
    for (next, expected) in [(&a, 1), (&b, 2)] {
        hang_up_in_write(lock.clone(), &count, ms(300)).await;
        assert_eq!(read(next.lock("k"), &count).await, expected);
    }
}

async fn a_slow_function_lingers_for_longer(Managers { a, b, .. }: Managers) {
    let (lock, count) = (a.lock("k"), Arc::<AtomicU32>::default());
    let slow = lock.clone().run(|_| add_one(count.clone(), ms(800), None));
    slow.await.unwrap();
    hang_up_in_write(lock, &count, ms(2000)).await;
    assert_eq!(read(b.lock("k"), &count).await, 2);
}

async fn busy_and_inspect_say_that_it_lingers(Managers { a, b, .. }: Managers) {
    hang_up(a.lock("k")).await;
    let error = a.lock("k").acquire().await.unwrap_err();
    assert!(matches!(&error, LockError::Busy { holder, .. } if holder.is_lingering()));
    assert!(error.to_string().contains("cut short; the key lingers"));
    assert_eq!(lingers(&b, "k").await, Some(true));
}

const CHOICES: [(OnCancel, Option<bool>); 3] = [
    (OnCancel::Linger, Some(true)),
    (OnCancel::Expire, Some(false)),
    (OnCancel::Release, None),
];

async fn max_hold_follows_on_cancel(Managers { a, b, .. }: Managers) {
    for (on_cancel, expected) in CHOICES {
        let lock = a.lock("k").max_hold(ms(500)).on_cancel(on_cancel);
        assert_lost(lock.run(|_| pending::<()>()).await, LossReason::MaxHold);
        assert_eq!(lingers(&b, "k").await, expected, "{on_cancel:?}");
    }
}

async fn the_end_of_a_shutdowns_grace_follows_on_cancel_also_for_a_guard(
    Managers { a, b, .. }: Managers,
) {
    let _runs_on = hold(&a, "guard").await;
    for (on_cancel, _) in CHOICES {
        let (started, start) = oneshot::channel();
        let lock = a.lock(format!("{on_cancel:?}")).on_cancel(on_cancel);
        tokio::spawn(lock.run(|held| never_ends(started, held)));
        start.await.unwrap();
    }
    a.shutdown(ms(10)).await;
    assert_eq!(lingers(&b, "guard").await, Some(true));
    for (on_cancel, expected) in CHOICES {
        assert_eq!(lingers(&b, &format!("{on_cancel:?}")).await, expected);
    }
}

async fn the_other_keys_of_a_body_that_loses_one_linger(Managers { a, b, .. }: Managers) {
    let call = a.lock_all(["j", "k"]).run(async |_| {
        let b = b.clone();
        tokio::spawn(async move { b.force_release("j").await });
        pending::<()>().await;
    });
    assert_lost(call.await, LossReason::Removed);
    assert_eq!(lingers(&b, "k").await, Some(true));
}

async fn a_dropped_nested_call_keeps_its_turn(Managers { a, .. }: Managers) {
    for on_cancel in [OnCancel::Linger, OnCancel::Expire] {
        let outer = a.lock("k").lease(ms(3000)).wait(LONG).run(async |_| {
            let count = Arc::default();
            hang_up_in_write(a.lock("k").on_cancel(on_cancel), &count, ms(300)).await;
            a.lock("k").run(async |_| count.load(SeqCst)).await
        });
        assert_eq!(outer.await.unwrap().unwrap(), 1, "{on_cancel:?}");
    }
}

async fn a_dropped_nested_call_outlasts_the_outer_one(Managers { a, b, .. }: Managers) {
    let outer = a.lock("k").on_cancel(OnCancel::Release);
    outer.run(|_| hang_up(a.lock("k"))).await.unwrap();
    assert_eq!(lingers(&b, "k").await, Some(true));
}

async fn readers_and_guards_are_freed_at_once_unless_a_guard_asks(Managers { a, b, .. }: Managers) {
    hang_up(a.lock("reader").mode(Mode::Read)).await;
    drop(hold(&a, "guard").await);
    let asks = |key| a.lock(key).on_cancel(OnCancel::Linger).acquire();
    drop(asks("dropped").await.unwrap());
    assert_eq!(lingers(&b, "dropped").await, Some(true));
    asks("released").await.unwrap().release().await.unwrap();
    for key in ["reader", "guard", "released"] {
        assert_eq!(lingers(&b, key).await, None, "{key}");
    }
}

async fn a_leaders_term_lingers_for_a_second(Managers { a, b, .. }: Managers) {
    drop_once_started(|started| {
        let mut started = Some(started);
        a.lock("k").lead(move |held| {
            let started = started.take().unwrap();
            async move {
                // Any other body would then linger for 5 s.
                sleep(ms(1250)).await;
                never_ends(started, held).await;
            }
        })
    })
    .await;
    let dropped = Instant::now();
    b.lock("k").wait(ms(4000)).run(async |_| ()).await.unwrap();
    assert!(dropped.elapsed() >= ms(900));
}

async fn another_process_that_meets_it_serves_its_newest_caller_first(
    Managers { a, b, .. }: Managers,
) {
    hang_up(a.lock("k")).await;
    assert_busy(a.lock("k")).await;
    let order = std::sync::Mutex::new(Vec::new());
    let call = async |number| {
        let body = async |_| order.lock().unwrap().push(number);
        b.lock("k").wait(LONG).run(body).await.unwrap();
    };
    tokio::join!(biased; call(1), call(2), call(3));
    assert_eq!(order.into_inner().unwrap(), [3, 2, 1]);
}
