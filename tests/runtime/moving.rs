//! The manual's steps for moving to another store with no stop.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::try_join_all;
use lock_runtime::{LockError, LockManager, distributed_lock};
use lock_testkit::{Postgres, Redis};

use crate::support::*;

struct Shop<'a> {
    old: LockManager,
    new: LockManager,
    sold: &'a AtomicU32,
}

#[derive(Clone, Copy)]
enum Deploy {
    Old,
    Both,
    New,
}

impl Shop<'_> {
    #[distributed_lock(key = "coupon:<id>", wait = "1m", manager = self.old)]
    async fn on_old(&self, id: u64) -> Result<(), LockError> {
        self.sell().await
    }

    #[distributed_lock(key = "coupon:<id>", wait = "1m", manager = self.new)]
    #[distributed_lock(key = "coupon:<id>", wait = "1m", manager = self.old)]
    async fn on_both(&self, id: u64) -> Result<(), LockError> {
        self.sell().await
    }

    #[distributed_lock(key = "coupon:<id>", wait = "1m", manager = self.new)]
    async fn on_new(&self, id: u64) -> Result<(), LockError> {
        self.sell().await
    }

    async fn sell(&self) -> Result<(), LockError> {
        let read = self.sold.load(SeqCst);
        tokio::time::sleep(ms(2)).await;
        self.sold.store(read + 1, SeqCst);
        Ok(())
    }

    async fn sell_25(&self, deploy: Deploy) -> Result<(), LockError> {
        for _ in 0..25 {
            match deploy {
                Deploy::Old => self.on_old(7).await?,
                Deploy::Both => self.on_both(7).await?,
                Deploy::New => self.on_new(7).await?,
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_deploy_that_takes_both_locks_loses_no_update_beside_the_one_before_or_after() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let sold_by = async |deploys: [Deploy; 4]| {
        let sold = &AtomicU32::new(0);
        let mut shops = Vec::new();
        for deploy in deploys {
            let (old, new) = (connect(&redis.url()).await, connect(&postgres.url()).await);
            shops.push((Shop { old, new, sold }, deploy));
        }
        let tasks = shops.iter().flat_map(|shop| [shop; 2]);
        try_join_all(tasks.map(|(shop, deploy)| shop.sell_25(*deploy)))
            .await
            .unwrap();
        sold.load(SeqCst)
    };
    use Deploy::{Both, New, Old};
    assert_eq!(sold_by([Old, Old, Both, Both]).await, 200);
    assert_eq!(sold_by([Both, Both, New, New]).await, 200);
    assert!(
        sold_by([Old, Old, New, New]).await < 200,
        "the middle step is needed"
    );
}
