//! The table alone, with the test in the place of the store and the clock.

mod hand_over;
mod legacy;
mod linger;
mod load;

use std::sync::Arc;
use std::time::Duration;

use super::ticket::{Failure, Ticket};
use super::{Effects, KeyState, Owners, Step, Table};
use crate::error::LossReason;
use crate::model::{
    Access, BodyTimes, Holder, Moment, OnCancel, Options, Site, StartedBody, Terms,
};
use crate::store::{
    Blocked, Hint, Identity, Keep, Key, Op, Owner, Place, Reply, Request, StoreError,
};

pub(super) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) const PLAIN: Terms = Terms {
    remembers: false,
    resume: None,
    access: Access::Write,
    lease: ms(30_000),
    renew: true,
    max_hold: None,
    min_hold: Duration::ZERO,
    note: None,
};
/// Longer than any test, and too short for a waiter to take its time.
const LONG: Duration = ms(29_000);

struct Bench {
    table: Table,
    start: Moment,
    now: Moment,
    key: Key,
    tickets: u64,
    /// Those that the test has not looked at yet.
    requests: Vec<Request>,
}

impl Bench {
    fn new() -> Self {
        let now = Moment::now();
        Self {
            table: Table::new(
                Identity::new(1),
                ms(2000),
                Owners::with(|| 0),
                Box::new(|_, _| None),
                now,
            ),
            start: now,
            now,
            key: "k".into(),
            tickets: 0,
            requests: Vec::new(),
        }
    }

    fn event(&mut self, key: &Key, event: impl FnOnce(&mut KeyState, &mut Step<'_>)) {
        let mut effects = Effects::default();
        self.table.update(key, self.now, &mut effects, event);
        self.requests.extend(effects.requests);
    }

    fn arrive(&mut self, terms: Terms, wait: Duration) -> Arc<Ticket> {
        self.tickets += 1;
        let (key, site) = (self.key.clone(), Site::Named("test"));
        let ticket = Arc::new(Ticket::new(self.tickets, key, terms, site, self.now + wait));
        self.event(&ticket.key, |state, step| {
            state.arrive(ticket.clone(), step)
        });
        ticket
    }

    fn leave(&mut self, ticket: &Arc<Ticket>) {
        self.event(&ticket.key, |state, step| state.leave(ticket, step));
    }

    fn answer(&mut self, request: &Request, outcome: Result<Reply, StoreError>) {
        self.event(&request.key, |it, step| {
            it.take_answer(request, outcome, step)
        });
    }

    fn hand_over(&mut self, request: u32) {
        let (owner, token) = (Owner(1), 7);
        self.hint(Hint::Granted {
            owner,
            request,
            token,
        });
    }

    fn hint(&mut self, hint: Hint) {
        self.event(&self.key.clone(), |state, step| state.take_hint(hint, step));
    }

    /// Runs the timers up to this long after the start.
    fn run_until(&mut self, time: Duration) {
        let end = self.start + time;
        while let Some(due) = self.table.next_due().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            let mut effects = Effects::default();
            self.table.run_timers(self.now, 256, &mut effects);
            self.requests.extend(effects.requests);
        }
        self.now = end;
    }

    fn sent(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    #[track_caller]
    fn sent_one(&mut self) -> Request {
        let [request] = self.sent().try_into().unwrap();
        request
    }

    fn say_busy(&mut self) {
        for request in self.sent() {
            self.answer(&request, Ok(Reply::Blocked(busy())));
        }
    }

    /// A caller whose first request has won, and whose body has started.
    fn hold(&mut self, terms: Terms) -> Arc<Ticket> {
        let ticket = self.arrive(terms, LONG);
        let request = self.sent_one();
        self.answer(&request, Ok(Reply::Granted { token: 7 }));
        assert!(has_won(&ticket));
        ticket.mark_used(self.body(OnCancel::Linger));
        ticket
    }

    /// The first body of its function.
    fn body(&self, on_cancel: OnCancel) -> StartedBody {
        let options = Options {
            on_cancel: Some(on_cancel),
            ..Options::default()
        };
        StartedBody::new(Site::Named("test"), &options, self.now)
    }

    /// The caller's body is dropped. Gives the release.
    fn hang_up(&mut self, ticket: &Arc<Ticket>, on_cancel: OnCancel) -> Request {
        ticket.cut(self.body(on_cancel), false, &BodyTimes::default(), self.now);
        self.leave(ticket);
        self.sent_one()
    }

    /// A caller whose first request found the lock busy.
    fn wait(&mut self) -> Arc<Ticket> {
        let ticket = self.arrive(PLAIN, LONG);
        self.say_busy();
        ticket
    }
}

fn busy() -> Blocked {
    Blocked {
        result: None,
        is_far: false,
        holder: Holder::unknown(),
        place: Place(5),
        expires_in: None,
    }
}

fn released(found: bool) -> Result<Reply, StoreError> {
    Ok(Reply::Released { found, pause: None })
}

fn has_won(ticket: &Ticket) -> bool {
    matches!(ticket.try_accept(), Some(Ok(())))
}

#[track_caller]
fn keep_of(request: &Request) -> Keep {
    match &request.op {
        Op::Release { leaving, .. } => leaving.keep(),
        op => panic!("{op:?}"),
    }
}

fn leased(millis: u64) -> Terms {
    let lease = ms(millis);
    Terms { lease, ..PLAIN }
}

mod waiter {
    use super::*;

