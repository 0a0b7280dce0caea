//! The one statement that MySQL and MariaDB share.

use lock_runtime::{LockManager, Sql, is_stale_fence};
use lock_testkit::{Flavour, MySql};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

/// The fences of one hold of the keys.
struct Hold {
    current: String,
    /// As the releases that use `VALUES()` write it.
    released: String,
}

async fn next_hold(locks: &LockManager, keys: &[&str]) -> Hold {
    let held = locks
        .lock_all(keys.iter().copied())
        .acquire()
        .await
        .unwrap();
    let row = |key: &&str| {
        let token = held.fencing_token_for(key).unwrap();
        format!("(SHA2('{key}', 256), {token})")
    };
    let rows = Vec::from_iter(keys.iter().map(row)).join(", ");
    let released = format!(
        "/*M!101108 SET STATEMENT innodb_snapshot_isolation = ON FOR */ \
         INSERT INTO lock_fences (key_hash, token) VALUES {rows} \
         ON DUPLICATE KEY UPDATE token = IF(token <= VALUES(token), VALUES(token), \
         ~0 + LENGTH(CONCAT('lock_token_is_stale', token)))"
    );
    let current = held.fence(Sql::MySql).unwrap();
    held.release().await.unwrap();
    Hold { current, released }
}

async fn assert_passes_with_no_warning(database: &mut Conn, statement: &str) {
    database.query_drop(statement).await.unwrap();
    let warnings: Vec<(String, u32, String)> = database.query("SHOW WARNINGS").await.unwrap();
    assert_eq!(warnings, []);
}

async fn assert_stale(database: &mut Conn, fence: &str) {
    let error = database.query_drop(fence).await.unwrap_err();
    assert!(is_stale_fence(&error), "{error}");
}

async fn it_gives_no_warning(database: &mut Conn, locks: &LockManager) {
    // The first inserts, the second inserts and updates, and each repeat changes nothing.
    for keys in [&["a"][..], &["a", "b", "c"]] {
        let fence = next_hold(locks, keys).await.current;
        assert_passes_with_no_warning(database, &fence).await;
        assert_passes_with_no_warning(database, &fence).await;
    }
}

async fn it_and_the_released_statement_fence_each_other(database: &mut Conn, locks: &LockManager) {
    let first = next_hold(locks, &["x", "y"]).await;
    let second = next_hold(locks, &["x", "y"]).await;
    let third = next_hold(locks, &["y"]).await;
    database.query_drop(&second.released).await.unwrap();
    assert_stale(database, &first.current).await;
    database.query_drop(&second.current).await.unwrap();
    database.query_drop(&third.current).await.unwrap();
    assert_stale(database, &second.released).await;
    assert_stale(database, &second.current).await;
    database.query_drop(&third.released).await.unwrap();
}

async fn each_key_keeps_its_own_token(database: &mut Conn, locks: &LockManager) {
    let keys = Vec::from_iter((0..1000).map(|number| number.to_string()));
    // The first hold inserts the rows, and the second updates them.
    for _ in 0..2 {
        let held = locks.lock_all(keys.clone()).acquire().await.unwrap();
        assert_passes_with_no_warning(database, &held.fence(Sql::MySql).unwrap()).await;
        for key in keys.iter().step_by(100) {
            let read = format!("SELECT token FROM lock_fences WHERE key_hash = SHA2('{key}', 256)");
            let stored = database.query_first(read).await.unwrap();
            assert_eq!(stored, held.fencing_token_for(key));
        }
        held.release().await.unwrap();
    }
}

async fn run_cases(flavour: Flavour) {
    let (server, locks) = (MySql::start_as(flavour, &[]), LockManager::in_memory());
    let mut database = Conn::from_url(server.url()).await.unwrap();
    assert_passes_with_no_warning(&mut database, Sql::MySql.fence_table()).await;
    it_gives_no_warning(&mut database, &locks).await;
    it_and_the_released_statement_fence_each_other(&mut database, &locks).await;
    each_key_keeps_its_own_token(&mut database, &locks).await;
}

#[tokio::test]
async fn on_mysql() {
    run_cases(Flavour::MySql).await;
}

#[tokio::test]
async fn on_mariadb() {
    run_cases(Flavour::MariaDb).await;
}
