//! A lock passes to its waiter, who hears of that late or not at all.

use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::LockManager;
use lock_testkit::{Proxy, Redis, eventually};
use tokio::time::sleep;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_contended_call_survives_a_ten_second_stall_at_any_moment_of_its_hand_over,
    contended_calls_survive_a_steady_round_trip_of_half_a_second,
    a_grant_whose_answers_all_come_too_late_is_given_back,
    a_body_that_ended_in_time_keeps_its_result_while_its_runtime_is_blocked,
    a_waiter_that_leaves_during_a_min_hold_does_not_prolong_the_key,
];

fn entries(redis: &Redis, role: char) -> Vec<String> {
    let values: Vec<String> = redis.query(&["HVALS", "k"]);
    values
        .into_iter()
        .filter(|it| it.starts_with(role))
        .collect()
}

#[tokio::test]
async fn a_release_makes_the_waiter_the_holder_with_its_whole_lease() {
    let Proxied {
        server: redis,
        proxy,
        locks,
        rival,
    } = Proxied::<Redis>::start().await;
    let guard = hold(&rival, "k").await;
    let waiter = spawn_waiter(locks.lock("k"));
    in_line(&rival, "k", 1).await;
    // So only the release can have made it the holder.
    proxy.delay_requests(ms(300));
    let first_token = guard.fencing_token();
    guard.release().await.unwrap();
    assert_eq!(
        (entries(&redis, 'h').len(), entries(&redis, 'w').len()),
        (1, 0)
    );
    assert!(redis.query::<i64>(&["PTTL", "k"]) > 15_000);
    proxy.heal();
    assert!(waiter.await.unwrap().fencing_token() > first_token);
}

/// A waiter's host is cut off for 10 s, from `offset` ms after the release that lets it in, or
/// from before it. No rival may enter while its body runs.
async fn stall_around_a_hand_over(
    stage: Proxied<impl Server>,
    offset: i64,
    requests: bool,
    replies: bool,
) {
    let Proxied {
        server: _server,
        proxy,
        locks,
        rival,
    } = stage;
    let (guard, occupancy) = (hold(&rival, "k").await, Occupancy::default());
    let stall_ends = tokio::sync::Semaphore::new(0);
    let body = |_| occupancy.during(async { drop(stall_ends.acquire().await) });
    let call = locks.lock("k").wait(ms(60_000)).run(body);
    let rest = async {
        in_line(&rival, "k", 1).await;
        let release = async {
            sleep(ms(offset.min(0).unsigned_abs())).await;
            guard.release().await.unwrap();
            let next = rival.lock("k").wait(ms(60_000));
            next.run(|_| occupancy.during(async {})).await.unwrap();
        };
        let stall = async {
            sleep(ms(offset.max(0).unsigned_abs())).await;
            proxy.delay_requests(ms(10_000) * u32::from(requests));
            proxy.delay_replies(ms(10_000) * u32::from(replies));
            sleep(ms(10_000)).await;
            proxy.heal();
            stall_ends.add_permits(1);
        };
        tokio::join!(release, stall);
    };
    let (outcome, ()) = tokio::join!(call, rest);
    outcome.unwrap();
    assert_eq!(occupancy.most(), 1);
}

async fn a_contended_call_survives_a_ten_second_stall_at_any_moment_of_its_hand_over<S: Server>() {
    let moments = [-600, -5, 0, 3, 30].map(|offset| (offset, true, true));
    let one_way = [(-5, true, false), (-5, false, true)];
    let mut trials = Vec::new();
    for (offset, requests, replies) in moments.into_iter().chain(one_way) {
        // Starting a server blocks the thread, so all are started before any trial runs.
        let stage = Proxied::<S>::start().await;
        trials.push(stall_around_a_hand_over(stage, offset, requests, replies));
    }
    join_all(trials).await;
}

