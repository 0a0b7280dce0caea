//! Runs a case on a store.
//!
//! The cases that run at the same time share their store's servers, each under a key prefix of its
//! own. The last case to end stops the servers, whether it passed or not.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use futures_util::future::BoxFuture;
use lock_runtime::__private::backend_of;
use lock_runtime::backend::Backend;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, LockManagerBuilder};
use tokio::time::sleep;

use crate::support::{ms, within};

/// What the prefix of every case starts with.
const CASE_KEYS: &str = "case:";

/// What a case is given.
pub trait Subject: Sized {
    /// Also gives what must run after the case has passed.
    fn prepare(store: &Store, prefix: &str)
    -> impl Future<Output = (Self, BoxFuture<'static, ()>)>;
}

/// Three managers that stand for three processes.
pub struct Managers {
    pub a: LockManager,
    pub b: LockManager,
    pub c: LockManager,
}

impl Subject for Managers {
    async fn prepare(store: &Store, prefix: &str) -> (Self, BoxFuture<'static, ()>) {
        let managers = store.managers(prefix).await;
        let observer = managers.c.clone();
        (
            managers,
            Box::pin(async move { no_lock_is_left(&observer).await }),
        )
    }
}

/// A running store, for [`suite!`](crate::suite) to test.
pub struct Store(Kind);

enum Kind {
    Memory,
    Servers {
        builder: Box<LockManagerBuilder>,
        /// Owns the servers, and reads their keys without the library.
        stored_keys: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    },
}

impl Store {
    /// `builder` leads to `servers`, which start empty, and are dropped after the last case.
    ///
    /// `stored_keys` asks them, without the library, for the keys whose rows have not expired. A
    /// case fails if it leaves one. It is called outside any tokio runtime, and may block.
    pub fn on<S: Send + Sync + 'static>(
        builder: LockManagerBuilder,
        servers: S,
        stored_keys: fn(&S) -> Vec<String>,
    ) -> Self {
        Self(Kind::Servers {
            builder: Box::new(builder),
            stored_keys: Box::new(move || stored_keys(&servers)),
        })
    }

    #[doc(hidden)]
    pub fn in_memory() -> Self {
        Self(Kind::Memory)
    }

    async fn managers(&self, prefix: &str) -> Managers {
        let memory = TestLocks::new();
        let manager = async || match &self.0 {
            Kind::Memory => memory.manager(),
            Kind::Servers { builder, .. } => {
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

    /// `None` unless the store keeps rows.
    pub(crate) fn backend(&self) -> Option<Arc<dyn Backend>> {
        match &self.0 {
            Kind::Memory => None,
            Kind::Servers { builder, .. } => backend_of(builder).unwrap(),
        }
    }

    /// The keys of the case with this prefix, and those that belong to no case.
    fn leftovers(&self, prefix: &str) -> Vec<String> {
        let Kind::Servers { stored_keys, .. } = &self.0 else {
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
    /// The first case calls `start`.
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
    pub fn run<S: Subject>(&self, name: &str, case: fn(S) -> BoxFuture<'static, ()>) {
        let (store, prefix) = (self.join_or_start(), format!("{CASE_KEYS}{name}:"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(async {
            let (subject, ending) = S::prepare(&store, &prefix).await;
            let case = tokio::spawn(case(subject));
            if let Err(failure) = within(ms(90_000), name, case).await {
                resume_unwind(failure.into_panic());
            }
            ending.await;
        });
        // The request of a call that was dropped may land only now, and is given back at once.
        let end = Instant::now() + ms(1000);
        while let [key, ..] = &store.leftovers(&prefix)[..] {
            assert!(Instant::now() < end, "{key} is left");
            std::thread::sleep(ms(50));
        }
    }
}
