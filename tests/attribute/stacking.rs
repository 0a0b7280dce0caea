//! Beside `#[instrument]` in both orders, and beside itself.

use async_trait::async_trait;
use lock_runtime::distributed_lock;
use lock_runtime::testing::TestLocks;
use tracing::instrument;

use crate::probe::{Outcome, holds, holds_in, keys_in, probe};

#[derive(Debug)]
struct Path(u32);

struct NotDebug;

struct Shop {
    tenant: &'static str,
}

const SHOP: Shop = Shop { tenant: "acme" };

macro_rules! stacked {
    ($module:ident $(, $async_trait:meta)?) => {
        mod $module {
            use super::*;

            $(#[$async_trait])?
            trait Stacked {
                async fn lock_first(&self, id: Path, state: (NotDebug,), unused: NotDebug) -> Outcome<u32>;
                async fn lock_last(&self, id: Path, state: (NotDebug,), unused: NotDebug) -> Outcome<u32>;
                async fn twice(&self, id: Path) -> Outcome<bool>;
            }

            $(#[$async_trait])?
            impl Stacked for Shop {
                #[distributed_lock(key = "<self.tenant>:<id>")]
                #[instrument(skip_all, err)]
                async fn lock_first(&self, Path(id): Path, (state,): (NotDebug,), _: NotDebug) -> Outcome<u32> {
                    let NotDebug = state;
                    probe().await;
                    Ok(id)
                }

                #[instrument(skip_all, ret)]
                #[distributed_lock(key = "<self.tenant>:<id>")]
                async fn lock_last(&self, Path(id): Path, (state,): (NotDebug,), _: NotDebug) -> Outcome<u32> {
                    let NotDebug = state;
                    probe().await;
                    Ok(id)
                }

                #[distributed_lock(key = "a:<id>", guard = inner)]
                #[instrument(skip_all)]
                #[distributed_lock(key = "b:<self.tenant>:<id>", guard = outer, mode = "read")]
                async fn twice(&self, Path(id): Path) -> Outcome<bool> {
                    probe().await;
                    Ok(inner.is_held() && outer.is_held())
                }
            }

            #[tokio::test]
            async fn with_instrument_in_both_orders() -> Outcome {
                let first = SHOP.lock_first(Path(1), (NotDebug,), NotDebug);
                assert_eq!(holds(&["acme:1"], first).await?, 1);
                let last = SHOP.lock_last(Path(2), (NotDebug,), NotDebug);
                assert_eq!(holds(&["acme:2"], last).await?, 2);
                Ok(())
            }

            #[tokio::test]
            async fn with_itself_the_lower_lock_is_taken_first() -> Outcome {
                let locks = TestLocks::new();
                let call = locks.manager().scope(SHOP.twice(Path(1)));
                assert!(holds_in(&locks, &["a:1", "b:acme:1"], call).await?);
                assert_eq!(locks.taken(), ["b:acme:1", "a:1"]);
                Ok(())
            }

            #[tokio::test]
            async fn with_itself_either_busy_key_stops_the_body() {
                for busy in ["a:1", "b:acme:1"] {
                    let locks = TestLocks::new();
                    locks.make_busy(busy);
                    let error = locks.manager().scope(SHOP.twice(Path(1))).await.unwrap_err();
                    assert_eq!(error.key(), Some(busy));
                    assert_eq!(keys_in(&locks.manager()).await, [""; 0]);
                }
            }
        }
    };
}

stacked!(native);
stacked!(boxed, async_trait);

#[tokio::test]
async fn instrument_still_finds_the_names_in_patterns() -> Outcome {
    #[distributed_lock(key = "<id>")]
    #[instrument(skip(state), fields(next = id + 1))]
    async fn handle(Path(mut id): Path, (state,): (NotDebug,), _: NotDebug) -> Outcome<u32> {
        let NotDebug = state;
        id *= 2;
        probe().await;
        Ok(id)
    }

    assert_eq!(
        holds(&["4"], handle(Path(4), (NotDebug,), NotDebug)).await?,
        8
    );
    Ok(())
}
