//! Under `#[async_trait]` the lock covers the body's run, not the making of its future.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockError, LockManager, distributed_lock};

use crate::probe::{Outcome, holds, holds_in, probe};

struct Path<T>(T);

struct Service {
    locks: LockManager,
    tenant: String,
    lease: Duration,
    calls: u32,
}

fn service(locks: &TestLocks) -> Service {
    Service {
        locks: locks.manager(),
        tenant: "acme".into(),
        lease: Duration::from_secs(3),
        calls: 0,
    }
}

fn is_even(number: u32) -> bool {
    number.is_multiple_of(2)
}

#[async_trait]
trait Orders: Send + Sync {
    async fn place(&mut self, id: Path<u32>, pair: &(u8, u8), ignored: String) -> Outcome<u32>;

    async fn describe(&self, id: u32) -> &str;

    async fn notify(&self, ids: Vec<u32>);

    async fn consume(self: Arc<Self>) -> Outcome;

    #[distributed_lock(key = "default:<id>")]
    async fn audit(&self, (id, _): (u32, String)) -> Outcome<u32> {
        probe().await;
        Ok(id)
    }
}

#[async_trait]
impl Orders for Service {
    #[distributed_lock(
        key = "<self.tenant>:<id>:<left>",
        manager = self.locks,
        lease = self.lease * id,
        guard = held,
    )]
    async fn place(
        &mut self,
        Path(mut id): Path<u32>,
        (left, _): &(u8, u8),
        _: String,
    ) -> Outcome<u32> {
        assert!(held.is_held());
        self.calls += 1;
        id += self.calls;
        probe().await;
        Ok(id)
    }

    #[distributed_lock(
        key = "describe:<id>",
        manager = &self.locks,
        when = self::is_even(id + self.calls),
        or_else = |_| &self.tenant,
    )]
    async fn describe(&self, id: u32) -> &str {
        probe().await;
        "ran"
    }

    #[distributed_lock(key = ["user:<ids..>"], manager = self.locks, or_else = drop)]
    async fn notify(&self, ids: Vec<u32>) {
        let _: () = { probe().await };
    }

    #[distributed_lock(key = "<self.tenant>", manager = self.locks)]
    async fn consume(self: Arc<Self>) -> Outcome {
        probe().await;
        Ok(())
    }
}

#[tokio::test]
async fn options_and_placeholders_reach_what_was_renamed() -> Outcome {
    let locks = TestLocks::new();
    let mut orders: Box<dyn Orders> = Box::new(service(&locks));
    holds_in(&locks, &["describe:2"], orders.describe(2)).await;
    holds_in(&locks, &[], orders.describe(3)).await;
    holds_in(&locks, &["user:1", "user:2"], orders.notify(vec![2, 1])).await;
    holds_in(&locks, &["acme"], Arc::new(service(&locks)).consume()).await?;
    holds(&["default:5"], orders.audit((5, String::new()))).await?;

    let placed = orders.place(Path(7), &(8, 9), String::new());
    assert_eq!(holds_in(&locks, &["acme:7:8"], placed).await?, 8);

    locks.make_busy("describe:1");
    assert_eq!(orders.describe(1).await, "acme");
    Ok(())
}

#[tokio::test]
async fn making_the_future_takes_no_lock() {
    let locks = TestLocks::new();
    let service = service(&locks);
    let call = service.describe(2);
    tokio::task::yield_now().await;
    assert_eq!(locks.taken(), [""; 0]);
    holds_in(&locks, &["describe:2"], call).await;
}

#[tokio::test]
async fn without_send() -> Outcome {
    #[async_trait(?Send)]
    trait Local {
        async fn run(&self, id: Rc<u8>) -> Outcome<Rc<u8>>;
    }

    #[async_trait(?Send)]
    impl Local for () {
        #[distributed_lock(key = "local:<id>")]
        async fn run(&self, id: Rc<u8>) -> Outcome<Rc<u8>> {
            probe().await;
            Ok(id)
        }
    }

    assert_eq!(*holds(&["local:1"], ().run(Rc::new(1))).await?, 1);
    Ok(())
}

/// The shape of a service that tonic generates: the orphan rule forbids `From` for its `Status`.
#[tokio::test]
async fn a_service_with_a_foreign_error_type() {
    struct Request<T> {
        message: T,
    }

    #[derive(Debug, PartialEq)]
    struct Status(&'static str);

    #[async_trait]
    trait Coupons: Send + Sync + 'static {
        async fn claim(&self, request: Request<(u32,)>) -> Result<u32, Status>;
    }

    fn aborted<T>(_: LockError) -> Result<T, Status> {
        Err(Status("aborted"))
    }

    #[async_trait]
    impl Coupons for Service {
        #[distributed_lock(key = "coupon:<request.message.0>", manager = self.locks, or_else = aborted)]
        async fn claim(&self, request: Request<(u32,)>) -> Result<u32, Status> {
            probe().await;
            Ok(request.message.0)
        }
    }

    let locks = TestLocks::new();
    let service = service(&locks);
    let claim = || service.claim(Request { message: (4,) });
    assert_eq!(holds_in(&locks, &["coupon:4"], claim()).await, Ok(4));
    locks.make_busy("coupon:4");
    assert_eq!(claim().await, Err(Status("aborted")));
}
