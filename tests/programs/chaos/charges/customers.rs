//! Customers send each charge several times, and repeat each send until it has a receipt.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::messages::{Answer, Attempt};
use super::tally::{CASHIERS, SENDS, Tally};
use crate::connection::Connection;

const FEWEST_CHARGES: usize = 1000;
const BETWEEN_CHARGES: Duration = Duration::from_millis(11);
/// New charges wait above this, so that a busy machine slows the run and doesn't stall a cashier.
const MOST_OPEN_CHARGES: usize = 200;

pub struct Customers {
    tally: Arc<Mutex<Tally>>,
    /// `None` while a cashier is being replaced, as another program may get its port.
    addresses: Mutex<[Option<SocketAddr>; CASHIERS]>,
    faults_are_over: AtomicBool,
}

impl Customers {
    pub fn new(tally: Arc<Mutex<Tally>>) -> Arc<Self> {
        Arc::new(Self {
            tally,
            addresses: Mutex::default(),
            faults_are_over: AtomicBool::new(false),
        })
    }

    pub fn direct(&self, cashier: usize, address: Option<SocketAddr>) {
        self.addresses.lock().unwrap()[cashier] = address;
    }

    pub fn end_faults(&self) {
        self.faults_are_over.store(true, Relaxed);
    }

    /// Makes new charges for as long as faults come. Ends when every send has its receipt.
    pub async fn keep_charging(self: Arc<Self>, mut random: Rng) {
        let (mut open, mut pace) = (JoinSet::new(), interval(BETWEEN_CHARGES));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let goes_on =
            |charge: &usize| *charge < FEWEST_CHARGES || !self.faults_are_over.load(Relaxed);
        for charge in (0..).take_while(goes_on) {
            pace.tick().await;
            if open.len() >= MOST_OPEN_CHARGES {
                open.join_next().await;
            }
            self.tally.lock().unwrap().open(charge);
            let send = |number| self.clone().send(charge, number, random.fork());
            open.spawn(join_all((0..SENDS).map(send)));
        }
        open.join_all().await;
    }

    async fn send(self: Arc<Self>, charge: usize, number: usize, mut random: Rng) {
        // Most sends race with the body, and some come after it.
        sleep(pick(&mut random, &[0, 0, 3, 40, 400])).await;
        for turn in charge + number.. {
            let (cashier, id) = (turn % CASHIERS, random.u64(..));
            let Some(address) = self.addresses.lock().unwrap()[cashier] else {
                continue;
            };
            let attempt = Attempt {
                charge,
                cashier,
                id,
            };
            let (patience, sent) = (
                pick(&mut random, &[5, 30, 9000, 9000, 9000]),
                Instant::now(),
            );
            match timeout(patience, ask(address, attempt)).await {
                Ok(Ok(Answer::Paid(receipt))) => {
                    return self.tally.lock().unwrap().answer(attempt, sent, receipt);
                }
                Ok(Ok(Answer::Refused(why))) => self.tally.lock().unwrap().refuse(attempt, why),
                Ok(Ok(Answer::Failed(error))) => {
                    return self.tally.lock().unwrap().fail(attempt, &error);
                }
                // The cashier has exited. The coordinator checks that it was told to.
                Ok(Err(_)) => {}
                Err(_) => self.tally.lock().unwrap().hang_up(attempt),
            }
            sleep(pick(&mut random, &[1, 20, 200])).await;
        }
    }
}

async fn ask(cashier: SocketAddr, attempt: Attempt) -> Result<Answer> {
    let mut cashier = Connection::to(cashier).await?;
    cashier.send(&attempt).await?;
    cashier.receive().await
}

fn pick(random: &mut Rng, milliseconds: &[u64]) -> Duration {
    Duration::from_millis(milliseconds[random.usize(..milliseconds.len())])
}
