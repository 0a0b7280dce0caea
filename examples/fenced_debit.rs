//! The fence with tokio-postgres. DATABASE_URL names the database, where it makes two tables.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lock_runtime::{Sql, distributed_lock, is_stale_fence};
use tokio_postgres::{Client, NoTls};

const OPEN_AN_ACCOUNT: &str = "
    CREATE TABLE IF NOT EXISTS demo_accounts (id bigint PRIMARY KEY, balance bigint NOT NULL);
    INSERT INTO demo_accounts VALUES (1, 100) ON CONFLICT DO NOTHING";

#[distributed_lock(key = "account:<id>", wait = "5s", guard = held)]
async fn debit(client: &mut Client, id: i64, amount: i64) -> Result<i64> {
    let tx = client.transaction().await?;
    tx.batch_execute(&held.fence(Sql::Postgres)?).await?;

    let read = "SELECT balance FROM demo_accounts WHERE id = $1";
    let left = tx.query_one(read, &[&id]).await?.get::<_, i64>(0) - amount;
    ensure!(left >= 0, "the balance is too low");
    let write = "UPDATE demo_accounts SET balance = $2 WHERE id = $1";
    tx.execute(write, &[&id, &left]).await?;
    tx.commit().await?;
    Ok(left)
}

/// Under a lock, because PostgreSQL fails one of two copies that create a table at once.
#[distributed_lock(key = "account-schema", wait = "30s")]
async fn create_tables(client: &Client) -> Result<()> {
    client.batch_execute(Sql::Postgres.fence_table()).await?;
    Ok(client.batch_execute(OPEN_AN_ACCOUNT).await?)
}

async fn run() -> Result<()> {
    let locks = common::set_up_locks().await?;
    let url = std::env::var("DATABASE_URL").context("set DATABASE_URL to postgres://...")?;
    let (mut client, connection) = tokio_postgres::connect(url.trim(), NoTls).await?;
    tokio::spawn(connection);
    create_tables(&client).await?;
    match debit(&mut client, 1, 10).await {
        Err(error) if is_stale_fence(&error) => bail!("a later holder came first; nothing debited"),
        left => println!("debited 10, leaving {}", left?),
    }
    locks.shutdown(Duration::ZERO).await;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit_code(run().await)
}
