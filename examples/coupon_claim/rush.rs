//! Many claims at once, from workers that are tasks or processes.

use std::ops::Add;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, is_stale_fence};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::common::Database;
use crate::lost_locks;
use crate::shop::{ClaimError, Receipt, Shop, User};

/// Every user clicks twice, and the two claims go to different workers.
pub const CLAIMS_PER_USER: u64 = 2;
const CLAIMS_IN_FLIGHT: usize = 16;
/// An impatient caller hangs up after this long, which drops its claim, and then tries again.
pub const PATIENCE: Duration = Duration::from_millis(300);
const IMPATIENT_TRIES: usize = 10;
/// It outlasts the patience, so its write lands after its caller has left.
const SLOW_COMMIT: Duration = Duration::from_millis(500);

/// What keeps the claims of a rush apart.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Protection {
    Nothing,
    Lock,
    LockWithHangUps,
    LostLocks,
    LostLocksAndFence,
}

/// One worker's part of a rush.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub database: PathBuf,
    pub coupon_id: u64,
    pub protection: Protection,
    pub users: u64,
    pub workers: usize,
    pub worker: u64,
}

/// What the callers saw.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    pub receipts: u32,
    /// Calls that were busy, were refused by the fence, or whose caller hung up.
    pub gave_up: u32,
}

impl Add for Seen {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            receipts: self.receipts + other.receipts,
            gave_up: self.gave_up + other.gave_up,
        }
    }
}

impl Seen {
    fn of(outcome: Result<Receipt, ClaimError>) -> Result<Self> {
        let (receipts, gave_up) = match outcome {
            Ok(Receipt) => (1, 0),
            Err(ClaimError::SoldOut | ClaimError::LimitReached) => (0, 0),
            Err(ClaimError::Lock(error)) if error.is_busy() || error.is_lost() => (0, 1),
            Err(error) if is_stale_fence(&error) => (0, 1),
            Err(error) => return Err(error.into()),
        };
        Ok(Self { receipts, gave_up })
    }
}

impl Share {
    async fn claim_all(&self, locks: &LockManager) -> Result<Seen> {
        let mut shop = Shop::new(Database::open(&self.database)?);
        if let Protection::LockWithHangUps = self.protection {
            shop.slow_commit = SLOW_COMMIT;
        }
        let claims = (self.worker..self.users * CLAIMS_PER_USER).step_by(self.workers);
        let seen = stream::iter(claims)
            .map(|claim| self.claim(&shop, locks, claim / CLAIMS_PER_USER))
            .buffer_unordered(CLAIMS_IN_FLIGHT)
            .try_fold(Seen::default(), async |sum, seen| Ok(sum + seen))
            .await?;
        // A write whose caller has left must land before the coupons are counted.
        shop.database.call(|_| Ok(())).await?;
        Ok(seen)
    }

    async fn claim(&self, shop: &Shop, locks: &LockManager, user_id: u64) -> Result<Seen> {
        let (id, user) = (self.coupon_id, &User { id: user_id });
        Seen::of(match self.protection {
            Protection::Nothing => shop.claim_unprotected(id, user).await,
            Protection::Lock => shop.claim(id, user).await,
            Protection::LockWithHangUps => return claim_impatiently(shop, id, user).await,
            Protection::LostLocks => lost_locks::claim(shop, locks, id, user, false).await,
            Protection::LostLocksAndFence => lost_locks::claim(shop, locks, id, user, true).await,
        })
    }
}

/// A web framework drops a handler in the same way when its client hangs up.
async fn claim_impatiently(shop: &Shop, coupon_id: u64, user: &User) -> Result<Seen> {
    let mut seen = Seen::default();
    for _ in 0..IMPATIENT_TRIES {
        match timeout(PATIENCE, shop.claim(coupon_id, user)).await {
            Ok(outcome) => return Ok(seen + Seen::of(outcome)?),
            Err(_) => seen.gave_up += 1,
        }
    }
    Ok(seen)
}

/// Each worker has its own manager on one in-memory store, as if it were a process.
pub async fn in_tasks(shares: &[Share]) -> Result<Seen> {
    let store = TestLocks::new();
    let work = async |share: &Share| {
        let locks = store.manager();
        locks.scope(share.claim_all(&locks)).await
    };
    let seen = try_join_all(shares.iter().map(work)).await?;
    Ok(seen.into_iter().fold(Seen::default(), Seen::add))
}

pub async fn in_processes(shares: &[Share]) -> Result<Seen> {
    let mut workers = try_join_all(shares.iter().map(Worker::start)).await?;
    let seen = try_join_all(workers.iter_mut().map(Worker::run)).await?;
    Ok(seen.into_iter().fold(Seen::default(), Seen::add))
}

/// The life of a worker process. It waits for a line, so that all begin together.
pub async fn work(share: &str, locks: &LockManager) -> Result<()> {
    let share: Share = serde_json::from_str(share)?;
    println!("ready");
    let go = BufReader::new(tokio::io::stdin())
        .lines()
        .next_line()
        .await?;
    go.context("the rush was called off")?;
    let seen = share.claim_all(locks).await?;
    println!("{}", serde_json::to_string(&seen)?);
    Ok(())
}

struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    async fn start(share: &Share) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--share", &serde_json::to_string(share)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("a worker could not start")?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        let mut worker = Self { process, output };
        worker.next_line().await?;
        Ok(worker)
    }

    async fn run(&mut self) -> Result<Seen> {
        let mut input = self.process.stdin.take().context("no pipe")?;
        input.write_all(b"go\n").await?;
        let seen = serde_json::from_str(&self.next_line().await?)?;
        ensure!(self.process.wait().await?.success(), "a worker failed");
        Ok(seen)
    }

    async fn next_line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("a worker failed")
    }
}
