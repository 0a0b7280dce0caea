//! What a key sends when it is far back in a line, or the store is slow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::model::Standing;
use crate::store::InLine;

fn line_of(request: &Request) -> InLine {
    match request.op {
        Op::Acquire { line, .. } => line.unwrap(),
        _ => panic!("{request:?}"),
    }
}

/// Answers every request up to `time` as far back, and gives the times at which they came.
fn keep_far_back(bench: &mut Bench, time: u64, expires_in: Option<Duration>) -> Vec<u128> {
    let mut times = Vec::new();
    for now in (bench.now - bench.start).as_millis() as u64..time {
        bench.run_until(ms(now));
        for request in bench.sent() {
            times.push((request.sent - bench.start).as_millis());
            let line = line_of(&request);
            assert_eq!((line.is_far, line.hand_over.is_none()), (now > 0, now > 0));
            let blocked = Blocked {
                is_far: true,
                expires_in,
                ..busy()
            };
            bench.answer(&request, Ok(Reply::Blocked(blocked)));
        }
    }
    times
}

#[test]
fn far_back_it_slows_down_once_it_has_a_long_life_and_asks_at_once_when_called_in() {
    let mut bench = Bench::new();
    bench.arrive(PLAIN, LONG);
    assert_eq!(keep_far_back(&mut bench, 7000, None), [0, 500, 3500, 6500]);
    bench.hint(Hint::CalledIn(Owner(1)));
    assert!(!line_of(&bench.sent_one()).is_far);
}

#[test]
fn far_back_it_still_asks_when_its_obstacle_is_due_to_end() {
    let mut bench = Bench::new();
    bench.arrive(PLAIN, LONG);
    let times = keep_far_back(&mut bench, 3000, Some(ms(2000)));
    assert_eq!(times, [0, 500, 2501]);
}

#[test]
fn a_store_that_holds_requests_back_gets_only_renewals_and_first_releases() {
    let (mut bench, is_on) = (Bench::new(), Arc::new(AtomicBool::new(false)));
    let brake = is_on.clone();
    bench.table.common.holds_back = Box::new(move |_, _| brake.load(Relaxed).then_some(LONG));
    let holder = bench.hold(leased(3000));
    is_on.store(true, Relaxed);
    bench.run_until(ms(1000));
    assert!(matches!(bench.sent_one().op, Op::Renew { .. }));
    bench.leave(&holder);
    assert!(matches!(bench.sent_one().op, Op::Release { .. }));

    let (hasty, patient) = (bench.arrive(PLAIN, ms(0)), bench.arrive(PLAIN, LONG));
    bench.run_until(ms(4000));
    assert!(bench.sent().is_empty());
    assert!(matches!(
        hasty.try_accept(),
        Some(Err(Failure::Unavailable(_)))
    ));
    is_on.store(false, Relaxed);
    bench.event(&bench.key.clone(), KeyState::answering);
    assert!(bench.sent().iter().any(|it| it.op.is_acquire()));
    assert!(patient.try_accept().is_none());
}

#[test]
fn the_release_of_an_acquire_that_timed_out_is_repeated_for_as_long_again() {
    let mut bench = Bench::new();
    let ticket = bench.arrive(PLAIN, LONG);
    let acquire = bench.sent_one();
    bench.answer(&acquire, Err(StoreError::timed_out(&"it", ms(2000))));
    bench.leave(&ticket);
    bench.run_until(ms(5000));
    let mut latest = bench.sent().pop();
    let mut repeats = Vec::new();
    for now in (5000..20_000).step_by(100) {
        bench.run_until(ms(now));
        for release in latest.take().into_iter().chain(bench.sent()) {
            repeats.push(now);
            bench.answer(&release, released(false));
        }
    }
    assert_eq!(repeats, [5000, 6000, 10_000]);
    assert!(bench.table.is_empty() && bench.table.common.owners.strays.is_empty());
}

