//! What `Held::fence` gives, and when it refuses.

use lock_runtime::testing::TestLocks;
use lock_runtime::{Held, LockManager, LossReason, Mode, Sql};
use lock_testkit::Redis;

use crate::support::*;

/// From `printf %s app:a | sha256sum`, and the same for `app:b` and `app:券`.
const HASH_OF_A: &str = "2beee2b3597b33005d855edc4447d9bb703bfa117ad3699130e32911dfcbfec6";
const HASH_OF_B: &str = "6fa9c482588e9393acf8e6e7f5c169d99bf72fa809f695ad1f06d6bb9c45a99e";
const HASH_OF_COUPON: &str = "1a766a721319c5b63ed6a3f967e615051f91338a0cc07a93b3105d000cf6fdd8";

/// Processes of different releases share the table, so its rows and their order may never change.
#[tokio::test]
async fn the_stored_format_is_pinned() {
    let redis = Redis::start();
    let locks = LockManager::builder(redis.url()).prefix("app:");
    let locks = locks.connect().await.unwrap();
    let held = locks.lock_all(["a", "b", "券"]).acquire().await.unwrap();
    let [a, b, coupon] = ["a", "b", "券"].map(|key| held.fencing_token_for(key).unwrap());
    let rows =
        format!("('{HASH_OF_COUPON}', {coupon}), ('{HASH_OF_A}', {a}), ('{HASH_OF_B}', {b})");
    let insert = format!("INSERT INTO lock_fences (key_hash, token) VALUES {rows}");
    for (sql, upsert) in [
        (Sql::Postgres, format!("{insert} ON CONFLICT (key_hash) ")),
        (
            Sql::Sqlite,
            format!("{insert}, {rows} ON CONFLICT (key_hash) "),
        ),
        (Sql::MySql, format!("{insert} ON DUPLICATE KEY ")),
    ] {
        let fence = held.fence(sql).unwrap();
        assert!(fence.contains(&upsert), "{fence}");
    }

    for sql in [Sql::Postgres, Sql::Sqlite] {
        assert_eq!(
            sql.fence_table(),
            "CREATE TABLE IF NOT EXISTS lock_fences (key_hash text NOT NULL PRIMARY KEY, \
             token bigint NOT NULL, CONSTRAINT lock_token_is_stale CHECK (token > 0))"
        );
    }
    assert_eq!(
        Sql::MySql.fence_table(),
        "CREATE TABLE IF NOT EXISTS lock_fences (key_hash char(64) CHARACTER SET ascii \
         NOT NULL PRIMARY KEY, token bigint NOT NULL) ENGINE = InnoDB"
    );
}

#[tokio::test]
async fn a_hold_that_has_ended_gives_no_fence() {
    let store = TestLocks::new();
    let locks = store.manager();
    let released = locks.lock("k").run(async |held| held).await.unwrap();
    assert_lost(released.fence(Sql::Postgres), LossReason::Released);

    let guard = locks.lock_all(["x", "y"]).acquire().await.unwrap();
    store.lose("y");
    guard.lost().await;
    let outcome = guard.fence(Sql::Postgres);
    assert_eq!(outcome.as_ref().unwrap_err().key(), Some("y"));
    assert_lost(outcome, LossReason::Removed);
}

#[tokio::test]
async fn tokens_with_no_order_give_no_fence() {
    let locks = LockManager::in_memory();
    let fence = async |held: Held| held.fence(Sql::Sqlite);
    let read = || locks.lock("k").mode(Mode::Read);
    assert_refused(read().try_run(fence).await, "only a writer");
    assert_refused(
        locks.lock("k").permits(1).try_run(fence).await,
        "only a writer",
    );
    assert_refused(
        locks.lock("k").when(false).try_run(fence).await,
        "when(false)",
    );
}

#[tokio::test]
async fn a_nested_call_fences_with_the_outer_token() {
    let locks = LockManager::in_memory();
    let outer = locks.lock("k").run(async |outer| {
        let inner = locks.lock("k").try_run(async |held| held.fence(Sql::MySql));
        assert_eq!(inner.await.unwrap(), outer.fence(Sql::MySql).unwrap());
    });
    outer.await.unwrap();
}
