//! A coupon rush: without the lock, with it, and with callers that hang up. The locked function is
//! in shop.rs.
//!
//! Then locks are lost on purpose, without the fence and with it. That is in lost_locks.rs.

#[path = "../common/mod.rs"]
mod common;
mod lost_locks;
mod rush;
mod shop;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};

use common::Database;
use rush::{CLAIMS_PER_USER, PATIENCE, Protection, Seen, Share};
use shop::{Audit, Offer, Shop};

/// Rushes a coupon without the lock, with it, and with callers that hang up. Then with locks that
/// get lost, without the fence and with it. It counts what the database holds.
///
/// With LOCK_URL or REDIS_URL set, each worker is a process. Without it no server is needed.
#[derive(Parser)]
#[command(name = "coupon_claim", allow_negative_numbers = true)]
struct Args {
    /// How many coupons there are
    #[arg(long, default_value_t = 100)]
    stock: u32,
    /// How many users rush. Each claims twice, and may have one coupon
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    users: u32,
    /// How many workers serve the claims
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    workers: u8,
    /// Makes this process a worker.
    #[arg(long, hide = true)]
    share: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    let locks = common::set_up_locks().await?;
    let outcome = match &args.share {
        Some(share) => rush::work(share, &locks).await,
        None => compare(&args).await,
    };
    locks.shutdown(Duration::ZERO).await;
    outcome
}

async fn compare(args: &Args) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("shop.sqlite");
    let shop = Shop::new(Database::open(&path)?);
    shop.create_tables().await?;

    let Args {
        stock,
        users,
        workers,
        ..
    } = *args;
    let claims = u64::from(users) * CLAIMS_PER_USER;
    let kind = common::lock_url().map_or("tasks", |_| "processes");
    println!(
        "{claims} claims by {users} users on a stock of {stock}, from {workers} worker {kind}\n"
    );
    println!(
        "{:22}  issued  oversold  users over limit  stock left  gave up  seconds",
        ""
    );
    let rush = async |protection| rush(args, &shop, &path, protection).await;
    rush(Protection::Nothing).await?;
    let (locked, _) = rush(Protection::Lock).await?;
    let (impatient, seen) = rush(Protection::LockWithHangUps).await?;
    rush(Protection::LostLocks).await?;
    let (fenced, _) = rush(Protection::LostLocksAndFence).await?;

    for (run, audit) in [
        ("locked", &locked),
        ("impatient", &impatient),
        ("fenced", &fenced),
    ] {
        ensure!(audit.issued <= stock, "the {run} run oversold");
        ensure!(
            audit.users_over_limit == 0,
            "the {run} run let a user pass the limit"
        );
        ensure!(
            audit.stock_left == stock - audit.issued,
            "the {run} run miscounted the stock"
        );
    }
    println!("\nWith the lock, nothing was oversold and no user passed the limit.");
    let late = impatient.issued - seen.receipts;
    println!(
        "When callers hung up after {PATIENCE:?} it stayed so, though {late} left a write behind."
    );
    println!("When locks were lost, the fence kept it so.");
    Ok(())
}

/// Rushes a new coupon, and prints one row of the table.
async fn rush(
    args: &Args,
    shop: &Shop,
    database: &Path,
    protection: Protection,
) -> Result<(Audit, Seen)> {
    let (coupon_id, title) = match protection {
        Protection::Nothing => (1, "without the lock"),
        Protection::Lock => (2, "with the lock"),
        Protection::LockWithHangUps => (3, "lock, callers hang up"),
        Protection::LostLocks => (4, "lost locks, no fence"),
        Protection::LostLocksAndFence => (5, "lost locks, fenced"),
    };
    let offer = Offer {
        stock: args.stock,
        per_user: 1,
        opens_in: -60,
        closes_in: 24 * 3600,
    };
    shop.add_coupon(coupon_id, offer).await?;

    let share = |worker: u8| Share {
        database: database.to_owned(),
        coupon_id,
        protection,
        users: args.users.into(),
        workers: args.workers.into(),
        worker: worker.into(),
    };
    let shares: Vec<_> = (0..args.workers).map(share).collect();
    let started = Instant::now();
    let seen = match common::lock_url() {
        Some(_) => rush::in_processes(&shares).await?,
        None => rush::in_tasks(&shares).await?,
    };
    let seconds = started.elapsed().as_secs_f64();

    let audit = shop.audit(coupon_id).await?;
    let Audit {
        issued,
        users_over_limit: over,
        stock_left: left,
    } = audit;
    let gave_up = seen.gave_up;
    let oversold = issued.saturating_sub(args.stock);
    println!("{title:22}{issued:8}{oversold:10}{over:18}{left:12}{gave_up:9}{seconds:9.2}");
    Ok((audit, seen))
}
