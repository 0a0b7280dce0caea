//! The table, its grants, and servers that can't keep locks.

use futures_util::future::join_all;
use lock_testkit::Flavour;

use super::*;

#[tokio::test]
async fn the_error_for_a_missing_table_or_grant_has_the_statements_that_mend_it() {
    let server = MySql::start();
    server.query("CREATE USER app; CREATE TABLE other (id int); GRANT SELECT ON other TO app");
    let url = server.url().replace("root@", "app@");
    for revoked in ["", "SELECT", "INSERT", "UPDATE", "DELETE"] {
        if !revoked.is_empty() {
            server.query(&format!("REVOKE {revoked} ON lock_records FROM app"));
        }
        let error = try_connect(&url).await.unwrap_err().to_string();
        assert!(error.starts_with("MySQL is unavailable"), "{error}");
        server.query(error.split_once("Run: ").expect(&error).1);
        let locks = patient(&url).await;
        locks.lock("k").permits(2).run(async |_| ()).await.unwrap();
        assert_eq!(locks.list("").await.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn the_manuals_statements_are_enough() {
    let server = MySql::start();
    let manual = include_str!("../../../docs/mysql.md");
    let statements = manual.split("```sql").nth(1).unwrap().split("```").next();
    server.query("CREATE DATABASE shop; CREATE USER app");
    server.query(statements.unwrap().trim());
    let url = format!("mysql://app@127.0.0.1:{}/shop", server.port());
    take_and_free(&patient(&url).await, "k").await;
}

#[tokio::test]
async fn a_table_that_would_lose_locks_is_refused() {
    let server = MySql::start();
    for (change, flaw) in [
        ("ENGINE = MyISAM", "lacks ENGINE InnoDB"),
        (
            "DROP PRIMARY KEY, ADD UNIQUE (key_hash)",
            "lacks PRIMARY KEY key_hash",
        ),
        (
            "DROP PRIMARY KEY, ADD PRIMARY KEY (key_hash, version)",
            "has PRIMARY KEY version",
        ),
        ("MODIFY key_hash char(32)", "lacks key_hash binary(32)"),
        ("MODIFY entries text", "lacks entries longblob"),
        ("MODIFY last_token int", "lacks last_token bigint"),
        ("ADD UNIQUE (expires_at)", "has UNIQUE expires_at"),
        ("DROP expires_at", "lacks expires_at"),
        ("ADD tenant int NOT NULL", "has tenant int"),
    ] {
        patient(&server.url()).await.shutdown(LONG).await;
        server.query(&format!("ALTER TABLE lock_records {change}"));
        assert_unavailable(try_connect(&server.url()).await, flaw);
        server.query("DROP TABLE lock_records");
    }
    drop(patient(&server.url()).await);
    server.query("ALTER TABLE lock_records ADD note text, ADD tenant int NOT NULL DEFAULT 1");
    take_and_free(&patient(&server.url()).await, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn managers_that_start_at_once_share_one_table_and_make_it_again_if_it_is_dropped() {
    let server = MySql::start();
    server.query("CREATE DATABASE `my locks`");
    let builder = LockManager::builder(server.url()).request_timeout(LONG);
    let managers = join_all([(); 12].map(|()| builder.clone().schema("my locks").connect())).await;
    let managers = Vec::from_iter(managers.into_iter().map(Result::unwrap));
    let _guard = hold(&managers[0], "k").await;
    assert_busy(managers[1].lock("k")).await;
    assert_eq!(server.query("SHOW TABLES"), "");

    server.query("DROP TABLE `my locks`.lock_records");
    take_and_free(&managers[1], "other").await;
}

#[tokio::test]
async fn the_servers_defaults_for_sessions_have_no_effect() {
    let server = MySql::start_with(&[
        "--autocommit=0",
        "--completion-type=CHAIN",
        "--default-time-zone=+09:00",
        "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES",
        "--sysdate-is-now",
        "--transaction-isolation=SERIALIZABLE",
    ]);
    let (locks, rival) = (patient(&server.url()).await, patient(&server.url()).await);
    let guard = hold(&locks, "k").await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now.abs_diff(guard.fencing_token() / 1_000_000) < 60);
    let waiter = spawn_waiter(rival.lock("k"));
    in_line(&locks, "k", 1).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
    assert!(is_free(&locks, "k").await);
}

#[tokio::test]
async fn several_primaries_and_a_log_of_statements_are_refused() {
    let group = [
        "--plugin-load=group_replication.so",
        "--group-replication-single-primary-mode=OFF",
        "--group-replication-start-on-boot=OFF",
    ];
    let statements = ["--log-bin=log", "--binlog-format=STATEMENT"];
    for (flavour, settings, why) in [
        (Flavour::MariaDb, &["--wsrep-on=ON"][..], "Galera"),
        (Flavour::MySql, &group, "several writable primaries"),
        (Flavour::chosen(), &statements, "binlog_format"),
    ] {
        let server = MySql::start_as(flavour, settings);
        assert_unavailable(try_connect(&server.url()).await, why);
        assert_eq!(server.query("SHOW TABLES"), "");
    }
}
