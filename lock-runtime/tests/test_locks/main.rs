//! `TestLocks`, used as an application's tests would use it: in parallel, under paused time.

mod outside_tokio;

use std::time::Duration;

use futures_util::StreamExt;
use lock_runtime::testing::{Fault, TestLocks};
use lock_runtime::{LockError, LossReason, Mode, OnCancel, distributed_lock};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[distributed_lock(key = "order:<id>", lease = "30s", wait = "5s")]
async fn ship(id: u32, work: Duration) -> Result<(), LockError> {
    sleep(work).await;
    Ok(())
}

#[distributed_lock(key = ["order:<id>", "customer:<id>"])]
async fn check_out(id: u32) -> Result<(), LockError> {
    ship(id, SECOND).await
}

/// Ships order 1, with `meddle` called a second in. Also returns the whole seconds that it took.
async fn ship_while(
    locks: &TestLocks,
    work: Duration,
    meddle: impl AsyncFnOnce(),
) -> (Result<(), LockError>, u64) {
    let started = Instant::now();
    let call = async {
        let outcome = locks.manager().scope(ship(1, work)).await;
        (outcome, started.elapsed().as_secs())
    };
    let meddling = async {
        sleep(SECOND).await;
        meddle().await;
    };
    tokio::join!(call, meddling).0
}

