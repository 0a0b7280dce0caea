//! Several keys are taken all or none.

use std::future::pending;

use futures_util::future::join_all;
use lock_runtime::{LockError, LockManager, LossReason};
use tokio::task::yield_now;

use crate::harness::Managers;
use crate::support::*;

cases![
    several_keys:
    every_key_is_held_once_with_its_own_token,
    a_busy_key_gives_back_the_others,
    one_wait_covers_all_the_keys,
    a_key_lost_before_the_body_keeps_no_min_hold,
    opposite_orders_do_not_deadlock,
    many_keys_in_overlapping_calls_are_all_had_or_all_given_back,
    losing_one_key_loses_the_hold,
    keys_of_the_call_chain_are_re_entered,
];

async fn every_key_is_held_once_with_its_own_token(Managers { a, b, .. }: Managers) {
    let guard = a.lock_all(["y", "x", "y", "z"]).acquire().await.unwrap();
    for key in ["x", "y", "z"] {
        assert_busy(b.lock(key)).await;
    }
    assert_eq!(guard.fencing_token_for("x"), Some(guard.fencing_token()));
    assert!(guard.fencing_token_for("z") > guard.fencing_token_for("y"));
    assert_eq!(guard.fencing_token_for("w"), None);
    guard.release().await.unwrap();
    assert!(b.list("").await.unwrap().is_empty());
}

async fn a_busy_key_gives_back_the_others(Managers { a, b, .. }: Managers) {
    let _guard = hold(&b, "y").await;
    let error = a.lock_all(["x", "y", "z"]).acquire().await.unwrap_err();
    assert!(error.is_busy());
    assert_eq!(error.key(), Some("y"));
    assert!(is_free(&b, "x").await && is_free(&b, "z").await);
}

async fn one_wait_covers_all_the_keys(Managers { a, b, .. }: Managers) {
    let fixed = b.lock("x").lease(ms(2500)).renew(false);
    let _guards = (fixed.acquire().await.unwrap(), hold(&b, "y").await);
    let wait = stays_busy(a.lock_all(["x", "y"]), ms(3000));
    within(ms(5000), "the one wait ends", wait).await;
}

async fn a_key_lost_before_the_body_keeps_no_min_hold(Managers { a, b, .. }: Managers) {
    let _guard = hold(&b, "y").await;
    let both = a.lock_all(["x", "y"]).lease(ms(1000)).renew(false);
    stays_busy(both.min_hold(ms(60_000)), ms(2000)).await;
    freed(&b, "x").await;
}

async fn opposite_orders_do_not_deadlock(Managers { a, b, .. }: Managers) {
    let occupancy = Occupancy::default();
    let repeat = async |locks: &LockManager, keys: [&str; 2]| {
        for _ in 0..20 {
            let lock = locks.lock_all(keys).wait(LONG);
            lock.run(|_| occupancy.during(yield_now())).await.unwrap();
        }
    };
    let orders = [["x", "y"], ["y", "x"]];
    let (first, second) = (orders.map(|o| repeat(&a, o)), orders.map(|o| repeat(&b, o)));
    join_all(first.into_iter().chain(second)).await;
    assert_eq!(occupancy.most(), 1);
}

async fn many_keys_in_overlapping_calls_are_all_had_or_all_given_back(managers: Managers) {
    let Managers { a, b, c } = managers;
    let keys = |range: std::ops::Range<u8>| range.map(|key| format!("{key:02}"));
    let middle = hold(&c, "10").await;
    let error = a.lock_all(keys(0..20)).acquire().await.unwrap_err();
    assert!(error.is_busy() && error.key() == Some("10"), "{error}");
    freed(&c, "00").await;
    freed(&c, "19").await;
    // That call stood in line for a moment, and must not be taken for the next.
    in_line(&c, "10", 0).await;

    // While it waits, it has the keys below the busy one and none above.
    let waiter = spawn_waiter(a.lock_all(keys(0..20)));
    in_line(&c, "10", 1).await;
    freed(&c, "19").await;
    assert_busy(b.lock("09")).await;
    middle.release().await.unwrap();
    let all = waiter.await.unwrap();
    assert!(keys(0..20).all(|key| all.fencing_token_for(key).is_some()));
    assert_eq!(c.list("").await.unwrap().len(), 20);
    all.release().await.unwrap();

    let occupancy = Occupancy::default();
    let repeat = async |locks: &LockManager, range: std::ops::Range<u8>| {
        for _ in 0..5 {
            let lock = locks.lock_all(keys(range.clone())).wait(LONG);
            lock.run(|_| occupancy.during(yield_now())).await.unwrap();
        }
    };
    tokio::join!(repeat(&a, 0..12), repeat(&b, 5..20), repeat(&c, 10..16));
    assert_eq!(occupancy.most(), 1);
}

async fn losing_one_key_loses_the_hold(Managers { a, b, .. }: Managers) {
    let lock = a.lock_all(["x", "y", "z"]);
    let call = lock
        .on_cancel(lock_runtime::OnCancel::Release)
        .run(async |_| {
            b.force_release("y").await.unwrap();
            pending::<()>().await;
        });
    let outcome = call.await;
    assert_eq!(outcome.as_ref().map_err(LockError::key), Err(Some("y")));
    assert_lost(outcome, LossReason::Removed);
    assert!(is_free(&b, "x").await && is_free(&b, "z").await);
}

async fn keys_of_the_call_chain_are_re_entered(Managers { a, b, .. }: Managers) {
    let outer = a.lock("y").run(async |outer| {
        let inner = a
            .lock_all(["x", "y"])
            .run(async |inner| inner.fencing_token_for("y"));
        assert_eq!(inner.await.unwrap(), Some(outer.fencing_token()));
        assert!(is_free(&b, "x").await);
        assert_busy(b.lock("y")).await;
    });
    outer.await.unwrap();
}
