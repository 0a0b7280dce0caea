//! `blocking = true`. No test here starts a runtime.

use std::cell::RefCell;
use std::fmt::Display;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use lock_runtime::testing::TestLocks;
use lock_runtime::{LockError, LockManager, distributed_lock};

use crate::probe::Outcome;

fn is_busy(store: &TestLocks, key: &str) -> bool {
    let outcome = store.manager().lock(key).run_blocking(drop);
    outcome.is_err_and(|error| error.is_busy())
}

struct Ledger {
    locks: LockManager,
    total: AtomicU32,
}

impl Ledger {
    #[distributed_lock(key = "ledger:<id>", manager = self.locks, lease = "2s", wait = "60s", blocking = true, reentrant = true)]
    fn add_twice(&self, id: u8, pause: Duration) -> Outcome {
        let before = self.total.load(SeqCst);
        self.add(id)?;
        thread::sleep(pause);
        self.add(id)?;
        assert_eq!(self.total.load(SeqCst), before + 2);
        Ok(())
    }

    #[distributed_lock(key = "ledger:<id>", manager = self.locks, blocking = true, reentrant = true)]
    fn add(&self, id: u8) -> Outcome {
        self.total.fetch_add(1, SeqCst);
        Ok(())
    }
}

#[test]
fn threads_take_renew_and_re_enter_locks_in_memory() {
    take_renew_and_re_enter(LockManager::in_memory());
}

#[test]
fn threads_take_renew_and_re_enter_locks_on_redis() {
    let redis = lock_testkit::Redis::start();
    take_renew_and_re_enter(LockManager::builder(redis.url()).connect_lazy().unwrap());
    assert_eq!(redis.keys(), [""; 0]);
}

#[cfg(feature = "postgres")]
#[test]
fn threads_take_renew_and_re_enter_locks_on_postgres() {
    let postgres = lock_testkit::Postgres::start();
    take_renew_and_re_enter(LockManager::builder(postgres.url()).connect_lazy().unwrap());
    assert_eq!(postgres.keys(), [""; 0]);
}

#[test]
fn an_async_call_in_memory_needs_no_tokio() {
    let store = TestLocks::new();
    let mut call = pin!(store.manager().lock("k").run(async |held| held.is_held()));
    let mut outcome = Poll::Pending;
    lock_testkit::until("the call ends", || {
        outcome = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        outcome.is_ready()
    });
    assert!(matches!(outcome, Poll::Ready(Ok(true))) && !is_busy(&store, "k"));
}

fn take_renew_and_re_enter(locks: LockManager) {
    let ledger = &Ledger {
        locks,
        total: AtomicU32::new(0),
    };
    thread::scope(|threads| {
        // The first outlasts its lease.
        for pause in [2500, 1, 1, 1].map(Duration::from_millis) {
            threads.spawn(move || ledger.add_twice(1, pause).unwrap());
        }
    });
    assert_eq!(ledger.total.load(SeqCst), 8);
}

#[test]
fn every_way_out_releases_and_a_busy_lock_starts_no_body() {
    #[distributed_lock(key = text.trim(), manager = store.manager(), blocking = true)]
    fn parse(store: &TestLocks, text: &str) -> Result<u8, Box<dyn std::error::Error>> {
        assert!(is_busy(store, text.trim()));
        if text == "early" {
            return Err("returned".into());
        }
        Ok(text.parse()?)
    }

    let store = TestLocks::new();
    assert_eq!(parse(&store, "7").unwrap(), 7);
    assert_eq!(parse(&store, "early").unwrap_err().to_string(), "returned");
    assert!(parse(&store, "x").is_err());
    assert!(!["7", "early", "x"].iter().any(|key| is_busy(&store, key)));
    store.make_busy("8");
    let refused = parse(&store, "8").unwrap_err();
    assert!(refused.downcast_ref().is_some_and(LockError::is_busy));
}

#[test]
fn or_else_when_and_guard_work_as_in_an_async_function() {
    #[distributed_lock(key = "k", manager = store.manager(), blocking = true, when = locked, or_else = Some)]
    fn maybe(store: &TestLocks, locked: bool) -> Option<LockError> {
        None
    }

    #[distributed_lock(key = "k", manager = store.manager(), blocking = true, guard = held, or_else = |error| error.to_string())]
    fn loses(store: &TestLocks) -> String {
        store.lose("k");
        lock_testkit::until("the loss is seen", || !held.is_held());
        "ended".into()
    }

    let store = TestLocks::new();
    assert!(loses(&store).contains("lost"));
    store.make_busy("k");
    assert!(maybe(&store, false).is_none());
    assert!(maybe(&store, true).unwrap().is_busy());
}

