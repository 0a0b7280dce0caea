//! Seeing, freeing and shutting down.

use std::future::pending;

use lock_runtime::{LockError, LossReason, Mode};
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
        let refused = a.lock("new").acquire().await;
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