#[test]
fn no_caller_is_busy_because_of_a_release_that_is_unconfirmed() {
    let mut bench = Bench::new();
    let holder = bench.hold(PLAIN);
    bench.leave(&holder);
    let release = bench.sent_one();
    let next = bench.arrive(PLAIN, ms(0));
    bench.run_until(ms(600));
    let is_acquire = |request: &Request| request.op.is_acquire();
    let overtaking = bench.sent().into_iter().find(is_acquire).unwrap();
    bench.answer(&overtaking, Ok(Reply::Blocked(busy())));
    let also_overtaking = bench.sent_one();
    bench.answer(&release, released(true));
    bench.answer(&also_overtaking, Ok(Reply::Blocked(busy())));
    assert!(next.try_accept().is_none());

    // This refusal is someone else's doing.
    bench.say_busy();
    assert!(matches!(next.try_accept(), Some(Err(Failure::Busy(..)))));
}

#[test]
fn a_waiter_in_no_hurry_repeats_its_request_only_once_a_hasty_caller_has_come() {
    let mut bench = Bench::new();
    bench.arrive(PLAIN, LONG * 2);
    bench.run_until(ms(1900));
    bench.sent_one();
    bench.arrive(PLAIN, ms(0));
    bench.sent_one();
}

#[test]
fn an_old_refusal_is_no_answer_while_requests_are_held_back() {
    let mut bench = Bench::new();
    bench.wait();
    bench.table.common.holds_back = Box::new(|_, _| Some(ms(2000)));
    bench.run_until(ms(1000));
    let hasty = bench.arrive(PLAIN, ms(0));
    bench.run_until(ms(3000));
    assert!(matches!(
        hasty.try_accept(),
        Some(Err(Failure::Unavailable(_)))
    ));
}

/// The seconds between a waiter's requests, if each gets `outcome` after `delay`.
fn pauses(bench: &mut Bench, delay: u64, outcome: &Result<Reply, StoreError>) -> Vec<u64> {
    let (mut times, mut now) = (Vec::new(), (bench.now - bench.start).as_millis() as u64);
    while times.len() < 7 {
        for request in bench.sent() {
            if request.op.is_acquire() {
                times.push(now);
                now += delay;
                bench.now = bench.start + ms(now);
                bench.answer(&request, outcome.clone());
            } else {
                bench.answer(&request, released(false));
            }
        }
        now += 10;
        bench.run_until(ms(now));
    }
    times
        .windows(2)
        .map(|it| (it[1] - it[0] + 50) / 1000)
        .collect()
}

#[test]
fn a_waiter_rests_ever_longer_while_the_store_is_overloaded_unless_a_caller_is_pressed() {
    let timed_out = Err(StoreError::timed_out(&"it", ms(2000)));
    let far_back = Ok(Reply::Blocked(Blocked {
        is_far: true,
        ..busy()
    }));
    for (delay, outcome, expected) in [
        (2000, &timed_out, [2, 4, 6, 10, 10, 10]),
        (1000, &far_back, [1, 3, 5, 9, 9, 9]),
        (1000, &Ok(Reply::Blocked(busy())), [1, 3, 3, 3, 3, 3]),
        (10, &far_back, [0, 3, 3, 3, 3, 3]),
    ] {
        let mut bench = Bench::new();
        bench.arrive(PLAIN, LONG * 100);
        assert_eq!(pauses(&mut bench, delay, outcome), expected);
    }

    let mut bench = Bench::new();
    bench.arrive(PLAIN, LONG * 100);
    pauses(&mut bench, 2000, &timed_out);
    bench.sent();
    let hasty = bench.arrive(PLAIN, ms(0));
    assert!(hasty.try_accept().is_none(), "it got an old fault");
    assert!(bench.sent().iter().any(|it| it.op.is_acquire()));
}

#[test]
fn a_timer_that_fires_after_the_wait_has_ended_still_makes_the_last_try() {
    // The longer wait has a heartbeat due before its last try is planned.
    for (wait, is_free) in [(480, true), (480, false), (515, true), (515, false)] {
        let mut bench = Bench::new();
        let caller = bench.arrive(PLAIN, ms(wait));
        bench.say_busy();
        bench.now = bench.start + ms(wait + 10);
        bench.run_until(ms(wait + 10));
        let last_try = bench.sent_one();
        let reply = match is_free {
            true => Reply::Granted { token: 7 },
            false => Reply::Blocked(busy()),
        };
        bench.answer(&last_try, Ok(reply));
        match caller.try_accept() {
            Some(Ok(())) => assert!(is_free),
            Some(Err(Failure::Busy(..))) => assert!(!is_free),
            _ => panic!("the caller has neither the lock nor a refusal"),
        }
    }
}

