//! Detaching and resuming, when answers are lost or the caller leaves.

use futures_util::future::join_all;
use lock_testkit::eventually;

use super::{KEY, drop_at};
use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_racer_whose_answer_is_lost_is_still_the_one_that_enters,
    a_detach_whose_answer_is_lost_still_gives_its_voucher,
    a_detach_that_is_never_answered_frees_the_key,
    a_detach_dropped_at_any_await_frees_the_key,
    a_resume_dropped_at_any_await_leaves_the_voucher_good,
];

async fn a_racer_whose_answer_is_lost_is_still_the_one_that_enters<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let voucher = detached(&rival, KEY).await;
    // Only the resume's write names its lease.
    let lease = ms(23_456);
    let write = proxy.intercept(&S::spelling("23456"));
    let first = tokio::spawn(
        locks
            .lock(KEY)
            .lease(lease)
            .wait(LONG)
            .resume(&voucher)
            .acquire(),
    );
    write.run().await;
    let others = (0..10).map(|_| rival.lock(KEY).resume(&voucher).acquire());
    join_all(others).await.into_iter().for_each(assert_lapsed);

    let guard = first.await.unwrap().unwrap();
    write.answer().await;
    stays_busy(rival.lock(KEY), ms(200)).await;
    guard.release().await.unwrap();
    emptied(&server).await;
}

async fn a_detach_whose_answer_is_lost_still_gives_its_voucher<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        rival,
    } = Proxied::<S>::start().await;
    let guard = hold(&locks, KEY).await;
    let write = proxy.intercept(&S::spelling("3600000"));
    let voucher = tokio::spawn(guard.detach(HOUR));
    write.run().await;
    let voucher = voucher.await.unwrap().unwrap();
    rival
        .lock(KEY)
        .resume(&voucher)
        .run(async |_| ())
        .await
        .unwrap();
    emptied(&server).await;
}

async fn a_detach_that_is_never_answered_frees_the_key<S: Server>() {
    let Proxied {
        server,
        proxy,
        locks,
        ..
    } = Proxied::<S>::start().await;
    let guard = hold(&locks, KEY).await;
    let write = proxy.intercept(&S::spelling("3600000"));
    let voucher = tokio::spawn(guard.detach(HOUR));
    write.sent().await;
    proxy.delay_replies(ms(3000));
    let is_detached = async || server.time_left(KEY) > HOUR / 2;
    tokio::join!(write.run(), eventually("it has run", is_detached));
    assert!(voucher.await.unwrap().unwrap_err().is_unavailable());
    proxy.delay_replies(ms(0));
    eventually("the key is free", async || server.keys().is_empty()).await;
}

async fn a_detach_dropped_at_any_await_frees_the_key<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    for once_woken in [false, true] {
        for awaits in 1.. {
            let detach = hold(&locks, KEY).await.detach(HOUR);
            let Some(voucher) = drop_at(detach, awaits, once_woken).await else {
                emptied(&server).await;
                continue;
            };
            assert!(awaits > 1);
            rival
                .lock(KEY)
                .resume(&voucher.unwrap())
                .run(async |_| ())
                .await
                .unwrap();
            break;
        }
    }
}

async fn a_resume_dropped_at_any_await_leaves_the_voucher_good<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    for once_woken in [false, true] {
        let voucher = detached(&rival, KEY).await;
        let resume = || locks.lock(KEY).resume(&voucher).wait(LONG).acquire();
        assert!(drop_at(resume(), 1, once_woken).await.is_none());
        // The process's own next try waits until the voucher is back.
        let voucher = resume().await.unwrap().detach(HOUR).await.unwrap();

        let resume = locks.lock(KEY).resume(&voucher).acquire();
        assert!(drop_at(resume, 1, true).await.is_none());
        eventually("the key is detached again", async || {
            let info = rival.inspect(KEY).await.unwrap().unwrap();
            info.holders[0].is_detached() && info.ttl > Some(HOUR / 2)
        })
        .await;
        rival
            .lock(KEY)
            .resume(&voucher)
            .run(async |_| ())
            .await
            .unwrap();
        emptied(&server).await;
    }
}
