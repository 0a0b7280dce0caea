//! The service: the lock keeps claims apart, and the fencing token stops one that outlived it.

use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::{LockError, LockManager, distributed_lock};
use serde::Serialize;
use sqlx::AnyPool;

const SCHEMA: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS coupons
        (id BIGINT PRIMARY KEY, stock BIGINT NOT NULL, fence BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS claims (coupon_id BIGINT NOT NULL, user_id BIGINT NOT NULL)",
];

#[derive(Debug, thiserror::Error)]
pub enum CouponError {
    #[error("there is no such coupon")]
    NotFound,
    #[error("the coupon exists already")]
    Exists,
    #[error("the coupon is sold out")]
    SoldOut,
    #[error("the user has this coupon already")]
    AlreadyClaimed,
    #[error("a later holder of the lock came first, and nothing was written")]
    Fenced,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[derive(Serialize)]
pub struct Stock {
    pub left: i64,
}

#[async_trait]
pub trait Coupons: Send + Sync {
    async fn create(&self, coupon_id: i64, stock: u32) -> Result<Stock, CouponError>;
    async fn stock(&self, coupon_id: i64) -> Result<Stock, CouponError>;
    async fn claim(&self, coupon_id: i64, user_id: i64) -> Result<Stock, CouponError>;
}

pub struct SqlCoupons {
    pub database: AnyPool,
    pub locks: LockManager,
    pub lease: Duration,
    pub wait: Duration,
}

impl SqlCoupons {
    /// Under a lock, because PostgreSQL fails one of two instances that create a table at once.
    /// With the claims' lease, so that one out of range stops the start and not every claim.
    #[distributed_lock(
        key = "lock:coupon-schema",
        manager = self.locks,
        lease = self.lease,
        wait = "30s",
    )]
    pub async fn create_tables(&self) -> Result<(), CouponError> {
        for table in SCHEMA {
            sqlx::query(table).execute(&self.database).await?;
        }
        Ok(())
    }

    /// Reads the stock and stamps the row. From here on no earlier holder can write to it, so what
    /// was read stays true. A stamp at the write alone would let one in between the two.
    async fn stamp(&self, coupon_id: i64, token: i64) -> Result<i64, CouponError> {
        let sql = "UPDATE coupons SET fence = $2 WHERE id = $1 AND fence <= $2 RETURNING stock";
        let stamp = sqlx::query_scalar(sql).bind(coupon_id).bind(token);
        // Not `fetch_optional`, which on SQLite returns before the statement has committed.
        match stamp.fetch_all(&self.database).await?.pop() {
            Some(stock) => Ok(stock),
            None => self.stock(coupon_id).await.and(Err(CouponError::Fenced)),
        }
    }

    async fn has_claimed(&self, coupon_id: i64, user_id: i64) -> sqlx::Result<bool> {
        let sql = "SELECT user_id FROM claims WHERE coupon_id = $1 AND user_id = $2";
        let claim = sqlx::query(sql).bind(coupon_id).bind(user_id);
        Ok(claim.fetch_optional(&self.database).await?.is_some())
    }
}

#[async_trait]
impl Coupons for SqlCoupons {
    // "finish", because the database has the last word: a claim that was cancelled during its
    // commit could not tell the user whether it went through.
    #[distributed_lock(
        key = "lock:coupon:<coupon_id>",
        manager = self.locks,
        lease = self.lease,
        wait = self.wait,
        on_lost = "finish",
        guard = held,
    )]
    async fn claim(&self, coupon_id: i64, user_id: i64) -> Result<Stock, CouponError> {
        // Tokens are below 2^53.
        let token = held.fencing_token() as i64;
        let left = self.stamp(coupon_id, token).await? - 1;
        if left < 0 {
            return Err(CouponError::SoldOut);
        }
        if self.has_claimed(coupon_id, user_id).await? {
            return Err(CouponError::AlreadyClaimed);
        }

        let mut tx = self.database.begin().await?;
        let sql = "UPDATE coupons SET stock = $3 WHERE id = $1 AND fence = $2";
        let deduct = sqlx::query(sql).bind(coupon_id).bind(token).bind(left);
        if deduct.execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(CouponError::Fenced);
        }
        let record = sqlx::query("INSERT INTO claims VALUES ($1, $2)");
        record
            .bind(coupon_id)
            .bind(user_id)
            .execute(&mut *tx)
            .await?;
        // Inside the body: the next holder must see this.
        tx.commit().await?;
        Ok(Stock { left })
    }

    async fn create(&self, coupon_id: i64, stock: u32) -> Result<Stock, CouponError> {
        let left = i64::from(stock);
        let sql = "INSERT INTO coupons VALUES ($1, $2, 0) ON CONFLICT DO NOTHING";
        let insert = sqlx::query(sql).bind(coupon_id).bind(left);
        match insert.execute(&self.database).await?.rows_affected() {
            0 => Err(CouponError::Exists),
            _ => Ok(Stock { left }),
        }
    }

    async fn stock(&self, coupon_id: i64) -> Result<Stock, CouponError> {
        let select = sqlx::query_scalar("SELECT stock FROM coupons WHERE id = $1").bind(coupon_id);
        let left = select.fetch_optional(&self.database).await?;
        left.map(|left| Stock { left }).ok_or(CouponError::NotFound)
    }
}
