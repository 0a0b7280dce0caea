//! What to write for one key's requests, and what to answer if that succeeds. It does no I/O.
//!
//! [`Record::apply`] makes every decision, on a row that was read. Two guesses save that read where
//! no one else wants the key: that a new acquire finds no row, and that a release finds its own
//! entry alone.

use super::backend::{Change, FirstHolder, Row};
use super::edit::Edit;
use super::format::{self, Content, FORMAT};
use crate::store::record::{Micros, Notices, Record};
use crate::store::{Hint, Identity, Leaving, Op, Owner, Place, Reply, StoreError};

/// A placeholder for the server's time in a new row. Only offsets from it are stored.
const CREATION: Micros = 1 << 50;

/// A release with no owner removes expired entries, and calls in the waiters that may enter.
pub(super) static CALL_IN: Op = Op::Release {
    owner: Owner::NONE,
    leaving: Leaving::Brief,
};

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub change: Option<Change>,
    /// One for each request. There are none if the change only prepares a row for the next try.
    pub replies: Vec<Reply>,
    /// The notices for our own manager.
    pub hints: Vec<Hint>,
    /// What the row holds afterwards, if no one else has changed it.
    pub record: Record,
}

/// The plan for a first try that needs no read, if there is one.
pub(super) fn guess(us: &Identity, key: &str, ops: &[&Op]) -> Option<Plan> {
    let is_new = |op: &&Op| matches!(op, Op::Acquire { line, .. } if line.is_none_or(|it| it.place == Place::BACK));
    match ops {
        [Op::Release { owner, leaving }] if leaving.keep().is_nothing() => Some(Plan {
            change: Some(Change::DeleteSole(format::owner_id(us.client, *owner))),
            replies: vec![Reply::Released {
                found: true,
                pause: None,
            }],
            ..Plan::default()
        }),
        _ => ops.iter().all(is_new).then(|| without_row(us, key, ops)),
    }
}

pub(super) fn decide(
    us: &Identity,
    key: &str,
    ops: &[&Op],
    row: Option<Row>,
) -> Result<Plan, StoreError> {
    let Some(row) = row else {
        return Ok(without_row(us, key, ops));
    };
    let (now, stored) = (row.now, decode(row)?);
    let (plan, notices) = apply(us, key, ops, stored.record(), now);
    // A repeated acquire rewrites its entry, so that its commit also waits for the standbys.
    let mut edit = Edit::between(&stored, &plan.record, us.client, now);
    edit.notices = notices;
    // Only a plain release is sent again after a crash.
    edit.is_durable |= ops.iter().any(|op| match op {
        Op::Release { leaving, .. } => !leaving.keep().is_nothing(),
        op => matches!(op, Op::ForceRelease),
    });
    let only_looks = ops.iter().all(|op| matches!(op, Op::Inspect));
    let writes = !only_looks && (!edit.is_empty() || plan.record.is_empty());
    let change = writes.then_some(Change::Edit(edit));
    Ok(Plan { change, ..plan })
}

/// "No row" has no version and no `last_token` that a write could check. So only the server can
/// give a token here, which it does for one holder. Anything else starts from an empty row.
fn without_row(us: &Identity, key: &str, ops: &[&Op]) -> Plan {
    let (mut plan, _) = apply(us, key, ops, Record::default(), CREATION);
    match (&plan.replies[..], &plan.record.holders[..]) {
        ([Reply::Granted { .. }], [entry]) => {
            plan.change = Some(Change::Create(Some(FirstHolder {
                owner: format::owner_id(entry.client, entry.owner),
                life: entry.expires - CREATION,
                undated_entry: format::encode_undated(entry),
            })));
        }
        _ if ops.iter().any(|op| op.is_acquire()) => {
            (plan.change, plan.replies) = (Some(Change::Create(None)), Vec::new());
        }
        _ => {}
    }
    plan
}

/// Gives a plan with no change yet, and the notices for other clients.
fn apply(us: &Identity, key: &str, ops: &[&Op], record: Record, now: Micros) -> (Plan, Notices) {
    let (mut plan, mut for_others) = (Plan::default(), Notices::new());
    plan.record = record;
    // A database can't tell whether a waiter is still there, so it hands no lock over.
    let is_known_to_listen = |_| false;
    for op in ops {
        let (reply, notices) = plan.record.apply(us, key, op, now, &is_known_to_listen);
        plan.replies.push(reply);
        for (client, hint) in notices {
            match client == us.client {
                true => plan.hints.push(hint),
                false => for_others.push((client, hint)),
            }
        }
    }
    (plan, for_others)
}

fn decode(row: Row) -> Result<Content, StoreError> {
    let unreadable =
        |why: &str| StoreError::rejected(format!("this key's row in lock_records {why}")).unsent();
    if row.format != FORMAT {
        return Err(unreadable(&format!(
            "has format {}, and this version knows only format {FORMAT}; upgrade it",
            row.format
        )));
    }
    let content =
        (row.entries).and_then(|texts| Content::decode(texts, row.last_token, row.version));
    content.ok_or_else(|| unreadable("is damaged; delete it"))
}
