//! Waiting is quiet, and needs no notice to end.

use std::task::Poll;
use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::{Lock, LockError, LockManager, Mode};
use lock_testkit::{Redis, eventually};
use tokio::time::sleep;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_release_wakes_the_next_process_before_its_heartbeat,
    a_lost_notice_costs_under_a_second,
    a_short_wait_ends_with_a_last_try,
];

mod without_polls {
    use super::*;

    crate::servers::on_stores_with_notices![
        #[tokio::test]:
        failing_fast_and_re_entering_cost_one_request_and_none,
        a_process_asks_five_times_a_second_at_most_however_many_wait,
        waiters_with_unequal_options_are_as_quiet,
    ];
}

async fn failing_fast_and_re_entering_cost_one_request_and_none<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let call = locks.lock("k").run(async |_| {
        let before = server.tries();
        locks.lock("k").run(async |_| ()).await.unwrap();
        assert_eq!(server.tries(), before);
        assert_busy(rival.lock("k")).await;
        assert_eq!(server.tries(), before + 1);
    });
    call.await.unwrap();
}

async fn asks_five_times_a_second_at_most(server: &impl Server, lock: Lock) {
    let (before, start) = (server.tries(), Instant::now());
    join_all((0..200).map(|_| stays_busy(lock.clone(), ms(2000)))).await;
    let (tries, allowed) = (server.tries() - before, 5 * (start.elapsed().as_secs() + 1));
    assert!((2..=allowed).contains(&tries), "{tries}");
}

async fn a_process_asks_five_times_a_second_at_most_however_many_wait<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let _guard = hold(&rival, "k").await;
    asks_five_times_a_second_at_most(&server, locks.lock("k")).await;
}

#[tokio::test]
async fn false_alarms_from_redisson_do_not_make_a_process_ask_more_often() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    redis.query::<()>(&["SET", "foreign", "x"]);
    let false_alarms = async {
        loop {
            redis.query::<()>(&["PUBLISH", "redisson_lock__channel:{foreign}", "0"]);
            sleep(ms(20)).await;
        }
    };
    tokio::select! {
        () = asks_five_times_a_second_at_most(&redis, locks.lock("foreign")) => {}
        () = false_alarms => {}
    }
}

async fn a_release_wakes_the_next_process_before_its_heartbeat<S: Server>() {
    let (_server, locks, rival) = server_and_managers::<S>().await;
    let mut guard = hold(&rival, "k").await;
    // Heartbeats alone would take half a second for each.
    within(ms(5000), "20 hand-overs", async {
        for next in [&locks, &rival].into_iter().cycle().take(20) {
            let waiter = spawn_waiter(next.lock("k"));
            in_line(next, "k", 1).await;
            guard.release().await.unwrap();
            guard = waiter.await.unwrap();
        }
    })
    .await;
}

async fn a_lost_notice_costs_under_a_second<S: Server>() {
    let server = S::start();
    server.lose_notices();
    let (locks, rival) = two_managers(&server).await;
    let guard = hold(&rival, "k").await;
    let waiter = spawn_waiter(locks.lock("k"));
    in_line(&rival, "k", 1).await;
    guard.release().await.unwrap();
    drop(within(ms(1000), "the waiter enters", waiter).await.unwrap());
}

#[tokio::test]
async fn a_silent_foreign_release_costs_under_a_second() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    redis.query::<()>(&["SET", "foreign", "x"]);
    let waiter = spawn_waiter(locks.lock("foreign"));
    eventually("it waits", async || foreign_watches(&redis) == 1).await;
    redis.query::<()>(&["DEL", "foreign"]);
    drop(within(ms(1000), "the waiter enters", waiter).await.unwrap());
}

