//! One try at the requests for some keys.
//!
//! [`Record::apply`] makes every decision, between a read and a write that succeeds only if what
//! the decision rests on is unchanged. Two guesses save the read where no one else wants the key:
//! that a new acquire finds no row, and that a release finds its own entry alone. A task whose
//! write misses is given back, and its next try starts with a read. One that keeps missing writes
//! only its groundwork, which no other client's write can make miss.

use super::PostgresStore;
use super::connection::Connection;
use super::edit::{Edit, Kind};
use super::format::{self, OwnerId};
use super::notices::{self, Incoming};
use super::rows::{NewHolder, NewRow, StoredRow, Swap};
use super::task::Task;
use crate::store::record::{Micros, Notices, Record};
use crate::store::{Next, Notice, Op, Place, Reply, StoreError};

/// Stands for the server's time in a row that is about to be created. Any late time would do.
const CREATION: Micros = 1 << 50;

pub(super) struct Round<'a> {
    store: &'a PostgresStore,
    connection: &'a Connection,
}

/// What comes of a task's requests, once the record is stored.
struct Outcome {
    record: Record,
    replies: Vec<Reply>,
    notices: Notices,
}

impl<'a> Round<'a> {
    pub fn new(store: &'a PostgresStore, connection: &'a Connection) -> Self {
        Self { store, connection }
    }

