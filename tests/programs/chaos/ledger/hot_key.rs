//! Measures one key under twice the load that it can carry, from callers that hang up.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lock_testkit::{Redis, until};

use super::accounts::{Account, Kind};
use super::books::Books;
use super::{close, teller};

pub const ACCOUNT: Account = Account {
    kind: Kind::Rushed,
    number: 0,
};
/// With the read and the timer's rounding, a body takes 5 ms or a little more.
pub const WRITING: Duration = Duration::from_millis(4);
pub const PATIENCE: Duration = Duration::from_secs(2);
/// In each process. They are enough that the key is never idle.
pub const PATIENT_CALLERS: usize = 8;

#[derive(clap::Args)]
pub struct Plan {
    /// How long the overload is measured. The patient callers before it get a quarter of that.
    #[arg(long, default_value = "30s")]
    time: humantime::Duration,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    processes: u8,
}

/// It fails if an update is lost. The speed is only printed.
pub fn run(plan: &Plan) -> Result<()> {
    let (redis, books) = (Redis::start(), Books::open()?);
    let start = |number| teller::start(number, &redis.url(), &books, None);
    let tellers: Vec<_> = (0..plan.processes.into())
        .map(start)
        .collect::<Result<_>>()?;
    let finished_per_second = |time| {
        let (before, start) = (books.tally().writes_awaited, Instant::now());
        sleep(time);
        (books.tally().writes_awaited - before) as f64 / start.elapsed().as_secs_f64()
    };

    until("a body has finished", || books.tally().writes_awaited > 0);
    let fit = finished_per_second(*plan.time / 4);
    ensure!(fit > 0.0, "no patient caller finished; give it more --time");
    let gap = Duration::from_secs_f64(f64::from(plan.processes) / (2.0 * fit));
    for teller in &tellers {
        teller.send_line(&format!("{}ns", gap.as_nanos()));
    }
    // No caller hangs up before this, so counting it would flatter the result.
    sleep(PATIENCE);
    let finished = finished_per_second(*plan.time);
    close(tellers, &books)?;

    println!("{fit:>8.0} bodies a second fit, with patient callers");
    println!(
        "{:>8.0} calls a second then came, and left after {PATIENCE:?}",
        2.0 * fit
    );
    println!("{finished:>8.0} bodies a second finished");
    println!("{:>7.0}% of those that fit", 100.0 * finished / fit);
    books.tally().audit()
}
