//! The spans, events and metrics that docs/observability.md lists.

#[cfg(feature = "metrics")]
mod measures;
mod traces;

use std::time::Duration;

use lock_runtime::testing::TestLocks;
use lock_runtime::{LockError, distributed_lock};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[distributed_lock(key = "order:<id>", lease = "30s", wait = "5s")]
async fn ship(id: u32, seconds: u32) -> Result<(), LockError> {
    tracing::info!("shipping");
    sleep(seconds * SECOND).await;
    Ok(())
}

/// Ships order 1 in a process of its own, and calls `meddle` two seconds in.
async fn ship_while(
    locks: &TestLocks,
    seconds: u32,
    meddle: impl FnOnce(),
) -> Result<(), LockError> {
    let meddling = async {
        sleep(2 * SECOND).await;
        meddle();
    };
    tokio::join!(locks.manager().scope(ship(1, seconds)), meddling).0
}
