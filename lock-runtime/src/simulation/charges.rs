//! Judges `run_once`: three processes send each of 1,000 charges five times. Callers hang up, the
//! network loses, delays and repeats, and the processes are restarted in turn.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_testkit::each_seed;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::network::Network;
use super::server::Server;
use super::{Tally, assert_met, count, in_paused_time, ms, pick};
use crate::{LockError, LockManager};

const CHARGES: usize = 1000;
const SENDS: usize = 5;
/// Less than half the default lease, so that no fault costs a hold.
const STORM: Duration = ms(12_000);

#[test]
fn each_charge_is_made_once_and_has_one_answer() {
    let tally = Tally::default();
    each_seed("SIMULATION_SEEDS", 0..5, |seed| {
        in_paused_time(simulate(seed, &tally))
    });
    let wanted = [
        "answers",
        "declines",
        "hang-ups",
        "orphaned charges",
        "shut down",
        "unavailable",
    ];
    assert_met(&tally, &wanted);
}

struct Shop {
    processes: Mutex<Vec<LockManager>>,
    /// The receipts that were made for each charge.
    receipts: Mutex<Vec<Vec<u64>>>,
    tally: Tally,
}

/// The bank's error has no `LockError`.
#[derive(Debug)]
struct Failed(Option<LockError>);

impl From<LockError> for Failed {
    fn from(error: LockError) -> Self {
        Self(Some(error))
    }
}

async fn simulate(seed: u64, tally: &Tally) {
    let (mut random, server) = (Rng::with_seed(seed), Server::new(seed, tally));
    let storm_ends = Instant::now() + STORM;
    let start = |random: &mut Rng| {
        server.manager(Network::new(
            random.fork(),
            storm_ends - Instant::now(),
            tally,
        ))
    };
    let shop = Arc::new(Shop {
        processes: Mutex::new((0..3).map(|_| start(&mut random)).collect()),
        receipts: Mutex::new(vec![Vec::new(); CHARGES]),
        tally: tally.clone(),
    });

    let mut sends = Vec::new();
    for charge in 0..CHARGES {
        let first = STORM.mul_f64(random.f64());
        for _ in 0..SENDS {
            let delay = first + ms(pick(&mut random, &[0, 0, 3, 40, 900]));
            sends.push(tokio::spawn(shop.clone().send(
                charge,
                delay,
                random.fork(),
            )));
        }
    }
    let mut shutdowns = Vec::new();
    for index in 0..3 {
        sleep(STORM / 4).await;
        let old = std::mem::replace(&mut shop.processes.lock()[index], start(&mut random));
        shutdowns.push(tokio::spawn(async move { old.shutdown(ms(30_000)).await }));
    }
    let answers = timeout(ms(300_000), join_all(sends)).await;
    join_all(shutdowns).await;

    for (answer, index) in answers.expect("a call hangs").into_iter().zip(0..) {
        let charge = index / SENDS;
        assert_eq!(
            shop.receipts.lock()[charge],
            [answer.unwrap()],
            "charge {charge}"
        );
    }
    sleep(ms(40_000)).await;
    for locks in shop.processes.lock().iter() {
        assert_eq!(locks.engine().keys_in_use(), Vec::<Arc<str>>::new());
    }
}

impl Shop {
    /// Tries until it has an answer, as a client does.
    async fn send(self: Arc<Self>, charge: usize, delay: Duration, mut random: Rng) -> u64 {
        sleep(delay).await;
        loop {
            let patience = ms(pick(&mut random, &[2, 30, 60_000, 60_000]));
            let outcome = timeout(patience, self.clone().charge(charge, random.fork())).await;
            let what = match outcome {
                Ok(Ok(receipt)) => {
                    count(&self.tally, "answers");
                    return receipt;
                }
                Ok(Err(Failed(None))) => "declines",
                Ok(Err(Failed(Some(LockError::Busy { .. })))) => "busy",
                Ok(Err(Failed(Some(LockError::ShutDown { .. })))) => "shut down",
                Ok(Err(Failed(Some(LockError::Unavailable { .. })))) => "unavailable",
                Ok(Err(error)) => panic!("charge {charge}: {error:?}"),
                Err(_) => "hang-ups",
            };
            count(&self.tally, what);
            sleep(ms(random.u64(..500))).await;
        }
    }

    async fn charge(self: Arc<Self>, charge: usize, mut random: Rng) -> Result<u64, Failed> {
        let locks = self.processes.lock()[random.usize(..3)].clone();
        let lock = locks.lock(format!("charge:{charge}"));
        let lock = lock.wait(ms(pick(&mut random, &[0, 5000])));
        let is_declined = random.u8(..8) == 0;
        let caller = Arc::new(());
        let is_awaited = Arc::downgrade(&caller);
        let body = async move |_| {
            let step = ms(pick(&mut random, &[0, 1, 20, 250]));
            sleep(step).await;
            if is_declined {
                return Err(Failed(None));
            }
            let receipt = random.u64(..);
            self.receipts.lock()[charge].push(receipt);
            sleep(step).await;
            if is_awaited.upgrade().is_none() {
                count(&self.tally, "orphaned charges");
            }
            Ok(receipt)
        };
        match lock.run_once(ms(3_600_000), body).await {
            // An unseen copy of its release ran first, so the release found nothing.
            Err(Failed(Some(LockError::Lost { .. }))) if is_declined => Err(Failed(None)),
            outcome => outcome,
        }
    }
}
