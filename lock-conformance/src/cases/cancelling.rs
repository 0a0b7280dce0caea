//! `on_cancel`: the caller drops a call or a guard.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use lock_runtime::{Held, Lock, LockManager, Mode, OnCancel, OnLost};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::harness::Managers;
use crate::support::*;

cases![
    cancelling:
    the_default_survives_a_drop_at_every_await,
    release_survives_a_drop_at_every_await,
    finish_survives_a_drop_at_every_await,
    expire_survives_a_drop_at_every_await,
    a_finishing_body_is_renewed_until_it_ends,
    a_finishing_body_keeps_and_re_enters_outer_holds,
    a_finishing_body_follows_on_lost,
    a_finishing_body_that_its_runtime_drops_leaves_the_key_to_expire,
    an_expiring_key_lasts_its_lease_and_is_not_passed_on,
    an_expiring_key_that_was_just_handed_over_lasts_its_lease,
    an_expiring_reader_outlasts_the_readers_that_shared_its_grant,
    neither_max_hold_nor_shutdown_frees_an_expiring_key,
    a_nested_call_that_expires_decides_for_all,
    expire_governs_a_dropped_guard_but_not_a_released_one,
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Choice {
    Default,
    Release,
    Finish,
    Expire,
}

#[derive(Default)]
struct Progress {
    started: AtomicBool,
    ended: AtomicBool,
}

impl Choice {
    fn call(self, lock: Lock, progress: Arc<Progress>) -> BoxFuture<'static, ()> {
        let body = async move |_| {
            progress.started.store(true, SeqCst);
            tokio::task::yield_now().await;
            sleep(ms(30)).await;
            progress.ended.store(true, SeqCst);
        };
        let call = match self {
            Self::Default => lock.run(body).boxed(),
            Self::Release => lock.on_cancel(OnCancel::Release).run(body).boxed(),
            Self::Expire => lock.on_cancel(OnCancel::Expire).run(body).boxed(),
            Self::Finish => lock.run_to_end(body).boxed(),
        };
        call.map(Result::unwrap).boxed()
    }
}

/// Polls `call` until it has waited `awaits` times, then drops it, either at once or when it is
/// next woken. False if it ended before that.
async fn drop_at(mut call: BoxFuture<'_, ()>, awaits: usize, once_woken: bool) -> bool {
    let mut waited = 0;
    poll_fn(|cx| {
        if waited < awaits && call.poll_unpin(cx).is_ready() {
            return Poll::Ready(false);
        }
        waited += 1;
        match waited >= awaits + usize::from(once_woken) {
            true => Poll::Ready(true),
            false => Poll::Pending,
        }
    })
    .await
}

/// The lease is the default, so a key that is wrongly left to expire outlasts every wait here.
async fn drop_at_every_await(Managers { a, b, .. }: Managers, choice: Choice) {
    let series = async |shape: usize, contended: bool, once_woken: bool| {
        let (mut unstarted, mut in_body) = (0, 0);
        for awaits in 1.. {
            let key = format!("{shape}:{contended}:{once_woken}:{awaits}");
            let keys = [format!("{key}:first"), key.clone()];
            let (lock, keys) = match shape {
                0 => (a.lock(&key), &keys[1..]),
                1 => (a.lock(&key).mode(Mode::Read), &keys[1..]),
                2 => (a.lock(&key).permits(2), &keys[1..]),
                _ => (a.lock_all(&keys), &keys[..]),
            };
            if contended {
                let guard = hold(&b, &key).await;
                tokio::spawn(async move { (sleep(ms(10)).await, guard.release().await) });
            }
            let progress = Arc::new(Progress::default());
            let call = choice.call(lock.wait(LONG), progress.clone());
            let called = Instant::now();
            let dropped = drop_at(call, awaits, once_woken).await;
            let started = progress.started.load(SeqCst);
            let cut_short = started && !progress.ended.load(SeqCst);

            let lingers = cut_short && choice == Choice::Default && shape != 1;
            if cut_short && choice == Choice::Expire {
                for key in keys {
                    stays_busy(b.lock(key), ms(100)).await;
                    b.force_release(key).await.unwrap();
                }
            }
            let successor = b.lock_all(keys).wait(LONG).run(async |_| {
                assert!(!lingers || called.elapsed() >= ms(980), "{key}");
                let must_have_ended = started && (choice == Choice::Finish || !cut_short);
                assert_eq!(progress.ended.load(SeqCst), must_have_ended, "{key}");
                assert_eq!(progress.started.load(SeqCst), started, "{key}");
            });
            successor.await.unwrap();
            unstarted += usize::from(!started);
            in_body += usize::from(cut_short);
            if !dropped {
                break;
            }
        }
        (unstarted, in_body)
    };
    let ways = [(false, false), (false, true), (true, false), (true, true)];
    let all = (0..4).flat_map(|shape| ways.map(|way| (shape, way)));
    let all =
        Vec::from_iter(all.map(|(shape, (contended, woken))| series(shape, contended, woken)));
    // Each with a waker of its own, or the others' wake-ups would count as its awaits.
    let all = futures_util::stream::FuturesUnordered::from_iter(all);
    let counts: Vec<_> = futures_util::StreamExt::collect(all).await;
    assert!(counts.iter().any(|&(unstarted, _)| unstarted > 0));
    assert!(counts.iter().any(|&(_, in_body)| in_body > 1));
}

