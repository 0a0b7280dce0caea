//! Very many holders, and very many waiters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use lock_runtime::{LockError, LockGuard, LockManager, distributed_lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use crate::client::with_attribute;

/// A service takes its locks over time, not all in one instant.
const AT_ONCE: u32 = 256;

/// Tasks that each hold a lock of their own.
pub struct Holders {
    exit: Arc<Semaphore>,
    tasks: Vec<JoinHandle<Result<(), LockError>>>,
}

async fn stay(entering: OwnedSemaphorePermit, exit: Arc<Semaphore>) -> Result<(), LockError> {
    drop(entering);
    if let Ok(permit) = exit.acquire().await {
        permit.forget();
    }
    Ok(())
}

#[distributed_lock(key = "lock:order:<id>", lease = lease, manager = locks)]
async fn stay_locked(
    locks: LockManager,
    id: usize,
    lease: Duration,
    entering: OwnedSemaphorePermit,
    exit: Arc<Semaphore>,
) -> Result<(), LockError> {
    stay(entering, exit).await
}

impl Holders {
    /// With no manager the tasks hold nothing, which shows what they cost by themselves.
    pub async fn hold(locks: Option<LockManager>, count: usize, lease: Duration) -> Result<Self> {
        let entrance = Arc::new(Semaphore::new(AT_ONCE as usize));
        let exit = Arc::new(Semaphore::new(0));
        let mut tasks = Vec::with_capacity(count);
        for id in 0..count {
            let (entering, exit) = (entrance.clone().acquire_owned().await?, exit.clone());
            tasks.push(match locks.clone() {
                Some(locks) => tokio::spawn(stay_locked(locks, id, lease, entering, exit)),
                None => tokio::spawn(stay(entering, exit)),
            });
        }
        drop(entrance.acquire_many(AT_ONCE).await?);
        Ok(Self { exit, tasks })
    }

    /// Returns how many locks were lost, or never won.
    pub async fn let_go(self) -> Result<usize> {
        let mut lost = 0;
        let mut leaving: FuturesUnordered<_> = self.tasks.into_iter().collect();
        self.exit.add_permits(AT_ONCE as usize);
        while let Some(outcome) = leaving.next().await {
            if let Err(error) = outcome? {
                if lost == 0 {
                    eprintln!("  the first to fail: {error}");
                }
                lost += 1;
            }
            self.exit.add_permits(1);
        }
        Ok(lost)
    }
}

/// Queues `count` tasks behind a holder, cancels every other one, and lets the rest through.
pub async fn queue(locks: LockManager, count: u32) -> Result<Duration> {
    const KEY: &str = "lock:queue";
    let holder = locks.lock(KEY).acquire().await?;
    let arrived = Arc::new(Semaphore::new(0));
    let began = Instant::now();

    let wait = |_| {
        let (locks, arrived) = (locks.clone(), arrived.clone());
        tokio::spawn(async move {
            // Both run in the first poll, and the call comes first.
            let call = with_attribute(&locks, KEY, async {});
            tokio::join!(biased; call, async { arrived.add_permits(1) }).0
        })
    };
    let tasks: Vec<_> = (0..count).map(wait).collect();
    drop(arrived.acquire_many(count).await?);

    let (cancelled, kept): (Vec<_>, Vec<_>) = (0..).zip(tasks).partition(|(n, _)| n % 2 == 0);
    cancelled.iter().for_each(|(_, task)| task.abort());
    for (_, task) in cancelled {
        ensure!(task.await.is_err(), "a waiter got past the holder");
    }
    holder.release().await?;
    for (_, task) in kept {
        task.await??;
    }
    Ok(began.elapsed())
}

/// Starts `count` tasks that each take one of as many free permits.
pub async fn take_permits(locks: &LockManager, key: &str, count: u32) -> Result<Vec<LockGuard>> {
    let take = |_| tokio::spawn(locks.lock(key).permits(count).wait_forever().acquire());
    let taken = try_join_all((0..count).map(take)).await?;
    Ok(taken.into_iter().collect::<Result<_, _>>()?)
}

/// Releases all the guards at once.
pub async fn free(guards: Vec<LockGuard>) -> Result<()> {
    let release = |guard: LockGuard| tokio::spawn(guard.release());
    let released = try_join_all(guards.into_iter().map(release)).await?;
    Ok(released.into_iter().collect::<Result<_, _>>()?)
}
