//! The peers on MySQL, with prepared statements on connections that stay open.

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Statement};

use crate::pool::{Locking, Pool};

/// A connection, with its statements that take and free a lock.
pub struct Connection {
    conn: Conn,
    lock: Statement,
    unlock: Statement,
}

/// `GET_LOCK`, which waits as long as lock-runtime does.
pub async fn named_locks(url: &str, size: usize) -> Result<Pool<Connection>> {
    const LOCK: &str = "SELECT GET_LOCK(?, 60)";
    const UNLOCK: &str = "SELECT RELEASE_LOCK(?)";
    Pool::fill(size, || Connection::open(url, LOCK, UNLOCK)).await
}

/// The floor: a durable `INSERT` and `DELETE`, with no owner, lease or token.
pub async fn bare_table(url: &str) -> Result<Pool<Connection>> {
    const TABLE: &str = "CREATE TABLE IF NOT EXISTS bare (name VARBINARY(255) PRIMARY KEY)";
    const LOCK: &str = "INSERT INTO bare VALUES (?)";
    const UNLOCK: &str = "DELETE FROM bare WHERE name = ?";
    let mut conn = connect(url).await?;
    conn.query_drop(TABLE).await?;
    conn.disconnect().await?;
    Pool::fill(1, || Connection::open(url, LOCK, UNLOCK)).await
}

/// Plain TCP, which lock-runtime is given too.
async fn connect(url: &str) -> Result<Conn> {
    // The URL's options are lock-runtime's, and mysql_async refuses those that it doesn't know.
    let address = url.split_once('?').map_or(url, |(address, _)| address);
    let options = OptsBuilder::from_opts(Opts::from_url(address)?);
    Ok(Conn::new(options.prefer_socket(false)).await?)
}

impl Connection {
    async fn open(url: &str, lock: &str, unlock: &str) -> Result<Self> {
        let mut conn = connect(url).await?;
        Ok(Self {
            lock: conn.prep(lock).await?,
            unlock: conn.prep(unlock).await?,
            conn,
        })
    }
}

/// Whether the statement answered 1 or, if it gives no rows, changed one.
async fn succeeds(conn: &mut Conn, statement: &Statement, key: &str) -> Result<bool> {
    let answer: Option<Option<u64>> = conn.exec_first(statement, (key,)).await?;
    Ok(answer.unwrap_or(Some(conn.affected_rows())) == Some(1))
}

impl Locking for Connection {
    async fn lock(&mut self, key: &str) -> Result<()> {
        let taken = succeeds(&mut self.conn, &self.lock, key).await?;
        ensure!(taken, "{key} was not taken");
        Ok(())
    }

    async fn unlock(&mut self, key: &str) -> Result<()> {
        let freed = succeeds(&mut self.conn, &self.unlock, key).await?;
        ensure!(freed, "{key} was not held");
        Ok(())
    }
}
