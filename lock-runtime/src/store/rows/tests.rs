//! The planner alone: two clients plan on the same row, and then both write.

use std::time::Duration;

use super::plan::{self, Plan};
use super::{Change, Row, Written};
use crate::model::Access::{self, Permit, Read, Write};
use crate::model::Site;
use crate::simulation::table::Table;
use crate::store::{Claim, ClientId, Hint, Identity, InLine, Leaving, Op, Owner, Place, Reply};

const LEASE: Duration = Duration::from_secs(30);
const RELEASE: Op = Op::Release {
    owner: Owner(1),
    leaving: Leaving::Brief,
};

fn acquire(access: Access) -> Op {
    let (owner, site, note) = (Owner(1), Site::Named("test"), None);
    let (place, hand_over) = (Place::BACK, None);
    Op::Acquire {
        remembers: false,
        claim: Claim {
            owner,
            access,
            site,
            note,
        },
        ttl: LEASE,
        line: Some(InLine {
            place,
            hand_over,
            is_far: false,
        }),
    }
}

impl Table {
    fn row(&mut self) -> Option<Row> {
        self.read(&["k".into()]).0.remove(0)
    }

    fn plan(&mut self, client: u128, op: &Op) -> Plan {
        plan::decide(
            &Identity::new(client),
            "k",
            &[op],
            self.row(),
            self.now,
            true,
        )
        .unwrap()
    }

    fn carry_out(&mut self, plan: &Plan) -> Written {
        self.write(&"k".into(), plan.change.as_ref().unwrap())
    }

    fn run(&mut self, client: u128, op: &Op) {
        let plan = self.plan(client, op);
        assert_ne!(self.carry_out(&plan), Written::No);
    }

    fn with_holders(access: Access, count: u128) -> Self {
        let mut table = Self::default();
        (1..=count).for_each(|client| table.run(client, &acquire(access)));
        table
    }
}

#[test]
fn grants_that_were_planned_together_succeed_as_far_as_there_is_room() {
    for (access, room) in [(Read, 25), (Permit(10), 9)] {
        let mut table = Table::with_holders(access, 1);
        let plans = Vec::from_iter((2..27).map(|client| table.plan(client, &acquire(access))));
        let written = plans.iter().filter(|it| table.carry_out(it) != Written::No);
        assert_eq!(written.count(), room);
    }
}

#[test]
fn a_reader_does_not_enter_beside_a_writer_that_came_after_its_read() {
    let mut table = Table::with_holders(Read, 1);
    let reader = table.plan(2, &acquire(Read));
    table.run(1, &RELEASE);
    table.run(3, &acquire(Write));
    assert_eq!(table.carry_out(&reader), Written::No);
}

#[test]
fn a_writer_does_not_take_a_token_from_before_a_hold_that_has_come_and_gone() {
    let mut table = Table::with_holders(Write, 1);
    table.now += LEASE.as_micros() as u64 + 9;
    let slow = table.plan(2, &acquire(Write));
    table.run(3, &acquire(Write));
    table.run(4, &acquire(Write));
    table.run(3, &RELEASE);
    assert_eq!(table.carry_out(&slow), Written::No);
}

#[test]
fn an_expired_holder_that_renewed_after_the_read_stops_a_grant() {
    let mut table = Table::with_holders(Write, 1);
    table.now += 1000;
    let renewal = table.plan(1, &acquire(Write));
    table.now += LEASE.as_micros() as u64 - 500;
    let rival = table.plan(2, &acquire(Write));
    assert!(matches!(rival.replies[0], Reply::Granted { .. }));
    assert_eq!(table.carry_out(&renewal), Written::Yes);
    assert_eq!(table.carry_out(&rival), Written::No);
}

#[test]
fn a_request_that_was_sent_twice_gets_one_entry() {
    for access in [Read, Write] {
        let mut table = Table::with_holders(Read, 1);
        let [first, copy] = [(); 2].map(|()| table.plan(2, &acquire(access)));
        assert_eq!(table.carry_out(&first), Written::Yes);
        assert_eq!(table.carry_out(&copy), Written::No);
    }
}

#[test]
fn a_waiter_that_joins_while_the_holder_leaves_is_kept_and_then_called_in() {
    let mut table = Table::with_holders(Write, 1);
    let release = table.plan(1, &RELEASE);
    table.run(2, &acquire(Write));
    assert_eq!(table.carry_out(&release), Written::OnChangedRow);
    let Some(Change::Edit(edit)) = table.plan(1, &plan::CALL_IN).change else {
        panic!("no one is told");
    };
    assert_eq!(edit.notices, [(ClientId(2), Hint::CalledIn(Owner(1)))]);
    assert!(!edit.is_durable);
}

#[test]
fn the_last_of_readers_that_leave_together_deletes_the_row() {
    let mut table = Table::with_holders(Read, 3);
    let plans = [1, 2, 3].map(|client| table.plan(client, &RELEASE));
    assert!(plans.iter().all(|it| table.carry_out(it) != Written::No));
    assert!(table.row().is_none());
}
