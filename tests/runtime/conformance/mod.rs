//! One suite of behaviour, run on every store and topology.
//!
//! The cases of one run share the servers and run side by side, each on keys of its own.

mod exclusion;
mod lifetime;
mod modes;
mod operating;
mod reentry;
mod several_keys;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, LockManagerBuilder};
use lock_testkit::{Cluster, Redis, Sentinel};

use crate::support::{ms, within};

#[derive(Clone)]
enum Store {
    Memory(TestLocks),
    Redis(LockManagerBuilder),
}

/// Three managers that stand for three processes.
pub struct Managers {
    a: LockManager,
    b: LockManager,
    c: LockManager,
}

type Case = (&'static str, fn(Managers) -> BoxFuture<'static, ()>);

/// Lists a module's cases. One that is left out is reported as dead code.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub(super) const CASES: &[super::Case] =
            &[$((stringify!($name), |managers| Box::pin($name(managers)))),*];
    };
}
use cases;

impl Store {
    async fn managers(&self, case: &str) -> Managers {
        let manager = async || match self {
            Self::Memory(locks) => locks.manager(),
            Self::Redis(builder) => {
                let builder = builder.clone().prefix(format!("{case}:"));
                builder.connect().await.unwrap()
            }
        };
        let (a, b, c) = (manager().await, manager().await, manager().await);
        Managers { a, b, c }
    }
}

async fn conforms(store: impl Fn() -> Store) {
    let cases = [
        exclusion::CASES,
        lifetime::CASES,
        modes::CASES,
        operating::CASES,
        reentry::CASES,
        several_keys::CASES,
    ];
    let run = async |(name, case): Case| {
        let managers = store().managers(name).await;
        let check = nothing_is_left(&managers);
        let run = within(ms(90_000), name, case(managers)).then(|()| check);
        let failure = tokio::spawn(run).await.err();
        failure.map(|error| format!("{name}: {error}"))
    };
    let outcomes = stream::iter(cases.concat()).map(run).buffer_unordered(8);
    let failed: Vec<_> = outcomes.filter_map(std::future::ready).collect().await;
    assert!(failed.is_empty(), "{failed:#?}");
}

/// Checks, once a case is over, that it left nothing in the store.
fn nothing_is_left(managers: &Managers) -> impl Future<Output = ()> + use<> {
    let locks = managers.c.clone();
    within(ms(10_000), "nothing is left", async move {
        while !locks.list("").await.unwrap().is_empty() {
            tokio::time::sleep(ms(50)).await;
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn memory() {
    conforms(|| Store::Memory(TestLocks::new())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn single_server() {
    let redis = Redis::start();
    conforms(|| Store::Redis(LockManager::builder(redis.url()))).await;
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn replica_acks() {
    let redis = Redis::start();
    let _replica = redis.start_replica();
    conforms(|| Store::Redis(LockManager::builder(redis.url()).replica_acks(1))).await;
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel() {
    let sentinel = Sentinel::start();
    conforms(|| Store::Redis(LockManager::builder(sentinel.url()))).await;
    assert_eq!(sentinel.primary().keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster() {
    let cluster = Cluster::start(0);
    conforms(|| Store::Redis(LockManager::builder(cluster.url()))).await;
    assert_eq!(cluster.keys(), [""; 0]);
}
