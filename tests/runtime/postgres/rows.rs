//! What is in the table.

use std::ops::Range;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lock_runtime::LossReason;
use lock_testkit::eventually;

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn any_text_is_a_key_whatever_the_databases_encoding() {
    let postgres = Postgres::start();
    postgres.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    let url = postgres.url() + "?dbname=latin";
    let (locks, rival) = (patient(&url).await, patient(&url).await);
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..8192).map(|_| random.alphanumeric()).collect();
    for key in [
        "a\0b",
        "'); DROP TABLE lock_records; --\"\\",
        "열쇠%_",
        &long,
    ] {
        let guard = locks.lock(key).acquire().await.unwrap();
        let waiter = spawn_waiter(rival.lock(key).lease(LONG * 10));
        in_line(&locks, key, 1).await;
        let listed = rival.list(key).await.unwrap();
        assert_eq!(listed[0].key, key);
        assert!(rival.list("%").await.unwrap().is_empty());

        guard.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
        // Its first renewal is far off, so only a notice can tell this holder.
        let guard = rival.lock(key).lease(LONG * 10).acquire().await.unwrap();
        assert!(locks.force_release(key).await.unwrap());
        within(LONG, "the notice comes", guard.lost()).await;
        assert_lost(guard.release().await, LossReason::Removed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_rows_are_swept_and_live_or_unknown_ones_are_left_alone() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let _live = hold(&locks, "live").await;
    // More than one statement sweeps, and more than one lists.
    let keys = (0..1500).map(|number| locks.lock(format!("many:{number}")).lease(LONG * 10));
    let guards = join_all(keys.map(|lock| lock.wait(LONG).acquire())).await;
    assert_eq!(locks.list("many:").await.unwrap().len(), guards.len());
    postgres.query(
        "UPDATE lock_records SET expires_at = 'epoch' WHERE key <> 'live'; \
         INSERT INTO lock_records VALUES (sha256('newer'), 'newer', 2, 1, NULL, 0, 'epoch', '{?}')",
    );

    let newcomer = patient(&postgres.url()).await;
    let left = "SELECT convert_from(key, 'UTF8') FROM lock_records ORDER BY key";
    eventually("the dead are gone", async || {
        postgres.query(left) == "live\nnewer"
    })
    .await;
    assert_unavailable(newcomer.lock("newer").acquire().await, "format 2");
    assert_unavailable(newcomer.force_release("newer").await, "format 2");
    assert_eq!(postgres.query(left), "live\nnewer");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sweep_reads_few_rows_of_a_table_in_which_few_have_expired() {
    let postgres = Postgres::start();
    drop(patient(&postgres.url()).await);
    postgres.query(
        "INSERT INTO lock_records SELECT int4send(n * 40000), n::text::bytea, 1, 1, NULL, 0, \
           CASE WHEN n % 25 = 0 THEN 'epoch' ELSE now() + '1 day' END, '{}' \
         FROM generate_series(1, 50000) AS n",
    );
    let _sweeper = patient(&postgres.url()).await;
    let expired = "SELECT count(*) FROM lock_records WHERE expires_at < now()";
    eventually("it has swept", async || postgres.query(expired) != "2000").await;
    assert!(postgres.query(expired).parse::<u32>().unwrap() > 1800);
}

/// Two copies of one VM snapshot would repeat whatever a manager derives from its own memory.
#[tokio::test(flavor = "multi_thread")]
async fn a_version_does_not_follow_from_the_one_before() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let mut versions = Vec::<i64>::new();
    let mut guards = Vec::new();
    // The first permit inserts the row, and the others update it.
    for _ in 0..3 {
        guards.push(locks.lock("k").permits(3).acquire().await.unwrap());
        let version = postgres.query("SELECT version FROM lock_records");
        versions.push(version.parse().unwrap());
    }
    let are_far_apart = |pair: &[i64]| pair[0].abs_diff(pair[1]) > 1 << 24;
    assert!(versions.windows(2).all(are_far_apart), "{versions:?}");
}

async fn use_distinct_keys(locks: &LockManager, numbers: Range<u32>) {
    let one = async |number| take_and_free(locks, &format!("key:{number}")).await;
    stream::iter(numbers).for_each_concurrent(256, one).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_keys_share_commits_and_a_busy_manager_vacuums() {
    const KEYS: u32 = 26_000;
    let postgres = Postgres::start_with(&["autovacuum = off"]);
    let locks = patient(&postgres.url()).await;
    let commits = || -> u32 { postgres.query("SELECT txid_current()").parse().unwrap() };
    let before = commits();
    use_distinct_keys(&locks, 0..KEYS).await;
    let commits = commits() - before;
    assert!(commits < KEYS / 4, "{commits} commits");

    let vacuumed = "pg_stat_user_tables WHERE vacuum_count > 0";
    eventually("the table is empty and vacuumed", async || {
        count(&postgres, "lock_records") == 0 && count(&postgres, vacuumed) == 1
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes minutes without --release"]
async fn after_a_million_keys_the_table_is_empty_and_has_stopped_growing() {
    let postgres = Postgres::start_durable();
    let locks = patient(&postgres.url()).await;
    let mut sizes = Vec::new();
    for tenth in 0..10 {
        use_distinct_keys(&locks, tenth * 100_000..(tenth + 1) * 100_000).await;
        let size = postgres.query("SELECT pg_total_relation_size('lock_records') / 1024");
        sizes.push(size.parse::<u64>().unwrap());
    }
    println!("KiB on disk after each 100,000 keys: {sizes:?}");
    let is_empty = async || count(&postgres, "lock_records") == 0;
    eventually("the table is empty", is_empty).await;
    assert!(sizes[9] * 2 < sizes[4] * 3, "{sizes:?}");
}
