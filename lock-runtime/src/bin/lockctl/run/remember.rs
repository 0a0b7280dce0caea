//! `run --remember`: how long a success is kept, and the wait until it is stored.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;

use crate::duration::duration;
use crate::print;
use crate::signals::{Signals, asks_to_stop};
use lock_runtime::{Holder, LockManager};

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// The library checks this range too, but only after `lockctl` has connected.
pub(super) fn time(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        time if (SHORTEST..=LONGEST).contains(&time) => Ok(time),
        _ => Err("a success is remembered for 1s to 30d"),
    }
}

/// Keeps the process alive while the manager retries a success that the server has not confirmed.
/// Giving up is only a warning, because an exit code other than 0 would invite a second run.
pub(super) async fn await_storing(
    locks: &LockManager,
    key: &str,
    lease: Duration,
    signals: &mut Signals,
) {
    let storing = async {
        let is_stored = becomes_finished(locks, key).await;
        // The server shows a result before its replicas have confirmed it.
        locks.shutdown(lease).await;
        is_stored
    };
    let is_stored = tokio::select! {
        biased;
        outcome = timeout(lease, storing) => outcome.unwrap_or(false),
        () = async { while !asks_to_stop(signals.next().await.signal) {} } => false,
    };
    if !is_stored {
        print::remark("the command succeeded, but that may not be stored, so it may run again");
    }
}

/// Follows the key until it is finished, or is no longer held by this process.
async fn becomes_finished(locks: &LockManager, key: &str) -> bool {
    let is_ours = |holder: &Holder| holder.pid() == Some(std::process::id());
    let mut states = locks.watch(key);
    let mut has_explained = false;
    while let Some(state) = states.next().await {
        match state.map(|lock| lock.map(|lock| lock.holders).unwrap_or_default()) {
            Ok(holders) if holders.iter().any(Holder::is_finished) => return true,
            Ok(holders) if !holders.iter().any(is_ours) => return false,
            _ if has_explained => {}
            _ => {
                print::remark("the command succeeded; waiting for the server to store that");
                has_explained = true;
            }
        }
    }
    false
}