fn foreign_watches(redis: &Redis) -> usize {
    let channels: Vec<String> = redis.query(&["PUBSUB", "CHANNELS", "redisson_lock__*"]);
    channels.len()
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_waits_share_the_connections_and_leave_no_subscription() {
    const KEYS: usize = 5000;
    let Proxied {
        server: redis,
        proxy,
        locks,
        ..
    } = Proxied::<Redis>::start().await;
    let guard = locks.lock("held").lease(ms(6000)).acquire().await.unwrap();
    let mut fill = ::redis::cmd("MSET");
    (0..KEYS).for_each(|key| _ = fill.arg(key).arg("foreign"));
    fill.exec(&mut redis.connect().unwrap()).unwrap();

    let wait = |key: usize| locks.lock(key.to_string()).wait_forever().run(async |_| ());
    let mut waiters: Vec<_> = (0..KEYS).map(|key| tokio::spawn(wait(key))).collect();
    eventually("all wait", async || foreign_watches(&redis) == KEYS).await;
    waiters.drain(..KEYS / 2).for_each(|waiter| waiter.abort());
    eventually("half wait", async || foreign_watches(&redis) == KEYS / 2).await;
    eventually("connections are few", async || {
        proxy.open_connections() <= 4
    })
    .await;

    let keys = Vec::from_iter(0..KEYS);
    ::redis::cmd("DEL")
        .arg(keys)
        .exec(&mut redis.connect().unwrap())
        .unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    eventually("none waits", async || foreign_watches(&redis) == 0).await;
    guard.release().await.unwrap();
    emptied(&redis).await;
}

async fn waiters_with_unequal_options_are_as_quiet<S: Server>() {
    let (server, locks, rival) = server_and_managers::<S>().await;
    let _guard = hold(&rival, "k").await;
    // On Redis every request counts. Elsewhere one try takes several.
    let count = || (server.as_redis()).map_or_else(|| server.tries(), Server::requests);
    let variants: [fn(Lock) -> Lock; 2] = [|lock| lock.lease(LONG), |lock| lock.mode(Mode::Read)];
    for variant in variants {
        let (before, start) = (count(), Instant::now());
        let waiter = |n: u64| match n % 2 {
            0 => stays_busy(locks.lock("k"), ms(20 * n)),
            _ => stays_busy(variant(locks.lock("k")), ms(20 * n)),
        };
        join_all((1..=100).map(waiter)).await;
        assert!(count() - before <= 5 * (start.elapsed().as_secs() + 1));
    }
}

async fn a_short_wait_ends_with_a_last_try<S: Server>() {
    let server = S::start();
    server.lose_notices();
    let (locks, rival) = two_managers(&server).await;
    // A slow dial would use up the wait.
    locks.lock("warm-up").run(async |_| ()).await.unwrap();
    let guard = hold(&rival, "k").await;
    // The wait is shorter than a heartbeat.
    let waiter = tokio::spawn(locks.lock("k").wait(ms(480)).acquire());
    in_line(&rival, "k", 1).await;
    guard.release().await.unwrap();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_short_wait_for_a_foreign_lock_ends_with_a_last_try() {
    let (redis, locks, _) = server_and_managers::<Redis>().await;
    redis.query::<()>(&["ACL", "SETUSER", "default", "-subscribe"]);
    redis.query::<()>(&["SET", "k", "x"]);
    let free = async {
        eventually("it has asked", async || redis.calls("exists") > 0).await;
        redis.query::<()>(&["DEL", "k"]);
    };
    drop(
        tokio::join!(locks.lock("k").wait(ms(480)).acquire(), free)
            .0
            .unwrap(),
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_that_reaches_max_hold_during_the_wait_for_the_next_is_no_outage() {
    for freed_after in 995..1005 {
        let locks = LockManager::in_memory();
        let rival = locks.lock("y").run(|_| sleep(ms(freed_after)));
        let both = locks.lock_all(["x", "y"]).max_hold(ms(400)).wait(ms(1000));
        let (rival, outcome) = tokio::join!(biased; rival, both.run(async |_| ()));
        rival.unwrap();
        assert!(
            outcome.as_ref().err().is_none_or(LockError::is_busy),
            "{outcome:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_always_polled_too_late_gives_up() {
    let lock = LockManager::in_memory().lock("k").max_hold(ms(100));
    let mut call = std::pin::pin!(lock.run(async |_| ()));
    let outcome = within(ms(10_000), "the call ends", async {
        loop {
            if let Poll::Ready(outcome) = futures_util::poll!(&mut call) {
                return outcome;
            }
            sleep(ms(150)).await;
        }
    });
    assert_unavailable(outcome.await, "not polled in time");
}
