//! `detach` and `resume`: a lock that goes from one request or process to another.

use futures_util::future::join_all;
use lock_runtime::{LossReason, Mode};
use tokio::time::Instant;

use crate::harness::Managers;
use crate::support::*;

cases![
    vouchers:
    a_detached_key_is_kept_until_its_voucher_enters_ahead_of_all,
    of_many_who_race_exactly_one_enters,
    a_voucher_that_has_lapsed_changes_nothing,
    a_detached_key_is_freed_after_its_time,
    a_checkout_is_extended_by_detaching_again,
    every_ending_but_lead_resumes,
    a_detach_that_fails_frees_the_key,
];

async fn a_detached_key_is_kept_until_its_voucher_enters_ahead_of_all(
    Managers { a, b, c }: Managers,
) {
    let guard = a.lock("k").note("ann").acquire().await.unwrap();
    let (token, held) = (guard.fencing_token(), guard.held());
    let waiters = [spawn_waiter(b.lock("k")), spawn_waiter(c.lock("k"))];
    in_line(&c, "k", 2).await;
    let voucher = guard.detach(HOUR).await.unwrap();
    assert!(!held.is_held());
    a.shutdown(ms(0)).await;

    let info = c.inspect("k").await.unwrap().unwrap();
    let holder = &info.holders[0];
    assert!(holder.is_detached() && holder.has_ended() && holder.note() == Some("ann"));
    assert!(info.ttl > Some(HOUR / 2));
    stays_busy(c.lock("k"), ms(100)).await;

    let typed = voucher.to_string().parse().unwrap();
    let guard = b
        .lock("k")
        .resume(&typed)
        .note("bob")
        .acquire()
        .await
        .unwrap();
    assert!(guard.fencing_token() > token);
    within(LONG, "the store names the resumer", async {
        while c.inspect("k").await.unwrap().unwrap().holders[0].note() != Some("bob") {
            tokio::time::sleep(ms(10)).await;
        }
    })
    .await;
    assert!(waiters.iter().all(|it| !it.is_finished()));
    let token = guard.fencing_token();
    guard.release().await.unwrap();
    join_all(waiters.map(async |it| assert!(it.await.unwrap().fencing_token() > token))).await;
}

async fn of_many_who_race_exactly_one_enters(Managers { a, b, c }: Managers) {
    let voucher = detached(&a, "k").await;
    let race = |index: usize| {
        tokio::spawn(
            [&a, &b, &c][index % 3]
                .lock("k")
                .resume(&voucher)
                .wait(LONG)
                .acquire(),
        )
    };
    let outcomes = join_all((0..60).map(race))
        .await
        .into_iter()
        .map(Result::unwrap);
    let (winners, others): (Vec<_>, Vec<_>) = outcomes.partition(Result::is_ok);
    assert_eq!(winners.len(), 1);
    others.into_iter().for_each(assert_lapsed);
}

async fn a_voucher_that_has_lapsed_changes_nothing(Managers { a, b, c }: Managers) {
    let (voucher, other) = (detached(&a, "k").await, detached(&a, "other").await);
    let resume = |key, voucher| b.lock(key).resume(voucher).run(async |_| ());
    assert_lapsed(resume("k", &other).await);
    assert_lapsed(resume("free", &other).await);
    assert!(is_free(&c, "free").await);
    c.force_release("other").await.unwrap();
    assert_lapsed(resume("other", &other).await);

    resume("k", &voucher).await.unwrap();
    let nested = b.lock("k").run(|_| resume("k", &voucher));
    assert_lapsed(nested.await.unwrap());
    once(a.lock("k"), 1).await.unwrap();
    assert_lapsed(once(b.lock("k").resume(&voucher), 2).await);
    assert!(c.force_release("k").await.unwrap());
}

async fn a_detached_key_is_freed_after_its_time(Managers { a, b, .. }: Managers) {
    let (guard, began) = (hold(&a, "k").await, Instant::now());
    let voucher = guard.detach(ms(700)).await.unwrap();
    let guard = spawn_waiter(b.lock("k")).await.unwrap();
    assert!(began.elapsed() >= ms(700));
    assert_lapsed(a.lock("k").resume(&voucher).acquire().await);
    guard.release().await.unwrap();
}

async fn a_checkout_is_extended_by_detaching_again(Managers { a, b, c }: Managers) {
    let first = detached(&a, "k").await;
    let guard = b.lock("k").resume(&first).acquire().await.unwrap();
    let second = guard.detach(HOUR * 4).await.unwrap();
    assert!(c.inspect("k").await.unwrap().unwrap().ttl > Some(HOUR * 3));
    assert_lapsed(c.lock("k").resume(&first).acquire().await);
    drop(c.lock("k").resume(&second).acquire().await.unwrap());
    freed(&c, "k").await;
    assert_lapsed(c.lock("k").resume(&second).acquire().await);
}

async fn every_ending_but_lead_resumes(Managers { a, b, .. }: Managers) {
    let lock = || async { b.lock("k").resume(&detached(&a, "k").await) };
    let nests = lock().await.run(|_| b.lock("k").run(async |_| ()));
    nests.await.unwrap().unwrap();
    lock().await.run_to_end(async |_| ()).await.unwrap();
    let blocking = lock().await;
    let blocking = tokio::task::spawn_blocking(|| blocking.run_blocking(|_| ()));
    blocking.await.unwrap().unwrap();

    let last = lock().await;
    assert_refused(last.clone().lead(async |_| ()).await, "resume");
    assert_refused(last.clone().mode(Mode::Read).acquire().await, "exclusive");
    once(last, 1).await.unwrap();
    assert_eq!(once(a.lock("k"), 2).await.unwrap(), 1);
    a.force_release("k").await.unwrap();
}

async fn a_detach_that_fails_frees_the_key(Managers { a, b, .. }: Managers) {
    let cases = [
        (a.lock_all(["j", "k"]), HOUR, "one key"),
        (a.lock("k").mode(Mode::Read), HOUR, "exclusive"),
        (a.lock("k").min_hold(ms(1)), HOUR, "min_hold"),
        (a.lock("k"), ms(99), "100ms"),
        (a.lock("k"), std::time::Duration::MAX, "30 days"),
    ];
    for (lock, time, words) in cases {
        assert_refused(lock.acquire().await.unwrap().detach(time).await, words);
        freed(&b, "k").await;
    }
    drop(hold(&a, "k").await.detach(HOUR));
    freed(&b, "k").await;

    let guard = hold(&a, "k").await;
    b.force_release("k").await.unwrap();
    assert_lost(guard.detach(HOUR).await, LossReason::Removed);
}
