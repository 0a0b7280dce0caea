//! The caller's runtime is blocked, ends, or is one of several.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lock_runtime::{LockError, LockManager, LossReason};
use lock_testkit::{Proxy, Redis, until};
use tokio::runtime::{Builder, Runtime};

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[test]:
    a_body_that_blocks_its_thread_for_three_leases_keeps_the_lock,
    a_body_blocked_past_its_deadline_is_not_polled_again_and_ends_as_lost,
    a_hold_is_released_on_a_plain_thread_and_during_a_runtimes_shutdown,
    a_request_that_dies_with_its_runtime_is_cleaned_up,
    several_runtimes_share_one_manager_while_another_stands_still,
    a_dropped_manager_closes_its_connections,
];

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// A manager whose first runtime is gone.
fn orphan(url: &str) -> LockManager {
    runtime().block_on(async {
        let locks = connect(url).await;
        locks.lock("warm-up").run(async |_| ()).await.unwrap();
        locks
    })
}

fn a_body_that_blocks_its_thread_for_three_leases_keeps_the_lock<S: Server>() {
    let server = S::start();
    let (locks, rival) = (orphan(&server.url()), orphan(&server.url()));
    let one_worker = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    for caller in [runtime(), one_worker.unwrap()] {
        let rival = rival.clone();
        let call = locks
            .lock("k")
            .lease(ms(1000))
            .wait(LONG)
            .run(async move |_| {
                let watch = move || runtime().block_on(stays_busy(rival.lock("k"), ms(3000)));
                thread::spawn(watch).join().unwrap();
            });
        caller.block_on(caller.spawn(call)).unwrap().unwrap();
    }
}

fn a_body_blocked_past_its_deadline_is_not_polled_again_and_ends_as_lost<S: Server>() {
    let server = S::start();
    let locks = orphan(&server.url());
    for awaits_again in [true, false] {
        let went_on = AtomicBool::new(false);
        let lock = locks.lock("k").lease(ms(500)).renew(false).wait(LONG);
        let call = lock.run(async |_| {
            until("the key expires", || server.keys().is_empty());
            if awaits_again {
                tokio::task::yield_now().await;
                went_on.store(true, Ordering::SeqCst);
            }
        });
        assert_lost(runtime().block_on(call), LossReason::LeaseEnded);
        assert!(!went_on.into_inner());
    }
}

fn a_hold_is_released_on_a_plain_thread_and_during_a_runtimes_shutdown<S: Server>() {
    let server = S::start();
    let locks = orphan(&server.url());
    let guard = runtime().block_on(hold(&locks, "guard"));
    thread::spawn(|| drop(guard)).join().unwrap();

    let doomed = runtime();
    doomed.spawn(locks.lock("call").run(|_| pending::<()>()));
    doomed.block_on(in_line(&locks, "call", 0));
    // The manager's last handle goes with the runtime.
    drop(locks);
    drop(doomed);
    runtime().block_on(emptied(&server));
}

fn a_request_that_dies_with_its_runtime_is_cleaned_up<S: Server>() {
    let server = S::start();
    let proxy = Proxy::to(server.port());
    let locks = orphan(&S::url_through(&proxy));
    proxy.delay_replies(ms(300));
    let doomed = runtime();
    doomed.spawn(locks.lock("k").acquire());
    doomed.block_on(lock_testkit::eventually("it is granted", async || {
        !server.keys().is_empty()
    }));
    drop(doomed);
    runtime().block_on(emptied(&server));
}

fn several_runtimes_share_one_manager_while_another_stands_still<S: Server>() {
    let server = S::start();
    let locks = orphan(&server.url());
    let stalled = runtime();
    let mut forgotten = Box::pin(locks.lock("k").wait(LONG).acquire());
    assert!(
        stalled
            .block_on(async { futures_util::poll!(&mut forgotten) })
            .is_pending()
    );

    let occupancy = Arc::new(Occupancy::default());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..25 {
                    let body = |_| occupancy.during(tokio::task::yield_now());
                    runtime()
                        .block_on(locks.lock("k").wait(LONG).run(body))
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(occupancy.most(), 1);
    drop(stalled.block_on(forgotten).unwrap());
    runtime().block_on(emptied(&server));
}

fn a_dropped_manager_closes_its_connections<S: Server>() {
    let runtime = runtime();
    let Proxied {
        server: _server,
        proxy,
        locks,
        ..
    } = runtime.block_on(Proxied::<S>::start());
    assert!(proxy.open_connections() > 0);
    drop(locks);
    let are_closed = async || proxy.open_connections() == 0;
    runtime.block_on(lock_testkit::eventually("they are closed", are_closed));
}

/// The only test of this program that touches the global manager.
#[test]
fn the_global_manager_is_needed_and_outlives_its_runtime() {
    #[lock_runtime::distributed_lock(key = "k")]
    async fn keys(redis: &Redis) -> Result<Vec<String>, LockError> {
        Ok(redis.keys())
    }

    let redis = Redis::start();
    let error = runtime().block_on(keys(&redis)).unwrap_err();
    assert!(matches!(error, LockError::NoManager { .. }), "{error}");
    lock_runtime::set_global(orphan(&redis.url())).unwrap();
    assert!(lock_runtime::set_global(LockManager::in_memory()).is_err());
    for _ in 0..2 {
        assert_eq!(runtime().block_on(keys(&redis)).unwrap(), ["k"]);
    }
}

#[test]
fn in_memory_tokens_rise_across_runtimes_whose_clocks_differ() {
    let locks = LockManager::in_memory();
    let token = || locks.lock("k").run(async |held| held.fencing_token());
    let an_hour_on = runtime().block_on(async {
        tokio::time::pause();
        tokio::time::advance(ms(3_600_000)).await;
        token().await.unwrap()
    });
    assert!(runtime().block_on(token()).unwrap() > an_hour_on);
}
