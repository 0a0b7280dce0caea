//! Claiming a coupon. It reads and then writes on purpose, so that only the lock protects it.

use std::time::Duration;

use lock_runtime::{LockError, Sql, distributed_lock};
use rusqlite::{OptionalExtension, Transaction};

use crate::common::Database;

const SCHEMA: &str = "
    PRAGMA journal_mode = wal;
    CREATE TABLE coupons (
        id INTEGER PRIMARY KEY,
        stock INTEGER NOT NULL,
        per_user INTEGER NOT NULL,
        opens_at INTEGER NOT NULL,
        closes_at INTEGER NOT NULL
    );
    CREATE TABLE claims (
        id INTEGER PRIMARY KEY,
        coupon_id INTEGER NOT NULL,
        user_id INTEGER NOT NULL
    );
    CREATE INDEX claims_by_user ON claims (coupon_id, user_id);";

/// One coupon in this many meets a slow commit, in a shop that has them.
const SLOW_COMMIT_EVERY: u32 = 50;

pub struct Shop {
    pub database: Database,
    /// How long a slow commit takes. As on a database server, it goes on if its caller leaves.
    pub slow_commit: Duration,
}

pub struct User {
    pub id: u64,
}

#[derive(Debug)]
pub struct Receipt;

/// The terms of a coupon. Its window is in seconds from now.
#[derive(Clone, Copy)]
pub struct Offer {
    pub stock: u32,
    pub per_user: u32,
    pub opens_in: i64,
    pub closes_in: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("there is no such coupon")]
    NoSuchCoupon,
    #[error("the coupon is not open")]
    NotOpen,
    #[error("the coupon is sold out")]
    SoldOut,
    #[error("the user has reached the limit")]
    LimitReached,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
}

/// What the database holds after a rush.
pub struct Audit {
    pub issued: u32,
    pub users_over_limit: u32,
    pub stock_left: u32,
}

struct Standing {
    is_open: bool,
    stock: u32,
    user_may_claim: bool,
}

impl Shop {
    pub fn new(database: Database) -> Self {
        let slow_commit = Duration::ZERO;
        Self {
            database,
            slow_commit,
        }
    }

    #[distributed_lock(key = "lock:coupon:<coupon_id>", lease = "30s", wait = "5s")]
    pub async fn claim(&self, coupon_id: u64, user: &User) -> Result<Receipt, ClaimError> {
        self.claim_unprotected(coupon_id, user).await
    }

    pub async fn claim_unprotected(
        &self,
        coupon_id: u64,
        user: &User,
    ) -> Result<Receipt, ClaimError> {
        let left = self.check(None, coupon_id, user).await?;
        self.issue(None, coupon_id, user, left).await
    }

    /// The stock that is left if the user gets a coupon.
    pub async fn check(
        &self,
        fence: Option<String>,
        coupon_id: u64,
        user: &User,
    ) -> Result<u32, ClaimError> {
        let standing = self.standing(fence, coupon_id, user.id).await?;
        let standing = standing.ok_or(ClaimError::NoSuchCoupon)?;
        if !standing.is_open {
            return Err(ClaimError::NotOpen);
        }
        if standing.stock == 0 {
            return Err(ClaimError::SoldOut);
        }
        if !standing.user_may_claim {
            return Err(ClaimError::LimitReached);
        }
        Ok(standing.stock - 1)
    }

    async fn standing(
        &self,
        fence: Option<String>,
        coupon_id: u64,
        user_id: u64,
    ) -> rusqlite::Result<Option<Standing>> {
        let sql = "
            SELECT unixepoch() >= opens_at AND unixepoch() < closes_at, stock,
                per_user > (SELECT count(*) FROM claims WHERE coupon_id = ?1 AND user_id = ?2)
            FROM coupons WHERE id = ?1";
        let read = self.transaction(fence, move |tx| {
            tx.query_row(sql, (coupon_id, user_id), |row| {
                Ok(Standing {
                    is_open: row.get(0)?,
                    stock: row.get(1)?,
                    user_may_claim: row.get(2)?,
                })
            })
        });
        read.await.optional()
    }

    pub async fn issue(
        &self,
        fence: Option<String>,
        coupon_id: u64,
        user: &User,
        left: u32,
    ) -> Result<Receipt, ClaimError> {
        let (user_id, slow_commit) = (user.id, self.slow_commit);
        let write = self.transaction(fence, move |tx| {
            let sql = "UPDATE coupons SET stock = ?2 WHERE id = ?1";
            tx.execute(sql, (coupon_id, left))?;
            let sql = "INSERT INTO claims (coupon_id, user_id) VALUES (?1, ?2)";
            tx.execute(sql, (coupon_id, user_id))?;
            if left.is_multiple_of(SLOW_COMMIT_EVERY) {
                std::thread::sleep(slow_commit);
            }
            Ok(())
        });
        write.await?;
        Ok(Receipt)
    }

    /// Runs `work` in a transaction that begins with the fence, if there is one.
    async fn transaction<T: Send + 'static>(
        &self,
        fence: Option<String>,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> rusqlite::Result<T> {
        let run = self.database.call(move |db| {
            // On an error the transaction is dropped, which rolls it back.
            let tx = db.transaction()?;
            if let Some(fence) = fence {
                tx.execute_batch(&fence)?;
            }
            let output = work(&tx)?;
            tx.commit()?;
            Ok(output)
        });
        run.await
    }

    pub async fn create_tables(&self) -> rusqlite::Result<()> {
        let create = self.database.call(|db| {
            db.execute_batch(SCHEMA)?;
            db.execute_batch(Sql::Sqlite.fence_table())
        });
        create.await
    }

    pub async fn add_coupon(&self, id: u64, offer: Offer) -> rusqlite::Result<()> {
        let sql = "INSERT INTO coupons VALUES (?1, ?2, ?3, unixepoch() + ?4, unixepoch() + ?5)";
        let row = (
            id,
            offer.stock,
            offer.per_user,
            offer.opens_in,
            offer.closes_in,
        );
        let write = self.database.call(move |db| db.execute(sql, row));
        write.await.map(drop)
    }

    pub async fn audit(&self, coupon_id: u64) -> rusqlite::Result<Audit> {
        let sql = "
            SELECT (SELECT count(*) FROM claims WHERE coupon_id = ?1),
                (SELECT count(*) FROM (SELECT 1 FROM claims WHERE coupon_id = ?1
                    GROUP BY user_id HAVING count(*) > per_user)),
                stock
            FROM coupons WHERE id = ?1";
        let read = self.database.call(move |db| {
            db.query_row(sql, [coupon_id], |row| {
                Ok(Audit {
                    issued: row.get(0)?,
                    users_over_limit: row.get(1)?,
                    stock_left: row.get(2)?,
                })
            })
        });
        read.await
    }
}
