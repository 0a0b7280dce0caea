//! What to write for one key's requests, and what to answer if that succeeds. It does no I/O.
//!
//! [`Record::apply`] makes every decision, on a row that was read. Three guesses save that read: that
//! a new acquire finds no row, that a release finds its own entry alone, and that a holder which
//! stores a result still holds.

use super::change::{Change, Finish, FirstHolder, SoleHolder};
use super::edit::Edit;
use super::format::{self, Content, FORMAT};
use super::row::Row;
use crate::model::Bequest;
use crate::store::record::{Entry, Micros, Notices, Record};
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
    /// The store's time, by which it was decided.
    pub now: Micros,
}

/// The plan for a first try that needs no read, if there is one.
pub(super) fn guess(us: &Identity, key: &str, ops: &[&Op]) -> Option<Plan> {
    if let [
        Op::Settle {
            claim,
            token,
            legacy,
        },
    ] = ops
        && let Bequest::Result(_) = legacy.content
    {
        let keeper = Entry::settled(us, claim, legacy, CREATION, CREATION);
        return Some(Plan {
            change: Some(Change::Finish(Finish {
                holder: format::holder_prefix(us.client, claim.owner),
                token: *token,
                life: keeper.expires - CREATION,
                undated_entry: format::encode_undated(&keeper),
            })),
            replies: vec![Reply::Settled(true)],
            ..Plan::default()
        });
    }
    // A caller that would take a result reads first, so that a replay writes nothing.
    let is_new = |op: &&Op| match op {
        Op::Acquire {
            line, remembers, ..
        } => !remembers && line.is_none_or(|it| it.place == Place::BACK),
        _ => false,
    };
    match (ops.first()?.plain_release(), ops.len()) {
        (Some(owner), 1) => Some(Plan {
            change: Some(Change::DeleteSole(SoleHolder {
                text: format::holder_prefix(us.client, owner),
                owner: format::owner_id(us.client, owner),
            })),
            replies: vec![Reply::Released {
                found: true,
                pause: None,
            }],
            ..Plan::default()
        }),
        _ => ops.iter().all(is_new).then(|| without_row(us, key, ops)),
    }
}

/// The plan for a row that was read at `now`.
pub(super) fn decide(
    us: &Identity,
    key: &str,
    ops: &[&Op],
    row: Option<Row>,
    now: Micros,
    sends_notices: bool,
) -> Result<Plan, StoreError> {
    let Some(row) = row else {
        return Ok(without_row(us, key, ops));
    };
    let stored = decode(row)?;
    let (plan, notices) = apply(us, key, ops, stored.record(), now);
    // A repeated acquire rewrites its entry, so that its commit also waits for the standbys.
    let mut edit = Edit::between(&stored, &plan.record, us.client, now);
    let removes = |op: &Op| matches!(op, Op::Release { .. } | Op::ForceRelease);
    edit.is_durable |= ops
        .iter()
        .any(|op| removes(op) && op.plain_release().is_none());
    // In a crowd every write finds a changed row, so calling in must not write just to tidy up.
    let calls_no_one = notices.is_empty() && plan.hints.is_empty() && !plan.record.is_empty();
    if sends_notices {
        edit.notices = notices;
    }
    let only_looks = ops.iter().all(|op| {
        matches!(op, Op::Inspect) || calls_no_one && op.plain_release() == Some(Owner::NONE)
    });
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
        _ if ops.iter().any(|op| matches!(op, Op::Acquire { .. })) => {
            (plan.change, plan.replies) = (Some(Change::Create(None)), Vec::new());
        }
        _ => {}
    }
    plan
}

/// Gives a plan with no change yet, and the notices for other clients.
fn apply(us: &Identity, key: &str, ops: &[&Op], record: Record, now: Micros) -> (Plan, Notices) {
    let (mut plan, mut for_others) = (Plan::default(), Notices::new());
    (plan.record, plan.now) = (record, now);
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
    let content = Content::decode(row.entries, row.last_token, row.version);
    content.ok_or_else(|| unreadable("is damaged; delete it"))
}
