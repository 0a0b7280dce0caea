//! Lists the locks at a pace that spares the server, and ranks them.

use std::cmp::Reverse;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{Stream, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Failure;
use crate::print::lock_json;
use lock_runtime::__private::diagnosis::{is_not_set_up, only_looking};
use lock_runtime::{Holder, LockError, LockInfo, LockManager, LockManagerBuilder};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The server then spends at most a tenth of its time on listings.
const PAUSE_PER_LISTING: u32 = 9;
/// No screen has more rows.
const KEPT: usize = 500;

/// The outer error ends the watch, and the inner one is an outage.
pub(super) type Round = Result<Result<Survey, LockError>, Failure>;

pub(super) struct Survey {
    pub at: SystemTime,
    pub took: Duration,
    pub keys: usize,
    pub waiters: usize,
    pub most_waiters: Vec<LockInfo>,
    pub oldest_holds: Vec<LockInfo>,
}

pub(super) fn repeatedly(
    builder: &LockManagerBuilder,
    starts_with: &str,
) -> impl Stream<Item = Round> {
    stream::unfold(
        (None, Duration::ZERO),
        move |(mut locks, pause)| async move {
            sleep(pause).await;
            let start = Instant::now();
            let round = take(&mut locks, builder, starts_with).await;
            let pause = match &round {
                Ok(Ok(survey)) => survey.pause(),
                // Time that was lost to an outage is no load, so it does not count ninefold.
                _ => pause.max(start.elapsed()).max(SHORTEST_PAUSE),
            };
            Some((round, (locks, pause)))
        },
    )
}

async fn take(
    locks: &mut Option<LockManager>,
    builder: &LockManagerBuilder,
    starts_with: &str,
) -> Round {
    let locks = match locks {
        Some(locks) => locks,
        None => match only_looking(builder.clone()).connect().await {
            Ok(connected) => locks.insert(connected),
            Err(error) => return outage(error),
        },
    };
    let start = Instant::now();
    match locks.list(starts_with).await {
        Ok(found) => Ok(Ok(Survey::of(&found, start.elapsed()))),
        Err(error) => outage(error),
    }
}

/// Waiting does not mend a bad URL or password. It may bring the server back, or a table of locks.
fn outage(error: LockError) -> Round {
    match error.is_transient() || is_not_set_up(&error) {
        true => Ok(Err(error)),
        false => Err(error.into()),
    }
}

/// A finished key only keeps a result, so it is no hold.
pub(super) fn held_since(lock: &LockInfo) -> Option<SystemTime> {
    let holders = lock.holders.iter().filter(|holder| !holder.is_finished());
    holders.filter_map(Holder::since).min()
}

impl Survey {
    fn of(locks: &[LockInfo], took: Duration) -> Self {
        let mut contended: Vec<_> = locks
            .iter()
            .filter(|lock| !lock.waiters.is_empty())
            .collect();
        contended.sort_by_key(|lock| (Reverse(lock.waiters.len()), held_since(lock)));
        let mut held: Vec<_> = locks
            .iter()
            .filter(|lock| held_since(lock).is_some())
            .collect();
        held.sort_by_cached_key(|lock| held_since(lock));
        Self {
            at: SystemTime::now(),
            took,
            keys: locks.len(),
            waiters: contended.iter().map(|lock| lock.waiters.len()).sum(),
            most_waiters: contended.into_iter().take(KEPT).cloned().collect(),
            oldest_holds: held.into_iter().take(KEPT).cloned().collect(),
        }
    }

    pub fn pause(&self) -> Duration {
        (self.took * PAUSE_PER_LISTING).max(SHORTEST_PAUSE)
    }

    pub fn json(&self, most: usize) -> Value {
        let first = |locks: &[LockInfo]| locks.iter().take(most).map(lock_json).collect::<Value>();
        json!({
            "at": humantime::format_rfc3339_millis(self.at).to_string(),
            "keys": self.keys,
            "waiters": self.waiters,
            "most_waiters": first(&self.most_waiters),
            "oldest_holds": first(&self.oldest_holds),
        })
    }
}
