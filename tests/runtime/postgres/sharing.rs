//! Many managers share one key, while each write takes so long that the row changes meanwhile.
//!
//! Each test prints its rate. To measure with a longer run, give the calls for each manager:
//! `SHARING_CALLS=60 scripts/test --test runtime postgres::sharing -- --nocapture --test-threads 1`

use std::cell::Cell;
use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::{Lock, Mode};
use lock_testkit::{Proxy, eventually};
use tokio::time::sleep;

use super::*;
use crate::support::*;

const MANAGERS: usize = 25;
const PERMITS: u32 = 10;
const COMMIT: Duration = ms(10);

fn calls_for_each_manager() -> usize {
    let calls = std::env::var("SHARING_CALLS");
    let calls = calls.map_or(Ok(5), |calls| calls.parse()).unwrap_or(0);
    assert!(calls > 0, "SHARING_CALLS must be a positive number");
    calls
}

async fn ready_managers(url: &str) -> Vec<LockManager> {
    let mut managers = Vec::new();
    for _ in 0..MANAGERS {
        let locks = connect(url).await;
        take_and_free(&locks, "warm-up").await;
        managers.push(locks);
    }
    managers
}

/// Has every manager make its calls, none of which may fail. Returns the most bodies that overlapped.
async fn share(postgres: &Postgres, managers: &[LockManager], mode: fn(Lock) -> Lock) -> usize {
    let (calls, occupancy) = (calls_for_each_manager(), Occupancy::default());
    let unfinished = Cell::new(MANAGERS);
    // A manager goes on after its own calls, or the slowest would get theirs on a quiet key.
    let call_in_a_loop = async |locks: &LockManager| {
        let mut done = 0;
        while unfinished.get() > 0 {
            let lock = mode(locks.lock("k")).wait(ms(5000));
            let outcome = lock.run(|_| occupancy.during(sleep(ms(50)))).await;
            outcome.unwrap_or_else(|error| panic!("after {done} calls of a manager: {error}"));
            done += 1;
            if done == calls {
                unfinished.set(unfinished.get() - 1);
            }
        }
        done
    };
    let start = Instant::now();
    let done = join_all(managers.iter().map(call_in_a_loop)).await;
    let rate = done.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64();
    println!("{rate:.0} calls a second, {} at once", occupancy.most());
    eventually("no row is left", async || postgres.keys().is_empty()).await;
    occupancy.most()
}

async fn with_slow_commits(mode: fn(Lock) -> Lock) -> usize {
    let postgres = Postgres::start_copy(&["fsync = on", "commit_siblings = 0"]);
    let managers = ready_managers(&postgres.url()).await;
    reconfigure(&postgres, "commit_delay", &COMMIT.as_micros().to_string());
    // The server ignores the delay under some settings. Only the grant waits for the disk.
    for _ in 0..3 {
        let start = Instant::now();
        take_and_free(&managers[0], "timed").await;
        assert!(start.elapsed() >= COMMIT, "{:?}", start.elapsed());
    }
    share(&postgres, &managers, mode).await
}

async fn with_a_long_round_trip(mode: fn(Lock) -> Lock) -> usize {
    let postgres = Postgres::start_copy(&[]);
    let proxy = Proxy::to(postgres.port());
    let managers = ready_managers(&Postgres::url_at(proxy.port())).await;
    proxy.delay_requests(ms(10));
    proxy.delay_replies(ms(10));
    share(&postgres, &managers, mode).await
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_all_finish_with_10_ms_commits() {
    let most = with_slow_commits(|lock| lock.mode(Mode::Read)).await;
    assert!(most > 1, "no two read at once");
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_all_finish_with_a_20_ms_round_trip() {
    let most = with_a_long_round_trip(|lock| lock.mode(Mode::Read)).await;
    assert!(most > 1, "no two read at once");
}

#[tokio::test(flavor = "multi_thread")]
async fn permit_holders_all_finish_with_10_ms_commits() {
    let most = with_slow_commits(|lock| lock.permits(PERMITS)).await;
    assert!((2..=PERMITS as usize).contains(&most), "{most} at once");
}

#[tokio::test(flavor = "multi_thread")]
async fn permit_holders_all_finish_with_a_20_ms_round_trip() {
    let most = with_a_long_round_trip(|lock| lock.permits(PERMITS)).await;
    assert!((2..=PERMITS as usize).contains(&most), "{most} at once");
}