#[test]
fn signatures_that_borrow_mutate_or_consume() -> Outcome {
    struct Shelf(LockManager, Vec<u8>);

    impl Shelf {
        #[distributed_lock(key = "<index>", manager = self.0, blocking = true)]
        fn slot(&mut self, index: usize) -> Outcome<&mut u8> {
            Ok(&mut self.1[index])
        }

        #[distributed_lock(key = "a:<first>", manager = self.0, blocking = true)]
        #[distributed_lock(key = "b:<second>", manager = self.0, blocking = true)]
        #[tracing::instrument(skip_all)]
        fn finish<T: Display>(mut self, (first, mut second): (T, u8)) -> Outcome<impl Display> {
            second += 1;
            self.1.push(second);
            Ok(format!("{first}{:?}", self.1))
        }
    }

    let store = TestLocks::new();
    let mut shelf = Shelf(store.manager(), vec![0]);
    *shelf.slot(0)? = 5;
    assert_eq!(shelf.finish((Rc::new('x'), 1))?.to_string(), "x[5, 2]");
    assert_eq!(store.taken(), ["0", "b:1", "a:x"]);
    Ok(())
}

#[test]
fn arguments_drop_in_the_usual_order_and_before_the_release() {
    struct Noisy<'a>(u8, &'a TestLocks, &'a RefCell<Vec<(u8, bool)>>);

    impl Drop for Noisy<'_> {
        fn drop(&mut self) {
            self.2.borrow_mut().push((self.0, is_busy(self.1, "k")));
        }
    }

    macro_rules! drops {
        ($(#[$attribute:meta])? $store:ident) => {{
            $(#[$attribute])?
            fn call(_first: Noisy, _: Noisy, (_third, _): (Noisy, Noisy), $store: &TestLocks) {
                let _ = $store;
            }

            let (store, log) = (TestLocks::new(), RefCell::default());
            let noisy = |id| Noisy(id, &store, &log);
            call(noisy(1), noisy(2), (noisy(3), noisy(4)), &store);
            log.take()
        }};
    }

    let plain = drops!(store);
    let locked = drops!(
        #[distributed_lock(key = "k", manager = store.manager(), blocking = true, or_else = drop)]
        store
    );
    assert_eq!(plain.len(), 4);
    assert_eq!(
        locked,
        plain.iter().map(|&(id, _)| (id, true)).collect::<Vec<_>>()
    );
}

#[test]
fn or_else_runs_after_the_arguments_of_a_refused_call_have_dropped() {
    struct Owner<'a>(MutexGuard<'a, ()>);

    #[distributed_lock(key = "k", manager = store.manager(), blocking = true, or_else = |_| mutex.try_lock().is_ok())]
    #[expect(
        clippy::unreachable,
        reason = "a body that diverges must cause no warning"
    )]
    fn argument(store: &TestLocks, mutex: &Mutex<()>, _guard: MutexGuard<()>) -> bool {
        unreachable!("the key is busy")
    }

    impl Owner<'_> {
        #[distributed_lock(key = "k", manager = store.manager(), blocking = true, or_else = |_| mutex.try_lock().is_ok())]
        fn receiver(self, store: &TestLocks, mutex: &Mutex<()>) -> bool {
            drop(self.0);
            false
        }
    }

    #[derive(Clone, Copy)]
    struct Copied(bool);

    impl Copied {
        #[distributed_lock(key = "k", manager = store.manager(), blocking = true, or_else = |_| self.0)]
        fn receiver(self, store: &TestLocks) -> bool {
            false
        }
    }

    let (store, mutex) = (TestLocks::new(), Mutex::new(()));
    store.make_busy("k");
    let found_free = [
        argument(&store, &mutex, mutex.lock().unwrap()),
        Owner(mutex.lock().unwrap()).receiver(&store, &mutex),
    ];
    assert_eq!(found_free, [true, true]);
    assert!(Copied(true).receiver(&store));
}
