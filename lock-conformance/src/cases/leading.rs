//! `lead`, `note` and `stopping`.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use futures_util::poll;
use lock_runtime::{Lock, LockError, LockManager, Mode, OnLost};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::harness::Managers;
use crate::support::*;

cases![
    leading:
    a_shutdown_hands_over_to_the_next_candidate,
    a_leader_stands_again_after_a_loss,
    a_shutdown_ends_a_candidate_and_a_leader_that_will_not_stop,
    terms_that_end_at_once_are_paced,
    a_leader_needs_its_key_alone,
    a_leader_never_re_enters_but_its_body_may,
    a_shutdown_ends_a_candidate_that_is_nested_in_a_hold_of_its_key,
    stopping_waits_for_a_shutdown_or_the_end_of_the_hold,
    a_note_is_shown_verbatim_and_only_for_its_own_hold,
    a_note_over_256_bytes_is_refused,
    a_name_is_shown_in_place_of_the_file_and_line,
    a_local_successor_shows_its_own_note,
];

/// Reports each term's token, and returns that of the term which it ends with its lock.
fn stand(lock: Lock, terms: &UnboundedSender<u64>) -> JoinHandle<Result<u64, LockError>> {
    let terms = terms.clone();
    tokio::spawn(lock.lead(move |held| {
        terms.send(held.fencing_token()).unwrap();
        async move {
            held.stopping().await;
            held.fencing_token()
        }
    }))
}

async fn a_shutdown_hands_over_to_the_next_candidate(Managers { a, b, c }: Managers) {
    let (report, mut terms) = unbounded_channel();
    let leader = stand(a.lock("k").note("a"), &report);
    let first = terms.recv().await.unwrap();
    let follower = stand(b.lock("k").note("b"), &report);
    in_line(&c, "k", 1).await;
    assert_eq!(note_of_holder(&c).await.unwrap(), "a");
    assert!(terms.is_empty());

    within(LONG, "the grace is not used up", a.shutdown(3 * LONG)).await;
    assert_eq!(leader.await.unwrap().unwrap(), first);
    let second = terms.recv().await.unwrap();
    assert!(second > first);
    assert_eq!(note_of_holder(&c).await.unwrap(), "b");
    b.shutdown(LONG).await;
    assert_eq!(follower.await.unwrap().unwrap(), second);
}

async fn a_leader_stands_again_after_a_loss(Managers { a, b, c }: Managers) {
    // Under `Finish` the body ends by itself, on seeing the loss.
    for (locks, on_lost) in [(a, OnLost::Cancel), (b, OnLost::Finish)] {
        let (report, mut terms) = unbounded_channel();
        let leader = stand(locks.lock("k").on_lost(on_lost), &report);
        drop(report);
        let mut token = terms.recv().await.unwrap();
        for _ in 0..2 {
            c.force_release("k").await.unwrap();
            let next = terms.recv().await.expect("it stands again");
            assert!(next > token);
            token = next;
        }
        locks.shutdown(LONG).await;
        assert_eq!(leader.await.unwrap().unwrap(), token);
    }
}

async fn a_shutdown_ends_a_candidate_and_a_leader_that_will_not_stop(
    Managers { a, b, c }: Managers,
) {
    let (report, mut terms) = unbounded_channel();
    let leader = tokio::spawn(a.lock("k").lead(move |_| {
        report.send(()).unwrap();
        pending::<()>()
    }));
    terms.recv().await.unwrap();
    let candidate = tokio::spawn(b.lock("k").lead(async |_| ()));
    in_line(&c, "k", 1).await;
    for (locks, task) in [(b, candidate), (a, leader)] {
        locks.shutdown(ms(10)).await;
        let outcome = task.await.unwrap();
        assert!(
            matches!(outcome, Err(LockError::ShutDown { .. })),
            "{outcome:?}"
        );
    }
    assert_eq!(terms.recv().await, None);
}

async fn terms_that_end_at_once_are_paced(Managers { a, b, .. }: Managers) {
    let (terms, start) = (AtomicU32::new(0), Instant::now());
    let lose_four = a.lock("k").lead(async |_| {
        if terms.fetch_add(1, SeqCst) < 4 {
            b.force_release("k").await.unwrap();
            pending::<()>().await;
        }
    });
    lose_four.await.unwrap();
    assert!(start.elapsed() >= ms(400), "{:?}", start.elapsed());
}

async fn a_leader_needs_its_key_alone(Managers { a, .. }: Managers) {
    for (lock, words) in [
        (a.lock("k").when(false), "when(false)"),
        (a.lock("k").mode(Mode::Read), "alone"),
        (a.lock("k").permits(2), "alone"),
        (a.lock(" "), "blank"),
    ] {
        assert_refused(lock.lead(async |_| ()).await, words);
    }
}