/// Gives the release of a hold, whose acquire went twice, and the copy that is still unanswered.
fn hold_with_a_late_copy(bench: &mut Bench) -> (Request, Request) {
    let first = bench.arrive(PLAIN, LONG);
    let late_copy = bench.sent_one();
    bench.run_until(ms(500));
    let repeat = bench.sent_one();
    bench.answer(&repeat, Ok(Reply::Granted { token: 7 }));
    assert!(has_won(&first));
    bench.leave(&first);
    (bench.sent_one(), late_copy)
}

#[test]
fn a_caller_is_not_busy_because_a_late_copy_of_an_earlier_acquire_has_won() {
    // The refusal comes before the copy's answer, before the answer to its release, or after both.
    for refusal_at in 0..3 {
        let mut bench = Bench::new();
        let (release, late_copy) = hold_with_a_late_copy(&mut bench);
        bench.answer(&release, released(true));
        let caller = bench.arrive(PLAIN, ms(0));
        let asked = bench.sent_one();
        let holder = Identity::new(1).holder(&caller.claim(Owner(1)), 8, Standing::Active);

        let refuse = |bench: &mut Bench, request| {
            let holder = holder.clone();
            bench.answer(&request, Ok(Reply::Blocked(Blocked { holder, ..busy() })));
        };
        let mut unanswered = vec![asked];
        for event in 0..3 {
            bench.now = bench.now + ms(1);
            // Requests that are sent before the release is answered are refused too.
            while event >= refusal_at
                && let Some(acquire) = unanswered.pop()
            {
                refuse(&mut bench, acquire);
            }
            if event == 0 {
                bench.answer(&late_copy, Ok(Reply::Granted { token: 8 }));
            } else if event == 1 {
                let (acquires, releases) =
                    bench.sent().into_iter().partition(|it| it.op.is_acquire());
                let [release] = Vec::try_into(releases).unwrap();
                unanswered.extend::<Vec<_>>(acquires);
                bench.answer(&release, released(true));
            }
            assert!(caller.try_accept().is_none(), "{refusal_at}, {event}");
        }
        let again = bench.sent_one();
        bench.answer(&again, Ok(Reply::Granted { token: 9 }));
        assert!(has_won(&caller));
    }
}

#[test]
fn a_late_copy_does_not_delay_the_refusal_by_another_process() {
    let mut bench = Bench::new();
    let (release, _) = hold_with_a_late_copy(&mut bench);
    bench.answer(&release, released(true));
    let caller = bench.arrive(PLAIN, ms(0));
    bench.say_busy();
    assert!(matches!(caller.try_accept(), Some(Err(Failure::Busy(..)))));
}

#[test]
fn a_shutdown_retries_a_release_for_as_long_as_another_body_runs() {
    let mut bench = Bench::new();
    let outer = bench.hold(PLAIN);
    bench.key = "inner".into();
    let inner = bench.hold(PLAIN);
    bench.table.shut_down(bench.now + LONG);
    bench.leave(&inner);
    bench.run_until(ms(3000));
    bench.sent();
    bench.run_until(ms(5000));
    assert!(bench.sent().iter().any(|it| it.key == inner.key));

    bench.leave(&outer);
    let release = bench.sent_one();
    bench.answer(&release, released(true));
    bench.run_until(ms(5500));
    assert!(bench.table.is_empty());
}

#[test]
fn a_callers_own_lost_request_does_not_delay_the_refusal_by_another_manager_of_the_process() {
    let mut bench = Bench::new();
    let caller = bench.arrive(PLAIN, ms(0));
    bench.sent_one();
    bench.run_until(ms(500));
    let repeat = bench.sent_one();
    let holder = Identity::new(2).holder(&caller.claim(Owner(9)), 8, Standing::Active);
    bench.answer(&repeat, Ok(Reply::Blocked(Blocked { holder, ..busy() })));
    assert!(matches!(caller.try_accept(), Some(Err(Failure::Busy(..)))));
}
