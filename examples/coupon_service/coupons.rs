//! The service: the lock keeps claims apart, and the fence stops one that outlived its lock.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::{Held, LockError, LockManager, Sql, distributed_lock, is_stale_fence};
use serde::{Deserialize, Serialize};
use sqlx::{Any, AnyConnection, AnyPool, Executor, QueryBuilder, Transaction};

use crate::idempotency::IdempotencyKey;

const SCHEMA: [&str; 2] = [
    // Nothing reads the column `fence`. The databases of release 0.1.0 demand a value for it.
    "CREATE TABLE IF NOT EXISTS coupons
        (id BIGINT PRIMARY KEY, stock BIGINT NOT NULL, fence BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS claims (coupon_id BIGINT NOT NULL, user_id BIGINT NOT NULL)",
];

/// PostgreSQL's code for a session that it ended because its transaction stood idle.
const IDLE_TOO_LONG: &str = "25P03";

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
    #[error("the claim outlived its lock, and nothing was written")]
    Fenced,
    #[error("send one Idempotency-Key, of 1 to 255 visible ASCII characters with no spaces")]
    BadIdempotencyKey,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[derive(Serialize, Deserialize)]
pub struct Stock {
    pub left: i64,
}

#[async_trait]
pub trait Coupons: Send + Sync {
    async fn create(&self, coupon_id: i64, stock: u32) -> Result<Stock, CouponError>;
    async fn stock(&self, coupon_id: i64) -> Result<Stock, CouponError>;
    /// It takes an `Arc`, because a claim may outlive its caller.
    async fn claim(self: Arc<Self>, coupon_id: i64, user_id: i64) -> Result<Stock, CouponError>;
    /// A claim that is safe to retry: once it has succeeded, each repeat gets the same answer.
    async fn claim_once(
        self: Arc<Self>,
        coupon_id: i64,
        user_id: i64,
        request: IdempotencyKey,
    ) -> Result<Stock, CouponError>;
    /// A claim with the lock and nothing else, to show what goes wrong.
    async fn claim_with_lock_only(
        &self,
        coupon_id: i64,
        user_id: i64,
    ) -> Result<Stock, CouponError>;
}

pub struct SqlCoupons {
    pub database: AnyPool,
    pub dialect: Sql,
    pub locks: LockManager,
    pub lease: Duration,
    pub wait: Duration,
}

#[async_trait]
impl Coupons for SqlCoupons {
    // A claim that was stopped during its commit could not say whether it went through. So it runs
    // to its end whether the client leaves or the lock is lost, and the fence has the last word.
    #[distributed_lock(
        key = "lock:coupon:<coupon_id>",
        manager = self.locks,
        lease = self.lease,
        wait = self.wait,
        on_cancel = "finish",
        on_lost = "finish",
        guard = held,
    )]
    async fn claim(self: Arc<Self>, coupon_id: i64, user_id: i64) -> Result<Stock, CouponError> {
        let written = async {
            let mut tx = self.begin_fenced(&held).await?;
            let stock = issue(&mut tx, coupon_id, user_id).await?;
            Ok((tx, stock))
        };
        let (tx, stock) = written.await.map_err(|error| fenced_or(error, &held))?;
        // Inside the body: the next holder must see this.
        tx.commit().await?;
        Ok(stock)
    }

    // The key names the user and the coupon, so no one gets the answer to another claim. The client's
    // text comes last, after two numbers, so a colon in it can't make the key of another claim.
    #[distributed_lock(
        key = "claim:<user_id>:<coupon_id>:<request>",
        manager = self.locks,
        lease = self.lease,
        wait = self.wait,
        remember = "24h",
        on_lost = "finish",
    )]
    async fn claim_once(
        self: Arc<Self>,
        coupon_id: i64,
        user_id: i64,
        request: IdempotencyKey,
    ) -> Result<Stock, CouponError> {
        self.claim(coupon_id, user_id).await
    }

    #[distributed_lock(
        key = "lock:coupon:<coupon_id>",
        manager = self.locks,
        lease = self.lease,
        wait = self.wait,
    )]
    async fn claim_with_lock_only(
        &self,
        coupon_id: i64,
        user_id: i64,
    ) -> Result<Stock, CouponError> {
        let mut tx = self.database.begin().await?;
        let stock = issue(&mut tx, coupon_id, user_id).await?;
        tx.commit().await?;
        Ok(stock)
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
        let left = stock_left(&mut *self.database.acquire().await?, coupon_id).await?;
        Ok(Stock { left })
    }
}

impl SqlCoupons {
    /// PostgreSQL fails one of two instances that create a table at once. Its own lock orders
    /// them, since the service must start while Redis is down.
    pub async fn create_tables(&self) -> Result<(), CouponError> {
        let one_at_a_time = match self.dialect {
            Sql::Postgres => "SELECT pg_advisory_xact_lock(hashtext('coupon-schema'));",
            _ => "",
        };
        for table in SCHEMA.into_iter().chain([self.dialect.fence_table()]) {
            let table = &*format!("{one_at_a_time}{table}");
            self.database.execute(table).await?;
        }
        Ok(())
    }

    /// On an error the transaction is dropped, which rolls it back.
    async fn begin_fenced(&self, held: &Held) -> Result<Transaction<'static, Any>, CouponError> {
        let mut tx = self.database.begin().await?;
        // As plain text, not `sqlx::query`: each fence differs, so it is not worth preparing.
        // sqlx 0.9 takes text from a `QueryBuilder`, and refuses a borrowed `String`.
        let fence = QueryBuilder::<Any>::new(held.fence(self.dialect)?);
        tx.execute(fence.sql()).await?;
        Ok(tx)
    }
}

/// Reads and then writes on purpose, so that any overlap of two claims loses an update.
async fn issue(tx: &mut AnyConnection, coupon_id: i64, user_id: i64) -> Result<Stock, CouponError> {
    let left = stock_left(tx, coupon_id).await? - 1;
    if left < 0 {
        return Err(CouponError::SoldOut);
    }
    let sql = "SELECT user_id FROM claims WHERE coupon_id = $1 AND user_id = $2";
    let earlier = sqlx::query(sql).bind(coupon_id).bind(user_id);
    if earlier.fetch_optional(&mut *tx).await?.is_some() {
        return Err(CouponError::AlreadyClaimed);
    }

    let deduct = sqlx::query("UPDATE coupons SET stock = $2 WHERE id = $1");
    deduct.bind(coupon_id).bind(left).execute(&mut *tx).await?;
    let record = sqlx::query("INSERT INTO claims VALUES ($1, $2)");
    record.bind(coupon_id).bind(user_id).execute(tx).await?;
    Ok(Stock { left })
}

async fn stock_left(database: &mut AnyConnection, coupon_id: i64) -> Result<i64, CouponError> {
    let select = sqlx::query_scalar("SELECT stock FROM coupons WHERE id = $1").bind(coupon_id);
    let left = select.fetch_optional(database).await?;
    left.ok_or(CouponError::NotFound)
}

/// Tells which errors from before the commit mean that the claim has outlived its lock.
fn fenced_or(error: CouponError, held: &Held) -> CouponError {
    match error {
        error if is_stale_fence(&error) => CouponError::Fenced,
        CouponError::Database(sqlx::Error::Database(refusal))
            if refusal.code().as_deref() == Some(IDLE_TOO_LONG) =>
        {
            CouponError::Fenced
        }
        CouponError::Database(_) | CouponError::Lock(_) if !held.is_held() => CouponError::Fenced,
        other => other,
    }
}
