//! Both sides want one key all the time.

use std::time::{Duration, Instant};

use lock_runtime::{LockError, LockManager, distributed_lock};
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;

use crate::stage::{RLOCK, Stage};

const COUNTER: &str = "claims";
/// Longer than the wait of 5 s, so that a starved waiter does time out.
const SATURATED_FOR: Duration = Duration::from_secs(8);
const MANAGERS: usize = 2;
const TASKS_EACH: usize = 4;

#[derive(Debug, Default)]
struct Side {
    turns: u64,
    timeouts: u64,
    longest_wait: Duration,
}

/// Returns when the body began.
#[distributed_lock(key = "lock:coupon:<id>", wait = "5s", manager = locks)]
async fn claim(
    locks: &LockManager,
    id: u64,
    work: Duration,
    redis: &mut MultiplexedConnection,
) -> Result<Instant, LockError> {
    let began = Instant::now();
    let claims = redis.get_int(COUNTER).await.unwrap().unwrap_or(0);
    redis.set(COUNTER, claims + 1).await.unwrap();
    if began.elapsed() < work {
        tokio::time::sleep_until((began + work).into()).await;
    }
    Ok(began)
}

async fn claim_until(
    end: Instant,
    work: Duration,
    locks: LockManager,
    mut redis: MultiplexedConnection,
) -> Side {
    let mut side = Side::default();
    while Instant::now() < end {
        let asked = Instant::now();
        match claim(&locks, 7, work, &mut redis).await {
            Ok(began) => {
                side.turns += 1;
                side.longest_wait = side.longest_wait.max(began - asked);
            }
            Err(error) if error.is_busy() => side.timeouts += 1,
            Err(error) => panic!("{error}"),
        }
    }
    side
}

fn start_java(stage: &mut Stage, time: Duration, work: Duration) {
    let (threads, millis) = (MANAGERS * TASKS_EACH, time.as_millis());
    let work = work.as_micros();
    let run = format!("run {RLOCK} lock:coupon:7 {threads} {work} {millis} 5000 {COUNTER}");
    stage.java.send(&run);
}

fn finish_java(stage: &mut Stage) -> Side {
    let reply = stage.java.expect("ran");
    let figures: Vec<u64> = reply.split(' ').map(|n| n.parse().unwrap()).collect();
    Side {
        turns: figures[1],
        timeouts: figures[3],
        longest_wait: Duration::from_micros(figures[5]),
    }
}

pub async fn both_sides_get_turns(stage: &mut Stage) {
    let millis = std::env::var("BODY_MS").map_or(Ok(0), |millis| millis.parse());
    let work = Duration::from_millis(millis.expect("BODY_MS must be a whole number"));
    // A cold JVM would be measured in place of the lock.
    start_java(stage, Duration::from_secs(2), Duration::ZERO);
    finish_java(stage);
    stage.node_of(COUNTER).query::<()>(&["DEL", COUNTER]);

    let client = redis::Client::open(stage.node_of(COUNTER).url()).unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let redis = client.get_multiplexed_async_connection_with_config(&patient);
    let redis = redis.await.unwrap();
    let end = Instant::now() + SATURATED_FOR;
    let mut tasks = Vec::new();
    for _ in 0..MANAGERS {
        let locks = LockManager::connect(&stage.url).await.unwrap();
        let task = |_| tokio::spawn(claim_until(end, work, locks.clone(), redis.clone()));
        tasks.extend((0..TASKS_EACH).map(task));
    }
    start_java(stage, end.saturating_duration_since(Instant::now()), work);

    let mut rust = Side::default();
    for task in tasks {
        let side = task.await.unwrap();
        rust.turns += side.turns;
        rust.timeouts += side.timeouts;
        rust.longest_wait = rust.longest_wait.max(side.longest_wait);
    }
    let java = finish_java(stage);
    let total = rust.turns + java.turns;
    for (name, side) in [("Rust", &rust), ("Java", &java)] {
        let (share, wait) = (side.turns * 100 / total, side.longest_wait);
        println!("  saturated: {name} had {share}% of {total} turns, longest wait {wait:.1?}");
    }

    let claims: u64 = stage.node_of(COUNTER).query(&["GET", COUNTER]);
    assert_eq!(claims, total, "an update was lost");
    for side in [&rust, &java] {
        assert_eq!(side.timeouts, 0, "Rust {rust:?}, Java {java:?}");
        assert!(side.turns * 10 >= total, "Rust {rust:?}, Java {java:?}");
    }
}
