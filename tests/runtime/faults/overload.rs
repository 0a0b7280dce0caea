//! A server that has stopped answering is not buried in repeats, and waiting costs a server little.

use std::sync::mpsc;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::LockManager;
use lock_testkit::{Redis, eventually};
use tokio::time::sleep;

use crate::servers::{Server, on_every_store};
use crate::support::*;

on_every_store![
    #[tokio::test]:
    a_silent_server_is_sent_ever_less_however_many_calls_come,
    waiters_far_back_ask_seldom_and_keep_their_places,
];

async fn a_silent_server_is_sent_ever_less_however_many_calls_come<S: Server>() {
    let stage = Proxied::<S>::start().await;
    let keep_calling = async |batch: &str| {
        for number in 0..150 {
            let lock = stage.locks.lock(format!("{batch}{number}")).lease(ms(5000));
            tokio::spawn(lock.run(async |_| ()));
            sleep(ms(20)).await;
        }
    };
    stage.proxy.swallow_replies();
    keep_calling("early").await;
    // What the early calls may have won is given back meanwhile.
    keep_calling("middle").await;
    let load = || stage.server.requests() + stage.proxy.accepted();
    let before = load();
    keep_calling("late").await;
    let sent = load() - before;
    assert!(sent < 20, "{sent} requests and dials");

    stage.proxy.heal();
    let call = stage.locks.lock("after").wait(LONG).run(async |_| ());
    within(ms(12_000), "it works again", call).await.unwrap();
    emptied(&stage.server).await;
}

async fn waiters_far_back_ask_seldom_and_keep_their_places<S: Server>() {
    const CROWD: usize = 24;
    let (server, locks, _) = server_and_managers::<S>().await;
    let guard = hold(&locks, "k").await;
    let mut waiters = Vec::new();
    for place in 0..CROWD {
        let lock = connect(&server.url()).await.lock("k").wait_forever();
        waiters.push(tokio::spawn(lock.run(async |held| held.fencing_token())));
        in_line(&locks, "k", place + 1).await;
    }
    let is_far = |entry: &String| entry.contains("\x1e7000;F") || entry.contains(" 7000000 {");
    let far = || Vec::from_iter(server.entries("k").into_iter().filter(is_far));
    eventually("the far end has slowed down", async || far().len() >= 6).await;

    // Each request rewrites the entry.
    let (mut seen, start) = (std::collections::HashSet::new(), Instant::now());
    while start.elapsed() < ms(3500) {
        seen.extend(far());
        sleep(ms(100)).await;
    }
    assert!(seen.len() <= 3 * far().len(), "{} requests", seen.len());

    guard.release().await.unwrap();
    let tokens = join_all(waiters).await.into_iter();
    let tokens = Vec::from_iter(tokens.map(|outcome| outcome.unwrap().unwrap()));
    // On an overloaded machine, one near the front can miss its place.
    assert!(tokens[18..].is_sorted());
    emptied(&server).await;
}

/// A waiter's request is a read and a write, and its time runs out during the second.
#[cfg(feature = "postgres")]
#[tokio::test]
async fn a_database_that_is_slow_but_answers_is_not_dialled_again() {
    let stage = Proxied::<crate::servers::Postgres>::start().await;
    let _guard = hold(&stage.rival, "k").await;
    let _waiter = spawn_waiter(stage.locks.lock("k"));
    in_line(&stage.rival, "k", 1).await;

    let before = stage.proxy.accepted();
    stage.proxy.delay_replies(ms(1100));
    stays_busy(stage.rival.lock("k"), ms(9000)).await;
    let dials = stage.proxy.accepted() - before;
    assert!(dials <= 1, "{dials} dials");
}

#[tokio::test]
async fn a_manager_that_does_not_pause_never_dissolves_the_line() {
    for pauses in [true, false] {
        let (redis, rival, _) = server_and_managers::<Redis>().await;
        let builder = LockManager::builder(redis.url()).pause_for_other_libraries(pauses);
        let locks = builder.connect().await.unwrap();
        let mut connection = redis.connect().unwrap();
        let mut redisson = connection.as_pubsub();
        redisson.subscribe("redisson_lock__channel:{k}").unwrap();

        let guard = hold(&locks, "k").await;
        let waiter = spawn_waiter(rival.lock("k"));
        in_line(&locks, "k", 1).await;
        // Long enough for a pause to be due.
        stays_busy(locks.lock("k"), ms(200)).await;
        let deletions = redis.calls("del");
        guard.release().await.unwrap();
        let _next = waiter.await.unwrap();
        assert_eq!(redis.calls("del") > deletions, pauses);
    }
}

/// Blocks at the first line that names [`STUCK`], until it is let go.
struct StuckLog;

const STUCK: &str = "stuck-in-the-log";
static GATE: OnceLock<(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>)> = OnceLock::new();

impl std::io::Write for StuckLog {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        if let Some((is_stuck, let_go)) = GATE.get()
            && String::from_utf8_lossy(line).contains(STUCK)
        {
            let _ = is_stuck.send(());
            let _ = let_go.lock().unwrap().recv();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The watchdog's thread uses the global subscriber, which no other test here sets.
#[tokio::test]
async fn a_log_that_blocks_stops_neither_renewals_nor_timers() {
    let ((is_stuck, stuck), (lets_go, let_go)) = (mpsc::channel(), mpsc::channel());
    GATE.set((is_stuck, Mutex::new(let_go))).unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    subscriber.with_writer(|| StuckLog).init();

    let (_redis, locks, rival) = server_and_managers::<Redis>().await;
    let renewed = locks.lock("k").lease(ms(1500)).acquire().await.unwrap();
    let _lost = hold(&locks, STUCK).await;
    // It must be dropped before the guard, which logs too.
    let _lets_go_when_dropped = lets_go;
    rival.force_release(STUCK).await.unwrap();
    eventually("the warning blocks", async || stuck.try_recv().is_ok()).await;

    let waits = stays_busy(locks.lock("k"), ms(200));
    within(ms(5000), "a wait ends", waits).await;
    stays_busy(rival.lock("k"), ms(2000)).await;
    assert!(renewed.is_held());
}
