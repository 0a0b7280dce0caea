//! Failing fast: with no `wait`, `or_else` turns a busy lock into an ordinary "try again".

mod common;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use lock_runtime::{LockError, distributed_lock};

#[derive(Debug)]
enum Deduction {
    Done { left: u32 },
    OutOfStock,
    TryAgain,
    Failed(LockError),
}

/// Only a busy lock invites a retry: after a lost one, the stock may have been deducted.
fn without_lock(error: LockError) -> Deduction {
    match error {
        LockError::Busy { .. } => Deduction::TryAgain,
        error => Deduction::Failed(error),
    }
}

struct Warehouse {
    /// Stands for a row in a database.
    stock: AtomicU32,
}

impl Warehouse {
    #[distributed_lock(key = "lock:stock:<sku>", lease = "10s", or_else = without_lock)]
    async fn deduct(&self, sku: &str, quantity: u32) -> Deduction {
        let Some(left) = self.stock.load(SeqCst).checked_sub(quantity) else {
            return Deduction::OutOfStock;
        };
        tokio::time::sleep(Duration::from_millis(50)).await;
        self.stock.store(left, SeqCst);
        Deduction::Done { left }
    }
}

async fn buy(warehouse: &Warehouse, buyer: &str) -> Result<(), LockError> {
    loop {
        match warehouse.deduct("kettle", 2).await {
            Deduction::Done { left } => println!("{buyer}: bought 2, {left} left"),
            Deduction::OutOfStock => println!("{buyer}: out of stock"),
            Deduction::Failed(error) => return Err(error),
            Deduction::TryAgain => {
                println!("{buyer}: busy, trying again");
                tokio::time::sleep(Duration::from_millis(fastrand::u64(50..100))).await;
                continue;
            }
        }
        return Ok(());
    }
}

async fn run() -> anyhow::Result<()> {
    common::set_up_locks().await?;
    let shelf = &Warehouse { stock: 5.into() };
    tokio::try_join!(
        buy(shelf, "buyer 1"),
        buy(shelf, "buyer 2"),
        buy(shelf, "buyer 3")
    )?;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run().await)
}
