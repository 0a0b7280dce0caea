//! What is particular to PostgreSQL. The conformance suite covers the rest.

mod connections;
mod contention;
mod crowds;
mod durability;
mod failover;
mod format;
mod guest;
mod hosts;
mod poolers;
mod races;
mod row_lock;
mod rows;
mod setup;
mod sharing;
mod table;
mod tap;
#[cfg(feature = "tls")]
mod tls;

use std::time::Duration;

use lock_runtime::{LockError, LockManager};
use lock_testkit::Postgres;

use crate::support::LONG;

/// A manager whose requests don't time out on a busy machine.
async fn patient(url: &str) -> LockManager {
    try_connect(url).await.unwrap()
}

async fn try_connect(url: &str) -> Result<LockManager, LockError> {
    let builder = LockManager::builder(url).request_timeout(LONG);
    builder.connect().await
}

/// The statements that a failed `connect` asks for.
async fn remedy(url: &str) -> String {
    let error = try_connect(url).await.unwrap_err().to_string();
    assert!(error.starts_with("PostgreSQL is unavailable"), "{error}");
    error.split_once("Run: ").expect(&error).1.to_owned()
}

fn count(postgres: &Postgres, rows: &str) -> u64 {
    let count = postgres.query(&format!("SELECT count(*) FROM {rows}"));
    count.parse().unwrap()
}

/// How many connections of the library the server has.
fn backends(postgres: &Postgres) -> u64 {
    let ours = "pg_stat_activity WHERE application_name = 'lock-runtime'";
    count(postgres, ours)
}

fn url_as(postgres: &Postgres, login: &str) -> String {
    postgres.url().replace("postgres@", &format!("{login}@"))
}

fn reconfigure(postgres: &Postgres, setting: &str, value: &str) {
    postgres.query(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
    postgres.query("SELECT pg_reload_conf()");
    let is_in_force = || postgres.query(&format!("SHOW {setting}")) == value;
    lock_testkit::until("the setting is in force", is_in_force);
}

async fn take_and_free(locks: &LockManager, key: &str) {
    locks.lock(key).wait(LONG).run(async |_| ()).await.unwrap();
}

async fn write_is_held_up(postgres: &Postgres) {
    let is_held_up = async || count(postgres, "pg_locks WHERE NOT granted") > 0;
    lock_testkit::eventually("a write waits", is_held_up).await;
}

/// The server's time in microseconds.
fn micros(postgres: &Postgres) -> u64 {
    let now = postgres.query("SELECT (extract(epoch FROM now()) * 1e6)::bigint");
    now.parse().unwrap()
}

/// An SQL literal for a holder's entry in format 1, from a manager that no test has.
fn foreign_holder(owner: u64, access: &str, written: u64, life: Duration) -> String {
    format!(
        r#"'{written} {} {{"client":"{:032x}","owner":{owner},"role":{{"holder":0}},"access":{access},"since":0,"pid":7,"host":"elsewhere","function":"f"}}'"#,
        life.as_micros(),
        0xab,
    )
}

/// Adds a row in format 1 that no sweep removes.
fn insert_row(postgres: &Postgres, key: &str, last_token: u64, entries: &str) {
    postgres.query(&format!(
        "INSERT INTO lock_records VALUES \
           (sha256('{key}'), '{key}', 1, 1, NULL, {last_token}, 'infinity', ARRAY[{entries}])"
    ));
}