    #[test]
    fn silence_slows_its_requests_and_then_gives_the_owner_back() {
        let mut bench = Bench::new();
        bench.arrive(PLAIN, LONG);
        bench.run_until(ms(3000));
        let start = bench.start;
        let describe = |request: Request| match request.op {
            Op::Acquire { claim, .. } => ("ask", claim.owner.0, request.sent - start),
            Op::Release { owner, .. } => ("release", owner.0, request.sent - start),
            op => panic!("{op:?}"),
        };
        let expected = [
            ("ask", 1, ms(0)),
            ("ask", 1, ms(500)),
            ("ask", 1, ms(1500)),
            ("release", 1, ms(2500)),
            ("release", 1, ms(3000)),
            ("ask", 2, ms(3000)),
        ];
        assert_eq!(
            Vec::from_iter(bench.sent().into_iter().map(describe)),
            expected
        );
    }

    #[test]
    fn heartbeats_for_many_keys_keep_to_the_budget_and_renewals_do_not_wait() {
        let mut bench = Bench::new();
        let _holder = bench.hold(leased(3000));
        for key in 0..40_000 {
            bench.key = key.to_string().into();
            bench.wait();
        }
        bench.run_until(ms(1000));
        let is_renewal = |request: &Request| matches!(request.op, Op::Renew { .. });
        let (renewals, heartbeats): (Vec<_>, _) = bench.sent().into_iter().partition(is_renewal);
        assert_eq!((renewals.len(), heartbeats.len()), (1, 6000));
    }

    #[test]
    fn free_permits_are_asked_for_at_once_and_busy_ones_are_not() {
        let access = Access::Permit(150);
        let mut bench = Bench::new();
        let arrive = |_| bench.arrive(Terms { access, ..PLAIN }, LONG);
        let tickets = Vec::from_iter((0..200).map(arrive));
        let requests = bench.sent();
        assert_eq!(requests.len(), 150);
        for request in &requests[..100] {
            bench.answer(request, Ok(Reply::Granted { token: 7 }));
        }
        assert!(tickets[..100].iter().all(|ticket| has_won(ticket)));
        for request in &requests[100..] {
            bench.answer(request, Ok(Reply::Blocked(busy())));
        }
        bench.say_busy();
        bench.run_until(ms(500));
        assert_eq!(bench.sent().len(), 1);
    }

    #[test]
    fn one_for_other_terms_takes_the_place_in_line_before_the_old_one_leaves_it() {
        let mut bench = Bench::new();
        let first = bench.wait();
        bench.arrive(leased(5000), LONG);
        bench.leave(&first);
        bench.run_until(ms(500));
        let [join, leave] = bench.sent().try_into().unwrap();
        let place = busy().place;
        assert!(matches!(join.op, Op::Acquire { line: Some(line), .. } if line.place == place));
        assert!(matches!(
            leave.op,
            Op::Release {
                owner: Owner(1),
                ..
            }
        ));
    }

    #[test]
    fn an_unwanted_grant_does_not_make_the_key_busy_for_the_next_caller() {
        let mut bench = Bench::new();
        let first = bench.arrive(PLAIN, LONG);
        let request = bench.sent_one();
        let hasty = bench.arrive(leased(5000), ms(0));
        bench.arrive(leased(5000), LONG);
        bench.leave(&first);
        bench.answer(&request, Ok(Reply::Granted { token: 8 }));
        let [join, _leave] = bench.sent().try_into().unwrap();
        bench.answer(&join, Ok(Reply::Blocked(busy())));
        let again = bench.sent_one();
        bench.answer(&again, Ok(Reply::Granted { token: 9 }));
        assert!(has_won(&hasty));
    }