async fn the_default_survives_a_drop_at_every_await(managers: Managers) {
    drop_at_every_await(managers, Choice::Default).await;
}

async fn release_survives_a_drop_at_every_await(managers: Managers) {
    drop_at_every_await(managers, Choice::Release).await;
}

async fn finish_survives_a_drop_at_every_await(managers: Managers) {
    drop_at_every_await(managers, Choice::Finish).await;
}

async fn expire_survives_a_drop_at_every_await(managers: Managers) {
    drop_at_every_await(managers, Choice::Expire).await;
}

/// Drops the call that `make` gives as soon as its body has sent its `Held`.
pub async fn drop_once_started<F: Future>(make: impl FnOnce(oneshot::Sender<Held>) -> F) -> Held {
    let (started, start) = oneshot::channel();
    tokio::select! {
        biased;
        _ = make(started) => panic!("the call ended by itself"),
        held = start => held.unwrap(),
    }
}

pub async fn never_ends(started: oneshot::Sender<Held>, held: Held) {
    started.send(held).unwrap();
    pending().await
}

async fn drop_expiring(lock: Lock) -> Held {
    let lock = lock.on_cancel(OnCancel::Expire);
    drop_once_started(|started| lock.run(|held| never_ends(started, held))).await
}

async fn a_finishing_body_is_renewed_until_it_ends(Managers { a, b, .. }: Managers) {
    let (end, ending) = oneshot::channel::<()>();
    let held = drop_once_started(|started| {
        a.lock("k").lease(ms(3000)).run_to_end(async |held| {
            started.send(held).unwrap();
            ending.await
        })
    });
    let held = held.await;
    stays_busy(b.lock("k"), ms(3500)).await;
    assert!(held.is_held());
    end.send(()).unwrap();
    held.lost().await;
    freed(&b, "k").await;
}

async fn a_finishing_body_keeps_and_re_enters_outer_holds(Managers { a, b, .. }: Managers) {
    let (go, going) = oneshot::channel::<()>();
    let (report, reported) = oneshot::channel();
    let again = a.lock("outer").run(async |held| held.fencing_token());
    let inner = a.lock("inner");
    let outer = drop_once_started(|started| {
        a.lock("outer").run(|outer| {
            inner.run_to_end(async |_| {
                started.send(outer).unwrap();
                going.await.unwrap();
                report.send(again.await).unwrap();
            })
        })
    });
    let outer = outer.await;
    stays_busy(b.lock("outer"), ms(100)).await;
    go.send(()).unwrap();
    assert_eq!(reported.await.unwrap().unwrap(), outer.fencing_token());
    freed(&b, "outer").await;
}

async fn a_finishing_body_follows_on_lost(Managers { a, b, .. }: Managers) {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let (report, reported) = oneshot::channel();
        drop_once_started(|started| {
            a.lock("k").on_lost(on_lost).run_to_end(async |held| {
                started.send(held.clone()).unwrap();
                held.lost().await;
                report.send(()).unwrap();
            })
        })
        .await;
        b.force_release("k").await.unwrap();
        assert_eq!(reported.await.is_ok(), on_lost == OnLost::Finish);
        a.lock("k").wait(LONG).run(async |_| ()).await.unwrap();
    }
}

