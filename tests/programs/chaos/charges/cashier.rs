//! One process that makes charges under `remember`, until SIGTERM.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use lock_runtime::{LockError, LockManager, distributed_lock};
use lock_testkit::Process;
use tokio::signal::unix::{SignalKind, signal};

use super::messages::{Answer, Attempt, Receipt, Refusal};
use crate::connection::{Connection, listen};
use crate::ledger::LEASE;

const GRACE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Orders {
    locks_url: String,
    bank: SocketAddr,
}

/// Returns once the cashier has met its server, with the address for its customers.
pub fn start(locks_url: &str, bank: SocketAddr) -> Result<(Process, SocketAddr)> {
    let mut command = Command::new(std::env::current_exe()?);
    let cashier = Process::spawn(command.args(["cashier", locks_url, &bank.to_string()]));
    let address = cashier.expect_line("listening on").parse()?;
    Ok((cashier, address))
}

/// Returns once the cashier's shutdown has begun.
pub fn terminate(cashier: &Process) {
    cashier.signal("TERM");
    cashier.expect_line("shutting down");
}

pub fn key(charge: usize) -> String {
    format!("charge:{charge}")
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(orders: &Orders) -> Result<()> {
    // Its input ends if the run is killed, and then no one would stop it.
    std::thread::spawn(|| {
        std::io::stdin().lines().next();
        std::process::exit(1)
    });
    let mut terminated = signal(SignalKind::terminate())?;
    // A stall of nearly half the usual lease would take too long.
    let locks = LockManager::builder(&orders.locks_url).default_lease(LEASE);
    let (locks, bank) = (locks.connect().await?, orders.bank);
    lock_runtime::set_global(locks.clone())?;
    let address = listen(move |customer| serve(customer, bank)).await?;
    println!("listening on {address}");

    terminated.recv().await;
    // Nothing else delays the exit, so `shutdown` alone must see each result stored.
    tokio::join!(biased; locks.shutdown(GRACE), async { println!("shutting down") });
    Ok(())
}

/// Drops the call if the customer hangs up, as an HTTP server does.
async fn serve(mut customer: Connection, bank: SocketAddr) -> Result<()> {
    let attempt = customer.receive().await?;
    let outcome = tokio::select! {
        outcome = charge(bank, attempt) => outcome,
        () = customer.closed() => return Ok(()),
    };
    let answer = outcome.map_or_else(|error| explain(&error), Answer::Paid);
    customer.send(&answer).await
}

#[distributed_lock(key = "charge:<attempt.charge>", wait = "5s", remember = "24h")]
async fn charge(bank: SocketAddr, attempt: Attempt) -> Result<Receipt> {
    let mut bank = Connection::to(bank).await?;
    bank.send(&attempt).await?;
    let receipt: Option<Receipt> = bank.receive().await?;
    receipt.context(Declined)
}

#[derive(Debug)]
struct Declined;

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the bank declined")
    }
}

fn explain(error: &anyhow::Error) -> Answer {
    Answer::Refused(match error.downcast_ref() {
        Some(LockError::Busy { .. }) => Refusal::Busy,
        Some(LockError::Unavailable { .. }) => Refusal::Unavailable,
        Some(LockError::ShutDown { .. }) => Refusal::ShutDown,
        Some(LockError::Lost { .. }) => Refusal::Lost,
        _ if error.is::<Declined>() => Refusal::Declined,
        _ => return Answer::Failed(format!("{error:#}")),
    })
}
