//! Crashes, and a primary that is demoted.

use lock_runtime::{LossReason, Mode};
use lock_testkit::Proxy;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_within_the_lease_loses_no_hold_and_no_result() {
    let mut server = MySql::start_durable();
    let (locks, rival) = (patient(&server.url()).await, patient(&server.url()).await);
    let calls = (0..60).map(|key| match key % 3 {
        0 => locks.lock(key.to_string()),
        1 => locks.lock(key.to_string()).mode(Mode::Read),
        _ => locks.lock(key.to_string()).permits(2),
    });
    let guards = futures_util::future::try_join_all(calls.map(|it| it.acquire())).await;
    once(locks.lock("done"), 7).await.unwrap();
    server.restart();

    // The wait outlasts the grace period.
    assert_eq!(once(rival.lock("done").wait(LONG), 0).await.unwrap(), 7);
    for (key, guard) in guards.unwrap().into_iter().enumerate() {
        assert_busy(rival.lock(key.to_string())).await;
        assert!(guard.is_held());
        guard.release().await.unwrap();
    }
    assert_eq!(server.keys(), ["done"]);
}

/// As root, whom `read_only` itself lets write.
#[tokio::test]
async fn a_server_that_turns_read_only_is_neither_written_nor_believed() {
    let server = MySql::start();
    let locks = connect(&server.url()).await;
    let guard = locks.lock("held").lease(ms(1500)).acquire().await.unwrap();
    server.query("SET GLOBAL read_only = ON");
    let row = server.query("SELECT version FROM lock_records");
    assert_unavailable(locks.lock("new").acquire().await, "read-only");
    assert_unavailable(locks.inspect("new").await, "read-only");
    assert_unavailable(try_connect(&server.url()).await, "read-only");
    guard.lost().await;
    assert_eq!(server.query("SELECT version FROM lock_records"), row);

    server.query("SET GLOBAL read_only = OFF");
    take_and_free(&locks, "new").await;
}

/// A proxy that keeps its client's connection shows the move only in who answers.
#[tokio::test]
async fn another_server_behind_an_open_connection_gets_a_grace_period() {
    let server = MySql::start();
    let proxy = Proxy::to(server.port());
    let locks = connect(&MySql::url_at(proxy.port())).await;
    let guard = hold(&locks, "held").await;
    server.query("SET GLOBAL server_id = 77; DELETE FROM lock_records");
    assert_unavailable(locks.lock("new").acquire().await, "grace period");
    within(ms(10_000), "the hold is checked", guard.lost()).await;
    assert_lost(guard.release().await, LossReason::Removed);
}
