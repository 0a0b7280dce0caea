//! Judges the data, where the storm judges the lock: under the plain attribute no update is lost.
//!
//! Tellers are processes that read a balance and write it back, while their callers hang up. The
//! faults come one at a time, and stay within the promise of docs/guarantees.md.

mod accounts;
mod books;
mod deployment;
pub mod hot_key;
mod tally;
pub mod teller;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use lock_testkit::{Flavour, Process, Sentinel, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::accounts::Account;
pub use self::accounts::LEASE;
use self::books::Books;
use self::deployment::{Deployment, Failover, Knows, promote_a_standby};
use crate::server::Store;

/// The promise ends at half the lease. The rest is for a busy machine.
pub const LONGEST_STALL: Duration = Duration::from_millis(LEASE.as_millis() as u64 * 45 / 100);
/// No other fault may come while holders learn of a new server.
const LONGEST_GRACE_PERIOD: Duration = Duration::from_secs(3);
const LONGEST_OVERTIME: Duration = Duration::from_secs(60);
const FEWEST_WRITES: u64 = 500;
const FEWEST_WRITES_AFTER_A_HANG_UP: u64 = 5;

#[derive(clap::Args)]
pub struct Plan {
    /// It goes on for longer if it has not yet met each fault.
    #[arg(long, default_value = "1m")]
    time: humantime::Duration,
    /// Picks the faults and the calls. Timing still differs from run to run.
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    seed: u64,
    #[arg(long, value_enum, default_value = "redis")]
    store: Store,
    /// Keeps the locks in a Redis primary and its replica, under three sentinels.
    #[arg(long, conflicts_with = "store")]
    sentinel: bool,
    /// With more than 17, some wait far back in the lines.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=30))]
    tellers: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    HostStalled,
    LinkSlow,
    StoreStalled,
    StoreRestarted,
    /// The primary crashes, and another server takes its place.
    PrimaryCrashed,
    /// The sentinels are told to promote the replica.
    FailoverOrdered,
}

impl Plan {
    fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let on_one_server = [HostStalled, LinkSlow, StoreStalled, StoreRestarted];
        match self.store {
            // To the sentinels a stall is a crash, and the promise leaves out a silent old primary.
            _ if self.sentinel => vec![HostStalled, PrimaryCrashed, FailoverOrdered],
            Store::Redis => on_one_server.to_vec(),
            Store::Postgres | Store::MySql => [&on_one_server[..], &[PrimaryCrashed]].concat(),
        }
    }
}

struct Ledger {
    /// They come first, so that they stop before their servers.
    tellers: Vec<Process>,
    deployment: Deployment,
    books: Books,
    random: Rng,
    /// How often each fault came while a write was on its way.
    faults_met: BTreeMap<Fault, u64>,
}

pub fn run(plan: &Plan) -> Result<()> {
    let servers = match plan.store {
        _ if plan.sentinel => "Redis under Sentinel",
        Store::Redis => "Redis",
        Store::Postgres => "PostgreSQL",
        Store::MySql if Flavour::chosen() == Flavour::MySql => "MySQL",
        Store::MySql => "MariaDB",
    };
    println!("ledger on {servers}, seed {}", plan.seed);
    let mut ledger = Ledger::start(plan)?;
    let start = Instant::now();
    let goes_on = |ledger: &Ledger| match start.elapsed().checked_sub(*plan.time) {
        None => true,
        Some(overtime) => overtime < LONGEST_OVERTIME && !ledger.gaps(plan).is_empty(),
    };
    // Dealt like cards, so that a short run meets each fault.
    let mut deck = Vec::new();
    while goes_on(&ledger) {
        if deck.is_empty() {
            deck = plan.faults();
            ledger.random.shuffle(&mut deck);
        }
        sleep(Duration::from_millis(ledger.random.u64(400..1200)));
        deck.pop().map_or(Ok(()), |fault| ledger.inflict(fault))?;
        check_tellers(&mut ledger.tellers)?;
        ledger.await_progress();
    }

    let gaps = ledger.gaps(plan);
    close(ledger.tellers, &ledger.books)?;
    for (fault, count) in &ledger.faults_met {
        println!("{count:>8} times {fault:?}");
    }
    ledger.books.tally().audit()?;
    ensure!(gaps.is_empty(), "too little happened: {}", gaps.join("; "));
    println!("the books are exact");
    Ok(())
}

fn check_tellers(tellers: &mut [Process]) -> Result<()> {
    for teller in tellers {
        ensure!(teller.is_running(), "a teller ended with {}", teller.wait());
    }
    Ok(())
}

/// Ends the tellers, and lets their last writes land.
fn close(mut tellers: Vec<Process>, books: &Books) -> Result<()> {
    check_tellers(&mut tellers)?;
    drop(tellers);
    books.keep_writes_quick(true);
    until("each write has landed", || {
        books.tally().writes_on_their_way == 0
    });
    Ok(())
}

