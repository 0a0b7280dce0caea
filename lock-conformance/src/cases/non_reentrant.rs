//! `reentrant = false`.

use std::sync::mpsc;

use lock_runtime::{Lock, LockError, Mode};

use crate::harness::Managers;
use crate::support::*;

cases![
    non_reentrant:
    neither_side_of_a_nested_call_waits,
    no_other_key_of_the_nested_call_is_waited_for,
    other_keys_and_other_callers_are_as_ever,
    a_job_that_rayon_steals_is_kept_out,
];

async fn assert_busy_at_once(lock: Lock) {
    let call = lock.wait_forever().run(async |_| panic!("it entered"));
    let error = within(LONG, "busy at once", call).await.unwrap_err();
    assert!(error.is_busy() && error.key() == Some("k"), "{error}");
}

async fn neither_side_of_a_nested_call_waits(Managers { a, .. }: Managers) {
    for lock in [
        a.lock("k"),
        a.lock("k").mode(Mode::Read),
        a.lock("k").permits(2),
    ] {
        for (outer, inner) in [(false, true), (true, false), (false, false)] {
            let call = lock.clone().reentrant(outer).run(async |held| {
                assert_busy_at_once(lock.clone().reentrant(inner)).await;
                assert!(held.is_held());
            });
            call.await.unwrap();
        }
    }
}

async fn no_other_key_of_the_nested_call_is_waited_for(Managers { a, b, .. }: Managers) {
    let _first_in_order = hold(&b, "j").await;
    let outer = a.lock("k").reentrant(false);
    let nested = assert_busy_at_once(a.lock_all(["j", "k"]));
    outer.run(|_| nested).await.unwrap();
}

async fn other_keys_and_other_callers_are_as_ever(Managers { a, .. }: Managers) {
    let barred = |key| a.lock(key).reentrant(false).wait(LONG);
    let other_key = barred("k").try_run(|_| barred("j").run(async |_| ()));
    other_key.await.unwrap();

    let occupancy = Occupancy::default();
    let call = || barred("k").run(|_| occupancy.during(tokio::task::yield_now()));
    tokio::try_join!(call(), call(), call()).unwrap();
    assert_eq!(occupancy.most(), 1);
}

/// The tokens of a body that waits for rayon, and of a stranger's job that its thread runs meanwhile.
fn tokens_when_a_job_is_stolen(lock: Lock) -> (u64, Result<u64, LockError>) {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build()
        .unwrap();
    let (report, reported) = mpsc::channel();
    let stranger = lock.clone();
    let outer = pool.install(|| {
        rayon::spawn(move || {
            let outcome = stranger.run_blocking(|held| held.fencing_token());
            report.send(outcome).unwrap();
        });
        lock.run_blocking(|held| {
            // What `par_iter` and `join` do whenever they wait.
            while rayon::yield_now() == Some(rayon::Yield::Executed) {}
            held.fencing_token()
        })
    });
    (outer.unwrap(), reported.recv().unwrap())
}

async fn a_job_that_rayon_steals_is_kept_out(Managers { a, .. }: Managers) {
    let test = move || {
        let lock = a.lock("k").wait(LONG);
        let (_, stolen) = tokens_when_a_job_is_stolen(lock.clone());
        let error = stolen.unwrap_err();
        assert!(error.is_busy());
        assert!(
            error
                .to_string()
                .ends_with("write `reentrant = true` on both functions")
        );
        let (token, stolen) = tokens_when_a_job_is_stolen(lock.reentrant(true));
        assert_eq!(stolen.unwrap(), token, "it passes for a nested call");
    };
    tokio::task::spawn_blocking(test).await.unwrap();
}
