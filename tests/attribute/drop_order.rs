//! Arguments drop as they do without the attribute, and before the release, on every way out.

use std::cell::RefCell;
use std::future::{Future, pending};
use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_runtime::testing::TestLocks;
use lock_runtime::{Held, distributed_lock};

use crate::probe::{Outcome, keys_in, while_busy};

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
    /// What was dropped, and whether the lock was held at that moment.
    static DROPS: RefCell<Vec<(&'static str, bool)>> = const { RefCell::new(Vec::new()) };
}

struct Noisy(&'static str);

impl Drop for Noisy {
    fn drop(&mut self) {
        let is_held = HELD.with_borrow(|held| held.as_ref().is_some_and(Held::is_held));
        DROPS.with_borrow_mut(|drops| drops.push((self.0, is_held)));
    }
}

struct Pair {
    used: Noisy,
    _unused: Noisy,
}

fn pair(used: &'static str, unused: &'static str) -> Pair {
    Pair {
        used: Noisy(used),
        _unused: Noisy(unused),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Return,
    Panic,
    Hang,
}

impl Exit {
    async fn take(self, held: Option<Held>) {
        HELD.set(held);
        tokio::task::yield_now().await;
        assert!(self != Self::Panic, "the body panics, as it was asked to");
        if self == Self::Hang {
            pending::<()>().await;
        }
    }
}

/// The same method with and without the attribute.
macro_rules! twins {
    ($(#[$outer:meta])* impl $name:ident) => {
        twins!($(#[$outer])* $name: plain [None], locked [Some(held)] #[distributed_lock(key = "k", guard = held)]);
    };
    ($(#[$outer:meta])* $name:ident: $($method:ident [$held:expr] $(#[$lock:meta])?),*) => {
        $(#[$outer])*
        #[allow(clippy::too_many_arguments)]
        trait $name {
            $(async fn $method(self, exit: Exit, arguments: Noisy, permit: Noisy, partly: Pair,
                tuple: (Noisy, Noisy, Noisy), rest: Pair, copied: Noisy) -> Outcome<usize>;)*
        }

        $(#[$outer])*
        impl $name for Pair {
            $(
                $(#[$lock])?
                async fn $method(
                    self,
                    exit: Exit,
                    _: Noisy,
                    _permit: Noisy,
                    partly: Pair,
                    (_first, _, _third): (Noisy, Noisy, Noisy),
                    Pair { used, .. }: Pair,
                    Noisy(copied): Noisy,
                ) -> Outcome<usize> {
                    let _local = Noisy("local");
                    exit.take($held).await;
                    let lengths = [self.used.0, partly.used.0, used.0, copied].map(str::len);
                    Ok(Noisy("temporary").0.len() + lengths.len())
                }
            )*
        }
    };
}

twins!(impl Native);
twins!(#[async_trait] impl Boxed);

macro_rules! call {
    ($method:path, $exit:expr) => {
        $method(
            pair("self.used", "self.unused"),
            $exit,
            Noisy("wildcard"),
            Noisy("permit"),
            pair("partly.used", "partly.unused"),
            (Noisy("first"), Noisy("second"), Noisy("third")),
            pair("rest.used", "rest.unused"),
            Noisy("copied"),
        )
    };
}

const ARGUMENTS: usize = 12;

async fn drops_of(
    call: impl Future<Output = Outcome<usize>>,
    lose: bool,
) -> Vec<(&'static str, bool)> {
    let locks = TestLocks::new();
    let manager = locks.manager();
    let call = AssertUnwindSafe(manager.scope(call)).catch_unwind();
    // With time paused, this runs only when the call can't go on.
    let interrupt = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        if lose {
            locks.lose("k");
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    let until_free = tokio::select! {
        _ = call => std::time::Duration::from_millis(1),
        // The key of a dropped body lingers.
        () = interrupt => std::time::Duration::from_secs(6),
    };
    tokio::time::sleep(until_free).await;
    assert_eq!(keys_in(&manager).await, [""; 0]);
    DROPS.take()
}

fn assert_same_order(plain: &[(&str, bool)], locked: &[(&str, bool)], is_held: bool) {
    assert!(plain.contains(&("local", false)));
    let expected: Vec<_> = plain.iter().map(|&(name, _)| (name, is_held)).collect();
    assert_eq!(locked, expected);
}

#[tokio::test(start_paused = true)]
async fn on_return_panic_and_cancellation() {
    for exit in [Exit::Return, Exit::Panic, Exit::Hang] {
        let plain = drops_of(call!(Native::plain, exit), false).await;
        let locked = drops_of(call!(Native::locked, exit), false).await;
        assert_same_order(&plain, &locked, true);
    }
}

#[tokio::test(start_paused = true)]
async fn under_async_trait() {
    for exit in [Exit::Return, Exit::Panic, Exit::Hang] {
        let plain = drops_of(call!(Boxed::plain, exit), false).await;
        let locked = drops_of(call!(Boxed::locked, exit), false).await;
        // `#[async_trait]` itself drops what a pattern leaves unbound, before the body starts.
        assert_eq!(locked[..3], plain[..3]);
        assert_same_order(&plain[3..], &locked[3..], true);
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_lock_is_lost() {
    let plain = drops_of(call!(Native::plain, Exit::Hang), false).await;
    let locked = drops_of(call!(Native::locked, Exit::Hang), true).await;
    assert_same_order(&plain, &locked, false);
}

#[tokio::test]
async fn each_drops_once_when_the_lock_is_busy() {
    call!(Native::plain, Exit::Return).await.unwrap();
    let mut plain = DROPS.take();
    plain.retain(|(name, _)| !["local", "temporary"].contains(name));
    assert_eq!(plain.len(), ARGUMENTS);

    let refused = while_busy("k", call!(Native::locked, Exit::Return)).await;
    assert!(refused.unwrap_err().is_busy());
    assert_eq!(DROPS.take(), plain);
}

#[tokio::test(start_paused = true)]
async fn with_another_attribute_below() {
    #[distributed_lock(key = "k", guard = held)]
    #[tracing::instrument(skip(_permit, _left, _right))]
    async fn traced(_: Noisy, _permit: Noisy, (_left, _right): (Noisy, Noisy)) -> Outcome<usize> {
        Exit::Return.take(Some(held)).await;
        Ok(0)
    }

    let call = traced(Noisy("a"), Noisy("b"), (Noisy("c"), Noisy("d")));
    let expected = ["d", "c", "b", "a"].map(|name| (name, true));
    assert_eq!(drops_of(call, false).await, expected);
}
