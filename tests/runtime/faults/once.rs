//! Storing a result while the store misbehaves, and what reading one costs.

use lock_runtime::{LockError, LossReason};
use lock_testkit::eventually;

use super::KEY;
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_replay_is_one_request_and_writes_nothing,
    a_result_is_stored_once_the_store_is_back_and_a_shutdown_waits_for_that,
    a_result_whose_answer_is_lost_is_no_loss,
    a_result_for_a_lock_that_has_vanished_is_not_written,
    a_result_is_given_up_when_its_lease_ends,
];

async fn a_replay_is_one_request_and_writes_nothing<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    rival.lock("warm-up").run(async |_| ()).await.unwrap();
    once(locks.lock(KEY), 7).await.unwrap();
    let (requests, stored) = (server.requests(), server.entries(KEY));
    for wait in [ms(0), LONG].repeat(10) {
        assert_eq!(once(rival.lock(KEY).wait(wait), 0).await.unwrap(), 7);
    }
    rival.shutdown(ms(0)).await;
    // A request that is slow on a busy machine is sent twice.
    assert!((20..25).contains(&(server.requests() - requests)));
    assert_eq!(server.entries(KEY), stored);
}

async fn a_result_is_stored_once_the_store_is_back_and_a_shutdown_waits_for_that<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let (cut, cutting) = tokio::sync::oneshot::channel();
    let (end, ending) = tokio::sync::oneshot::channel();
    // `max_hold` bounds the body, and not the storing.
    let lock = locks.lock(KEY).max_hold(ms(2000));
    let call = lock.run_once(HOUR, async |_| {
        cut.send(()).unwrap();
        anyhow::Ok(ending.await?)
    });
    let (value, ()) = tokio::join!(call, async {
        cutting.await.unwrap();
        proxy.cut();
        end.send(7).unwrap();
    });
    assert_eq!(value.unwrap(), 7);

    let shutdown = tokio::spawn(async move { locks.shutdown(LONG).await });
    stays_busy(rival.lock(KEY), ms(2500)).await;
    assert!(!shutdown.is_finished());
    proxy.heal();
    shutdown.await.unwrap();
    assert_eq!(once(rival.lock(KEY), 0).await.unwrap(), 7);
    assert_eq!(server.keys(), [KEY]);
}

async fn a_result_whose_answer_is_lost_is_no_loss<S: Server>() {
    let Proxied {
        server: _server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let store = proxy.intercept(&S::spelling("the-value"));
    let call = tokio::spawn(once(locks.lock(KEY), "the-value".to_owned()));
    store.run().await;
    assert_eq!(call.await.unwrap().unwrap(), "the-value");
    assert_eq!(
        once(rival.lock(KEY), String::new()).await.unwrap(),
        "the-value"
    );
    within(LONG, "a repeat is answered", locks.shutdown(HOUR)).await;
}

async fn a_result_for_a_lock_that_has_vanished_is_not_written<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let (runs, running) = tokio::sync::oneshot::channel();
    let (end, ending) = tokio::sync::oneshot::channel();
    let call = tokio::spawn(locks.lock(KEY).run_once(HOUR, async |_| {
        runs.send(()).unwrap();
        Ok::<_, LockError>(ending.await.unwrap())
    }));
    running.await.unwrap();
    server.delete(KEY);
    let (guard, stored) = (hold(&rival, KEY).await, server.entries(KEY));
    // A holder that polls its row may have found the loss already, and dropped the body.
    let _ = end.send(7);
    assert_lost(call.await.unwrap(), LossReason::Removed);
    assert_eq!(server.entries(KEY), stored);
    guard.release().await.unwrap();
}

async fn a_result_is_given_up_when_its_lease_ends<S: Server>() {
    let server = S::start();
    let proxy = std::sync::Arc::new(lock_testkit::Proxy::to(server.port()));
    let locks = connect(&S::url_through(&proxy)).await;
    let link = proxy.clone();
    let call = locks
        .lock(KEY)
        .lease(ms(1500))
        .run_once(HOUR, async move |_| {
            link.cut();
            anyhow::Ok(7)
        });
    assert_eq!(call.await.unwrap(), 7);
    within(LONG, "nothing is owed", locks.shutdown(HOUR)).await;
    eventually("the key has expired", async || server.keys().is_empty()).await;
}