impl Ledger {
    fn start(plan: &Plan) -> Result<Self> {
        let deployment = match plan.sentinel {
            true => Deployment::Sentinel(Sentinel::start()),
            false => Deployment::single(plan.store, plan.tellers.into()),
        };
        let (books, mut random) = (Books::open()?, Rng::with_seed(plan.seed));
        let start = |number| {
            let seed = Some(random.u64(..));
            teller::start(number, &deployment.url_for(number), &books, seed)
        };
        Ok(Self {
            tellers: (0..plan.tellers.into()).map(start).collect::<Result<_>>()?,
            deployment,
            books,
            random,
            faults_met: BTreeMap::new(),
        })
    }

    fn inflict(&mut self, fault: Fault) -> Result<()> {
        let (books, random) = (&self.books, &mut self.random);
        let stall = LONGEST_STALL.mul_f64(0.55 + 0.45 * random.f64());
        // Old locks keep rivals out for a while, so the first failover is to a server with none.
        let knows = match self.faults_met.contains_key(&fault) && random.bool() {
            true => Knows::OldLocks,
            false => Knows::NoLocks,
        };
        let mut begin = || {
            let mut tally = books.tally();
            tally.latest_fault = Some((format!("{fault:?}"), Instant::now()));
            if tally.writes_on_their_way > 0 {
                *self.faults_met.entry(fault).or_default() += 1;
            }
        };
        let mut replace_the_server = |replace: &mut dyn FnMut()| {
            books.keep_writes_quick(true);
            begin();
            replace();
            sleep(LONGEST_GRACE_PERIOD);
            books.keep_writes_quick(false);
        };
        match (fault, &mut self.deployment) {
            (Fault::HostStalled, _) => {
                let teller = &self.tellers[books.trap_a_write(stall)?];
                // `pause` starts a shell, and by then the hold would no longer be new.
                kill(Pid::from_raw(teller.pid().try_into()?), Signal::SIGSTOP)?;
                begin();
                sleep(stall);
                teller.resume();
            }
            (Fault::LinkSlow, Deployment::Single { links, .. }) => {
                let link = &links[random.usize(..links.len())];
                let [there, back] = [(); 2].map(|()| Duration::from_millis(random.u64(20..400)));
                begin();
                link.delay_requests(there);
                link.delay_replies(back);
                sleep(stall);
                link.heal();
            }
            (Fault::StoreStalled, Deployment::Single { server, .. }) => {
                begin();
                server.pause();
                sleep(stall);
                server.resume();
            }
            (Fault::StoreRestarted, Deployment::Single { server, .. }) => {
                replace_the_server(&mut || server.restart());
            }
            (Fault::PrimaryCrashed, Deployment::Single { links, server }) => {
                let mut standby = Some(promote_a_standby(server, knows)?);
                replace_the_server(&mut || {
                    let standby = standby.take().expect("a server is replaced once");
                    // The links move first. The crash takes so long that most writes would land.
                    for link in links.iter() {
                        link.cut();
                    }
                    for link in links.iter() {
                        link.repoint(standby.port());
                        link.heal();
                    }
                    // Dropping a server crashes it.
                    *server = standby;
                });
            }
            (Fault::PrimaryCrashed | Fault::FailoverOrdered, Deployment::Sentinel(sentinel)) => {
                let mut failover = Failover::prepare(sentinel, knows);
                replace_the_server(&mut || match fault {
                    Fault::PrimaryCrashed => failover.by_a_crash(),
                    _ => failover.by_order(),
                });
                failover.finish();
            }
            _ => bail!("{fault:?} can't happen to this deployment"),
        }
        Ok(())
    }

    /// A lock that no one gets any more would keep the books exact too.
    fn await_progress(&self) {
        let before = self.books.tally().writes_awaited;
        until("bodies finish after the fault", || {
            self.books.tally().writes_awaited > before + 10
        });
    }

    /// What the run still lacks for exact books to mean something.
    fn gaps(&self, plan: &Plan) -> Vec<String> {
        let tally = self.books.tally();
        let unmet = plan
            .faults()
            .into_iter()
            .filter(|fault| !self.faults_met.contains_key(fault));
        let mut gaps = Vec::from_iter(unmet.map(|fault| format!("no {fault:?} met a write")));
        let unshared = Account::all().filter(|account| !tally.has_changed_hands(*account));
        gaps.extend(unshared.map(|account| format!("{account:?} never changed hands")));
        for (count, fewest, what) in [
            (tally.writes_awaited, FEWEST_WRITES, "bodies finished"),
            (
                tally.writes_after_a_hang_up,
                FEWEST_WRITES_AFTER_A_HANG_UP,
                "writes outlived their caller",
            ),
            (tally.writes_through_a_stall, 1, "writes waited out a stall"),
        ] {
            gaps.extend((count < fewest).then(|| format!("only {count} {what}")));
        }
        gaps
    }
}
