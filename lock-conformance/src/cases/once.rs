//! `run_once`: a body that runs until it has succeeded, and whose result everyone gets.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::SystemTime;

use futures_util::future::join_all;
use lock_runtime::{Lock, LockError, LossReason, Mode, OnCancel, OnLost};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::harness::Managers;
use crate::support::*;

cases![
    once:
    six_hundred_callers_cause_one_load,
    a_value_comes_back_exactly,
    after_an_error_or_a_panic_the_next_in_line_runs,
    callers_of_a_load_that_always_fails_are_all_answered,
    the_result_of_a_body_whose_caller_left_is_stored,
    a_body_that_may_be_cut_short_stores_nothing,
    an_awkward_value_is_not_made_again,
    other_calls_find_a_finished_key_busy_and_never_see_its_value,
    a_result_is_forgotten_after_its_time,
    a_body_that_lost_its_lock_stores_nothing,
    options_that_do_not_fit_are_refused,
];

/// Starts a body, and returns once it runs. It ends with what is sent to it.
async fn started(
    lock: Lock,
) -> (
    oneshot::Sender<Result<u32, &'static str>>,
    JoinHandle<anyhow::Result<u32>>,
) {
    let ((runs, running), (end, ending)) = (oneshot::channel(), oneshot::channel());
    let call = tokio::spawn(lock.run_once(HOUR, async |_| {
        runs.send(()).unwrap();
        let outcome: Result<_, _> = ending.await.expect("the body is told to panic");
        outcome.map_err(anyhow::Error::msg)
    }));
    running.await.unwrap();
    (end, call)
}

async fn six_hundred_callers_cause_one_load(Managers { a, b, c }: Managers) {
    let (end, first) = started(a.lock("k")).await;
    let call = |index: usize| tokio::spawn(once([&a, &b, &c][index % 3].lock("k").wait(LONG), 0));
    let others = Vec::from_iter((1..600).map(call));
    in_line(&c, "k", 2).await;
    end.send(Ok(7)).unwrap();
    assert_eq!(first.await.unwrap().unwrap(), 7);
    for other in join_all(others).await {
        assert_eq!(other.unwrap().unwrap(), 7);
    }
    assert_eq!(once(c.lock("k"), 0).await.unwrap(), 7);
    assert!(c.force_release("k").await.unwrap());
    assert_eq!(once(b.lock("k").wait(LONG), 8).await.unwrap(), 8);
    c.force_release("k").await.unwrap();
}

async fn a_value_comes_back_exactly(Managers { a, b, .. }: Managers) {
    let text = "\"role\":\"waiter\" é🔒 \0\n\x1d\x1e\x1f';--%s\\".to_owned();
    let value = (text.clone(), u128::MAX, 1.0715660391465826e-75, None::<u8>);
    assert_eq!(
        once(a.lock("k").note(&text), value.clone()).await.unwrap(),
        value
    );
    assert_eq!(
        once(b.lock("k"), (String::new(), 0, 0.0, Some(0)))
            .await
            .unwrap(),
        value
    );
    assert_eq!(
        b.inspect("k").await.unwrap().unwrap().holders[0].note(),
        Some(&*text)
    );

    // With its quotation marks, this is the limit.
    let largest = "é".repeat(32 * 1024 - 1);
    once(a.lock("large"), largest.clone()).await.unwrap();
    assert!(once(b.lock("large"), String::new()).await.unwrap() == largest);
    for key in ["k", "large"] {
        a.force_release(key).await.unwrap();
    }
}

async fn after_an_error_or_a_panic_the_next_in_line_runs(Managers { a, b, c }: Managers) {
    let (end, first) = started(a.lock("k")).await;
    let second = tokio::spawn(started(b.lock("k").wait(LONG)));
    in_line(&c, "k", 1).await;
    let third = tokio::spawn(once(c.lock("k").wait(LONG), 3));
    in_line(&c, "k", 2).await;

    end.send(Err("declined")).unwrap();
    assert_eq!(first.await.unwrap().unwrap_err().to_string(), "declined");
    let (end, second) = second.await.unwrap();
    drop(end);
    assert!(second.await.unwrap_err().is_panic());
    assert_eq!(third.await.unwrap().unwrap(), 3);
    assert_eq!(once(a.lock("k"), 4).await.unwrap(), 3);
    a.force_release("k").await.unwrap();
}

async fn callers_of_a_load_that_always_fails_are_all_answered(Managers { a, b, c }: Managers) {
    let loads = Arc::new(AtomicUsize::new(0));
    let call = |index: usize| {
        let (lock, loads) = ([&a, &b, &c][index % 3].lock("k"), loads.clone());
        lock.wait(ms(1000)).run_once(HOUR, async move |_| {
            loads.fetch_add(1, SeqCst);
            tokio::time::sleep(ms(100)).await;
            anyhow::Result::<()>::Err(anyhow::anyhow!("down"))
        })
    };
    // One after another, their loads would take a minute.
    let outcomes = within(ms(10_000), "all are answered", join_all((0..600).map(call))).await;
    let is_own = |it: &&anyhow::Result<()>| !it.as_ref().unwrap_err().is::<LockError>();
    assert_eq!(outcomes.iter().filter(is_own).count(), loads.load(SeqCst));
    assert!(loads.load(SeqCst) > 0);
}

