//! A key whose body was cut short.

use super::*;
use crate::engine::table::queue::Queue;

#[test]
fn it_is_not_passed_on_and_a_repeated_release_asks_for_the_whole_linger() {
    let mut bench = Bench::new();
    let first = bench.hold(PLAIN);
    let second = bench.arrive(PLAIN, LONG);
    bench.run_until(ms(1));
    let release = bench.hang_up(&first, OnCancel::Linger);
    assert!(keep_of(&release).linger == ms(5000) && !has_won(&second));
    bench.run_until(ms(501));
    assert_eq!(keep_of(&bench.sent()[0]).linger, ms(5000));
}

#[test]
fn code_that_runs_on_past_max_hold_lingers_with_no_word_from_its_caller() {
    let mut bench = Bench::new();
    let max_hold = Some(ms(2000));
    let _ticket = bench.hold(Terms { max_hold, ..PLAIN });
    bench.run_until(ms(2050));
    assert_eq!(keep_of(&bench.sent_one()).linger, ms(4 * 2050));
}

#[test]
fn a_fixed_lease_that_ends_does_not_linger() {
    let mut bench = Bench::new();
    let renew = false;
    let _ticket = bench.hold(Terms { renew, ..PLAIN });
    bench.run_until(PLAIN.lease);
    assert!(keep_of(&bench.sent()[0]).is_nothing());
}

/// A holder hangs up, and its process wins the key again after `time`. Gives the position in order
/// of arrival of the one of three callers that enters.
fn next_after_linger(time: Duration, before: impl FnOnce(&mut Bench, &Arc<Ticket>)) -> usize {
    let mut bench = Bench::new();
    let holder = bench.hold(PLAIN);
    let early = bench.arrive(PLAIN, LONG);
    let release = bench.hang_up(&holder, OnCancel::Linger);
    bench.answer(&release, released(true));
    bench.say_busy();
    before(&mut bench, &early);
    let later = [(); 2].map(|()| bench.arrive(PLAIN, LONG));
    bench.run_until(time);
    let request = bench.sent().pop().unwrap();
    bench.answer(&request, Ok(Reply::Granted { token: 8 }));
    let mut callers = [&early].into_iter().chain(&later);
    callers.position(|it| has_won(it)).unwrap()
}

#[test]
fn the_newest_caller_is_next_for_ten_seconds_or_until_the_queue_is_empty() {
    assert_eq!(next_after_linger(ms(1000), |_, _| {}), 2);
    assert_eq!(next_after_linger(ms(10_000), |_, _| {}), 0);
    let empty_the_queue = |bench: &mut Bench, only: &Arc<Ticket>| {
        bench.leave(only);
        let release = bench.sent_one();
        bench.answer(&release, released(true));
    };
    assert_eq!(next_after_linger(ms(1000), empty_the_queue), 1);
}

#[test]
fn a_newcomer_with_other_terms_does_not_waste_the_grant_that_is_on_its_way() {
    let mut bench = Bench::new();
    let holder = bench.hold(PLAIN);
    let early = bench.arrive(PLAIN, LONG);
    let release = bench.hang_up(&holder, OnCancel::Linger);
    bench.answer(&release, released(true));
    let request = bench.sent_one();
    let _newcomer = bench.arrive(leased(5000), LONG);
    bench.answer(&request, Ok(Reply::Granted { token: 8 }));
    assert!(has_won(&early));
}

#[test]
fn a_further_linger_does_not_prolong_serving_the_newest() {
    let mut bench = Bench::new();
    let mut queue = Queue::default();
    let [oldest, newest] = [(); 2].map(|()| bench.arrive(PLAIN, LONG));
    queue.push(oldest.clone());
    queue.push(newest);
    queue.met_linger(bench.start);
    queue.met_linger(bench.start + ms(9000));
    queue.advance(bench.start + ms(10_000));
    assert_eq!(queue.head().unwrap().id, oldest.id);
}
