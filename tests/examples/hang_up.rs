//! The client of an axum handler hangs up during a slow commit, and a second request follows.
//!
//! Two debits of 10 from 100 must leave 80.
#![cfg(feature = "service")]

use std::net::SocketAddr;

use anyhow::Result;
use axum::Router;
use axum::routing::post;
use lock_runtime::{LockManager, Sql, distributed_lock};
use lock_testkit::{Postgres, Redis, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::{Client, NoTls};

/// Each commit waits for advisory lock 1, which the test holds.
const SCHEMA: &str = "
    CREATE TABLE account AS SELECT 100 AS balance;
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER slow_commit AFTER UPDATE ON account
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate();
    SELECT pg_advisory_lock(1)";

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn debit(url: &str, fence: &str) -> Result<()> {
    let mut client = connect(url).await;
    let tx = client.transaction().await?;
    tx.batch_execute(fence).await?;
    let balance: i32 = tx
        .query_one("SELECT balance FROM account", &[])
        .await?
        .get(0);
    tx.execute("UPDATE account SET balance = $1", &[&(balance - 10)])
        .await?;
    Ok(tx.commit().await?)
}

#[distributed_lock(key = "account", wait = "60s")]
async fn with_the_plain_attribute(url: String) -> Result<()> {
    debit(&url, "").await
}

#[distributed_lock(key = "account", wait = "60s", on_cancel = "release")]
async fn with_release(url: String) -> Result<()> {
    debit(&url, "").await
}

/// It releases at once, so that the fence is all that protects it.
#[distributed_lock(key = "account", wait = "60s", on_cancel = "release", guard = held)]
async fn with_the_fence(url: String) -> Result<()> {
    debit(&url, &held.fence(Sql::Postgres)?).await
}

#[distributed_lock(key = "account", wait = "60s", on_cancel = "finish")]
async fn with_finish(url: String) -> Result<()> {
    debit(&url, "").await
}

#[distributed_lock(key = "account", wait = "60s", lease = "6s", on_cancel = "expire")]
async fn with_expire(url: String) -> Result<()> {
    debit(&url, "").await
}

async fn serve<F>(redis: &Redis, url: String, handler: fn(String) -> F) -> SocketAddr
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let locks = LockManager::connect(redis.url()).await.unwrap();
    let respond = async move || format!("{:?}", locks.scope(handler(url)).await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(respond))).into_future());
    address
}

async fn request(address: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(b"POST / HTTP/1.0\r\n\r\n").await.unwrap();
    stream
}

async fn reply(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

async fn balance_after_two_debits<F>(handler: fn(String) -> F) -> String
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let gate = connect(&postgres.url()).await;
    gate.batch_execute(SCHEMA).await.unwrap();
    gate.batch_execute(Sql::Postgres.fence_table())
        .await
        .unwrap();
    let waiting_in_the_database = async || -> i64 {
        let count = gate.query_one("SELECT count(*) FROM pg_locks WHERE NOT granted", &[]);
        count.await.unwrap().get(0)
    };
    let observer = LockManager::connect(redis.url()).await.unwrap();
    let one = serve(&redis, postgres.url(), handler).await;
    let other = serve(&redis, postgres.url(), handler).await;

    let mut first = request(one).await;
    eventually("it commits", async || waiting_in_the_database().await == 1).await;
    first.shutdown().await.unwrap();
    assert_eq!(reply(first).await, "", "axum has dropped the handler");

    let second = request(other).await;
    // A waiter may stand in line for a moment behind a release that is on its way.
    let mut times_in_line = 0;
    eventually("the second debit can get no further", async || {
        let lock = observer.inspect("account").await.unwrap();
        times_in_line += u32::from(lock.is_some_and(|lock| lock.waiters.len() == 1));
        times_in_line == 20 || waiting_in_the_database().await == 2
    })
    .await;
    gate.batch_execute("SELECT pg_advisory_unlock(1)")
        .await
        .unwrap();
    let reply = reply(second).await;
    assert!(reply.ends_with("Ok(())"), "{reply}");
    postgres.query("SELECT balance FROM account")
}

#[tokio::test]
async fn the_plain_attribute_keeps_both() {
    assert_eq!(
        balance_after_two_debits(with_the_plain_attribute).await,
        "80"
    );
}

#[tokio::test]
async fn releasing_at_once_loses_a_debit() {
    assert_eq!(balance_after_two_debits(with_release).await, "90");
}

#[tokio::test]
async fn the_fence_alone_keeps_both() {
    assert_eq!(balance_after_two_debits(with_the_fence).await, "80");
}

#[tokio::test]
async fn finish_alone_keeps_both() {
    assert_eq!(balance_after_two_debits(with_finish).await, "80");
}

#[tokio::test]
async fn expire_alone_keeps_both() {
    assert_eq!(balance_after_two_debits(with_expire).await, "80");
}
