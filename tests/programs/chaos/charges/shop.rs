//! Starts the server, the cashiers and their customers, and does harm to them.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use lock_runtime::LockManager;
use lock_testkit::{Process, Proxy, until};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::bank::{Bank, HeldCharge};
use super::cashier;
use super::customers::Customers;
use super::tally::{CASHIERS, Tally};
use crate::ledger::LONGEST_STALL;
use crate::server::{Server, Store};

/// This cashier's link always has a round trip of 20 ms.
const DISTANT_CASHIER: usize = 0;
const ONE_WAY: Duration = Duration::from_millis(10);
const REPLIES_LOST_FOR: Duration = Duration::from_millis(300);
/// It outlasts a result's first request, which may wait for a dial. So the shutdown has to repeat it.
const CUT_OFF_FOR: Duration = Duration::from_millis(800);
/// A result is sent again only after 500 ms, so one that is stored by now came in the first request.
const BEFORE_A_REPEAT: Duration = Duration::from_millis(450);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    HostStalled,
    StoreStalled,
    /// For a while every request of a cashier runs, and no answer arrives.
    RepliesLost,
    /// The request that stores a result never arrives.
    ResultLost,
    /// It arrives and stores the result, but its answer never does.
    AnswerToResultLost,
    /// Each cashier in turn gets SIGTERM. One of them then can't reach the store for a while.
    RollingRestart,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::HostStalled,
        Self::StoreStalled,
        Self::RepliesLost,
        Self::ResultLost,
        Self::AnswerToResultLost,
        Self::RollingRestart,
    ];
}

pub struct Shop {
    /// They come first, so that they stop before their server.
    cashiers: Vec<Process>,
    /// One for each cashier.
    links: Vec<Proxy>,
    /// It only tells how far a fault has got. The verdict doesn't rest on it.
    observer: LockManager,
    bank: Arc<Bank>,
    bank_address: SocketAddr,
    customers: Arc<Customers>,
    charging: JoinHandle<()>,
    tally: Arc<Mutex<Tally>>,
    random: Rng,
    runtime: Runtime,
    server: Server,
}

impl Shop {
    pub fn open(store: Store, mut random: Rng) -> Result<Self> {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let (server, tally) = (Server::start(store), Arc::<Mutex<Tally>>::default());
        let (bank, bank_address) = runtime.block_on(Bank::open(tally.clone(), random.fork()))?;
        let observer = runtime.block_on(LockManager::connect(server.url()))?;
        let links = Vec::from_iter((0..CASHIERS).map(|_| Proxy::to(server.port())));
        heal(&links);
        let (customers, mut cashiers) = (Customers::new(tally.clone()), Vec::new());
        for (number, link) in links.iter().enumerate() {
            let (cashier, address) = cashier::start(&server.url_through(link), bank_address)?;
            customers.direct(number, Some(address));
            cashiers.push(cashier);
        }
        Ok(Self {
            cashiers,
            links,
            observer,
            bank,
            bank_address,
            charging: runtime.spawn(customers.clone().keep_charging(random.fork())),
            customers,
            tally,
            random,
            runtime,
            server,
        })
    }

