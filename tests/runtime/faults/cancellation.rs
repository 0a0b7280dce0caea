//! A call is dropped, at any moment.

use lock_runtime::{Mode, OnCancel};
use lock_testkit::eventually;
use tokio::time::sleep;

use super::{KEY, drop_at, has_won};
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_call_dropped_while_its_grant_is_on_the_way_frees_the_key,
    an_acquire_that_runs_after_its_own_release_is_released_again,
    a_drop_at_every_await_leaves_nothing,
    nothing_renews_a_lock_that_no_one_holds,
    a_call_dropped_before_its_body_starts_leaves_no_min_hold,
];

async fn a_call_dropped_while_its_grant_is_on_the_way_frees_the_key<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    proxy.delay_replies(ms(300));
    let granted = eventually("the server has granted it", async || {
        !server.keys().is_empty()
    });
    tokio::select! {
        _ = locks.lock("k").acquire() => panic!("the reply was not delayed"),
        () = granted => {}
    }
    emptied(&server).await;
}

async fn an_acquire_that_runs_after_its_own_release_is_released_again<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    let key = server.on_the_wire(KEY);
    let acquire = proxy.intercept(&key);
    let held_back = async {
        acquire.sent().await;
        proxy.intercept(&key)
    };
    let release = tokio::select! {
        _ = locks.lock(KEY).acquire() => panic!("the request was not held back"),
        release = held_back => release,
    };
    release.run().await;
    // A database's release reads the row if its write found nothing. That read must come before the
    // acquire too, or the first release would free the key.
    let read = server.as_redis().is_none().then(|| proxy.intercept(&key));
    release.answer().await;
    if let Some(read) = read {
        read.answer().await;
    }
    acquire.run().await;
    has_won(&server).await;
    acquire.answer().await;
    emptied(&server).await;
}

async fn a_drop_at_every_await_leaves_nothing<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let shapes = [
        locks.lock("k"),
        locks.lock("k").mode(Mode::Read),
        locks.lock("k").permits(2),
        locks.lock_all(["j", "k", "l"]),
    ];
    for (lock, contended, once_woken) in shapes.iter().flat_map(|lock| {
        [(false, false), (false, true), (true, false), (true, true)].map(|(a, b)| (lock, a, b))
    }) {
        let mut awaits = 1;
        loop {
            let mut rival_release = None;
            if contended {
                let guard = hold(&rival, "k").await;
                rival_release = Some(tokio::spawn(async move {
                    sleep(ms(10)).await;
                    guard.release().await
                }));
            }
            let lock = lock.clone().on_cancel(OnCancel::Release);
            let call = lock.wait(LONG).run(|_| sleep(ms(1)));
            let dropped = drop_at(call, awaits, once_woken).await.is_none();
            // Behind whatever the dropped call had on its way.
            let all = locks.lock_all(["j", "k", "l"]).wait(ms(5000));
            all.run(async |_| ()).await.unwrap();
            if let Some(release) = rival_release {
                release.await.unwrap().unwrap();
            }
            emptied(&server).await;
            if !dropped {
                break;
            }
            awaits += 1;
        }
        assert!(awaits > 3, "acquire, body and release each wait");
    }
}

async fn nothing_renews_a_lock_that_no_one_holds<S: Server>() {
    let (server, locks, _) = server_and_managers::<S>().await;
    drop(locks.lock("k").lease(ms(300)).acquire().await.unwrap());
    emptied(&server).await;
    let calls = server.requests();
    sleep(ms(1000)).await;
    assert_eq!(server.requests(), calls);
}

async fn a_call_dropped_before_its_body_starts_leaves_no_min_hold<S: Server>() {
    let (server, locks, _) = server_and_managers::<S>().await;
    let call = locks.lock("k").min_hold(ms(60_000)).run(|_| sleep(ms(1)));
    assert!(drop_at(call, 1, true).await.is_none());
    emptied(&server).await;
}
