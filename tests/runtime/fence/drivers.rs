//! Each driver runs the fence as the manual has it, and `is_stale_fence` reads that driver's errors.

use std::error::Error;
use std::fmt;

use lock_runtime::{LockManager, Sql, is_stale_fence};
use lock_testkit::{MySql, Postgres};
use mysql_async::prelude::Queryable;
use sqlx::{Connection, Executor, QueryBuilder};
use tokio_postgres::NoTls;

use super::holders::take_fences;

#[derive(Debug, thiserror::Error)]
enum Wrapped<E: Error + 'static> {
    #[error(transparent)]
    Transparent(E),
    #[error("the debit failed")]
    Source(#[source] E),
}

/// Asks about the errors that `fail` gives, bare and in each wrapper.
async fn assert_verdict<E>(is_stale: bool, mut fail: impl AsyncFnMut() -> E)
where
    E: Error + Send + Sync + 'static,
{
    let bare = fail().await;
    let nested = anyhow::Error::new(Wrapped::Source(fail().await)).context("the request failed");
    let verdicts = [
        is_stale_fence(&bare),
        is_stale_fence(&&bare),
        is_stale_fence(&bare as &dyn Error),
        is_stale_fence(&nested),
        is_stale_fence(&&nested),
        is_stale_fence(&*nested),
        is_stale_fence(&anyhow::Error::new(fail().await)),
        is_stale_fence(&Wrapped::Transparent(fail().await)),
        is_stale_fence(&Wrapped::Source(fail().await)),
        is_stale_fence(&Box::new(fail().await)),
        is_stale_fence(&Box::<dyn Error>::from(fail().await)),
        is_stale_fence(&(Box::new(fail().await) as Box<dyn Error + Send>)),
        is_stale_fence(&Box::<dyn Error + Send + Sync>::from(fail().await)),
        is_stale_fence(&std::io::Error::other(fail().await)),
    ];
    assert_eq!(verdicts, verdicts.map(|_| is_stale), "{bare:?}");
}

/// `run` runs one statement in a transaction of its own.
async fn check_driver<E>(sql: Sql, mut run: impl AsyncFnMut(&str) -> Result<(), E>)
where
    E: Error + Send + Sync + 'static,
{
    let [old, new] = take_fences(sql).await;
    // The table is missing.
    assert_verdict(false, async || run(&new).await.unwrap_err()).await;
    let quoting = anyhow::Error::new(run(&new).await.unwrap_err()).context(new.clone());
    assert!(!is_stale_fence(&quoting), "{quoting:#}");

    run(sql.fence_table()).await.unwrap();
    run(&old).await.unwrap();
    run(&new).await.unwrap();
    assert_verdict(true, async || run(&old).await.unwrap_err()).await;

    let names = "CREATE TABLE names (name varchar(30) PRIMARY KEY, CHECK (name <> ''))";
    let odd_name = "INSERT INTO names VALUES ('lock_token_is_stale')";
    run(names).await.unwrap();
    run(odd_name).await.unwrap();
    for other in [
        odd_name,
        "INSERT INTO names VALUES ('')",
        "INSERT INTO lock_fences VALUES ('k', NULL)",
        "SELECT abs(-9223372036854775807 - 1)",
    ] {
        assert_verdict(false, async || run(other).await.unwrap_err()).await;
    }
}

#[tokio::test]
async fn tokio_postgres() {
    let server = Postgres::start();
    let (mut client, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    let mut run = async |fence: &str| {
        let tx = client.transaction().await?;
        tx.batch_execute(fence).await?;
        tx.commit().await
    };
    check_driver(Sql::Postgres, &mut run).await;

    let [old, new] = take_fences(Sql::Postgres).await;
    let drop_the_check = "ALTER TABLE lock_fences DROP CONSTRAINT lock_token_is_stale";
    run(drop_the_check).await.unwrap();
    run(&new).await.unwrap();
    assert_verdict(true, async || run(&old).await.unwrap_err()).await;

    let second_table = "CREATE SCHEMA other; CREATE TABLE other.lock_fences ()";
    run(second_table).await.unwrap();
    let ambiguous = format!("SET search_path = public, other; {new}");
    assert_verdict(false, async || run(&ambiguous).await.unwrap_err()).await;
}

#[tokio::test]
async fn sqlx_on_postgres() {
    let server = Postgres::start();
    let mut database = sqlx::PgConnection::connect(&server.url()).await.unwrap();
    check_driver(Sql::Postgres, async |fence: &str| {
        let mut tx = database.begin().await?;
        let fence = QueryBuilder::<sqlx::Postgres>::new(fence);
        tx.execute(fence.sql()).await?;
        tx.commit().await
    })
    .await;
}

#[tokio::test]
async fn sqlx_on_sqlite() {
    let database = sqlx::SqliteConnection::connect("sqlite::memory:").await;
    let mut database = database.unwrap();
    check_driver(Sql::Sqlite, async |fence: &str| {
        let mut tx = database.begin().await?;
        let fence = QueryBuilder::<sqlx::Sqlite>::new(fence);
        tx.execute(fence.sql()).await?;
        tx.commit().await
    })
    .await;
}

#[tokio::test]
async fn mysql_async() {
    let server = MySql::start();
    let mut database = mysql_async::Conn::from_url(server.url()).await.unwrap();
    check_driver(Sql::MySql, async |fence: &str| {
        let mut tx = database.start_transaction(Default::default()).await?;
        tx.query_drop(fence).await?;
        tx.commit().await
    })
    .await;
}

#[tokio::test]
async fn rusqlite() {
    let mut database = rusqlite::Connection::open_in_memory().unwrap();
    check_driver(Sql::Sqlite, async |fence: &str| {
        let tx = database.transaction()?;
        tx.execute_batch(fence)?;
        tx.commit()
    })
    .await;
}

#[tokio::test]
async fn an_error_of_the_lock_is_no_refusal() {
    let locks = LockManager::in_memory();
    let ended = locks.lock("lock_token_is_stale").run(async |held| held);
    let ended = ended.await.unwrap();
    assert_verdict(false, async || ended.fence(Sql::Sqlite).unwrap_err()).await;
}

#[test]
fn an_error_that_cannot_print_and_is_its_own_source_is_no_refusal() {
    #[derive(Debug)]
    struct Endless;

    impl fmt::Display for Endless {
        fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
            Err(fmt::Error)
        }
    }

    impl Error for Endless {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(self)
        }
    }

    assert!(!is_stale_fence(&Endless));
}
