//! Judges `detach` and `resume`: a lock goes round among processes, which all race for each voucher.
//! Callers hang up, and the network loses, delays and repeats.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_testkit::each_seed;
use tokio::time::{Instant, sleep, timeout};

use super::network::Network;
use super::server::Server;
use super::{Tally, assert_met, count, in_paused_time, ms, pick};
use crate::{LockError, LockGuard, LockManager, Voucher};

const STORM: Duration = ms(30_000);
/// Far longer than a run, so that a key which is stranded stays so.
const HOUR: Duration = ms(3_600_000);

#[test]
fn each_voucher_lets_exactly_one_in() {
    let tally = Tally::default();
    each_seed("SIMULATION_SEEDS", 0..40, |seed| {
        in_paused_time(simulate(seed, &tally))
    });
    // In this one, a manager polls while its brake is on.
    in_paused_time(simulate(1104, &tally));
    let wanted = [
        "resumed",
        "lapsed",
        "races with no winner",
        "detaches given up",
    ];
    assert_met(&tally, &wanted);
}

async fn simulate(seed: u64, tally: &Tally) {
    let (mut random, server) = (Rng::with_seed(seed), Server::new(seed, tally));
    let storm_ends = Instant::now() + STORM;
    let start =
        |_| server.manager(Network::new(random.fork(), STORM, tally).without_hidden_copies());
    let processes = Vec::from_iter((0..3).map(start));

    let mut guard = acquire(&processes[0]).await;
    while Instant::now() < storm_ends {
        let token = guard.fencing_token();
        let patience = ms(pick(&mut random, &[0, 1, 2, 60_000, 60_000, 60_000]));
        guard = match timeout(patience, guard.detach(HOUR)).await {
            Ok(Ok(voucher)) => race(&processes, &voucher, &mut random, tally).await,
            Ok(Err(error)) if !error.is_unavailable() => panic!("{error}"),
            Ok(Err(_)) | Err(_) => {
                count(tally, "detaches given up");
                acquire(&processes[random.usize(..3)]).await
            }
        };
        assert!(guard.fencing_token() > token);
    }
    guard.release().await.unwrap();
    sleep(ms(40_000)).await;
    for locks in &processes {
        assert_eq!(locks.engine().keys_in_use(), Vec::<Arc<str>>::new());
    }
    assert_eq!(processes[0].inspect("k").await.unwrap(), None);
}

/// It has the usual lease, as a plain acquire that meets a fault may keep its key that long.
async fn acquire(locks: &LockManager) -> LockGuard {
    let tries = async {
        loop {
            match locks.lock("k").wait(ms(5000)).acquire().await {
                Ok(guard) => return guard,
                Err(error) => assert!(error.is_busy() || error.is_unavailable(), "{error}"),
            }
        }
    };
    let guard = timeout(ms(120_000), tries).await;
    match guard {
        Ok(guard) => guard,
        Err(_) => panic!("the key is stranded: {:?}", locks.inspect("k").await),
    }
}

/// A race has no winner only if the one that the store chose has left. Its voucher is then good again.
async fn race(
    processes: &[LockManager],
    voucher: &Voucher,
    random: &mut Rng,
    tally: &Tally,
) -> LockGuard {
    let give_up_at = Instant::now() + ms(60_000);
    let mut has_had_leavers = false;
    loop {
        let impatience = pick(random, &[2, u8::MAX]);
        let racers = (0..6).map(|index| {
            let lock = processes[index % 3].lock("k").lease(HOUR).resume(voucher);
            let patience = if random.u8(..impatience) == 0 {
                random.u64(..4)
            } else {
                60_000
            };
            timeout(ms(patience), lock.wait(ms(10_000)).acquire())
        });
        let mut winners = Vec::new();
        for outcome in join_all(Vec::from_iter(racers)).await {
            match outcome {
                Ok(Ok(guard)) => winners.push(guard),
                Ok(Err(LockError::Lapsed { .. })) => count(tally, "lapsed"),
                Ok(Err(LockError::Unavailable { .. })) | Err(_) => has_had_leavers = true,
                Ok(Err(error)) => panic!("{error}"),
            }
        }
        if let Some(guard) = winners.pop() {
            assert!(winners.is_empty(), "several entered");
            count(tally, "resumed");
            return guard;
        }
        assert!(has_had_leavers, "no one entered");
        assert!(Instant::now() < give_up_at, "the voucher is lost");
        count(tally, "races with no winner");
        sleep(ms(50)).await;
    }
}
