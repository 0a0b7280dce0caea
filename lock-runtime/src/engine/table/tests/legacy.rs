//! Results and vouchers, where requests overtake each other.

use super::*;
use crate::model::{Bequest, Legacy, ResultText, VoucherId};
use crate::store::Leaving;

const VOUCHER: VoucherId = VoucherId([1; 24]);

fn resuming() -> Terms {
    let resume = Some(VOUCHER.into());
    Terms { resume, ..PLAIN }
}

fn granted(token: u64) -> Result<Reply, StoreError> {
    Ok(Reply::Granted { token })
}

/// Confirms that the one request sent gives the voucher back.
#[track_caller]
fn confirm_return(bench: &mut Bench) {
    let release = bench.sent_one();
    assert!(
        matches!(release.op, Op::Release { leaving, .. } if leaving == Leaving::Returning(VOUCHER))
    );
    bench.answer(&release, released(true));
}

#[test]
fn a_caller_that_missed_its_offer_waits_for_a_late_copy_that_may_take_the_voucher_again() {
    let mut bench = Bench::new();
    bench.arrive(resuming(), LONG);
    bench.run_until(ms(500));
    let [late, repeat] = bench.sent().try_into().unwrap();
    bench.answer(&repeat, granted(7));
    bench.run_until(ms(600));
    confirm_return(&mut bench);

    let again = bench.arrive(resuming(), LONG);
    assert!(bench.sent().is_empty());
    bench.answer(&late, granted(8));
    confirm_return(&mut bench);
    let resume = bench.sent_one();
    bench.answer(&resume, granted(9));
    assert!(has_won(&again));
}

#[test]
fn callers_with_one_voucher_share_a_request_and_no_return_of_ours_makes_them_lapse() {
    let mut bench = Bench::new();
    let callers = [(); 3].map(|()| bench.arrive(resuming(), LONG));
    let first = bench.sent_one();
    bench.answer(&first, granted(7));
    let second = bench.sent_one();
    bench.leave(&callers[0]);
    confirm_return(&mut bench);
    bench.answer(&second, Ok(Reply::Lapsed));

    for reply in [granted(8), Ok(Reply::Lapsed)] {
        let request = bench.sent_one();
        bench.answer(&request, reply);
    }
    assert!(has_won(&callers[1]));
    assert!(matches!(
        callers[2].try_accept(),
        Some(Err(Failure::Lapsed))
    ));
}

#[test]
fn a_lapse_is_checked_once_if_a_copy_that_timed_out_may_have_the_voucher() {
    for is_used_up in [false, true] {
        let mut bench = Bench::new();
        let first = bench.arrive(resuming(), LONG);
        bench.run_until(ms(500));
        let [stray, repeat] = bench.sent().try_into().unwrap();
        bench.answer(&stray, Err(StoreError::timed_out(&"it", ms(500))));
        bench.answer(&repeat, granted(7));
        bench.leave(&first);
        confirm_return(&mut bench);

        let second = bench.arrive(resuming(), LONG);
        let resume = bench.sent_one();
        bench.answer(&resume, Ok(Reply::Lapsed));
        confirm_return(&mut bench);
        let resume = bench.sent_one();
        bench.answer(
            &resume,
            if is_used_up {
                Ok(Reply::Lapsed)
            } else {
                granted(9)
            },
        );
        match second.try_accept() {
            Some(Err(Failure::Lapsed)) => assert!(is_used_up),
            outcome => assert!(!is_used_up && matches!(outcome, Some(Ok(())))),
        }
    }
}

#[test]
fn a_voucher_is_returned_again_in_case_a_copy_of_its_resume_runs_late() {
    let mut bench = Bench::new();
    let caller = bench.arrive(resuming(), LONG);
    let resume = bench.sent_one();
    bench.answer(&resume, granted(7));
    bench.leave(&caller);
    for time in [0, 1000, 4000] {
        bench.run_until(ms(time));
        confirm_return(&mut bench);
    }
    assert!(bench.table.is_empty());
}

#[test]
fn a_result_that_is_kept_only_briefly_is_tried_for_the_whole_lease() {
    let mut bench = Bench::new();
    let ticket = bench.hold(PLAIN);
    let content = Bequest::Result(ResultText::default());
    ticket.bequeath(Legacy {
        content,
        time: ms(1000),
    });
    bench.leave(&ticket);
    bench.run_until(ms(25_000));
    bench.sent();
    bench.run_until(ms(26_000));
    assert!(
        bench
            .sent()
            .iter()
            .any(|it| matches!(it.op, Op::Settle { .. }))
    );
}

#[test]
fn a_result_that_is_refused_while_renewals_succeed_is_given_up_after_its_time() {
    let mut bench = Bench::new();
    let ticket = bench.hold(leased(3000));
    let content = Bequest::Result(ResultText::default());
    ticket.bequeath(Legacy {
        content,
        time: ms(10_000),
    });
    bench.leave(&ticket);
    for time in (0..=13_000).step_by(100) {
        bench.run_until(ms(time));
        for request in bench.sent() {
            match request.op {
                Op::Renew { .. } => bench.answer(&request, Ok(Reply::Renewed(true))),
                Op::Settle { .. } => bench.answer(&request, Err(StoreError::rejected("no"))),
                _ => panic!("{request:?}"),
            }
        }
        assert!(time >= 10_000 || !bench.table.is_empty());
    }
    assert!(bench.table.is_empty());
}