async fn a_finishing_body_that_its_runtime_drops_leaves_the_key_to_expire(
    Managers { a, b, .. }: Managers,
) {
    let (lock, start) = (a.lock("k").lease(ms(2000)), Instant::now());
    let in_a_runtime_that_ends = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let call = drop_once_started(|started| lock.run_to_end(|held| never_ends(started, held)));
        runtime.enable_all().build().unwrap().block_on(call)
    };
    let held = tokio::task::spawn_blocking(in_a_runtime_that_ends).await;
    assert!(!held.unwrap().is_held());
    enters_only_after(&b, start, 2000).await;
}

async fn enters_only_after(locks: &LockManager, start: Instant, lease_ms: u64) {
    let entry = locks.lock("k").wait(LONG).run(async |_| start.elapsed());
    let entered = entry.await.unwrap();
    // A server counts whole milliseconds, on a clock of its own.
    assert!(entered >= ms(lease_ms - 20), "entered after {entered:?}");
}

async fn an_expiring_key_lasts_its_lease_and_is_not_passed_on(Managers { a, .. }: Managers) {
    let (lock, start) = (a.lock("k").lease(ms(2000)).wait(LONG), Instant::now());
    let mut same_terms = Box::pin(lock.clone().acquire());
    let expiring = lock.on_cancel(OnCancel::Expire);
    let held = drop_once_started(|started| {
        expiring.run(async |held| {
            assert!(futures_util::poll!(&mut same_terms).is_pending());
            never_ends(started, held).await;
        })
    });
    let held = held.await;
    assert!(!held.is_held());
    let successor = same_terms.await.unwrap();
    assert!(start.elapsed() >= ms(1980), "{:?}", start.elapsed());
    assert!(successor.fencing_token() > held.fencing_token());
}

async fn an_expiring_key_that_was_just_handed_over_lasts_its_lease(
    Managers { a, b, .. }: Managers,
) {
    let guard = hold(&b, "k").await;
    let release = async {
        in_line(&b, "k", 1).await;
        guard.release().await.unwrap();
    };
    tokio::join!(drop_expiring(a.lock("k").wait(LONG)), release);
    // Longer than the waiter's entry would have lasted.
    stays_busy(b.lock("k"), ms(1500)).await;
    b.force_release("k").await.unwrap();
}

async fn an_expiring_reader_outlasts_the_readers_that_shared_its_grant(
    Managers { a, b, .. }: Managers,
) {
    let reader = a.lock("k").mode(Mode::Read);
    let expiring = reader.clone().on_cancel(OnCancel::Expire);
    let (expiring, other) = tokio::try_join!(expiring.acquire(), reader.acquire()).unwrap();
    drop(expiring);
    other.release().await.unwrap();
    stays_busy(b.lock("k"), ms(100)).await;
    b.force_release("k").await.unwrap();
}

async fn neither_max_hold_nor_shutdown_frees_an_expiring_key(Managers { a, b, .. }: Managers) {
    drop_expiring(a.lock("k").max_hold(ms(2000))).await;
    stays_busy(b.lock("k"), ms(2200)).await;
    within(LONG, "shutdown waits for no expiry", a.shutdown(ms(0))).await;
    stays_busy(b.lock("k"), ms(100)).await;
    b.force_release("k").await.unwrap();
}

async fn a_nested_call_that_expires_decides_for_all(Managers { a, b, .. }: Managers) {
    let outer = a.lock_all(["j", "k"]).run(async |outer| {
        drop_expiring(a.lock("k")).await;
        assert!(outer.is_held());
    });
    outer.await.unwrap();
    assert!(is_free(&b, "j").await);
    stays_busy(b.lock("k"), ms(100)).await;
    b.force_release("k").await.unwrap();
}

async fn expire_governs_a_dropped_guard_but_not_a_released_one(Managers { a, b, .. }: Managers) {
    let guard = async |key| {
        let lock = a.lock(key).on_cancel(OnCancel::Expire);
        lock.acquire().await.unwrap()
    };
    guard("released").await.release().await.unwrap();
    drop(guard("release never polled").await.release());
    join_all(["released", "release never polled"].map(|key| freed(&b, key))).await;

    let dropped = guard("dropped").await;
    let held = dropped.held();
    assert!(held.is_held());
    drop(dropped);
    assert!(!held.is_held());
    stays_busy(b.lock("dropped"), ms(100)).await;
    b.force_release("dropped").await.unwrap();
}
