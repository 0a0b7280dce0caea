//! Seeing, freeing and shutting down.

use std::future::pending;

use lock_runtime::{LockError, LossReason, Mode, OnLost};
use tokio::sync::oneshot;

use crate::harness::Managers;
use crate::support::*;

cases![
    operating:
    inspect_shows_holders_waiters_and_the_time_left,
    a_listing_takes_its_prefix_as_text,
    force_release_reaches_the_holder_and_lets_in_the_waiter,
    force_release_ends_a_min_hold,
    shutdown_lets_bodies_finish_within_the_grace,
    shutdown_ends_the_rest_as_lost,
    a_running_body_may_take_further_keys_during_the_grace,
    what_a_body_takes_or_awaits_during_the_grace_ends_with_it,
    only_a_holder_that_has_ended_gives_a_time_to_retry,
];

async fn inspect_shows_holders_waiters_and_the_time_left(Managers { a, b, c }: Managers) {
    let guard = a.lock("k").mode(Mode::Read).acquire().await.unwrap();
    let waiter = spawn_waiter(b.lock("k").permits(4));
    in_line(&c, "k", 1).await;
    let info = c.inspect("k").await.unwrap().unwrap();
    assert_eq!(info.key, "k");
    assert_eq!(info.holders[0].mode(), Some(Mode::Read));
    assert_eq!(info.waiters[0].permits(), Some(4));
    assert!((ms(15_000)..=ms(30_000)).contains(&info.ttl.unwrap()));
    drop(guard);
    drop(waiter.await.unwrap());
}

async fn a_listing_takes_its_prefix_as_text(Managers { a, b, .. }: Managers) {
    let keys = ["a*1", "a*2", "a*3", "a1", "a?", "a[1]", "a\\", "b"];
    let _guard = a.lock_all(keys).acquire().await.unwrap();
    let list =
        async |prefix| Vec::from_iter(b.list(prefix).await.unwrap().into_iter().map(|i| i.key));
    assert_eq!(list("").await, keys);
    assert_eq!(list("a*").await, keys[..3]);
    for key in &keys[3..] {
        assert_eq!(list(key).await, [*key]);
    }
}

async fn force_release_reaches_the_holder_and_lets_in_the_waiter(Managers { a, b, c }: Managers) {
    assert!(!c.force_release("k").await.unwrap());
    let guard = hold(&a, "k").await;
    let waiter = spawn_waiter(b.lock("k"));
    in_line(&c, "k", 1).await;
    assert!(c.force_release("k").await.unwrap());
    within(ms(1000), "the holder hears of it", guard.lost()).await;
    assert!(waiter.await.unwrap().fencing_token() > guard.fencing_token());
    assert_lost(guard.release().await, LossReason::Removed);
}

async fn force_release_ends_a_min_hold(Managers { a, b, .. }: Managers) {
    a.lock("k")
        .min_hold(ms(60_000))
        .run(async |_| ())
        .await
        .unwrap();
    assert!(b.force_release("k").await.unwrap());
    assert!(is_free(&b, "k").await);
}

async fn shutdown_lets_bodies_finish_within_the_grace(Managers { a, b, .. }: Managers) {
    let _theirs = hold(&b, "theirs").await;
    let waiter = tokio::spawn(a.lock("theirs").wait_forever().acquire());
    in_line(&b, "theirs", 1).await;
    let (enter, entered) = oneshot::channel();
    let call = a.lock("k").run(async |_| {
        enter.send(()).unwrap();
        let ended = waiter.await.unwrap();
        assert!(matches!(ended, Err(LockError::ShutDown { .. })));
        let refused = tokio::spawn(a.lock("new").acquire()).await.unwrap();
        assert!(matches!(refused, Err(LockError::ShutDown { .. })));
        a.lock("k").run(async |_| "nested calls go on").await
    });
    let shutdown = async {
        entered.await.unwrap();
        within(ms(10_000), "it ends with the body", a.shutdown(LONG)).await;
        assert!(is_free(&b, "k").await);
        assert!(
            b.inspect("theirs")
                .await
                .unwrap()
                .unwrap()
                .waiters
                .is_empty()
        );
    };
    tokio::join!(call, shutdown).0.unwrap().unwrap();
}