fn loss(outcome: Result<(), LockError>) -> LossReason {
    match outcome {
        Err(LockError::Lost { reason, .. }) => reason,
        other => panic!("not lost: {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_costs_the_whole_wait_and_no_other_key_anything() {
    let locks = TestLocks::new();
    locks.make_busy("order:1");
    let (outcome, seconds) = ship_while(&locks, SECOND, async || {}).await;
    assert!(outcome.unwrap_err().is_busy());
    assert_eq!(seconds, 5);
    locks.manager().scope(ship(2, SECOND)).await.unwrap();
    assert_eq!(locks.taken(), ["order:2"]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_excludes_every_mode_for_as_long_as_the_test_likes() {
    let locks = TestLocks::new();
    locks.make_busy("key");
    sleep(365 * 24 * 3600 * SECOND).await;
    let lock = locks.manager().lock("key");
    for lock in [lock.clone().mode(Mode::Read), lock.clone().permits(2), lock] {
        assert!(lock.acquire().await.unwrap_err().is_busy());
    }
}

#[tokio::test(start_paused = true)]
async fn freeing_a_busy_key_lets_the_waiter_in() {
    let locks = TestLocks::new();
    locks.make_busy("order:1");
    let (outcome, seconds) = ship_while(&locks, SECOND, async || locks.free("order:1")).await;
    outcome.unwrap();
    assert_eq!(seconds, 2);
}

#[tokio::test(start_paused = true)]
async fn losing_a_key_cancels_the_body_at_once_and_leaves_the_key_free() {
    let locks = TestLocks::new();
    let (outcome, seconds) = ship_while(&locks, 60 * SECOND, async || locks.lose("order:1")).await;
    assert_eq!((loss(outcome), seconds), (LossReason::Removed, 1));
    assert!(locks.manager().inspect("order:1").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_loses_its_own_key_and_returns_is_lost() {
    let locks = TestLocks::new();
    let call = locks
        .manager()
        .lock("key")
        .run(|_| async { locks.lose("key") });
    assert_eq!(loss(call.await), LossReason::Removed);
}

#[tokio::test(start_paused = true)]
async fn making_a_held_key_busy_takes_it_from_its_holder() {
    let locks = TestLocks::new();
    let (outcome, _) = ship_while(&locks, 60 * SECOND, async || locks.make_busy("order:1")).await;
    assert_eq!(loss(outcome), LossReason::Removed);
    assert!(
        locks
            .manager()
            .scope(check_out(1))
            .await
            .unwrap_err()
            .is_busy()
    );
}

#[tokio::test(start_paused = true)]
async fn losing_or_freeing_a_free_key_does_nothing() {
    let locks = TestLocks::new();
    locks.lose("order:1");
    let (outcome, _) = ship_while(&locks, 60 * SECOND, async || locks.free("order:1")).await;
    outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_unavailable_until_it_ends() {
    let locks = TestLocks::new();
    locks.set_outage(true);
    let (outcome, _) = ship_while(&locks, SECOND, async || {}).await;
    assert!(outcome.unwrap_err().is_unavailable());
    assert!(locks.taken().is_empty());
    let (outcome, _) = ship_while(&locks, SECOND, async || locks.set_outage(false)).await;
    outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_hold_survives_an_outage_shorter_than_its_lease() {
    let locks = TestLocks::new();
    let short_outage = async || {
        locks.set_outage(true);
        sleep(20 * SECOND).await;
        locks.set_outage(false);
    };
    ship_while(&locks, 3600 * SECOND, short_outage)
        .await
        .0
        .unwrap();

    let (outcome, seconds) = ship_while(&locks, 60 * SECOND, async || locks.set_outage(true)).await;
    assert_eq!(loss(outcome), LossReason::NotRenewed);
    assert!((25..30).contains(&seconds), "{seconds}");
}

#[tokio::test(start_paused = true)]
async fn taken_lists_grants_in_order_without_re_entries_or_renewals() {
    let locks = TestLocks::new();
    locks.manager().scope(ship(2, 600 * SECOND)).await.unwrap();
    locks.manager().scope(check_out(1)).await.unwrap();
    locks.manager().scope(ship(2, SECOND)).await.unwrap();
    assert_eq!(
        locks.taken(),
        ["order:2", "customer:1", "order:1", "order:2"]
    );
}

#[tokio::test(start_paused = true)]
async fn two_managers_take_turns_like_two_processes() {
    let locks = TestLocks::new();
    let started = Instant::now();
    let call = || locks.manager().scope(ship(1, 2 * SECOND));
    tokio::try_join!(call(), call()).unwrap();
    assert_eq!(started.elapsed().as_secs(), 4);
}

#[test]
fn tests_on_parallel_threads_share_nothing() {
    let all_meddled = std::sync::Barrier::new(4);
    let test = |number: u32| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(async {
                let locks = TestLocks::new();
                locks.set_outage(number == 0);
                locks.make_busy(format!("order:{number}"));
                all_meddled.wait();
                let succeeded = locks.manager().scope(ship(1, SECOND)).await.is_ok();
                (succeeded, locks.taken().len())
            })
    };
    let outcomes = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| scope.spawn(move || test(number)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(outcomes, [(false, 0), (false, 0), (true, 1), (true, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_steps_down_first_and_leads_again_after_an_outage() {
    let locks = TestLocks::new();
    let (report, mut terms) = tokio::sync::mpsc::unbounded_channel();
    let stand = |name: &'static str| {
        let (manager, report) = (locks.manager(), report.clone());
        tokio::spawn(manager.lock("job").lead(move |held| {
            report.send((name, held)).unwrap();
            std::future::pending::<()>()
        }));
        manager
    };
    let a = stand("a");
    let (_, first) = terms.recv().await.unwrap();
    let b = stand("b");

    locks.cut_off(&a, true);
    let (name, second) = terms.recv().await.unwrap();
    assert!(name == "b" && !first.is_held());
    assert!(second.fencing_token() > first.fencing_token());

    locks.cut_off(&b, true);
    sleep(600 * SECOND).await;
    assert!(terms.is_empty() && !second.is_held());
    locks.cut_off(&a, false);
    let (name, third) = terms.recv().await.unwrap();
    assert!(name == "a" && third.fencing_token() > second.fencing_token());
}

#[tokio::test(start_paused = true)]
async fn a_key_left_to_expire_is_not_said_to_have_only_a_minimum_hold() {
    let locks = TestLocks::new();
    let (manager, rival) = (locks.manager(), locks.manager());
    let lock = manager.lock("key").on_cancel(OnCancel::Expire);
    drop(lock.acquire().await.unwrap());
    let Err(LockError::Busy { holder, .. }) = rival.lock("key").wait(SECOND).acquire().await else {
        panic!("the key is not busy");
    };
    assert!(holder.has_ended());
    assert!(
        holder.to_string().ends_with("or left to expire"),
        "{holder}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_gives_one_error_for_an_outage_and_goes_on() {
    let locks = TestLocks::new();
    let mut watch = locks.manager().watch("k");
    assert_eq!(watch.next().await.unwrap().unwrap(), None);
    locks.set_outage(true);
    assert!(watch.next().await.unwrap().unwrap_err().is_unavailable());
    assert!(
        tokio::time::timeout(Duration::from_secs(10), watch.next())
            .await
            .is_err()
    );
    locks.set_outage(false);
    assert_eq!(watch.next().await.unwrap().unwrap(), None);
}

#[test]
fn each_fault_makes_its_own_kind_of_error() {
    let cases = [
        (Fault::Busy(Some(SECOND)), "Busy", true),
        (Fault::Outage, "Unavailable", true),
        (Fault::Denied, "Unavailable", false),
        (Fault::Lost(LossReason::MaxHold), "Lost", false),
        (Fault::AlreadyDone, "AlreadyDone", false),
        (Fault::Lapsed, "Lapsed", false),
        (Fault::Refused, "Refused", false),
        (Fault::Config, "Config", false),
        (Fault::NoManager, "NoManager", false),
        (Fault::ShutDown, "ShutDown", false),
    ];
    for (fault, variant, is_transient) in cases {
        let error = fault.error("k");
        assert!(format!("{error:?}").starts_with(variant), "{error:?}");
        assert_eq!(error.is_transient(), is_transient, "{error:?}");
        assert_eq!(error.key(), (fault != Fault::Config).then_some("k"));
        assert_eq!(error.retry_after(), error.is_busy().then_some(SECOND));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_transient_but_a_call_that_its_own_chain_bars_is_not() {
    let locks = TestLocks::new();
    let lock = locks.manager().lock("k").reentrant(false);
    let barred = lock.clone().run(|_| lock.clone().run(async |_| ()));
    let barred = barred.await.unwrap().unwrap_err();
    let guard = lock.clone().run(|_| lock.clone().acquire());
    for barred in [barred, guard.await.unwrap().unwrap_err()] {
        assert!(barred.is_busy() && !barred.is_transient());
    }
    locks.set_outage(true);
    assert!(lock.acquire().await.unwrap_err().is_transient());
}

#[tokio::test(start_paused = true)]
async fn a_lingering_key_is_free_after_its_retry_after() {
    let locks = TestLocks::new();
    let hung_up = tokio::time::timeout(SECOND, locks.manager().scope(ship(1, 60 * SECOND)));
    hung_up.await.unwrap_err();
    let lock = locks.manager().lock("order:1");
    let busy = lock.clone().wait(SECOND * 2).acquire().await.unwrap_err();
    sleep(busy.retry_after().unwrap() - SECOND / 10).await;
    assert!(lock.clone().acquire().await.unwrap_err().is_busy());
    sleep(SECOND / 10).await;
    drop(lock.acquire().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_kept_permit_gives_no_time_to_retry_since_another_may_come_free_sooner() {
    let lock = TestLocks::new().manager().lock("pool").permits(2);
    let kept = lock.clone().min_hold(60 * SECOND).acquire().await.unwrap();
    kept.release().await.unwrap();
    let _running = lock.clone().acquire().await.unwrap();
    let busy = lock.acquire().await.unwrap_err();
    assert!(busy.is_busy() && busy.retry_after().is_none(), "{busy:?}");
}