async fn contended_calls_survive_a_steady_round_trip_of_half_a_second<S: Server>() {
    let server = S::start();
    let proxy = Proxy::to(server.port());
    let managers =
        join_all([(); 3].map(|()| async { connect(&S::url_through(&proxy)).await })).await;
    subscribed(&server, 3).await;
    // A login to PostgreSQL takes four round trips, which at this delay is the whole request timeout.
    for locks in &managers {
        hold(locks, "other").await.release().await.unwrap();
    }
    proxy.delay_requests(ms(250));
    proxy.delay_replies(ms(250));
    let occupancy = Occupancy::default();
    let calls = async |locks: &LockManager| {
        for _ in 0..3 {
            let call = locks.lock("k").wait(ms(60_000));
            call.run(|_| occupancy.during(sleep(ms(700))))
                .await
                .unwrap();
        }
    };
    join_all(managers.iter().map(calls)).await;
    assert_eq!(occupancy.most(), 1);
}

/// The notice stalls, the hold is lost, a rival wins, and our heartbeat rejoins the line.
#[tokio::test]
async fn a_notice_that_comes_after_a_later_refusal_grants_nothing() {
    let (redis, locks, rival) = server_and_managers::<Redis>().await;
    let _guard = hold(&rival, "k").await;
    let waiter = spawn_waiter(locks.lock("k"));
    in_line(&rival, "k", 1).await;
    let has_asked_again = async || !entries(&redis, 'w').concat().contains(";1;");
    eventually("it has asked again", has_asked_again).await;
    stays_busy(rival.lock("k"), ms(1200)).await;

    let hash: Vec<(String, String)> = redis.query(&["HGETALL", "k"]);
    let (field, _) = hash.iter().find(|it| it.1.starts_with('w')).unwrap();
    let [_, manager, serial] = Vec::from_iter(field.split(':'))[..] else {
        panic!("{field}");
    };
    let (channel, notice) = (
        format!("lock-runtime:{manager}"),
        format!("g {serial},1,5 k"),
    );
    assert_eq!(redis.query::<u32>(&["PUBLISH", &channel, &notice]), 1);
    stays_busy(rival.lock("k"), ms(300)).await;
    assert!(!waiter.is_finished());
}

async fn a_grant_whose_answers_all_come_too_late_is_given_back<S: Server>() {
    let server = S::start();
    let proxy = Proxy::to(server.port());
    let builder = LockManager::builder(S::url_through(&proxy)).request_timeout(ms(1000));
    let (slow, rival) = (
        builder.connect().await.unwrap(),
        connect(&server.url()).await,
    );
    slow.lock("warm-up")
        .wait(LONG)
        .run(async |_| ())
        .await
        .unwrap();
    subscribed(&server, 2).await;
    proxy.delay_replies(ms(1300));
    let stuck = tokio::spawn(slow.lock("k").wait_forever().run(async |_| ()));
    eventually("it is granted", async || server.keys() == ["k"]).await;
    // A database must be read before a row with a line is changed, and no read is answered in time.
    if server.as_redis().is_none() {
        emptied(&server).await;
    }
    // Less than the lease, which each repeat of the request would extend.
    rival.lock("k").wait(LONG).run(async |_| ()).await.unwrap();
    assert!(!stuck.is_finished());
}

async fn a_body_that_ended_in_time_keeps_its_result_while_its_runtime_is_blocked<S: Server>() {
    let (server, locks, _) = server_and_managers::<S>().await;
    let call = locks.lock("k").lease(ms(800)).run(async |_| {
        // It runs before the task that would send the release.
        tokio::spawn(async { std::thread::sleep(ms(1400)) });
        "done"
    });
    let start = Instant::now();
    assert_eq!(call.await.unwrap(), "done");
    assert!(start.elapsed() >= ms(1400) && server.keys().is_empty());
}

async fn a_waiter_that_leaves_during_a_min_hold_does_not_prolong_the_key<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let start = Instant::now();
    let job = locks.lock("k").min_hold(ms(1000));
    job.run(async |_| ()).await.unwrap();
    let ended = start.elapsed();
    // Busy, unless the machine is so slow that the `min_hold` is over.
    drop(rival.lock("k").wait(ms(200)).acquire().await);
    eventually("it has left", async || server.entries("k").len() <= 1).await;
    let left = (ended + ms(1002)).saturating_sub(start.elapsed());
    assert!(server.time_left("k") <= left);
}
