//! A hold is renewed, released on every way out, and never lost in silence.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};

use lock_runtime::{LossReason, OnLost};
use tokio::sync::oneshot;

use crate::harness::Managers;
use crate::support::*;

cases![
    lifetime:
    a_body_three_times_its_lease_keeps_the_lock,
    a_return_and_an_error_have_released_when_they_arrive,
    a_panic_releases,
    a_dropped_call_releases_after_its_body_is_dropped,
    a_fixed_lease_cancels_the_body_before_a_rival_enters,
    max_hold_frees_a_stuck_or_leaked_call,
    on_lost_finish_returns_the_result_and_shows_the_loss,
    a_stale_holder_leaves_its_successor_alone,
];

async fn a_body_three_times_its_lease_keeps_the_lock(Managers { a, b, .. }: Managers) {
    let call = a.lock("k").lease(ms(1500)).run(async |held| {
        stays_busy(b.lock("k"), ms(4500)).await;
        held.is_held()
    });
    assert!(call.await.unwrap());
}

async fn a_return_and_an_error_have_released_when_they_arrive(Managers { a, b, .. }: Managers) {
    for text in ["7", "seven"] {
        let parse = async |_| anyhow::Ok(text.parse::<u8>()?);
        assert_eq!(a.lock("k").try_run(parse).await.ok(), text.parse().ok());
        assert!(is_free(&b, "k").await);
    }
}

async fn a_panic_releases(Managers { a, b, .. }: Managers) {
    let body = async |_| std::panic::resume_unwind(Box::new("on purpose"));
    let outcome = tokio::spawn(a.lock("k").run(body)).await;
    assert!(outcome.is_err_and(|error| error.is_panic()));
    freed(&b, "k").await;
}

/// Takes its time to drop, and says when it has.
struct SlowDrop<'a>(&'a AtomicBool);

impl Drop for SlowDrop<'_> {
    fn drop(&mut self) {
        std::thread::sleep(ms(50));
        self.0.store(true, Ordering::SeqCst);
    }
}

async fn a_dropped_call_releases_after_its_body_is_dropped(Managers { a, b, .. }: Managers) {
    let dropped: &AtomicBool = Box::leak(Box::default());
    let (enter, entered) = oneshot::channel();
    let lock = a.lock("k").on_cancel(lock_runtime::OnCancel::Release);
    let call = tokio::spawn(lock.run(async move |_| {
        let _local = SlowDrop(dropped);
        enter.send(()).unwrap();
        pending::<()>().await;
    }));
    entered.await.unwrap();
    let next = b.lock("k").wait(ms(5000));
    let next = tokio::spawn(next.run(async move |_| dropped.load(Ordering::SeqCst)));
    in_line(&a, "k", 1).await;
    call.abort();
    assert!(next.await.unwrap().unwrap());
}

async fn a_fixed_lease_cancels_the_body_before_a_rival_enters(Managers { a, b, .. }: Managers) {
    let (enter, entered) = oneshot::channel();
    let call = a.lock("k").lease(ms(1000)).renew(false).run(async |held| {
        enter.send(held).unwrap();
        pending::<()>().await;
    });
    let rival = async {
        let first = entered.await.unwrap();
        let second = b.lock("k").wait(LONG).acquire().await.unwrap();
        assert!(!first.is_held());
        assert!(second.fencing_token() > first.fencing_token());
    };
    assert_lost(tokio::join!(call, rival).0, LossReason::LeaseEnded);
}

async fn max_hold_frees_a_stuck_or_leaked_call(Managers { a, b, .. }: Managers) {
    let stuck = a.lock("stuck").max_hold(ms(300)).run(|_| pending::<()>());
    assert_lost(stuck.await, LossReason::MaxHold);
    freed(&b, "stuck").await;

    let leaked = a.lock("leaked").max_hold(ms(600)).acquire().await.unwrap();
    let held = leaked.held();
    std::mem::forget(leaked);
    freed(&b, "leaked").await;
    assert!(!held.is_held());
}

async fn on_lost_finish_returns_the_result_and_shows_the_loss(Managers { a, b, .. }: Managers) {
    let call = a.lock("k").on_lost(OnLost::Finish).run(async |held| {
        assert!(b.force_release("k").await.unwrap());
        held.lost().await;
        tokio::task::yield_now().await;
        held.is_held()
    });
    assert!(!call.await.unwrap());
}

async fn a_stale_holder_leaves_its_successor_alone(Managers { a, b, c }: Managers) {
    for successor in [&a, &b] {
        let stale = a.lock("k").lease(ms(600)).acquire().await.unwrap();
        c.force_release("k").await.unwrap();
        let fresh = successor.lock("k").wait(LONG).acquire().await.unwrap();
        stale.lost().await;
        assert!(stale.release().await.unwrap_err().is_lost());

        assert_busy(c.lock("k")).await;
        assert!(c.inspect("k").await.unwrap().unwrap().ttl.unwrap() >= ms(15_000));
        fresh.release().await.unwrap();
    }
}
