//! Readers and writers, permits, `min_hold` and `when`.

use std::time::Instant;

use futures_util::future::join_all;
use lock_runtime::{Lock, LockManager, Mode};
use tokio::time::sleep;

use crate::harness::Managers;
use crate::support::*;

cases![
    modes:
    readers_share_and_a_writer_is_alone,
    a_waiting_writer_bars_later_readers,
    overlapping_readers_do_not_starve_a_writer,
    a_short_reader_never_shortens_a_long_one,
    permits_admit_their_number_and_wake_the_next,
    permits_are_renewed_and_never_exceeded,
    callers_that_disagree_on_permits_are_refused,
    a_disagreement_on_permits_shows_behind_a_waiter_too,
    min_hold_keeps_the_key_after_the_call_returns,
    min_hold_outlasts_the_loss_of_a_started_body,
    a_job_fired_on_every_process_runs_once,
    no_mode_passes_a_waiting_process_twice,
    when_false_runs_the_body_with_no_lock,
];

fn read(locks: &LockManager) -> Lock {
    locks.lock("k").mode(Mode::Read)
}

async fn readers_share_and_a_writer_is_alone(Managers { a, b, c }: Managers) {
    let mut readers = Vec::new();
    for locks in [&a, &a, &b] {
        readers.push(read(locks).acquire().await.unwrap());
    }
    for reader in readers {
        assert_busy(a.lock("k")).await;
        assert_busy(c.lock("k").permits(9)).await;
        reader.release().await.unwrap();
    }
    let _writer = hold(&a, "k").await;
    assert_busy(read(&a)).await;
    assert_busy(read(&b)).await;
}

async fn a_waiting_writer_bars_later_readers(Managers { a, b, c }: Managers) {
    let reader = read(&a).acquire().await.unwrap();
    let writer = spawn_waiter(b.lock("k"));
    in_line(&a, "k", 1).await;
    for locks in [&a, &b, &c] {
        assert_busy(read(locks)).await;
    }
    let late = [&a, &a, &c].map(|locks| spawn_waiter(read(locks)));
    in_line(&a, "k", 3).await;
    reader.release().await.unwrap();
    let writer = writer.await.unwrap();
    assert!(!late.iter().any(|reader| reader.is_finished()));
    drop(writer);
    let together = join_all(late).await;
    assert!(together.into_iter().all(|reader| reader.unwrap().is_held()));
}

async fn overlapping_readers_do_not_starve_a_writer(Managers { a, b, c }: Managers) {
    let keep_reading = async |locks: &LockManager, time| {
        loop {
            read(locks)
                .wait(LONG)
                .run(|_| sleep(ms(time)))
                .await
                .unwrap();
        }
    };
    let readers = [(&a, 23), (&a, 37), (&b, 29), (&b, 41)].map(|(m, time)| keep_reading(m, time));
    let write = async {
        for locks in [&c, &a, &c, &b] {
            sleep(ms(50)).await;
            locks
                .lock("k")
                .wait(ms(5000))
                .run(async |_| ())
                .await
                .unwrap();
        }
    };
    tokio::select! {
        _ = join_all(readers) => {}
        () = write => {}
    }
}

async fn a_short_reader_never_shortens_a_long_one(Managers { a, b, c }: Managers) {
    let long = read(&a).renew(false).acquire().await.unwrap();
    let ttl = async || c.inspect("k").await.unwrap().unwrap().ttl.unwrap();
    let short = read(&b).lease(ms(900)).acquire().await.unwrap();
    stays_busy(c.lock("k"), ms(1000)).await;
    assert!(ttl().await > ms(15_000));
    short.release().await.unwrap();
    assert!(ttl().await > ms(15_000));
    long.release().await.unwrap();
}

async fn permits_admit_their_number_and_wake_the_next(Managers { a, b, c }: Managers) {
    let permit = |locks: &LockManager| locks.lock("k").permits(3);
    let mut holders = Vec::new();
    for locks in [&a, &a, &b] {
        holders.push(permit(locks).acquire().await.unwrap());
    }
    for locks in [&a, &c] {
        assert_busy(permit(locks)).await;
        let waiter = spawn_waiter(permit(locks));
        in_line(&b, "k", 1).await;
        holders.remove(0).release().await.unwrap();
        holders.push(waiter.await.unwrap());
    }
    assert_busy(c.lock("k")).await;
    assert_eq!(c.inspect("k").await.unwrap().unwrap().holders.len(), 3);
}

