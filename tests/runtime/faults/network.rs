//! The link is slow, cut or silent.

use std::future::pending;

use lock_runtime::{LockManager, LossReason};
use lock_testkit::{Proxy, Redis, eventually};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn an_acquire_whose_reply_is_swallowed_does_not_wait_on_itself() {
    let Proxied {
        redis,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    proxy.swallow_replies();
    proxy.heal();
    let holders = locks
        .lock("k")
        .run(async |_| redis.query::<u32>(&["HLEN", "k"]));
    assert_eq!(holders.await.unwrap(), 1);
    emptied(&redis).await;
}

#[tokio::test]
async fn a_slow_answer_to_the_release_hides_no_loss() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let builder = LockManager::builder(proxy.url()).request_timeout(LONG);
    let locks = builder.connect().await.unwrap();
    subscribed(&redis, 1).await;
    let call = locks.lock("k").run(async |_| {
        proxy.delay_replies(ms(700));
        redis.query::<()>(&["DEL", "k"]);
    });
    assert_lost(call.await, LossReason::Removed);
}

#[tokio::test]
async fn a_release_that_is_sent_again_is_not_reported_as_lost() {
    for cut_afterwards in [false, true] {
        let Proxied {
            redis,
            proxy,
            locks,
            ..
        } = Proxied::start().await;
        let guard = hold(&locks, "k").await;
        proxy.swallow_replies();
        proxy.heal();
        let cut = async {
            emptied(&redis).await;
            if cut_afterwards {
                proxy.cut();
                proxy.heal();
            }
        };
        tokio::join!(guard.release(), cut).0.unwrap();
    }
}

#[tokio::test]
async fn renewal_retries_through_a_cut_and_later_holds_renew_too() {
    let Proxied {
        redis: _redis,
        proxy,
        locks,
        rival,
    } = Proxied::start().await;
    let through_a_cut = locks.lock("k").lease(ms(3000)).run(async |_| {
        proxy.cut();
        stays_busy(rival.lock("k"), ms(1500)).await;
        proxy.heal();
        stays_busy(rival.lock("k"), ms(2500)).await;
    });
    through_a_cut.await.unwrap();
    let again = locks.lock("k").lease(ms(1000)).wait(LONG);
    again
        .run(|_| stays_busy(rival.lock("k"), ms(1500)))
        .await
        .unwrap();
}

#[tokio::test]
async fn renewal_leaves_a_half_open_connection_in_time() {
    let Proxied {
        redis,
        proxy,
        locks,
        rival,
    } = Proxied::start().await;
    let call = locks.lock("k").lease(ms(2000)).run(async |_| {
        let reads = redis.calls("hget");
        eventually("it has renewed", async || redis.calls("hget") > reads).await;
        proxy.silence();
        proxy.heal();
        stays_busy(rival.lock("k"), ms(3000)).await;
    });
    call.await.unwrap();
    emptied(&redis).await;
}

#[tokio::test]
async fn silence_ends_the_hold_before_redis_can_expire_it() {
    let Proxied {
        redis: _redis,
        proxy,
        locks,
        rival,
    } = Proxied::start().await;
    let (enter, entered) = tokio::sync::oneshot::channel();
    // The late reply would mislead a deadline that was counted from it.
    proxy.delay_replies(ms(300));
    let call = locks.lock("k").lease(ms(1500)).run(async |held| {
        proxy.silence();
        enter.send(held).unwrap();
        pending::<()>().await;
    });
    let successor = async {
        let held = entered.await.unwrap();
        rival
            .lock("k")
            .wait(LONG)
            .run(async |_| held.is_held())
            .await
    };
    let (outcome, still_held) =
        within(LONG, "both end", async { tokio::join!(call, successor) }).await;
    assert_lost(outcome, LossReason::NotRenewed);
    assert!(!still_held.unwrap());
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_lease_starts_no_body() {
    let Proxied {
        redis,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    proxy.delay_replies(ms(300));
    let outcome = locks
        .lock("k")
        .lease(ms(200))
        .run(async |_| panic!("it ran"));
    assert_unavailable(outcome.await, "outlasted its lease");
    emptied(&redis).await;
}

#[tokio::test]
async fn a_silent_server_is_unavailable_within_the_wait_and_a_request_timeout() {
    let Proxied {
        redis: _redis,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    let guard = hold(&locks, "held").await;
    proxy.silence();
    let bounded = async |wait| {
        let call = locks
            .lock(format!("k{wait}"))
            .wait(ms(wait))
            .run(async |_| panic!("it ran"));
        assert_unavailable(within(ms(wait + 2500), "it fails", call).await, "timed out");
    };
    let release = within(ms(2500), "the release returns", guard.release());
    let url = proxy.url();
    let connect = within(ms(2500), "connecting fails", LockManager::connect(&url));
    let ((), (), released, connected) = tokio::join!(bounded(0), bounded(500), release, connect);
    released.unwrap();
    assert_unavailable(connected, "timed out");
}

#[tokio::test]
async fn the_same_manager_works_within_two_seconds_of_healing() {
    for fault in [Proxy::cut, Proxy::silence] {
        let Proxied {
            redis,
            proxy,
            locks,
            ..
        } = Proxied::start().await;
        let guard = hold(&locks, "held").await;
        fault(&proxy);
        let waiter = spawn_waiter(locks.lock("waited"));
        assert_unavailable(locks.lock("k").acquire().await, "");
        drop(guard);
        proxy.heal();
        within(ms(2000), "it works again", async {
            waiter.await.unwrap().release().await.unwrap();
            locks.lock("k").wait(LONG).run(async |_| ()).await.unwrap();
            emptied(&redis).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_link_slower_than_the_retries_still_works() {
    let Proxied {
        redis,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    proxy.delay_replies(ms(700));
    locks.lock("k").run(|_| sleep(ms(100))).await.unwrap();
    emptied(&redis).await;
}

#[tokio::test]
async fn a_half_open_subscriber_is_replaced() {
    let Proxied {
        redis,
        proxy,
        locks,
        rival,
    } = Proxied::start().await;
    let subscriptions = redis.calls("subscribe");
    proxy.silence();
    proxy.heal();
    eventually("it subscribes again", async || {
        redis.calls("subscribe") > subscriptions
    })
    .await;
    let guard = hold(&locks, "k").await;
    rival.force_release("k").await.unwrap();
    within(ms(1000), "the notice arrives", guard.lost()).await;
}

#[tokio::test]
async fn a_request_that_outlives_a_shutdown_does_not_hang_the_next() {
    let Proxied {
        redis: _redis,
        proxy,
        locks,
        ..
    } = Proxied::start().await;
    proxy.silence();
    proxy.heal();
    let (outcome, ()) = tokio::join!(biased; locks.lock("k").acquire(), locks.shutdown(ms(0)));
    assert!(outcome.is_err());
    // The request on the half-open connection times out meanwhile.
    sleep(ms(2500)).await;
    within(
        ms(5000),
        "the second shutdown returns",
        locks.shutdown(ms(0)),
    )
    .await;
}
