//! Two keys in one call. They are taken in sorted order, so opposite transfers can't deadlock.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_runtime::distributed_lock;

use common::Database;

const OPEN_TEN_ACCOUNTS: &str = "
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL);
    WITH ids (id) AS (SELECT 0 UNION SELECT id + 1 FROM ids WHERE id < 9)
    INSERT OR IGNORE INTO accounts SELECT id, 1000 FROM ids;";

/// Reads both balances and then writes them, so only the lock keeps the total right.
#[distributed_lock(key = ["account:<from>", "account:<to>"], wait = "30s")]
async fn transfer(bank: &Database, from: u8, to: u8, amount: u32) -> Result<bool> {
    let (source, target) = (balance(bank, from).await?, balance(bank, to).await?);
    if from == to || source < amount {
        return Ok(false);
    }
    let sql = "UPDATE accounts SET balance = iif(id = ?1, ?2, ?4) WHERE id IN (?1, ?3)";
    let balances = (from, source - amount, to, target + amount);
    bank.call(move |db| db.execute(sql, balances)).await?;
    Ok(true)
}

async fn balance(bank: &Database, id: u8) -> rusqlite::Result<u32> {
    let sql = "SELECT balance FROM accounts WHERE id = ?1";
    let read = bank.call(move |db| db.query_row(sql, [id], |row| row.get(0)));
    read.await
}

/// Makes random transfers among 10 accounts that start with 1,000 each.
#[derive(Parser)]
#[command(name = "transfer")]
struct Args {
    /// An SQLite file to share with other copies, which also need REDIS_URL
    #[arg(long, default_value = ":memory:")]
    database: PathBuf,
    /// How many transfers to try
    #[arg(long, default_value_t = 500)]
    transfers: u32,
    /// Decides the accounts and the amounts
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

async fn run(args: Args) -> Result<()> {
    let locks = common::set_up_locks().await?;
    let bank = &Database::open(&args.database)?;
    bank.call(|db| db.execute_batch(OPEN_TEN_ACCOUNTS)).await?;

    let mut random = fastrand::Rng::with_seed(args.seed);
    let made = stream::iter(0..args.transfers)
        .map(|_| transfer(bank, random.u8(..10), random.u8(..10), random.u32(1..200)))
        .buffer_unordered(8)
        .try_fold(0, async |sum, made| Ok(sum + u32::from(made)))
        .await?;
    locks.shutdown(Duration::ZERO).await;

    let sql = "SELECT sum(balance) FROM accounts";
    let total: u32 = bank
        .call(|db| db.query_row(sql, [], |row| row.get(0)))
        .await?;
    println!("made {made} transfers; the accounts hold {total} in all");
    anyhow::ensure!(total == 10_000, "the total has changed");
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run(Args::parse()).await)
}
