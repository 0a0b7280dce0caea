//! The chaos worker and the rival, built against release 0.1.1.

extern crate v0_1_1 as lock_runtime;

#[allow(dead_code, reason = "the storm and the checker use the rest")]
#[path = "../programs/chaos/history.rs"]
mod history;
mod rival;
#[path = "../programs/chaos/worker.rs"]
mod worker;

mod version {
    use lock_runtime::{Held, Lock, LockError, OnCancel};

    use crate::history::{Cancel, Version};

    pub const VERSION: Version = Version::Released;
    pub const CANCELS: &[Cancel] = &[Cancel::Release, Cancel::Finish, Cancel::Expire];

    pub async fn run<F>(
        lock: Lock,
        cancel: Cancel,
        body: impl FnOnce(Held) -> F + Send + 'static,
    ) -> Result<F::Output, LockError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match cancel {
            Cancel::Finish => lock.run_to_end(body).await,
            Cancel::Expire => lock.on_cancel(OnCancel::Expire).run(body).await,
            _ => lock.on_cancel(OnCancel::Release).run(body).await,
        }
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
