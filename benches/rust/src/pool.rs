//! A pool for the locks that belong to a database connection.

use anyhow::{Context, Result};
use tokio::sync::{Mutex, Semaphore};

pub trait Locking {
    async fn lock(&mut self, key: &str) -> Result<()>;
    async fn unlock(&mut self, key: &str) -> Result<()>;
}

/// Each holder and each waiter occupies a connection.
pub struct Pool<C> {
    idle: Mutex<Vec<C>>,
    vacancies: Semaphore,
}

impl<C: Locking> Pool<C> {
    pub async fn fill<F>(size: usize, open: impl Fn() -> F) -> Result<Self>
    where
        F: Future<Output = Result<C>>,
    {
        let mut idle = Vec::new();
        for _ in 0..size {
            idle.push(open().await?);
        }
        Ok(Self {
            idle: Mutex::new(idle),
            vacancies: Semaphore::new(size),
        })
    }

    pub async fn locked<T>(&self, key: &str, body: impl Future<Output = T>) -> Result<T> {
        let _vacancy = self.vacancies.acquire().await?;
        let connection = self.idle.lock().await.pop();
        let mut connection = connection.context("a connection has failed")?;
        connection.lock(key).await?;
        let output = body.await;
        connection.unlock(key).await?;
        self.idle.lock().await.push(connection);
        Ok(output)
    }
}
