//! A backend's own contract: each write does what `Change::apply` does, however stale it is.
//!
//! A case plans a change, lets others change the row so that just one condition fails, and then
//! writes it. The table checks the answer and the row after every write.

use std::collections::BTreeSet;
use std::convert::identity as exclusive;

use futures_util::future::join_all;
use lock_runtime::backend::{Change, Written};
use lock_runtime::{Lock, Mode};
use tokio::time::sleep;

use crate::contract::{Slot, Table, Verdict};
use crate::support::*;

cases![
    contract(Table):
    a_create_leaves_an_existing_row_alone,
    an_edit_needs_its_required_entries,
    an_edit_adds_no_owner_twice,
    an_edit_goes_ahead_whoever_else_comes_and_goes,
    an_edit_removes_dozens_of_entries_or_none,
    a_grant_needs_room,
    a_grant_needs_holders_of_its_own_access,
    a_lone_grant_needs_the_token_that_it_saw,
    an_expired_entry_that_was_renewed_stays,
    delete_sole_needs_its_holder_alone,
    delete_sole_needs_a_live_holder,
    a_result_needs_its_holder,
    each_change_of_a_batch_has_its_own_outcome,
    writes_that_race_are_atomic,
    keys_are_compared_byte_by_byte,
    a_scan_pages_through_all_keys,
    a_sweep_removes_expired_rows_and_no_live_one,
];

fn reader(lock: Lock) -> Lock {
    lock.mode(Mode::Read)
}

fn one_of_two(lock: Lock) -> Lock {
    lock.permits(2)
}

/// Still live now, though it was planned earlier.
fn lasting_reader(lock: Lock) -> Lock {
    reader(lock).lease(4 * HOUR)
}

/// Short enough to wait for a renewal, and long enough for a busy machine to make it in time.
fn renewed(lock: Lock) -> Lock {
    lock.lease(ms(6000)).renew(true)
}

async fn a_create_leaves_an_existing_row_alone(table: Table) {
    let k = table.slot("k");
    let (_, create) = k.plan_entry(reader).await;
    assert!(matches!(create, Change::Create(Some(_))));
    k.enter(reader).await;
    k.refuses(&create).await;
    k.refuses(&Change::Create(None)).await;

    let empty = table.slot("empty");
    empty.write(&Change::Create(None)).await;
    empty.write(&create).await;
    empty.enter(reader).await;
}

async fn an_edit_needs_its_required_entries(table: Table) {
    let k = table.slot("k");
    k.enter(reader).await;
    let release = k.plan_release(k.enter(reader).await).await;
    k.makes(&release).await;
    k.refuses(&release).await;

    let holder = k.later().enter(renewed).await;
    let renewal = k.later().plan_renewal(&holder).await;
    k.makes(&k.later().plan_force_release().await).await;
    k.refuses(&renewal).await;
    k.enter(exclusive).await;
    k.refuses(&renewal).await;
}

async fn an_edit_adds_no_owner_twice(table: Table) {
    let k = table.slot("k");
    k.enter(reader).await;
    let (_, joining) = k.plan_entry(|it| it.wait(LONG)).await;
    k.makes(&joining).await;
    k.refuses(&joining).await;

    let (holder, grant) = k.later().plan_entry(|it| renewed(reader(it))).await;
    k.makes(&grant).await;
    k.refuses(&grant).await;
    // The owner's entry now has another text.
    k.makes(&k.later().plan_renewal(&holder).await).await;
    k.refuses(&grant).await;
}

async fn an_edit_goes_ahead_whoever_else_comes_and_goes(table: Table) {
    let k = table.slot("k");
    let first = k.enter(one_of_two).await;
    let (_, grant) = k.plan_entry(one_of_two).await;
    let passer = k.enter(one_of_two).await;
    let release = k.plan_release(first).await;
    // Waiters take no room, whatever their access.
    k.enter(|it| one_of_two(it).wait(LONG)).await;
    k.enter(|it| it.wait(LONG)).await;
    k.leave(passer).await;
    k.makes(&grant).await;
    k.makes(&release).await;
}

async fn an_edit_removes_dozens_of_entries_or_none(table: Table) {
    let (k, mut readers) = (table.slot("k"), Vec::new());
    for _ in 0..40 {
        readers.push(k.enter(reader).await);
    }
    for leaver in [readers.remove(39), readers.remove(0)] {
        let removal = k.plan_force_release().await;
        k.leave(leaver).await;
        k.refuses(&removal).await;
    }
    let removal = k.plan_force_release().await;
    k.enter(reader).await;
    k.makes(&removal).await;
    assert_eq!(k.row().await.unwrap().entries.len(), 1);
}