    #[test]
    fn a_caller_that_is_not_polled_loses_its_offer() {
        let mut bench = Bench::new();
        let ticket = bench.wait();
        bench.hand_over(1);
        bench.run_until(ms(100));
        assert!(matches!(
            ticket.try_accept(),
            Some(Err(Failure::MissedOffer))
        ));
        assert!(matches!(bench.sent().pop().unwrap().op, Op::Release { .. }));
    }
}

mod grant {
    use super::*;

    #[test]
    fn it_passes_on_within_a_turn_to_equal_terms_only() {
        let noted = Terms {
            note: Some("a".into()),
            ..PLAIN
        };
        for (next, after, passes) in [(PLAIN, 1, true), (PLAIN, 10, false), (noted, 1, false)] {
            let mut bench = Bench::new();
            let first = bench.hold(PLAIN);
            let second = bench.arrive(next, LONG);
            bench.run_until(ms(after));
            bench.leave(&first);
            assert_eq!(has_won(&second) && second.token() == 8, passes);
            assert_eq!(bench.sent().is_empty(), passes);
        }
    }

    #[test]
    fn one_left_to_expire_is_not_passed_on_and_keeps_its_lease() {
        let mut bench = Bench::new();
        let first = bench.hold(leased(3000));
        let second = bench.arrive(leased(3000), ms(100));
        bench.run_until(ms(1));
        assert!(keep_of(&bench.hang_up(&first, OnCancel::Expire)).rest_of_lease);
        assert!(!has_won(&second));
    }

    #[test]
    fn one_that_the_store_may_have_lost_is_passed_on_only_once_it_is_checked() {
        for is_checked in [false, true] {
            let mut bench = Bench::new();
            let first = bench.hold(PLAIN);
            let second = bench.arrive(PLAIN, LONG);
            bench.run_until(ms(1));
            bench.event(&first.key, KeyState::reconnected);
            let check = bench.sent_one();
            if is_checked {
                bench.answer(&check, Ok(Reply::Renewed(true)));
            }
            bench.leave(&first);
            assert_eq!(has_won(&second), is_checked);
        }
    }

    #[test]
    fn a_forced_release_whose_notice_overtakes_the_grant_is_found_at_once() {
        let mut bench = Bench::new();
        let ticket = bench.arrive(PLAIN, LONG);
        let request = bench.sent_one();
        bench.run_until(ms(1));
        bench.hint(Hint::Check);
        bench.answer(&request, Ok(Reply::Granted { token: 7 }));
        assert!(has_won(&ticket));
        let check = bench.sent_one();
        bench.answer(&check, Ok(Reply::Renewed(false)));
        assert_eq!(ticket.loss(|| bench.now), Some(LossReason::Removed));
    }
}

mod release {
    use super::*;

    #[test]
    fn it_is_sent_again_within_a_short_lease() {
        let mut bench = Bench::new();
        let ticket = bench.hold(leased(400));
        bench.leave(&ticket);
        bench.run_until(ms(300));
        assert_eq!(bench.sent().len(), 2);
    }

    #[test]
    fn a_missing_entry_is_a_loss_only_before_it_could_have_expired() {
        for (answered_at, loss) in [(10, Some(LossReason::Removed)), (700, None)] {
            let mut bench = Bench::new();
            let ticket = bench.hold(leased(400));
            bench.leave(&ticket);
            bench.run_until(ms(answered_at));
            for request in bench.sent() {
                bench.answer(&request, released(false));
            }
            assert_eq!(ticket.loss(|| bench.now), loss);
        }
    }

    #[test]
    fn it_is_retried_for_as_long_as_an_unused_min_hold_keeps_the_key() {
        let min_hold = ms(60_000);
        let mut bench = Bench::new();
        let ticket = bench.arrive(
            Terms {
                min_hold,
                ..leased(1000)
            },
            LONG,
        );
        let request = bench.sent_one();
        bench.answer(&request, Ok(Reply::Granted { token: 7 }));
        bench.leave(&ticket);
        bench.run_until(ms(59_000));
        bench.sent();
        bench.run_until(min_hold);
        assert!(keep_of(&bench.sent().pop().unwrap()).is_nothing());
        bench.run_until(ms(63_000));
        assert!(bench.table.is_empty());
    }

    #[test]
    fn an_acquire_that_may_have_run_after_it_makes_it_go_again() {
        let mut bench = Bench::new();
        let ticket = bench.arrive(PLAIN, LONG);
        bench.leave(&ticket);
        bench.run_until(ms(600));
        let [acquire, release] = bench.sent().try_into().unwrap();
        bench.answer(&acquire, Ok(Reply::Granted { token: 7 }));
        bench.answer(&release, released(false));
        let again = bench.sent_one();
        bench.answer(&again, released(true));
        assert!(bench.table.is_empty());
    }
}