async fn permits_are_renewed_and_never_exceeded(Managers { a, b, c }: Managers) {
    let occupancy = Occupancy::default();
    let calls = [&a, &b, &c, &a].map(|locks| {
        let lock = locks.lock("k").permits(2).lease(ms(1500)).wait(LONG);
        lock.run(|_| occupancy.during(sleep(ms(2000))))
    });
    join_all(calls).await.into_iter().for_each(Result::unwrap);
    assert_eq!(occupancy.most(), 2);
}

async fn callers_that_disagree_on_permits_are_refused(Managers { a, b, .. }: Managers) {
    let guard = a.lock("k").permits(2).acquire().await.unwrap();
    for locks in [&a, &b] {
        let outcome = locks.lock("k").permits(3).wait(LONG).acquire().await;
        assert_refused(outcome, "permits = 2");
    }
    guard.release().await.unwrap();
    b.lock("k").permits(3).run(async |_| ()).await.unwrap();
}

async fn a_disagreement_on_permits_shows_behind_a_waiter_too(Managers { a, b, .. }: Managers) {
    let guard = a.lock("k").permits(1).acquire().await.unwrap();
    let waiter = spawn_waiter(b.lock("k").permits(1));
    in_line(&a, "k", 1).await;
    assert_refused(b.lock("k").permits(5).acquire().await, "permits = 1");
    drop(guard);
    waiter.await.unwrap().release().await.unwrap();
}

async fn min_hold_outlasts_the_loss_of_a_started_body(Managers { a, b, .. }: Managers) {
    let job = a.lock("k").lease(ms(1000)).renew(false);
    let guard = job.min_hold(ms(60_000)).acquire().await.unwrap();
    guard.lost().await;
    stays_busy(b.lock("k"), ms(500)).await;
    assert!(b.force_release("k").await.unwrap());
}

async fn min_hold_keeps_the_key_after_the_call_returns(Managers { a, b, .. }: Managers) {
    let start = Instant::now();
    a.lock("k")
        .min_hold(ms(3000))
        .run(async |_| ())
        .await
        .unwrap();
    assert_busy(a.lock("k")).await;
    assert_busy(read(&b)).await;
    let next = b.lock("k").wait(ms(6000)).run(async |_| start.elapsed());
    assert!(next.await.unwrap() >= ms(2999));
}

async fn a_job_fired_on_every_process_runs_once(Managers { a, b, c }: Managers) {
    let fire = async |locks: &LockManager, lateness| {
        sleep(ms(lateness)).await;
        locks.lock("k").min_hold(ms(4000)).run(async |_| ()).await
    };
    let outcomes = join_all([fire(&a, 0), fire(&a, 0), fire(&b, 0), fire(&c, 300)]).await;
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(
        errors.len() == 3 && errors.iter().all(|error| error.is_busy()),
        "{errors:?}"
    );
}

async fn when_false_runs_the_body_with_no_lock(Managers { a, b, .. }: Managers) {
    let _guard = hold(&b, "k").await;
    let call = |when| a.lock("k").when(when).run(async |held| held.is_held());
    assert!(!call(false).await.unwrap());
    assert!(call(true).await.unwrap_err().is_busy());
}

async fn no_mode_passes_a_waiting_process_twice(Managers { a, b, c }: Managers) {
    let modes: [fn(Lock) -> Lock; 3] = [
        |lock| lock,
        |lock| lock.permits(1),
        |lock| lock.min_hold(ms(400)),
    ];
    for mode in modes {
        let lock = |locks: &LockManager| mode(locks.lock("k").wait(LONG));
        let first = lock(&a).acquire().await.unwrap();
        let second = spawn_waiter(lock(&b));
        in_line(&c, "k", 1).await;
        first.release().await.unwrap();
        let third = spawn_waiter(lock(&a));
        let second = within(ms(5000), "the waiting process enters", second);
        drop(second.await.unwrap());
        third.await.unwrap().release().await.unwrap();
    }
}
