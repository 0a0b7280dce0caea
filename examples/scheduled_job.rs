//! A job that every replica fires and only one runs. Start several copies with `REDIS_URL` set.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use lock_runtime::{LockError, distributed_lock};

/// The job ends in a moment, but `min_hold` keeps the key, so a replica whose clock is late finds
/// it busy. Choose more than the clocks can differ, and less than the time between two runs.
#[distributed_lock(key = "job:daily-report", min_hold = "30s")]
async fn send_daily_report() -> Result<(), LockError> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    Ok(())
}

async fn fire(replica: u64) -> Result<(), LockError> {
    let clock_lag = Duration::from_millis(100 * replica);
    tokio::time::sleep(clock_lag).await;
    match send_daily_report().await {
        Ok(()) => println!("replica {replica}: sent the report"),
        Err(error) if error.is_busy() => println!("replica {replica}: skipped ({error})"),
        Err(error) => return Err(error),
    }
    Ok(())
}

async fn run() -> anyhow::Result<()> {
    common::set_up_locks().await?;
    tokio::try_join!(fire(1), fire(2), fire(3))?;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run().await)
}
