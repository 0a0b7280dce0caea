//! The recipe that spreads partitions over replicas, on real servers.

use std::future::ready;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lock_runtime::{LockError, LockManager, Mode};
use lock_testkit::{Proxy, Redis, eventually};

const PARTITIONS: usize = 6;
const LEASE: Duration = Duration::from_secs(3);

/// Runs until the manager shuts down. Each replica needs a name of its own.
async fn replica(locks: LockManager, name: &str) -> Result<(), LockError> {
    loop {
        let member = locks.lock("replicas").mode(Mode::Read).lease(LEASE);
        let tend_all = |_| try_join_all((0..PARTITIONS).map(|it| tend(&locks, name, it)));
        match member.note(name).wait_forever().run(tend_all).await {
            Err(LockError::Lost { .. }) => {} // join again
            ended => return ended?.map(drop),
        }
    }
}

/// Consumes the partition whenever it falls to this replica.
async fn tend(locks: &LockManager, name: &str, partition: usize) -> Result<(), LockError> {
    let mut is_mine = locks.watch("replicas").filter_map(|state| {
        // An error changes nothing, so a short outage moves no partition.
        let replicas = state.ok().flatten().map(|lock| lock.holders);
        ready(replicas.and_then(|all| {
            let owner = &all[partition.checked_rem(all.len())?];
            Some(owner.note() == Some(name))
        }))
    });
    while is_mine.by_ref().any(ready).await {
        let lock = locks.lock(format!("partition:{partition}")).lease(LEASE);
        tokio::select! {
            ended = lock.note(name).lead(|_| consume(partition)) => return ended,
            _ = is_mine.by_ref().all(ready) => {} // until it falls to another
        }
    }
    Ok(())
}

async fn consume(_partition: usize) {
    std::future::pending().await
}

#[test]
fn the_code_above_is_the_recipe() {
    let this_file = include_str!("partitions.rs");
    let [start, end] =
        ["const PARTITIONS", "async fn consume"].map(|it| this_file.find(it).unwrap());
    assert!(include_str!("../../docs/recipes.md").contains(&this_file[start..end]));
}

/// Each partition's owner by name, or `-` while it has none.
async fn owners(locks: &LockManager) -> String {
    let mut owners = String::new();
    for partition in 0..PARTITIONS {
        let lock = locks
            .inspect(format!("partition:{partition}"))
            .await
            .unwrap();
        let holder = lock.and_then(|lock| lock.holders.into_iter().find(|it| !it.has_ended()));
        owners += holder.as_ref().and_then(|it| it.note()).unwrap_or("-");
    }
    owners
}

async fn follow_the_live_replicas(url: &str, port: u16) {
    let observer = LockManager::connect(url).await.unwrap();
    // A stall of the machine may make a replica join again, so the order is not checked.
    let shares_become = async |expected: &str| {
        eventually(&format!("the shares are {expected}"), async || {
            let mut owners = owners(&observer).await.into_bytes();
            owners.sort_unstable();
            owners == expected.as_bytes()
        })
        .await;
    };
    let start = async |url: &str, name| {
        let locks = LockManager::connect(url).await.unwrap();
        tokio::spawn(replica(locks.clone(), name));
        locks
    };
    let proxy = Proxy::to(port);
    let proxied = url.replace(&format!(":{port}"), &format!(":{}", proxy.port()));
    start(&proxied, "a").await;
    shares_become("aaaaaa").await;
    let b = start(url, "b").await;
    start(url, "c").await;
    shares_become("aabbcc").await;

    // To the others, a replica that is cut off has died.
    proxy.cut();
    shares_become("bbbccc").await;
    proxy.heal();
    b.shutdown(Duration::from_secs(60)).await;
    shares_become("aaaccc").await;
}

#[tokio::test]
async fn partitions_follow_the_live_replicas_on_redis() {
    let redis = Redis::start();
    follow_the_live_replicas(&redis.url(), redis.port()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn partitions_follow_the_live_replicas_on_postgres() {
    let postgres = lock_testkit::Postgres::start();
    follow_the_live_replicas(&postgres.url(), postgres.port()).await;
}