async fn shutdown_ends_the_rest_as_lost(Managers { a, b, .. }: Managers) {
    let guard = hold(&a, "guarded").await;
    let (enter, entered) = oneshot::channel();
    let call = tokio::spawn(a.lock("k").run(async |_| {
        enter.send(()).unwrap();
        pending::<()>().await;
    }));
    entered.await.unwrap();
    a.shutdown(ms(200)).await;
    assert!(matches!(a.list("").await, Err(LockError::ShutDown { .. })));
    let left = b.list("").await.unwrap();
    assert!(left.iter().all(|info| info.holders[0].is_lingering()));
    assert_lost(call.await.unwrap(), LossReason::ShutDown);
    assert_lost(guard.release().await, LossReason::ShutDown);
}

async fn a_running_body_may_take_further_keys_during_the_grace(Managers { a, b, c }: Managers) {
    let (theirs, voucher) = (hold(&b, "theirs").await, detached(&a, "detached").await);
    let call = a.lock("k").run(async |held| {
        a.lock("theirs").wait(LONG).run(async |_| ()).await?;
        held.stopping().await;
        a.lock("free").run(async |_| ()).await?;
        a.lock("detached")
            .resume(&voucher)
            .run(async |_| ())
            .await?;
        Ok::<_, LockError>(a.lock("leader").lead(async |_| ()).await)
    });
    let shutdown = async {
        in_line(&c, "theirs", 1).await;
        let (_, released) = tokio::join!(biased; a.shutdown(LONG), theirs.release());
        released.unwrap();
    };
    let leader = tokio::join!(call, shutdown).0.unwrap().unwrap();
    assert!(matches!(leader, Err(LockError::ShutDown { .. })));
    assert_eq!(c.list("").await.unwrap(), []);
}

async fn what_a_body_takes_or_awaits_during_the_grace_ends_with_it(
    Managers { a, b, .. }: Managers,
) {
    let _theirs = hold(&b, "theirs").await;
    let (enter, entered) = oneshot::channel();
    let call = a.lock("k").on_lost(OnLost::Finish).run(async |held| {
        enter.send(()).unwrap();
        held.stopping().await;
        let taken = a.lock("free").run(|_| pending::<()>());
        let outcomes = tokio::join!(taken, a.lock("theirs").wait_forever().acquire());
        (outcomes, a.lock("late").acquire().await)
    });
    let shutdown = async {
        entered.await.unwrap();
        within(LONG, "it ends with the grace", a.shutdown(ms(3000))).await;
    };
    let ((taken, awaited), late) = tokio::join!(call, shutdown).0.unwrap();
    assert_lost(taken, LossReason::ShutDown);
    assert!(matches!(awaited, Err(LockError::ShutDown { .. })));
    assert!(matches!(late, Err(LockError::ShutDown { .. })));
    for lingering in ["k", "free"] {
        b.force_release(lingering).await.unwrap();
    }
}

async fn only_a_holder_that_has_ended_gives_a_time_to_retry(Managers { a, b, .. }: Managers) {
    let guard = a.lock("k").min_hold(ms(600_000)).acquire().await.unwrap();
    for locks in [&a, &b] {
        let busy = locks.lock("k").acquire().await.unwrap_err();
        assert!(
            busy.is_busy() && busy.is_transient() && busy.retry_after().is_none(),
            "{busy:?}"
        );
    }
    guard.release().await.unwrap();
    for locks in [&a, &b] {
        let busy = locks.lock("k").acquire().await.unwrap_err();
        let due = busy.retry_after().unwrap();
        assert!((ms(540_000)..=ms(600_001)).contains(&due), "{due:?}");
    }
    b.force_release("k").await.unwrap();
}
