//! Judges the data: bodies with default options, or `await_release = false`, read a count and write it back, plus one.
//!
//! A write lands after a delay, whatever has become of its caller. The faults stay within the
//! bounds of the promise in docs/guarantees.md, so no update may be lost.

mod faults;
mod host;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_testkit::each_seed;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::faults::Faults;
use self::host::Host;
use super::server::Server;
use super::{Tally, assert_met, count, in_paused_time, ms, pick};
use crate::{LockError, LockManager, LossReason};

const KEYS: [&str; 3] = ["a", "b", "c"];

#[test]
fn no_update_is_lost() {
    let tally = Tally::default();
    let mut inexact = Vec::new();
    each_seed("SIMULATION_SEEDS", 0..60, |seed| {
        match in_paused_time(simulate(seed, &tally)) {
            0 => {}
            lost => inexact.push((seed, lost)),
        }
    });
    let lost: u64 = inexact.iter().map(|(_, lost)| lost).sum();
    let (seeds, first) = (inexact.len(), inexact.first().map(|(seed, _)| seed));
    assert_eq!(lost, 0, "lost updates in {seeds} seeds, first {first:?}");
    let wanted = [
        "writes",
        "orphaned writes",
        "stalled writes",
        "hand-overs",
        "requests from far back",
        "long lives in rows",
        "forgotten holds",
    ];
    assert_met(&tally, &wanted);
}

/// What one seed's callers are like.
#[derive(Clone, Copy)]
struct Workload {
    lease: Duration,
    keys: &'static [&'static str],
    awaits_release: bool,
    /// One in this many callers hangs up after a short while.
    impatience: u32,
    /// The least and the most milliseconds that a write takes.
    write_time: [u64; 2],
}

#[derive(Default)]
struct Account {
    balance: u64,
    deposits: u64,
}

/// Returns how many updates were lost.
async fn simulate(seed: u64, tally: &Tally) -> u64 {
    let mut random = Rng::with_seed(seed);
    let lease = ms(pick(&mut random, &[2000, 4000, 10_000, 30_000, 30_000]));
    // A write may take longer than a second if the function's bodies always do, and if the store
    // forgets nothing.
    let writes_slowly = lease >= ms(10_000) && random.u8(..6) == 0;
    let workload = Workload {
        lease,
        keys: &KEYS[..pick(&mut random, &[1, 1, 3])],
        awaits_release: random.u8(..3) > 0,
        impatience: pick(&mut random, &[2, 20, u32::MAX]),
        write_time: match writes_slowly {
            true => [1500, 3000],
            false => [1, pick(&mut random, &[40, 200, 900])],
        },
    };
    // In a crowd, those far back ask seldom.
    let is_crowd = seed % 12 == 1 || seed % 12 == 2;
    let hosts = if is_crowd { 22 } else { random.usize(2..5) };
    let faults = Arc::new(Faults::draw(&mut random, hosts, lease, !writes_slowly));
    let server = Server::new(seed, tally);
    tokio::spawn(faults.clone().replace_servers(server.clone()));

    let books = Arc::new(Mutex::new(BTreeMap::new()));
    let mut callers = Vec::new();
    for number in 0..hosts {
        let host = Host::new(number, faults.clone(), &mut random, tally.clone());
        let locks = server.manager(host.clone());
        for _ in 0..if is_crowd { 1 } else { random.usize(1..6) } {
            let caller = Caller {
                locks: locks.clone(),
                host: host.clone(),
                books: books.clone(),
                workload,
                random: random.fork(),
            };
            callers.push(tokio::spawn(caller.run(faults.end)));
        }
    }
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    sleep(ms(workload.write_time[1] + 1)).await;
    let books = books.lock();
    books.values().map(|it| it.deposits - it.balance).sum()
}

struct Caller {
    locks: LockManager,
    host: Arc<Host>,
    books: Arc<Mutex<BTreeMap<&'static str, Account>>>,
    workload: Workload,
    random: Rng,
}

impl Caller {
    async fn run(mut self, end: Instant) {
        let host = self.host.clone();
        while Instant::now() < end {
            let patience = match self.random.u32(..self.workload.impatience) {
                0 => ms(pick(&mut self.random, &[10, 100, 500, 2000])),
                _ => ms(600_000),
            };
            let lease = self.workload.lease;
            match host.unless_frozen(timeout(patience, self.deposit())).await {
                Ok(Err(LockError::Lost { reason, .. })) => match reason {
                    LossReason::Removed => count(&host.tally, "forgotten holds"),
                    // A short lease leaves no time for the round trips after a stall of half of it.
                    _ => assert!(lease < ms(10_000), "{reason}"),
                },
                Ok(Err(error)) => assert!(error.is_busy() || error.is_unavailable(), "{error}"),
                Ok(Ok(())) | Err(_) => {}
            }
            sleep(ms(pick(&mut self.random, &[0, 0, 5, 300]))).await;
        }
    }

    async fn deposit(&mut self) -> Result<(), LockError> {
        let key = pick(&mut self.random, self.workload.keys);
        let [least, most] = self.workload.write_time;
        let write_time = ms(self.random.u64(least..=most));
        let (host, books) = (self.host.clone(), self.books.clone());
        let lock = self.locks.lock(key).lease(self.workload.lease);
        let body = |held: crate::Held| async move {
            host.reach_network().await;
            let balance = books.lock().entry(key).or_default().balance;
            sleep(write_time / 2).await;
            // The host may stall after the lock's last check, with the write in its buffers.
            let write = tokio::spawn(async move {
                sleep(ms(1)).await;
                if host.reach_network().await {
                    count(&host.tally, "stalled writes");
                }
                sleep(write_time).await;
                let mut books = books.lock();
                let account = books.entry(key).or_default();
                (account.balance, account.deposits) = (balance + 1, account.deposits + 1);
                let is_awaited = held.is_held();
                count(
                    &host.tally,
                    if is_awaited {
                        "writes"
                    } else {
                        "orphaned writes"
                    },
                );
            });
            write.await.unwrap();
        };
        let lock = lock.await_release(self.workload.awaits_release);
        lock.wait(ms(5000)).run(body).await
    }
}
