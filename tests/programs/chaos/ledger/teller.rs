//! One process that adds to the accounts under the plain attribute, until its input ends.

use std::net::SocketAddr;
use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use lock_runtime::{LockError, LockManager, distributed_lock};
use lock_testkit::Process;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::accounts::{Account, Kind};
use super::books::{Books, Write};
use super::hot_key;
use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Orders {
    number: usize,
    locks_url: String,
    books: SocketAddr,
    /// Calls on every account, drawn from this seed. Without it, only on one hot key.
    seed: Option<u64>,
}

/// Returns once the teller has met its first server.
pub fn start(number: usize, locks_url: &str, books: &Books, seed: Option<u64>) -> Result<Process> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["teller", &number.to_string(), locks_url]);
    command.arg(books.address().to_string());
    let teller = Process::spawn(command.args(seed.map(|seed| seed.to_string())));
    teller.expect_line("connected");
    Ok(teller)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(orders: &Orders) -> Result<()> {
    lock_runtime::set_global(LockManager::connect(&orders.locks_url).await?)?;
    println!("connected");
    let teller = Arc::new(Teller {
        number: orders.number,
        awaits_release: orders.number.is_multiple_of(2),
        books: orders.books,
        idle_connections: Mutex::default(),
    });

    // Not a blocking task, which would keep a teller that has failed from exiting.
    let (sender, mut input) = watch::channel(None);
    std::thread::spawn(move || {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(Some(line)))
    });
    let line = input.clone();
    let work = async {
        match orders.seed {
            Some(seed) => teller.serve_all_accounts(Rng::with_seed(seed)).await,
            None => teller.serve_a_hot_key(line).await,
        }
    };
    tokio::select! {
        outcome = work => outcome,
        _ = input.wait_for(|_| false) => Ok(()),
    }
}

struct Teller {
    number: usize,
    /// False in every other teller, for two kinds of account.
    awaits_release: bool,
    books: SocketAddr,
    idle_connections: Mutex<Vec<Connection>>,
}

#[derive(Clone, Copy)]
struct Deposit {
    account: Account,
    thinking: Duration,
    writing: Duration,
}

// Each kind has a function of its own, because a linger depends on its function's recent bodies.
impl Teller {
    #[distributed_lock(key = "hot:<deposit.account.number>", lease = "6s", wait = "5s", await_release = self.awaits_release)]
    async fn hot(&self, deposit: Deposit) -> Result<()> {
        self.read_and_write(deposit).await
    }

    #[distributed_lock(key = "rushed:<deposit.account.number>", lease = "6s", wait = "5s")]
    async fn rushed(&self, deposit: Deposit) -> Result<()> {
        self.read_and_write(deposit).await
    }

    #[distributed_lock(key = "busy:<deposit.account.number>", lease = "6s", wait = "5s", await_release = self.awaits_release)]
    async fn busy(&self, deposit: Deposit) -> Result<()> {
        self.read_and_write(deposit).await
    }

    #[distributed_lock(key = "slow:<deposit.account.number>", lease = "6s", wait = "15s")]
    async fn slow(&self, deposit: Deposit) -> Result<()> {
        self.read_and_write(deposit).await
    }

    /// The README's attribute.
    #[distributed_lock(key = "sale", lease = "30s", wait = "5s")]
    async fn sale(&self, deposit: Deposit) -> Result<()> {
        self.read_and_write(deposit).await
    }

    async fn read_and_write(&self, deposit: Deposit) -> Result<()> {
        let idle = self.idle_connections.lock().unwrap().pop();
        let mut books = match idle {
            Some(connection) => connection,
            None => Connection::to(self.books).await?,
        };
        books.send(&deposit.account).await?;
        let balance: u64 = books.receive().await?;
        if !deposit.thinking.is_zero() {
            sleep(deposit.thinking).await;
        }
        let write = Write {
            teller: self.number,
            balance: balance + 1,
            delay: deposit.writing,
        };
        books.send(&write).await?;
        books.receive::<()>().await?;
        self.idle_connections.lock().unwrap().push(books);
        Ok(())
    }

    async fn serve_all_accounts(&self, mut random: Rng) -> Result<()> {
        let callers = Account::all()
            .flat_map(|account| std::iter::repeat_n(account, account.kind.habits().callers.into()));
        let callers = callers.map(|account| self.keep_calling(account, random.fork()));
        try_join_all(callers).await.map(drop)
    }

    async fn keep_calling(&self, account: Account, mut random: Rng) -> Result<()> {
        let habits = account.kind.habits();
        let mut draw = |range: &Range<u64>| Duration::from_millis(random.u64(range.clone()));
        loop {
            let deposit = Deposit {
                account,
                thinking: draw(&habits.thinking),
                writing: draw(&habits.writing),
            };
            let call = async {
                match account.kind {
                    Kind::Hot => self.hot(deposit).await,
                    Kind::Rushed => self.rushed(deposit).await,
                    Kind::Busy => self.busy(deposit).await,
                    Kind::Slow => self.slow(deposit).await,
                }
            };
            hang_up_after(draw(&habits.patience), call).await?;
            sleep(draw(&(0..3))).await;
        }
    }

    /// Patient callers keep the key busy until the input gives the gap between impatient ones.
    async fn serve_a_hot_key(
        self: &Arc<Self>,
        line: watch::Receiver<Option<String>>,
    ) -> Result<()> {
        let deposit = Deposit {
            account: hot_key::ACCOUNT,
            thinking: Duration::ZERO,
            writing: hot_key::WRITING,
        };
        let patient_caller = |_| async {
            while line.borrow().is_none() {
                hang_up_after(Duration::MAX, self.sale(deposit)).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..hot_key::PATIENT_CALLERS).map(patient_caller)).await?;

        let gap = line.borrow().clone().context("a line has come")?;
        let gap = humantime::parse_duration(&gap)?;
        let (mut calls, mut next_call) = (JoinSet::new(), Instant::now());
        loop {
            // Callers come at random moments, and however many are waiting already.
            next_call += gap.mul_f64(2.0 * fastrand::f64());
            sleep_until(next_call).await;
            let teller = self.clone();
            calls
                .spawn(async move { hang_up_after(hot_key::PATIENCE, teller.sale(deposit)).await });
            while let Some(outcome) = calls.try_join_next() {
                outcome??;
            }
        }
    }
}

/// Fails only on an error that no fault explains.
async fn hang_up_after(patience: Duration, call: impl Future<Output = Result<()>>) -> Result<()> {
    let Ok(Err(error)) = timeout(patience, call).await else {
        return Ok(());
    };
    match error.downcast_ref::<LockError>() {
        Some(lock) if lock.is_busy() || lock.is_lost() || lock.is_unavailable() => Ok(()),
        _ => Err(error),
    }
}
