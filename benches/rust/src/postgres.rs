//! The peers on PostgreSQL, with prepared statements on connections that stay open.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, ensure};
use tokio_postgres::{Client, NoTls, Statement};

use crate::pool::{Locking, Pool};

/// A connection, with its statements that take and free a lock.
struct Connection {
    client: Client,
    lock: Statement,
    unlock: Statement,
}

impl Connection {
    async fn open(url: &str, set_up: &str, lock: &str, unlock: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(set_up).await?;
        Ok(Self {
            lock: client.prepare(lock).await?,
            unlock: client.prepare(unlock).await?,
            client,
        })
    }
}

pub struct Advisory(Connection);

pub async fn advisory_locks(url: &str, size: usize) -> Result<Pool<Advisory>> {
    const LOCK: &str = "SELECT pg_advisory_lock($1)";
    const UNLOCK: &str = "SELECT pg_advisory_unlock($1)";
    let open = || async { Connection::open(url, "", LOCK, UNLOCK).await.map(Advisory) };
    Pool::fill(size, open).await
}

impl Advisory {
    async fn call(&self, statement: &Statement, key: &str) -> Result<()> {
        // Unlike `RandomState`, this gives the same number in every process.
        let number = BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as i64;
        self.0.client.execute(statement, &[&number]).await?;
        Ok(())
    }
}

impl Locking for Advisory {
    async fn lock(&mut self, key: &str) -> Result<()> {
        self.call(&self.0.lock, key).await
    }

    async fn unlock(&mut self, key: &str) -> Result<()> {
        self.call(&self.0.unlock, key).await
    }
}

/// The floor: a durable `INSERT` and `DELETE`, with no owner, lease or token.
pub struct BareTable(Connection);

impl BareTable {
    pub async fn connect(url: &str) -> Result<Self> {
        const TABLE: &str = r#"CREATE TABLE IF NOT EXISTS bare (key text COLLATE "C" PRIMARY KEY)"#;
        const LOCK: &str = "INSERT INTO bare VALUES ($1)";
        const UNLOCK: &str = "DELETE FROM bare WHERE key = $1";
        Ok(Self(Connection::open(url, TABLE, LOCK, UNLOCK).await?))
    }

    pub async fn locked<T>(&self, key: &str, body: impl Future<Output = T>) -> Result<T> {
        let Self(connection) = self;
        connection.client.execute(&connection.lock, &[&key]).await?;
        let output = body.await;
        let deleted = connection
            .client
            .execute(&connection.unlock, &[&key])
            .await?;
        ensure!(deleted == 1, "{key} was not in the table");
        Ok(output)
    }
}
