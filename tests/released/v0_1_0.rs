//! The chaos worker and the rival, built against release 0.1.0.

extern crate v0_1_0 as lock_runtime;

#[allow(dead_code, reason = "the storm and the checker use the rest")]
#[path = "../programs/chaos/history.rs"]
mod history;
mod rival;
#[path = "../programs/chaos/worker.rs"]
mod worker;

mod version {
    use lock_runtime::{Held, Lock, LockError};

    use crate::history::{Cancel, Version};

    pub const VERSION: Version = Version::Released;
    pub const CANCELS: &[Cancel] = &[Cancel::Release];

    pub async fn run<F: Future>(
        lock: Lock,
        _: Cancel,
        body: impl FnOnce(Held) -> F,
    ) -> Result<F::Output, LockError> {
        lock.run(body).await
    }
}

use clap::Parser;

#[derive(Parser)]
enum Command {
    Rival(rival::Orders),
    Work(worker::Orders),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Rival(orders) => rival::run(&orders),
        Command::Work(orders) => worker::run(&orders),
    }
}
