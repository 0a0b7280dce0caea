//! One try at the requests for some keys: read the rows, plan, write, and answer.

use std::time::Duration;

use super::backend::Written;
use super::dialer::Connection;
use super::plan::{self, Plan};
use super::polling::Polls;
use super::task::{Pending, Task};
use crate::store::{Notice, Reply, StoreError};

pub(super) struct Round<'a> {
    pub connection: &'a Connection,
    pub polls: &'a Polls,
    pub patience: Option<Duration>,
}

impl Round<'_> {
    /// Answers the tasks, and returns the requests that need another round.
    pub async fn run(&self, tasks: Vec<Task>) -> Vec<Pending> {
        let us = &self.connection.endpoint.target.identity;
        let (mut guessed, mut to_read) = (Vec::new(), Vec::new());
        for task in tasks {
            match (task.may_guess()).then(|| plan::guess(us, &task.key, &task.ops())) {
                Some(Some(plan)) => guessed.push((task, plan)),
                _ => to_read.push(task),
            }
        }
        let (mut again, more) =
            tokio::join!(biased; self.write(guessed), self.read_and_write(to_read));
        again.extend(more);
        again
    }

    async fn read_and_write(&self, tasks: Vec<Task>) -> Vec<Pending> {
        if tasks.is_empty() {
            return Vec::new();
        }
        let (connection, us) = (self.connection, &self.connection.endpoint.target.identity);
        let keys = Vec::from_iter(tasks.iter().map(|task| task.key.clone()));
        let rows = match (connection.call(self.patience, connection.client.read(&keys))).await {
            Ok(rows) => rows,
            Err(fault) => return fail(tasks, &fault.unsent()),
        };
        let mut planned = Vec::new();
        for (task, row) in tasks.into_iter().zip(rows) {
            match plan::decide(us, &task.key, &task.ops(), row) {
                Ok(plan) => planned.push((task, plan)),
                Err(fault) => task.fail(&fault),
            }
        }
        self.write(planned).await
    }

    async fn write(&self, planned: Vec<(Task, Plan)>) -> Vec<Pending> {
        let (mut changes, mut writers) = (Vec::new(), Vec::new());
        for (task, mut plan) in planned {
            match plan.change.take() {
                Some(change) => {
                    changes.push((task.key.clone(), change));
                    writers.push((task, plan));
                }
                None => self.finish(task, plan),
            }
        }
        if changes.is_empty() {
            return Vec::new();
        }
        let write = self.connection.client.write(&changes);
        let outcomes = match self.connection.call(self.patience, write).await {
            Ok(outcomes) => outcomes,
            Err(fault) => return fail(writers.into_iter().map(|(task, _)| task), &fault),
        };

        let mut again = Vec::new();
        for ((task, mut plan), written) in writers.into_iter().zip(outcomes) {
            if written == Written::No || plan.replies.is_empty() {
                again.extend(task.missed());
                continue;
            }
            match written {
                Written::Created { token } => plan.replies[0] = Reply::Granted { token },
                // Neither we nor the other writer saw both changes. Together they may have made
                // room for a waiter, as when one joins while the holder leaves.
                Written::OnChangedRow => again.push(Pending::call_in(task.key.clone())),
                Written::Yes | Written::No => {}
            }
            self.finish(task, plan);
        }
        again
    }

    fn finish(&self, task: Task, plan: Plan) {
        let dialer = &self.connection.endpoint.target;
        if !self.connection.client.carries_notices() {
            self.polls
                .update(&task.key, &plan.record, dialer.identity.client);
        }
        for hint in plan.hints {
            dialer.notify(Notice::Key(task.key.clone(), hint));
        }
        task.answer(plan.replies);
    }
}

fn fail(tasks: impl IntoIterator<Item = Task>, fault: &StoreError) -> Vec<Pending> {
    let again = tasks.into_iter().flat_map(|task| task.fail_or_retry(fault));
    again.collect()
}