async fn a_grant_needs_room(table: Table) {
    let k = table.slot("k");
    k.enter(one_of_two).await;
    let (_, grant) = k.plan_entry(one_of_two).await;
    let rival = k.enter(one_of_two).await;
    k.refuses(&grant).await;
    k.leave(rival).await;
    k.makes(&grant).await;
}

async fn a_grant_needs_holders_of_its_own_access(table: Table) {
    let k = table.slot("k");
    k.enter(exclusive).await;
    let (_, as_reader) = k.later().plan_entry(reader).await;
    let (_, with_more_permits) = k.later().plan_entry(|it| it.permits(20)).await;
    let (_, alike) = k.later().plan_entry(one_of_two).await;
    k.later().enter(one_of_two).await;
    k.refuses(&as_reader).await;
    k.refuses(&with_more_permits).await;
    // It goes ahead though the expired entry that it would remove is gone.
    k.makes(&alike).await;
}

async fn a_lone_grant_needs_the_token_that_it_saw(table: Table) {
    let k = table.slot("k");
    k.enter(reader).await;
    let (_, grant) = k.later().plan_entry(exclusive).await;
    k.leave(k.enter(reader).await).await;
    k.refuses(&grant).await;
    k.makes(&k.later().plan_entry(exclusive).await.1).await;
}

async fn an_expired_entry_that_was_renewed_stays(table: Table) {
    let k = table.slot("k");
    k.enter(exclusive).await;
    let holder = k.later().enter(renewed).await;
    let (_, grant) = k.later().later().plan_entry(exclusive).await;
    k.makes(&k.later().plan_renewal(&holder).await).await;
    k.refuses(&grant).await;
}

async fn delete_sole_needs_its_holder_alone(table: Table) {
    let k = table.slot("k");
    let release = k.plan_release(k.enter(reader).await).await;
    assert!(matches!(release, Change::DeleteSole(_)));
    let second = k.enter(reader).await;
    k.refuses(&release).await;
    k.leave(second).await;
    k.enter(|it| it.wait(LONG)).await;
    k.refuses(&release).await;

    let other = table.slot("other");
    let own_release = other.plan_release(other.enter(reader).await).await;
    other.refuses(&release).await;
    assert_ne!(other.write(&own_release).await, Verdict::Refused);
}

async fn delete_sole_needs_a_live_holder(table: Table) {
    // A try shows nothing if another case's manager sweeps the row.
    for name in 0.. {
        let k = table.slot(&name.to_string()).earlier();
        let expired = k.enter_empty_row(reader).await;
        let Some(row) = k.row().await else { continue };
        let release = k.plan_release_from(row, expired).await;
        assert!(matches!(release, Change::DeleteSole(_)));
        k.refuses(&release).await;
        if k.row().await.is_some() {
            break;
        }
    }
}

/// A backend that doesn't know this change must leave the row alone.
async fn a_result_needs_its_holder(table: Table) {
    let k = table.slot("k");
    k.enter(exclusive).await;
    let overtaken = k.later().enter_and_plan_result().await;
    let result = k.later().later().enter_and_plan_result().await;
    k.refuses(&overtaken).await;
    assert_ne!(k.write(&result).await, Verdict::Refused);
}

async fn each_change_of_a_batch_has_its_own_outcome(table: Table) {
    let (mut batch, mut are_stale) = (Vec::new(), Vec::new());
    for index in 0..18 {
        let (k, is_stale) = (table.slot(&index.to_string()), index % 2 == 1);
        let change = match index % 3 {
            0 => k.plan_entry(one_of_two).await.1,
            1 => k.plan_release(k.enter(one_of_two).await).await,
            _ => {
                k.enter(one_of_two).await;
                k.plan_entry(one_of_two).await.1
            }
        };
        if is_stale {
            k.enter(one_of_two).await;
        }
        batch.push((k.key, change));
        are_stale.push(is_stale);
    }
    let verdicts = table.write(&batch).await;
    let are_refused = Vec::from_iter(verdicts.iter().map(|it| *it == Verdict::Refused));
    assert_eq!(are_refused, are_stale);
}

