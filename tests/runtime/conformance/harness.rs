//! Makes a named test of each case on each store.
//!
//! The cases that run at the same time share their store's servers, each under a key prefix of its
//! own. The last case to end stops the servers, whether it passed or not.

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use futures_util::future::BoxFuture;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, LockManagerBuilder};
use tokio::time::sleep;

use crate::support::{ms, within};

/// What the prefix of every case starts with.
const CASE_KEYS: &str = "case:";

/// Three managers that stand for three processes.
pub struct Managers {
    pub a: LockManager,
    pub b: LockManager,
    pub c: LockManager,
}

pub enum Store {
    Memory,
    Servers {
        builder: Box<LockManagerBuilder>,
        /// Owns the servers, and reads their keys without the library.
        stored_keys: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    },
}

impl Store {
    /// `builder` leads to `servers`, which stop when dropped. `stored_keys` lists what they hold.
    pub fn on<S: Send + Sync + 'static>(
        builder: LockManagerBuilder,
        servers: S,
        stored_keys: fn(&S) -> Vec<String>,
    ) -> Self {
        Self::Servers {
            builder: Box::new(builder),
            stored_keys: Box::new(move || stored_keys(&servers)),
        }
    }

    async fn managers(&self, prefix: &str) -> Managers {
        let memory = TestLocks::new();
        let manager = async || match self {
            Self::Memory => memory.manager(),
            Self::Servers { builder, .. } => {
                let builder = builder.clone().prefix(prefix);
                let locks = builder.connect().await.unwrap();
                // A request that waits for a slow dial is sent again, and its copy may take the key
                // for a moment after the release. So the connections are opened before the case.
                within(ms(30_000), "the manager is ready", async {
                    while locks.ready().await.is_err() {
                        sleep(ms(50)).await;
                    }
                })
                .await;
                no_lock_is_left(&locks).await;
                locks
            }
        };
        let (a, b, c) = (manager().await, manager().await, manager().await);
        Managers { a, b, c }
    }

    /// The keys of the case with this prefix, and those that belong to no case.
    fn leftovers(&self, prefix: &str) -> Vec<String> {
        let Self::Servers { stored_keys, .. } = self else {
            return Vec::new();
        };
        let mut keys = stored_keys();
        keys.retain(|key| key.starts_with(prefix) || !key.starts_with(CASE_KEYS));
        keys
    }
}

async fn no_lock_is_left(locks: &LockManager) {
    within(ms(10_000), "no lock is left", async {
        while !locks.list("").await.unwrap().is_empty() {
            sleep(ms(50)).await;
        }
    })
    .await;
}

/// A store that runs for as long as some case uses it.
pub struct SharedStore {
    start: fn() -> Store,
    running: Mutex<Weak<Store>>,
}

impl SharedStore {
    pub const fn new(start: fn() -> Store) -> Self {
        let running = Mutex::new(Weak::new());
        Self { start, running }
    }

    fn join_or_start(&self) -> Arc<Store> {
        let mut running = (self.running.lock()).expect("the store failed to start in another case");
        running.upgrade().unwrap_or_else(|| {
            let store = Arc::new((self.start)());
            *running = Arc::downgrade(&store);
            store
        })
    }

    /// Runs one case, and checks that it leaves nothing behind.
    pub fn run(&self, name: &str, case: fn(Managers) -> BoxFuture<'static, ()>) {
        let (store, prefix) = (self.join_or_start(), format!("{CASE_KEYS}{name}:"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(async {
            let managers = store.managers(&prefix).await;
            let observer = managers.c.clone();
            let case = tokio::spawn(case(managers));
            within(ms(90_000), name, case).await.unwrap();
            no_lock_is_left(&observer).await;
        });
        // The request of a call that was dropped may land only now, and is given back at once.
        let end = Instant::now() + ms(1000);
        while let [key, ..] = &store.leftovers(&prefix)[..] {
            assert!(Instant::now() < end, "{key} is left");
            std::thread::sleep(ms(50));
        }
    }
}

/// Lists a topic's cases. One that is left out is reported as dead code.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        /// The cases with one signature, and visible to the stores' modules.
        pub(super) mod boxed {
            $(pub fn $case(managers: super::Managers) -> futures_util::future::BoxFuture<'static, ()> {
                Box::pin(super::$case(managers))
            })*
        }

        macro_rules! tests {
            ($topic:ident) => {
                $(#[test]
                fn $case() {
                    let name = concat!(stringify!($topic), ".", stringify!($case));
                    super::STORE.run(name, crate::conformance::$topic::boxed::$case);
                })*
            };
        }
        pub(super) use tests;
    };
}

/// Makes a module of tests for each topic, inside the module of a store.
macro_rules! topics {
    ($($topic:ident),* $(,)?) => {
        $(mod $topic {
            crate::conformance::$topic::tests!($topic);
        })*
    };
}

/// Runs the whole suite on the `Store` that the expression starts, outside any runtime.
macro_rules! store {
    ($name:ident, $start:expr) => {
        mod $name {
            use super::*;

            static STORE: harness::SharedStore = harness::SharedStore::new(|| $start);
            suite!();
        }
    };
}

pub(super) use {cases, store, topics};
