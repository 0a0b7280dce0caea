//! A request is sent twice, and one copy runs or is answered after its hold has ended.
//!
//! The proxy holds a copy back. The watchdog then repeats the request on another connection.

use std::future::pending;
use std::pin::pin;

use lock_runtime::OnCancel;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::KEY;
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    the_late_answer_to_an_acquire_does_not_free_a_key_that_is_left_to_expire,
    a_late_copy_of_a_release_leaves_the_next_hold_of_the_process_alone,
    a_shutdown_frees_what_the_first_copy_of_an_acquire_wins_after_the_release,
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
    assert_eq!(stage.server.keys(), [KEY]);
    first.answer().await;
    shutdown.await;
    emptied(&stage.server).await;
}
