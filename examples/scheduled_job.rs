//! A job that every replica fires, and that succeeds once in each period. Start several copies
//! with `REDIS_URL` set, and `kill -9` one while it sends. `--last` says who sent the latest report.

mod common;

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use clap::Parser;
use lock_runtime::{Holder, LockError, LockManager, distributed_lock};
use tokio::time::sleep;

/// Keeps a result for a replica whose clock is late.
const CLOCK_LAG: Duration = Duration::from_secs(60);

#[derive(Parser)]
#[command(name = "scheduled_job")]
struct Args {
    /// The length of a period, in seconds
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    every: u64,
    /// How long the job takes, in seconds
    #[arg(long, default_value_t = 3)]
    work: u64,
    /// Say who ran the job in this period or the one before, and exit
    #[arg(long)]
    last: bool,
}

/// The other replicas wait in line. They get the sender's pid, or take over if it fails or dies.
#[distributed_lock(
    key = "job:report:<period>",
    lease = "3s",
    wait = every,
    remember = 2 * every + CLOCK_LAG,
)]
async fn send_report(period: u64, every: Duration, work: Duration) -> Result<u32, LockError> {
    println!("sending report {period}");
    sleep(work).await;
    Ok(std::process::id())
}

async fn last_run(locks: &LockManager, now: u64) -> Result<String, LockError> {
    for period in [now, now - 1] {
        let lock = locks.inspect(format!("job:report:{period}")).await?;
        if let Some(run) = lock.and_then(|lock| lock.holders.into_iter().find(Holder::is_finished))
        {
            return Ok(format!("report {period}: {run}"));
        }
    }
    Ok("no report was sent in this period or the one before".into())
}

async fn run(args: Args) -> anyhow::Result<()> {
    let locks = common::set_up_locks().await?;
    let (every, work) = (
        Duration::from_secs(args.every),
        Duration::from_secs(args.work),
    );
    loop {
        let period = UNIX_EPOCH.elapsed()?.as_secs() / args.every;
        if args.last {
            println!("{}", last_run(&locks, period).await?);
            return Ok(());
        }
        match send_report(period, every, work).await {
            Ok(sender) => println!("report {period} was sent by pid {sender}"),
            Err(error) => eprintln!("report {period}: {error}"),
        }
        let next_period = Duration::from_secs((period + 1) * args.every);
        sleep(next_period.saturating_sub(UNIX_EPOCH.elapsed()?)).await;
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run(Args::parse()).await)
}