async fn writes_that_race_are_atomic(table: Table) {
    let (new, held) = (table.slot("new"), table.slot("held"));
    held.enter(one_of_two).await;
    let (mut creates, mut grants) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let racer = table.reconnected().await;
        creates.push((racer.clone(), new.plan_entry(one_of_two).await.1));
        grants.push((racer, held.plan_entry(one_of_two).await.1));
    }
    let mut granted = 0;
    for round in 0..10 {
        race(&table.slot(&format!("new:{round}")), &creates).await;
        let k = table.slot(&format!("held:{round}"));
        k.enter(one_of_two).await;
        granted += race(&k, &grants).await;
    }
    assert!(granted > 0, "every write that raced was refused");
}

/// Writes at once the changes of which each would take the last place. Gives how many were made.
async fn race(k: &Slot, racers: &[(Table, Change)]) -> usize {
    let entries = async || k.row().await.map_or(0, |row| row.entries.len());
    let before = entries().await;
    let writes = racers.iter().cloned().map(|(table, change)| {
        let batch = [(k.key.clone(), change)];
        tokio::spawn(async move { table.write_unchecked(&batch).await[0] })
    });
    let answers = Vec::from_iter(join_all(writes).await.into_iter().map(Result::unwrap));
    let is_made = |it: &&Written| !matches!(it, Written::No | Written::Blocked);
    let made = answers.iter().filter(is_made).count();
    assert!(made <= 1, "several writes took the last place: {answers:?}");
    assert_eq!(entries().await, before + made, "after {answers:?}");
    made
}

async fn keys_are_compared_byte_by_byte(table: Table) {
    let long = "x".repeat(900);
    let (long_a, long_b) = (long.clone() + "a", long + "b");
    let names = [
        "e", "E", "e ", "e\0", "é", "e\u{301}", "%", "_", "'", "\\", "🔒", "🔑", &long_a, &long_b,
    ];
    for name in names {
        let k = table.slot(name);
        assert_eq!(k.row().await, None, "{name:?} has another key's row");
        k.enter(exclusive).await;
    }
    for prefix in names {
        let matching = names.iter().filter(|name| name.starts_with(prefix));
        let expected = BTreeSet::from_iter(matching.map(|name| table.slot(name).key));
        assert_eq!(table.scan(prefix).await, expected, "a scan for {prefix:?}");
    }
}

async fn a_scan_pages_through_all_keys(table: Table) {
    let slots = Vec::from_iter((0..1100).map(|index| table.slot(&format!("in:{index}"))));
    let (_, create) = slots[0].plan_entry(exclusive).await;
    let batch = Vec::from_iter(slots.iter().map(|k| (k.key.clone(), create.clone())));
    for (k, verdict) in slots.iter().zip(table.write(&batch).await) {
        if verdict != Verdict::Made {
            k.enter(exclusive).await;
        }
    }
    table.slot("out").enter(exclusive).await;
    let found = table.scan("in:").await;
    assert_eq!(found.len(), slots.len(), "a scan lists each key");
    assert!(slots.iter().all(|k| found.contains(&k.key)));
}

async fn a_sweep_removes_expired_rows_and_no_live_one(table: Table) {
    let (fresh, empty) = (table.slot("fresh"), table.slot("empty"));
    let [mixed, expired] = ["mixed", "expired"].map(|name| table.slot(name).earlier());
    fresh.enter(exclusive).await;

    // By this release's own `expires` the row would have expired, but a holder has come since.
    let leaver = mixed.enter_empty_row(lasting_reader).await;
    mixed.enter(reader).await;
    let release = mixed.plan_release(leaver).await;
    mixed.enter(lasting_reader).await;
    mixed.makes(&release).await;

    let leaver = expired.enter_empty_row(lasting_reader).await;
    expired.enter(reader).await;
    expired.leave(leaver).await;
    empty.write(&Change::Create(None)).await;

    within(ms(10_000), "a sweep removes the expired rows", async {
        loop {
            table.sweep().await;
            if expired.row().await.is_none() && empty.row().await.is_none() {
                break;
            }
            sleep(ms(5)).await;
        }
    })
    .await;
    for live in [&fresh, &mixed] {
        assert!(live.row().await.is_some(), "{} was swept", live.key);
    }
    assert_eq!(table.scan("").await, BTreeSet::from([fresh.key, mixed.key]));
}
