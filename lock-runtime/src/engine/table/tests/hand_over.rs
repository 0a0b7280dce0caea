//! A lock that comes by a notice.

use super::*;

#[test]
fn it_has_its_whole_lease_from_the_request_that_it_names_and_needs_no_early_renewal() {
    let mut bench = Bench::new();
    let ticket = bench.wait();
    bench.run_until(ms(600));
    assert_eq!(bench.sent().len(), 1, "a second request is on its way");
    bench.hand_over(1);
    assert!(has_won(&ticket) && ticket.token() == 7);
    bench.run_until(ms(9000));
    assert!(bench.sent().is_empty());
    assert!(ticket.is_held(bench.start + ms(26_989)));
    assert!(!ticket.is_held(bench.start + ms(26_990)));
}

/// Brings about `doubt` after a waiter's first request, and then hands over on that request.
#[track_caller]
fn assert_only_calls_in(doubt: impl FnOnce(&mut Bench)) {
    let mut bench = Bench::new();
    let ticket = bench.wait();
    bench.run_until(ms(100));
    doubt(&mut bench);
    bench.sent();
    bench.hand_over(1);
    assert!(ticket.try_accept().is_none());
    let request = bench.sent_one();
    bench.answer(&request, Ok(Reply::Granted { token: 7 }));
    assert!(has_won(&ticket));
}

#[test]
fn a_notice_only_calls_in_once_a_later_request_found_the_lock_busy() {
    assert_only_calls_in(|bench| {
        bench.run_until(ms(500));
        bench.say_busy();
    });
}

#[test]
fn a_notice_only_calls_in_after_a_forced_release_or_a_reconnect() {
    assert_only_calls_in(|bench| bench.hint(Hint::Check));
    assert_only_calls_in(|bench| {
        bench.event(&bench.key.clone(), KeyState::reconnected);
        let request = bench.sent_one();
        bench.answer(&request, Err(StoreError::transient("down").unsent()));
    });
}

#[test]
fn a_notice_only_calls_in_after_the_process_was_frozen_for_a_third_of_the_lease() {
    assert_only_calls_in(|bench| bench.now = bench.start + ms(10_000));
}

#[test]
fn a_later_request_that_is_answered_busy_has_the_hold_checked() {
    let mut bench = Bench::new();
    let ticket = bench.arrive(PLAIN, LONG);
    bench.run_until(ms(500));
    let [named, later] = bench.sent().try_into().unwrap();
    bench.hand_over(1);
    assert!(has_won(&ticket));
    bench.answer(&named, Ok(Reply::Blocked(busy())));
    assert!(bench.sent().is_empty());
    bench.answer(&later, Ok(Reply::Blocked(busy())));
    assert!(matches!(bench.sent_one().op, Op::Renew { token: 7, .. }));
}

#[test]
fn a_repeated_notice_and_one_for_a_wait_that_has_ended_grant_nothing() {
    let mut bench = Bench::new();
    let first = bench.wait();
    bench.hand_over(1);
    bench.hand_over(1);
    assert!(has_won(&first) && bench.sent().is_empty());
    bench.leave(&first);
    let second = bench.arrive(PLAIN, LONG);
    bench.hand_over(1);
    assert!(second.try_accept().is_none());
}

#[test]
fn a_grant_for_a_waiter_that_has_left_is_released() {
    let mut bench = Bench::new();
    let ticket = bench.wait();
    bench.leave(&ticket);
    let release = bench.sent_one();
    bench.answer(&release, released(true));
    assert!(bench.table.is_empty());
    bench.hand_over(1);
    assert!(matches!(
        bench.sent_one().op,
        Op::Release {
            owner: Owner(1),
            ..
        }
    ));
}

#[test]
fn a_grant_for_another_copy_of_this_process_is_left_alone() {
    let mut bench = Bench::new();
    bench.hand_over(1);
    assert!(bench.sent().is_empty());
}

#[test]
fn only_a_renewed_lease_of_middling_length_asks_for_one() {
    let (renew, min_hold) = (false, ms(1));
    for (terms, is_fit) in [
        (leased(3999), false),
        (leased(4000), true),
        (leased(60_000), true),
        (leased(60_001), false),
        (Terms { renew, ..PLAIN }, false),
        (Terms { min_hold, ..PLAIN }, false),
    ] {
        let mut bench = Bench::new();
        bench.arrive(terms.clone(), LONG);
        let Op::Acquire { line, .. } = bench.sent_one().op else {
            panic!("not an acquire");
        };
        let lease = line.unwrap().hand_over.map(|it| it.lease);
        assert_eq!(lease, is_fit.then_some(terms.lease));
    }
}
