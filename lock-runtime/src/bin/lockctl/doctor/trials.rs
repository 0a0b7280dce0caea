//! What a service will do, tried with two managers on keys that no one else has.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use lock_runtime::__private::diagnosis::{Finding, Verdict, trial_key};
use lock_runtime::{LockError, LockGuard, LockManager};
use tokio::time::sleep;

const MANY_KEYS: usize = 32;
const RACES: usize = 200;
const RACES_LAST: Duration = Duration::from_millis(500);
const WAITERS: usize = 6;
/// A waiter that is not told takes up to 500 ms to ask again.
const WOKEN_WITHIN: Duration = Duration::from_millis(250);
const SHORT_LEASE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

const NEEDS: &str = "It needs a primary that takes writes, and any FAIL below mended. \
                     On Redis, give --prefix if the user is limited to some keys.";
const TWO_HOLDERS: &str = "Locks are unsafe here. Give an address that leads only to the primary.";
const NOT_ATOMIC: &str =
    "Locks are unsafe here. Use a single primary that runs scripts atomically.";

pub async fn run(locks: &LockManager, rival: &LockManager) -> Vec<(&'static str, Finding)> {
    let or_broken = |outcome: Result<Finding, LockError>| {
        outcome.unwrap_or_else(|error| Verdict::Broken(NEEDS).on(error))
    };
    let trial = or_broken(one_lock(locks).await);
    if matches!(trial.verdict, Verdict::Broken(_)) {
        return vec![("trial", trial)];
    }
    // Once the connections are open, this is two round trips.
    let began = Instant::now();
    let _ = locks.lock(trial_key()).run(async |_| ()).await;
    let cycle = began.elapsed();

    let others = async {
        (
            many_keys(locks, rival).await,
            wake_up(locks, rival, cycle).await,
            race(locks, rival).await,
        )
    };
    let (renewal, (many, wake_up, race)) = tokio::join!(renewal(locks, rival, cycle), others);
    vec![
        ("trial", trial),
        ("many keys", or_broken(many)),
        ("race", or_broken(race)),
        ("renewal", or_broken(renewal)),
        ("wake-up", or_broken(wake_up)),
    ]
}

async fn one_lock(locks: &LockManager) -> Result<Finding, LockError> {
    let key = trial_key();
    let guard = locks.lock(&key).acquire().await?;
    let seen_held = locks.inspect(&key).await?.is_some();
    guard.release().await?;
    Ok(match seen_held && locks.inspect(&key).await?.is_none() {
        true => Verdict::Fine.on("took a lock, saw it, and released it"),
        false => Verdict::Broken(NEEDS)
            .on("a lock was not there while held, or still there after its release"),
    })
}

async fn hold_all(locks: &LockManager, keys: &[String]) -> Result<Vec<LockGuard>, LockError> {
    try_join_all(keys.iter().map(|key| locks.lock(key).acquire())).await
}

async fn is_kept_out(rival: &LockManager, key: &str) -> Result<bool, LockError> {
    match rival.lock(key).run(async |_| ()).await {
        Err(error) if error.is_busy() => Ok(true),
        outcome => outcome.map(|()| false),
    }
}

async fn many_keys(locks: &LockManager, rival: &LockManager) -> Result<Finding, LockError> {
    let stem = trial_key();
    let keys: Vec<_> = (0..MANY_KEYS).map(|n| format!("{stem}:{n}")).collect();
    let guards = hold_all(locks, &keys).await?;
    // One at a time, so that the rival's requests are routed each by its own key.
    let mut shared = 0;
    for key in &keys {
        shared += usize::from(!is_kept_out(rival, key).await?);
    }
    let released = join_all(guards.into_iter().map(LockGuard::release)).await;
    if shared > 0 {
        let seen = format!("{shared} of {MANY_KEYS} keys had two holders");
        return Ok(Verdict::Broken(TWO_HOLDERS).on(seen));
    }
    released.into_iter().collect::<Result<(), _>>()?;
    Ok(Verdict::Fine.on(format!(
        "took {MANY_KEYS} at once, and each kept a rival out"
    )))
}

/// Both managers ask for the same free keys at the same moment. Taking turns would pass on a server
/// whose scripts overlap, and on primaries that copy each other's writes a little later.
async fn race(locks: &LockManager, rival: &LockManager) -> Result<Finding, LockError> {
    let try_lock = async |manager: &LockManager, key| match manager.lock(key).acquire().await {
        Err(error) if error.is_busy() => Ok(None),
        outcome => outcome.map(Some),
    };
    let (began, mut races) = (Instant::now(), 0);
    while races == 0 || races < RACES && began.elapsed() < RACES_LAST {
        races += 1;
        let key = trial_key();
        let guards = tokio::try_join!(try_lock(locks, key.clone()), try_lock(rival, key))?;
        match guards {
            (Some(_), Some(_)) => {
                let seen = format!("two managers held one key in race {races}");
                return Ok(Verdict::Broken(NOT_ATOMIC).on(seen));
            }
            (Some(winner), None) | (None, Some(winner)) => winner.release().await?,
            (None, None) => {}
        }
    }
    Ok(Verdict::Fine.on(format!(
        "two managers raced {races} times, and never both won"
    )))
}

async fn renewal(
    locks: &LockManager,
    rival: &LockManager,
    cycle: Duration,
) -> Result<Finding, LockError> {
    let (key, lease) = (trial_key(), SHORT_LEASE.max(cycle * 4));
    let guard = locks.lock(&key).lease(lease).acquire().await?;
    sleep(lease + lease / 10).await;
    let kept_out = is_kept_out(rival, &key).await?;
    guard.release().await?;
    Ok(match kept_out {
        true => Verdict::Fine.on(format!("a lock outlived its lease of {lease:.1?}")),
        false => Verdict::Broken(TWO_HOLDERS).on("a rival entered a renewed lock"),
    })
}

async fn wake_up(
    locks: &LockManager,
    rival: &LockManager,
    cycle: Duration,
) -> Result<Finding, LockError> {
    let hand_over = async |_| {
        let key = trial_key();
        let guard = locks.lock(&key).acquire().await?;
        let release = async {
            let began = Instant::now();
            while began.elapsed() < LONGEST_WAIT / 2
                && (locks.inspect(&key).await?).is_some_and(|lock| lock.waiters.is_empty())
            {
                sleep(Duration::from_millis(5)).await;
            }
            let released = Instant::now();
            guard.release().await.map(|()| released)
        };
        let waiter = rival.lock(&key).wait(LONGEST_WAIT);
        let (released, entered) = tokio::join!(release, waiter.run(async |_| Instant::now()));
        Ok::<_, LockError>(entered?.saturating_duration_since(released?))
    };
    let times = try_join_all((0..WAITERS).map(hand_over)).await?;
    let slowest = times.into_iter().max().unwrap_or_default();
    let verdict = match slowest < WOKEN_WITHIN + cycle {
        true => Verdict::Fine,
        false => Verdict::Warning(
            "Notices don't arrive, so waiters poll twice a second. Allow pub/sub, or bypass the proxy.",
        ),
    };
    Ok(verdict.on(format!(
        "{WAITERS} waiters entered within {slowest:.1?} of the release"
    )))
}