    /// Answers the tasks, but for those that it returns for another try.
    pub async fn run(&self, tasks: Vec<Task>) -> Vec<Task> {
        let (mut arriving, mut leaving, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for task in tasks {
            match self.lone_leaver(&task) {
                _ if !task.is_first_try() => unknown.push(task),
                Some(owner) => leaving.push((task, owner)),
                None if task.ops().all(is_new_acquire) => arriving.push(task),
                None => unknown.push(task),
            }
        }
        let guessed = self.write_unread(arriving, leaving);
        let (mut missed, also_missed) = tokio::join!(guessed, self.read_and_write(unknown));
        missed.extend(also_missed);
        missed
    }

    /// The owner, if the task is one release that leaves nothing behind.
    fn lone_leaver(&self, task: &Task) -> Option<OwnerId> {
        let mut ops = task.ops();
        match (ops.next()?, ops.next()) {
            (
                Op::Release {
                    owner,
                    keep,
                    successor: None,
                    ..
                },
                None,
            ) if keep.is_nothing() => Some(format::owner_id(self.store.identity.client, *owner)),
            _ => None,
        }
    }

    /// Creates the rows of `arriving` and removes those of `leaving`, where the guess was right.
    async fn write_unread(&self, arriving: Vec<Task>, leaving: Vec<(Task, OwnerId)>) -> Vec<Task> {
        if arriving.is_empty() && leaving.is_empty() {
            return Vec::new();
        }
        let (new_rows, outcomes): (Vec<_>, Vec<_>) =
            arriving.iter().map(|task| self.new_row(task)).unzip();
        let owners: Vec<_> = (leaving.iter().map(|(task, owner)| (task.hash, *owner))).collect();
        let leaving = leaving.into_iter().map(|(task, _)| task);
        let written = match self.connection.insert_and_delete(&new_rows, &owners).await {
            Ok(written) => written,
            Err(fault) => return fail(arriving.into_iter().chain(leaving), &fault),
        };
        self.store.wear.add(written.len());

        let mut missed = Vec::new();
        for (task, outcome) in arriving.into_iter().zip(outcomes) {
            match (written.get(&task.hash), outcome) {
                (Some(token), Some(outcome)) => self.finish(task, outcome.with_token(*token)),
                _ => missed.push(task),
            }
        }
        for task in leaving {
            match written.contains_key(&task.hash) {
                true => self.finish(task, Outcome::of_lone_release()),
                false => missed.push(task),
            }
        }
        missed
    }

    /// The row for a key that has none. The server can date the entry of one holder, and so give
    /// it a token. Any other outcome gets an empty row to work on in the next try.
    fn new_row(&self, task: &Task) -> (NewRow, Option<Outcome>) {
        let outcome = self.apply(task, Record::default(), CREATION);
        let holder = match (&outcome.replies[..], &outcome.record.holders[..]) {
            ([Reply::Granted { .. }], [entry]) => Some(NewHolder {
                owner: format::owner_id(entry.client, entry.owner),
                life: (entry.expires - CREATION) as i64,
                undated_entry: format::encode_undated(entry),
            }),
            _ => None,
        };
        let outcome = holder.is_some().then_some(outcome);
        let (hash, key) = (task.hash, task.key.clone());
        (NewRow { hash, key, holder }, outcome)
    }

    async fn read_and_write(&self, tasks: Vec<Task>) -> Vec<Task> {
        if tasks.is_empty() {
            return tasks;
        }
        let hashes: Vec<_> = tasks.iter().map(|task| task.hash).collect();
        let mut rows = match self.connection.read(&hashes).await {
            Ok(Some(rows)) => rows,
            Ok(None) => return tasks,
            Err(fault) => return fail(tasks, &fault.unsent()),
        };

        let (mut rowless, mut swaps, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for task in tasks {
            let Some(row) = rows.remove(&task.hash) else {
                let outcome = self.apply(&task, Record::default(), CREATION);
                // A grant needs the server's time, even if the same task releases it again.
                match outcome.record.is_empty() && !task.ops().any(is_acquire) {
                    true => self.finish(task, outcome),
                    false => rowless.push(task),
                }
                continue;
            };
            match self.decide(&task, row) {
                Ok((outcome, None)) => self.finish(task, outcome),
                Ok((outcome, Some(swap))) => {
                    swaps.push(swap);
                    changed.push((task, outcome));
                }
                Err(fault) => task.fail(&fault),
            }
        }
        let created = self.write_unread(rowless, Vec::new());
        let (mut missed, also_missed) = tokio::join!(self.swap(changed, &swaps), created);
        missed.extend(also_missed);
        missed
    }

    /// Runs the task on its row, and says what to write, if anything.
    fn decide(&self, task: &Task, row: StoredRow) -> Result<(Outcome, Option<Swap>), StoreError> {
        let (stored, us) = (row.content?, self.store.identity.client);
        let outcome = self.apply(task, stored.record(), row.now);
        // A repeated grant always has an edit, and so waits for a standby that missed the first.
        let edit = Edit::whole(&stored, &outcome.record, us);
        let changes_nothing = edit.kind == Kind::Extension && edit.is_empty();
        if (changes_nothing && outcome.notices.is_empty())
            || task.ops().all(|op| matches!(op, Op::Inspect))
        {
            return Ok((outcome, None));
        }
        let only_grants = (outcome.replies.iter()).all(|it| matches!(it, Reply::Granted { .. }));
        let seen_token = only_grants.then(|| stored.record().last_token);
        let swap = |edit, notices| Swap {
            hash: task.hash,
            seen: row.version,
            seen_token,
            edit,
            notices,
        };
        if edit.kind != Kind::Extension
            && task.is_outrun()
            && let Some(edit) = Edit::groundwork(&stored, &outcome.record, task.ops(), us, row.now)
        {
            return Ok((outcome, Some(swap(edit, Vec::new()))));
        }
        let for_others = (outcome.notices.iter())
            .filter(|(client, _)| *client != us)
            .map(|(client, hint)| (notices::channel(*client), notices::payload(task, *hint)));
        let swap = swap(edit, for_others.collect());
        Ok((outcome, Some(swap)))
    }

    async fn swap(&self, changed: Vec<(Task, Outcome)>, swaps: &[Swap]) -> Vec<Task> {
        if changed.is_empty() {
            return Vec::new();
        }
        // A place in line that a crash undoes is taken again by the next heartbeat.
        let durable = !changed.iter().all(|(_, outcome)| outcome.only_waits());
        let written = match self.connection.swap(swaps, durable).await {
            Ok(written) => written,
            Err(fault) => return fail(changed.into_iter().map(|(task, _)| task), &fault),
        };
        self.store.wear.add(written.len());
        let mut missed = Vec::new();
        for ((task, outcome), swap) in changed.into_iter().zip(swaps) {
            match (written.contains(&task.hash), swap.edit.kind) {
                (true, Kind::Groundwork) => missed.push(task.after_groundwork(&outcome.replies)),
                (true, _) => self.finish(task, outcome),
                (false, _) => missed.push(task),
            }
        }
        missed
    }

    fn apply(&self, task: &Task, mut record: Record, now: Micros) -> Outcome {
        let mut notices = Vec::new();
        let run = |op| {
            let (mut reply, more) = record.apply(&self.store.identity, op, now, &|_| false);
            notices.extend(more);
            if let Reply::Inspected(Some(info)) = &mut reply {
                info.key = task.key.to_string();
            }
            reply
        };
        let replies = task.ops().map(run).collect();
        Outcome {
            record,
            replies,
            notices,
        }
    }

    fn finish(&self, task: Task, outcome: Outcome) {
        let us = self.store.identity.client;
        if self.connection.is_pooled {
            self.store.stakes.update(&task.key, &outcome.record, us);
        }
        for (_, hint) in outcome.notices.iter().filter(|(client, _)| *client == us) {
            let notice = Notice::Key(task.key.clone(), *hint);
            self.store.receive(Incoming::Notice(notice));
        }
        task.answer(outcome.replies);
    }
}

impl Outcome {
    fn of_lone_release() -> Self {
        let (found, next) = (true, Next::Ask);
        Self {
            record: Record::default(),
            replies: vec![Reply::Released { found, next }],
            notices: Vec::new(),
        }
    }

    /// Gives a new row's one grant the token that the server chose.
    fn with_token(mut self, token: u64) -> Self {
        self.replies[0] = Reply::Granted { token };
        self
    }

    /// Whether no one is told of a hold, or of its end.
    fn only_waits(&self) -> bool {
        let is_refusal = |reply: &Reply| matches!(reply, Reply::Blocked(_));
        self.notices.is_empty() && self.replies.iter().all(is_refusal)
    }
}

fn is_acquire(op: &Op) -> bool {
    matches!(op, Op::Acquire { .. })
}

fn is_new_acquire(op: &Op) -> bool {
    matches!(op, Op::Acquire { line, .. } if line.is_none_or(|line| line.place == Place::BACK))
}

/// Leaves no task for another try.
fn fail(tasks: impl IntoIterator<Item = Task>, fault: &StoreError) -> Vec<Task> {
    tasks.into_iter().for_each(|task| task.fail(fault));
    Vec::new()
}
