//! Many managers on few rows.

use std::sync::Mutex;

use futures_util::future::join_all;
use lock_testkit::{PgBouncer, eventually};

use super::*;
use crate::support::*;

/// Each manager's tasks work through the same keys, in different orders.
async fn fight_over_keys(url: &str) {
    const KEYS: usize = 6;
    let managers = join_all((0..3).map(|_| patient(url))).await;
    let keys: [(Occupancy, Mutex<u64>); KEYS] = Default::default();
    let task = async |(locks, start): (&LockManager, usize)| {
        for number in (start..start + 12).map(|step| step % KEYS) {
            let (occupancy, last_token) = &keys[number];
            let lock = locks.lock(format!("k{number}")).wait(LONG);
            let body = async |held: lock_runtime::Held| {
                let token = held.fencing_token();
                assert!(std::mem::replace(&mut *last_token.lock().unwrap(), token) < token);
                occupancy.during(tokio::time::sleep(ms(1))).await;
            };
            lock.run(body).await.unwrap();
        }
    };
    let tasks = (managers.iter()).flat_map(|locks| (0..KEYS).map(move |start| (locks, start)));
    join_all(tasks.map(task)).await;
    assert!(keys.iter().all(|(occupancy, _)| occupancy.most() == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn exclusion_and_tokens_hold_under_every_default_isolation_level() {
    let postgres = Postgres::start();
    for level in ["serializable", "repeatable read", "read committed"] {
        reconfigure(&postgres, "default_transaction_isolation", level);
        let pooler = PgBouncer::before(&postgres);
        fight_over_keys(&postgres.url()).await;
        fight_over_keys(&pooler.url()).await;
        let is_empty = async || count(&postgres, "lock_records") == 0;
        eventually("no row is left", is_empty).await;
    }
    assert!(!postgres.log().contains("deadlock"), "{}", postgres.log());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_wakes_its_waiter_by_notify_and_a_pooler_gets_no_listen() {
    let postgres = Postgres::start_with(&["log_statement = all"]);
    let pooler = PgBouncer::before(&postgres);
    let pooled = patient(&pooler.url()).await;
    let guard = hold(&pooled, "a key").await;
    assert!(!postgres.log().contains("LISTEN"));

    let direct = patient(&postgres.url()).await;
    let waiter = spawn_waiter(direct.lock("a key"));
    in_line(&pooled, "a key", 1).await;
    let log = postgres.log();
    let listen = log.split("statement: ").find(|s| s.starts_with("LISTEN"));
    let eavesdropper = postgres.session();
    let listen = listen.unwrap().lines().next().unwrap();
    eavesdropper.send_line(&format!("{listen}; SELECT 'listening';"));
    eavesdropper.expect_line("listening");

    guard.release().await.unwrap();
    let _next = waiter.await.unwrap();
    eavesdropper.send_line("SELECT;");
    let notice = eavesdropper.expect_line("Asynchronous notification");
    assert!(notice.contains("=a%20key admitted"), "{notice}");
}
