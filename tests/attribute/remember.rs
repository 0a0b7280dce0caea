//! `remember` and `resume`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockError, LockManager, Voucher, distributed_lock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::probe::Outcome;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Receipt(u32);

struct Bank {
    locks: LockManager,
    charges: AtomicU32,
}

fn bank(locks: &TestLocks) -> Arc<Bank> {
    let (locks, charges) = (locks.manager(), AtomicU32::new(0));
    Arc::new(Bank { locks, charges })
}

impl Bank {
    fn receipt(&self) -> Receipt {
        Receipt(self.charges.fetch_add(1, SeqCst) + 1)
    }

    #[distributed_lock(key = "charge:<id>", manager = self.locks, wait = "30s", remember = "24h")]
    async fn charge(self: Arc<Self>, id: u64, is_declined: bool) -> anyhow::Result<Receipt> {
        sleep(SECOND * 2).await;
        anyhow::ensure!(!is_declined, "declined");
        Ok(self.receipt())
    }

    #[distributed_lock(key = "charge:<id>", manager = self.locks, remember = time, on_cancel = "linger", when = !is_dry)]
    async fn borrowing(&self, id: u64, time: Duration, is_dry: bool) -> Outcome<Receipt> {
        Ok(self.receipt())
    }

    #[distributed_lock(key = "charge:<id>", manager = self.locks, remember = "1h", or_else = |_| Ok(Receipt(0)))]
    async fn falling_back(self: Arc<Self>, id: u64) -> Result<Receipt, ()> {
        Ok(self.receipt())
    }

    #[distributed_lock(key = "charge:<id>", manager = self.locks, remember = "1h", blocking = true)]
    fn blocking(&self, id: u64) -> Outcome<Receipt> {
        Ok(self.receipt())
    }

    #[distributed_lock(key = "charge:<id>", manager = self.locks, remember = "1h", blocking = true, or_else = |_| Ok(Receipt(0)))]
    fn blocking_and_falling_back(&self, id: u64) -> Result<Receipt, ()> {
        Ok(self.receipt())
    }
}

#[async_trait]
trait Teller {
    async fn pay(self: Arc<Self>, id: u64) -> Outcome<Receipt>;
}

#[async_trait]
impl Teller for Bank {
    #[distributed_lock(key = "charge:<id>", manager = self.locks, remember = "1h")]
    async fn pay(self: Arc<Self>, id: u64) -> Outcome<Receipt> {
        Ok(self.receipt())
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_times_out_and_retries_gets_its_first_answer_for_a_day() {
    let bank = bank(&TestLocks::new());
    assert!(bank.clone().charge(1, true).await.is_err());
    assert!(
        timeout(SECOND, bank.clone().charge(1, false))
            .await
            .is_err()
    );
    assert_eq!(bank.clone().charge(1, true).await.unwrap(), Receipt(1));
    sleep(SECOND * (24 * 3600 - 1)).await;
    assert_eq!(bank.clone().charge(1, false).await.unwrap(), Receipt(1));
    sleep(SECOND * 2).await;
    assert_eq!(bank.charge(1, false).await.unwrap(), Receipt(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_stores_and_replays() -> Outcome {
    let bank = bank(&TestLocks::new());
    for _ in 0..2 {
        assert_eq!(bank.borrowing(1, SECOND * 600, false).await?, Receipt(1));
        assert_eq!(bank.clone().falling_back(2).await, Ok(Receipt(2)));
        assert_eq!(bank.blocking(3)?, Receipt(3));
        assert_eq!(bank.blocking_and_falling_back(4), Ok(Receipt(4)));
        assert_eq!(bank.clone().pay(5).await?, Receipt(5));
    }
    assert_eq!(bank.borrowing(1, SECOND, true).await?, Receipt(6));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_or_else_returns_is_not_stored() {
    let locks = TestLocks::new();
    let bank = bank(&locks);
    locks.make_busy("charge:1");
    assert_eq!(bank.clone().falling_back(1).await, Ok(Receipt(0)));
    assert_eq!(bank.blocking_and_falling_back(1), Ok(Receipt(0)));
    locks.free("charge:1");
    assert_eq!(bank.falling_back(1).await, Ok(Receipt(1)));
}

#[distributed_lock(key = "<name>", remember = "1h")]
async fn cached<T: Serialize + DeserializeOwned + Send + 'static>(
    name: String,
    value: T,
) -> Outcome<T> {
    Ok(value)
}

#[distributed_lock(key = "outer", remember = "1h")]
async fn outer() -> Outcome<String> {
    Ok(cached("inner".into(), 0).await?.to_string())
}

#[tokio::test]
async fn the_result_of_a_nested_call_is_not_taken_for_the_outer_one() {
    let calls = async {
        cached("inner".into(), "text".to_owned()).await.unwrap();
        outer().await.unwrap_err()
    };
    let error = LockManager::in_memory().scope(calls).await;
    assert!(matches!(error, LockError::AlreadyDone { key, .. } if key == "inner"));
}

#[distributed_lock(key = "doc:<id>", resume = voucher, guard = held)]
async fn save(id: u64, voucher: Voucher) -> Outcome<u64> {
    Ok(held.fencing_token())
}

#[distributed_lock(key = "doc:<id>", resume = &**voucher)]
async fn save_borrowed(id: u64, voucher: &Arc<Voucher>) -> Outcome {
    Ok(())
}

#[tokio::test]
async fn a_function_resumes_once() -> Outcome {
    let locks = LockManager::in_memory();
    let guard = locks.lock("doc:7").acquire().await?;
    let (token, voucher) = (guard.fencing_token(), guard.detach(SECOND * 600).await?);
    assert!(locks.scope(save(7, voucher.clone())).await? > token);
    let again = locks.scope(save_borrowed(7, &Arc::new(voucher))).await;
    assert!(matches!(again, Err(LockError::Lapsed { .. })));
    Ok(())
}
