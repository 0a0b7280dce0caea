//! The link is slow, cut or silent.

use std::future::pending;

use lock_runtime::{LockManager, LossReason};
use lock_testkit::{Proxy, eventually};
use tokio::time::sleep;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    an_acquire_whose_reply_is_swallowed_does_not_wait_on_itself,
    a_slow_answer_to_the_release_hides_no_loss,
    a_release_that_is_sent_again_is_not_reported_as_lost,
    renewal_retries_through_a_cut_and_later_holds_renew_too,
    renewal_leaves_a_half_open_connection_in_time,
    silence_ends_the_hold_before_the_server_can_expire_it,
    a_grant_that_arrives_after_its_lease_starts_no_body,
    a_silent_server_is_unavailable_within_the_wait_and_a_request_timeout,
    the_same_manager_works_within_two_seconds_of_healing,
    a_link_slower_than_the_retries_still_works,
    a_hold_is_renewed_while_its_connection_is_silent_and_dials_hang,
    a_half_open_subscriber_is_replaced,
    a_request_that_outlives_a_shutdown_does_not_hang_the_next,
];

async fn an_acquire_whose_reply_is_swallowed_does_not_wait_on_itself<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    proxy.swallow_replies();
    proxy.heal();
    let lock = locks.lock("k").wait(S::WAIT_FOR_A_NEW_CONNECTION);
    let holders = lock.run(async |_| server.entries("k").len());
    assert_eq!(holders.await.unwrap(), 1);
    emptied(&server).await;
}

async fn a_slow_answer_to_the_release_hides_no_loss<S: Server>() {
    let server = S::start();
    let proxy = Proxy::to(server.port());
    let builder = LockManager::builder(S::url_through(&proxy)).request_timeout(LONG);
    let locks = builder.connect().await.unwrap();
    subscribed(&server, 1).await;
    let call = locks.lock("k").run(async |_| {
        proxy.delay_replies(ms(700));
        server.delete("k");
    });
    assert_lost(call.await, LossReason::Removed);
}

async fn a_release_that_is_sent_again_is_not_reported_as_lost<S: Server>() {
    for cut_afterwards in [false, true] {
        let Proxied {
            server,
            proxy,
            locks,
            ..
        } = Proxied::<S>::start().await;
        let guard = hold(&locks, "k").await;
        proxy.swallow_replies();
        proxy.heal();
        let cut = async {
            emptied(&server).await;
            if cut_afterwards {
                proxy.cut();
                proxy.heal();
            }
        };
        tokio::join!(guard.release(), cut).0.unwrap();
    }
}

async fn renewal_retries_through_a_cut_and_later_holds_renew_too<S: Server>() {
    let Proxied {
        server: _server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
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

async fn renewal_leaves_a_half_open_connection_in_time<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let call = locks.lock("k").lease(ms(2000)).run(async |_| {
        let renewals = server.renewals();
        eventually("it has renewed", async || server.renewals() > renewals).await;
        proxy.silence();
        proxy.heal();
        stays_busy(rival.lock("k"), ms(3000)).await;
    });
    call.await.unwrap();
    emptied(&server).await;
}

async fn silence_ends_the_hold_before_the_server_can_expire_it<S: Server>() {
    let Proxied {
        server: _server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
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

async fn a_grant_that_arrives_after_its_lease_starts_no_body<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    proxy.delay_replies(ms(300));
    let outcome = locks
        .lock("k")
        .lease(ms(200))
        .run(async |_| panic!("it ran"));
    assert_unavailable(outcome.await, "outlasted its lease");
    emptied(&server).await;
}

async fn a_silent_server_is_unavailable_within_the_wait_and_a_request_timeout<S: Server>() {
    let Proxied {
        server: _server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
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
    let url = S::url_through(&proxy);
    let connect = within(ms(2500), "connecting fails", LockManager::connect(&url));
    let ((), (), released, connected) = tokio::join!(bounded(0), bounded(500), release, connect);
    released.unwrap();
    assert_unavailable(connected, "timed out");
}

async fn the_same_manager_works_within_two_seconds_of_healing<S: Server>() {
    for fault in [Proxy::cut, Proxy::silence] {
        let Proxied {
            server,
            proxy,
            locks,
            ..
        } = Proxied::<S>::start().await;
        let guard = hold(&locks, "held").await;
        fault(&proxy);
        let waiter = spawn_waiter(locks.lock("waited"));
        assert_unavailable(locks.lock("k").acquire().await, "");
        drop(guard);
        proxy.heal();
        within(ms(2000), "it works again", async {
            waiter.await.unwrap().release().await.unwrap();
            locks.lock("k").wait(LONG).run(async |_| ()).await.unwrap();
            emptied(&server).await;
        })
        .await;
    }
}

async fn a_link_slower_than_the_retries_still_works<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    proxy.delay_replies(ms(700));
    locks.lock("k").run(|_| sleep(ms(100))).await.unwrap();
    emptied(&server).await;
}

async fn a_hold_is_renewed_while_its_connection_is_silent_and_dials_hang<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let guard = locks.lock("held").lease(ms(3000)).acquire().await.unwrap();
    let never_answers = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.repoint(never_answers.local_addr().unwrap().port());
    proxy.intercept(&server.on_the_wire("held")).sent().await;
    stays_busy(rival.lock("held"), ms(3500)).await;
    guard.release().await.unwrap();
}

async fn a_half_open_subscriber_is_replaced<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let subscriptions = server.subscriptions();
    proxy.silence();
    proxy.heal();
    eventually("it subscribes again", async || {
        server.subscriptions() > subscriptions
    })
    .await;
    let guard = hold(&locks, "k").await;
    rival.force_release("k").await.unwrap();
    within(ms(1000), "the notice arrives", guard.lost()).await;
}

async fn a_request_that_outlives_a_shutdown_does_not_hang_the_next<S: Server>() {
    let Proxied {
        server: _server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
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