    /// True if the fault was really met. Returns once the shop has recovered.
    pub fn inflict(&mut self, fault: Fault, number: usize) -> Result<bool> {
        let stall = LONGEST_STALL.mul_f64(0.8 + 0.2 * self.random.f64());
        let (link, held) = (&self.links[number], self.bank.hold_a_charge(number)?);
        let charge = held.charge;
        let is_met = match fault {
            Fault::HostStalled => {
                self.cashiers[number].pause();
                drop(held);
                let paused = std::time::Instant::now();
                sleep(stall / 2);
                let kept_its_result = !self.is_finished(charge);
                sleep(stall.saturating_sub(paused.elapsed()));
                self.cashiers[number].resume();
                kept_its_result
            }
            Fault::StoreStalled => {
                self.server.pause();
                drop(held);
                sleep(stall / 2);
                let before = self.payments();
                sleep(stall / 2);
                let stood_still = self.payments() == before;
                self.server.resume();
                stood_still
            }
            Fault::RepliesLost => {
                let before = link.swallowed();
                link.swallow_replies();
                drop(held);
                sleep(REPLIES_LOST_FOR);
                heal(&self.links);
                link.swallowed() > before
            }
            Fault::ResultLost | Fault::AnswerToResultLost => {
                // Only the request that stores a result has the receipt. Its connection stays silent.
                let receipt = self.server.spelling(&held.receipt);
                let (request, start) = (link.intercept(&receipt), Instant::now());
                drop(held);
                let runs = fault == Fault::AnswerToResultLost;
                let caught = async {
                    match runs {
                        true => request.run().await,
                        false => request.sent().await,
                    }
                };
                let caught = async { timeout(BEFORE_A_REPEAT, caught).await };
                self.runtime.block_on(caught).is_ok()
                    && self.is_finished(charge) == runs
                    && start.elapsed() < BEFORE_A_REPEAT
            }
            Fault::RollingRestart => {
                let was_cut_off = self.restart(number, held, true)?;
                for other in (0..CASHIERS).filter(|other| *other != number) {
                    self.restart(other, self.bank.hold_a_charge(other)?, false)?;
                }
                was_cut_off
            }
        };
        self.await_recovery(charge)?;
        Ok(is_met)
    }

    /// True if the result was still not stored when the link came back.
    fn restart(&mut self, number: usize, held: HeldCharge, cuts_link: bool) -> Result<bool> {
        cashier::terminate(&self.cashiers[number]);
        self.customers.direct(number, None);
        if cuts_link {
            self.links[number].cut();
        }
        let charge = held.charge;
        drop(held);
        let was_cut_off = cuts_link && {
            sleep(CUT_OFF_FOR);
            !self.is_finished(charge)
        };
        heal(&self.links);
        let status = self.cashiers[number].wait();
        ensure!(status.success(), "cashier {number} ended with {status}");

        let url = self.server.url_through(&self.links[number]);
        let (cashier, address) = cashier::start(&url, self.bank_address)?;
        self.cashiers[number] = cashier;
        self.customers.direct(number, Some(address));
        Ok(was_cut_off)
    }

    /// Two faults in a row could add up to more than half a lease.
    fn await_recovery(&mut self, charge: usize) -> Result<()> {
        for cashier in &mut self.cashiers {
            ensure!(
                cashier.is_running(),
                "a cashier ended with {}",
                cashier.wait()
            );
        }
        let before = self.payments();
        until("the charge that met the fault has a result", || {
            self.is_finished(charge)
        });
        until("every cashier makes charges after the fault", || {
            std::iter::zip(self.payments(), before).all(|(now, before)| now > before)
        });
        Ok(())
    }

    fn payments(&self) -> [u64; CASHIERS] {
        self.tally.lock().unwrap().payments_by_cashier
    }

    fn is_finished(&self, charge: usize) -> bool {
        let info = self.observer.inspect(cashier::key(charge));
        let info = self.runtime.block_on(info).ok().flatten();
        info.is_some_and(|info| info.holders.iter().any(|holder| holder.is_finished()))
    }

    /// Waits for the last answers, and then for the cashiers, so that no payment is still to come.
    pub fn close(mut self) -> Result<Tally> {
        self.customers.end_faults();
        until("every send has its answer", || self.charging.is_finished());
        self.cashiers.iter().for_each(cashier::terminate);
        for cashier in &mut self.cashiers {
            let status = cashier.wait();
            ensure!(status.success(), "a cashier ended with {status}");
        }
        Ok(std::mem::take(&mut *self.tally.lock().unwrap()))
    }
}

fn heal(links: &[Proxy]) {
    links.iter().for_each(Proxy::heal);
    links[DISTANT_CASHIER].delay_requests(ONE_WAY);
    links[DISTANT_CASHIER].delay_replies(ONE_WAY);
}