async fn the_result_of_a_body_whose_caller_left_is_stored(Managers { a, b, .. }: Managers) {
    let (end, call) = started(a.lock("k")).await;
    call.abort();
    assert!(call.await.unwrap_err().is_cancelled());
    assert!(once(b.lock("k"), 2).await.unwrap_err().is_busy());
    end.send(Ok(1)).unwrap();
    assert_eq!(once(b.lock("k").wait(LONG), 2).await.unwrap(), 1);
    a.force_release("k").await.unwrap();
}

async fn a_body_that_may_be_cut_short_stores_nothing(Managers { a, b, .. }: Managers) {
    let (mut end, call) = started(a.lock("k").on_cancel(OnCancel::Release)).await;
    call.abort();
    end.closed().await;
    assert_eq!(once(b.lock("k").wait(LONG), 2).await.unwrap(), 2);
    a.force_release("k").await.unwrap();
}

async fn an_awkward_value_is_not_made_again(Managers { a, b, .. }: Managers) {
    let large = "x".repeat(64 * 1024 - 1);
    assert!(once(a.lock("large"), large.clone()).await.unwrap() == large);
    // JSON has only text for keys.
    let odd = BTreeMap::from([((1, 2), 3)]);
    assert_eq!(once(a.lock("odd"), odd.clone()).await.unwrap(), odd);
    once(a.lock("typed"), "secret".to_owned()).await.unwrap();

    let errors = [
        once(b.lock("large"), String::new()).await.unwrap_err(),
        once(b.lock("odd"), ()).await.unwrap_err(),
        once(b.lock("typed"), 5).await.unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(&error, LockError::AlreadyDone { holder, .. } if holder.is_finished()));
        assert!(!format!("{error} {error:?}").contains("secret"));
        a.force_release(error.key().unwrap()).await.unwrap();
    }
}

async fn other_calls_find_a_finished_key_busy_and_never_see_its_value(
    Managers { a, b, c }: Managers,
) {
    let began = SystemTime::now();
    once(a.lock("k"), "secret".to_owned()).await.unwrap();
    for lock in [
        a.lock("k"),
        b.lock("k").mode(Mode::Read),
        b.lock("k").permits(2),
    ] {
        let error = lock.wait(ms(20)).acquire().await.unwrap_err();
        assert!(matches!(&error, LockError::Busy { holder, .. } if holder.is_finished()));
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
    let listed = c.list("").await.unwrap();
    let holder = &listed[0].holders[0];
    assert!(
        holder.is_finished() && holder.has_ended() && holder.since() > Some(began - ms(60_000))
    );
    assert!(listed[0].ttl > Some(HOUR / 2) && !format!("{listed:?}").contains("secret"));

    // A caller that takes results doesn't queue behind one that doesn't.
    let waiter = spawn_waiter(b.lock("k"));
    stays_busy(b.lock("k"), ms(100)).await;
    assert_eq!(once(b.lock("k"), String::new()).await.unwrap(), "secret");
    c.force_release("k").await.unwrap();
    drop(waiter.await.unwrap());
}

async fn a_result_is_forgotten_after_its_time(Managers { a, b, .. }: Managers) {
    let began = tokio::time::Instant::now();
    let first = a.lock("k").run_once(ms(1000), async |_| anyhow::Ok(1));
    first.await.unwrap();
    let guard = spawn_waiter(b.lock("k")).await.unwrap();
    assert!(began.elapsed() >= ms(1000));
    guard.release().await.unwrap();
}

async fn a_body_that_lost_its_lock_stores_nothing(Managers { a, b, c }: Managers) {
    let (end, call) = started(a.lock("k").on_lost(OnLost::Finish)).await;
    c.force_release("k").await.unwrap();
    let rival = hold(&b, "k").await;
    end.send(Ok(1)).unwrap();
    assert_eq!(call.await.unwrap().unwrap(), 1);
    rival.release().await.unwrap();
    assert!(is_free(&c, "k").await);

    let lock = a
        .lock("k")
        .wait(LONG)
        .on_cancel(OnCancel::Release)
        .max_hold(ms(200));
    let stuck = lock.run_once(HOUR, async |_| pending::<Result<(), _>>().await);
    assert_lost(stuck.await, LossReason::MaxHold);
}

async fn options_that_do_not_fit_are_refused(Managers { a, .. }: Managers) {
    let cases = [
        (a.lock_all(["j", "k"]), "one exclusive key"),
        (a.lock("k").mode(Mode::Read), "one exclusive key"),
        (a.lock("k").permits(1), "one exclusive key"),
        (a.lock("k").min_hold(ms(1)), "min_hold"),
        (a.lock("k").await_release(false), "await_release"),
    ];
    for (lock, words) in cases {
        assert_refused(once(lock, ()).await, words);
    }
    for time in [ms(999), HOUR * (24 * 30) + ms(1)] {
        assert_refused(
            a.lock("k").run_once(time, async |_| Ok(())).await,
            "1s to 30 days",
        );
    }
    let nested = a.lock("k").run(|_| once(a.lock("k"), ()));
    assert_refused(nested.await.unwrap(), "call chain");
    assert_eq!(once(a.lock("k").when(false), 1).await.unwrap(), 1);
    assert!(is_free(&a, "k").await);
}
