//! A request is sent twice, and one copy runs or is answered after its hold has ended.
//!
//! The proxy holds a copy back. The watchdog then repeats the request on another connection.

use std::future::pending;
use std::pin::pin;

use futures_util::future::try_join_all;
use lock_runtime::OnCancel;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::KEY;
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    the_late_answer_to_an_acquire_does_not_free_a_key_that_is_left_to_expire,
    a_late_copy_of_a_release_leaves_the_next_hold_of_the_process_alone,
    a_shutdown_frees_what_the_first_copy_of_an_acquire_wins_after_the_release,
    an_acquire_that_arrives_long_after_its_timeout_and_its_release_is_freed,
    callers_are_not_busy_because_their_own_permits_are_answered_late,
    free_permits_come_together_on_a_slow_link,
    a_call_that_does_not_await_its_release_never_finds_that_in_its_way,
];

async fn the_late_answer_to_an_acquire_does_not_free_a_key_that_is_left_to_expire<S: Server>() {
    for late in [0, 1] {
        let stage = Proxied::<S>::start().await;
        let key = stage.server.on_the_wire(KEY);
        let lock = stage.locks.lock(KEY).wait(LONG).on_cancel(OnCancel::Expire);
        let (started, start) = oneshot::channel();
        let body = async |_| {
            started.send(()).unwrap();
            pending::<()>().await
        };
        let first = stage.proxy.intercept(&key);
        let both_run_and_one_is_answered = async {
            first.run().await;
            let copies = [first, stage.proxy.intercept(&key)];
            copies[1].run().await;
            copies[1 - late].answer().await;
            start.await.unwrap();
            copies
        };
        let copies = tokio::select! {
            outcome = lock.run(body) => panic!("{outcome:?}"),
            copies = both_run_and_one_is_answered => copies,
        };
        copies[late].answer().await;
        stays_busy(stage.rival.lock(KEY), ms(1500)).await;
    }
}

async fn a_late_copy_of_a_release_leaves_the_next_hold_of_the_process_alone<S: Server>() {
    let stage = Proxied::<S>::start().await;
    let guard = hold(&stage.locks, KEY).await;
    let late = stage.proxy.intercept(&stage.server.on_the_wire(KEY));
    let release = tokio::spawn(guard.release());
    late.sent().await;
    let next = spawn_waiter(stage.locks.lock(KEY)).await.unwrap();

    late.answer().await;
    release.await.unwrap().unwrap();
    stays_busy(stage.rival.lock(KEY), ms(300)).await;
    next.release().await.unwrap();
    emptied(&stage.server).await;
}

async fn a_shutdown_frees_what_the_first_copy_of_an_acquire_wins_after_the_release<S: Server>() {
    let stage = Proxied::<S>::start().await;
    let first = stage.proxy.intercept(&stage.server.on_the_wire(KEY));
    let call = stage.locks.lock(KEY).lease(LONG * 10).wait(LONG);
    call.run(async |_| ()).await.unwrap();
    assert_eq!(stage.server.keys(), [""; 0]);

    let mut shutdown = pin!(stage.locks.shutdown(LONG));
    let early = timeout(ms(200), &mut shutdown).await;
    assert!(early.is_err(), "it did not wait for the first copy");
    first.run().await;
    super::has_won(&stage.server).await;
    first.answer().await;
    shutdown.await;
    emptied(&stage.server).await;
}

/// As when TCP resends a lost packet, to a client that has stopped waiting for the answer.
async fn an_acquire_that_arrives_long_after_its_timeout_and_its_release_is_freed<S: Server>() {
    let stage = Proxied::<S>::start().await;
    let first = stage.proxy.intercept(&stage.server.on_the_wire(KEY));
    let call = stage.locks.lock(KEY).lease(LONG * 10).wait(LONG);
    let (outcome, ()) = tokio::join!(call.run(async |_| ()), sleep(ms(3500)));
    outcome.unwrap();
    first.run().await;
    super::has_won(&stage.server).await;
    emptied(&stage.server).await;
}

async fn callers_are_not_busy_because_their_own_permits_are_answered_late<S: Server>() {
    let stage = Proxied::<S>::start().await;
    // Only the request that writes the entries has the note.
    let late = stage.proxy.intercept(&S::spelling("the-note"));
    let answer_late = async {
        tokio::join!(late.run(), sleep(ms(800)));
        late.answer().await;
    };
    let lock = stage.locks.lock(KEY).permits(4).note("the-note");
    let calls = try_join_all((0..4).map(|_| lock.clone().acquire()));
    let (guards, ()) = tokio::join!(calls, answer_late);
    assert_eq!(guards.unwrap().len(), 4);
}

/// A database's requests wait for the batch before them, which here takes longer than a heartbeat.
async fn free_permits_come_together_on_a_slow_link<S: Server>() {
    let server = S::start();
    let proxy = lock_testkit::Proxy::to(server.port());
    let builder = lock_runtime::LockManager::builder(S::url_through(&proxy));
    let locks = builder.request_timeout(ms(10_000)).connect().await.unwrap();
    locks.ready().await.unwrap();
    proxy.delay_replies(ms(300));
    let calls = (0..200).map(|_| locks.lock(KEY).permits(200).acquire());
    assert_eq!(try_join_all(calls).await.unwrap().len(), 200);
}

async fn a_call_that_does_not_await_its_release_never_finds_that_in_its_way<S: Server>() {
    let stage = Proxied::<S>::start().await;
    let lock = stage.locks.lock(KEY).await_release(false);
    let on_the_wire = stage.server.on_the_wire(KEY);
    let release = lock
        .clone()
        .run(async |_| stage.proxy.intercept(&on_the_wire));
    let release = release.await.unwrap();
    release.sent().await;
    assert_busy(stage.rival.lock(KEY)).await;

    // The acquire overtakes the release, which is held back for longer than it bars asking.
    let run_late = async {
        sleep(ms(900)).await;
        release.answer().await;
    };
    let (next, ()) = tokio::join!(lock.clone().run(async |_| ()), run_late);
    next.unwrap();
    stage.locks.shutdown(LONG).await;
    assert_eq!(stage.server.keys(), [""; 0]);
}