async fn a_leader_never_re_enters_but_its_body_may(Managers { a, .. }: Managers) {
    let leader = a.lock("k").lead(async |held| {
        let nested = a.lock("k").run(async |inner| inner.fencing_token());
        assert_eq!(nested.await.unwrap(), held.fencing_token());
        let second_leader = a.lock("k").lead(async |_| ());
        assert!(timeout(ms(300), second_leader).await.is_err());
    });
    leader.await.unwrap();
}

async fn a_shutdown_ends_a_candidate_that_is_nested_in_a_hold_of_its_key(
    Managers { a, .. }: Managers,
) {
    let outer = a.lock("k").run(async |held| {
        let mut candidate = pin!(a.lock("k").lead(async |_| ()));
        assert!(poll!(&mut candidate).is_pending());
        let mut shutdown = Box::pin(a.shutdown(3 * LONG));
        assert!(poll!(&mut shutdown).is_pending());
        held.stopping().await;
        let outcome = within(LONG, "the candidate gives up", candidate).await;
        assert!(
            matches!(outcome, Err(LockError::ShutDown { .. })),
            "{outcome:?}"
        );
    });
    outer.await.unwrap();
}

async fn stopping_waits_for_a_shutdown_or_the_end_of_the_hold(Managers { a, b, .. }: Managers) {
    let [released, lost, kept] = [
        hold(&a, "r").await,
        hold(&a, "l").await,
        hold(&a, "k").await,
    ];
    let skipped = a
        .lock("s")
        .when(false)
        .run(async |held| held)
        .await
        .unwrap();
    let held = released.held();
    released.release().await.unwrap();
    held.stopping().await;
    b.force_release("l").await.unwrap();
    lost.stopping().await;
    drop(lost);

    for held in [&kept.held(), &skipped] {
        assert!(timeout(ms(50), held.stopping()).await.is_err());
    }
    tokio::join!(a.shutdown(3 * LONG), skipped.stopping(), async move {
        kept.stopping().await;
        kept.stopping().await;
        kept.release().await.unwrap();
    });
}

async fn note_of_holder(locks: &LockManager) -> Option<String> {
    let info = locks.inspect("k").await.unwrap().unwrap();
    info.holders[0].note().map(str::to_owned)
}

async fn a_note_is_shown_verbatim_and_only_for_its_own_hold(Managers { a, b, .. }: Managers) {
    let longest = "é".repeat(128);
    for note in [
        "10.0.0.5:8080",
        "",
        " two  words\n\"'%s\\",
        "\x1f\x1e1 2\0",
        &longest,
    ] {
        let guard = a.lock("k").note(note).acquire().await.unwrap();
        assert_eq!(note_of_holder(&b).await.unwrap(), note);
        for rival in [&a, &b] {
            let Err(LockError::Busy { holder, .. }) = rival.lock("k").acquire().await else {
                panic!("the key is not busy");
            };
            assert_eq!(holder.note(), Some(note));
            assert!(holder.function().unwrap().starts_with(file!()));
        }
        guard.release().await.unwrap();
    }
    let _guard = hold(&a, "k").await;
    assert_eq!(note_of_holder(&b).await, None);
}

async fn a_note_over_256_bytes_is_refused(Managers { a, .. }: Managers) {
    let lock = a.lock("k").note("é".repeat(128) + "x");
    assert_refused(lock.clone().acquire().await, "257 bytes");
    assert_refused(lock.lead(async |_| ()).await, "257 bytes");
}

async fn a_local_successor_shows_its_own_note(Managers { a, b, .. }: Managers) {
    let lock = a.lock("k").wait(LONG);
    let call = async |note: &str| {
        let shown = lock.clone().note(note).run(|_| note_of_holder(&b)).await;
        assert_eq!(shown.unwrap().unwrap(), note);
    };
    futures_util::future::join_all(["x", "x", "y", "x", "y", "y"].map(call)).await;
}

async fn a_name_is_shown_in_place_of_the_file_and_line(Managers { a, b, .. }: Managers) {
    let name = "nightly report; für \"all\" %s";
    let _guard = a.lock("k").name(name).note("n").acquire().await.unwrap();
    let info = b.inspect("k").await.unwrap().unwrap();
    let holder = &info.holders[0];
    assert_eq!((holder.function(), holder.note()), (Some(name), Some("n")));

    for name in ["", " ", "a\x1fb", "a\nb", "x".repeat(257).leak()] {
        assert_refused(a.lock("other").name(name).acquire().await, "a name must");
    }
}
