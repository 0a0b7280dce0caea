//! One try at the tasks of a batch: read the rows, plan, write, and answer.

use std::iter::zip;
use std::time::Duration;

use tokio::time::Instant;

use super::backend::Written;
use super::dialer::Connection;
use super::plan::{self, Plan};
use super::polling::Polls;
use super::task::Task;
use crate::store::{Answer, Notice, Op, Reply, StoreError};

pub(super) struct Round<'a> {
    pub connection: &'a Connection,
    pub polls: &'a Polls,
    pub patience: Option<Duration>,
    pub deadline: Instant,
    pub answer: &'a (dyn Fn(Vec<Answer>) + Sync),
}

impl Round<'_> {
    /// Answers the tasks, and returns those that need another round.
    pub async fn run(&self, tasks: Vec<Task>) -> Vec<Task> {
        let us = &self.connection.endpoint.target.identity;
        let (mut guessed, mut to_read) = (Vec::new(), Vec::new());
        let held_back = self.connection.server.grace.check();
        for mut task in tasks {
            if let Err(fault) = &held_back {
                (self.answer)(task.fail(fault, Op::is_acquire));
            }
            match (task.may_guess).then(|| plan::guess(us, &task.key, &task.ops())) {
                _ if held_back.is_err() && task.requests.is_empty() => {}
                Some(Some(plan)) => guessed.push((task, plan)),
                _ => to_read.push(task),
            }
        }
        let (mut again, more) = tokio::join!(self.write(guessed), self.read_and_write(to_read));
        again.extend(more);
        again
    }

    async fn read_and_write(&self, tasks: Vec<Task>) -> Vec<Task> {
        if tasks.is_empty() {
            return tasks;
        }
        let keys = Vec::from_iter(tasks.iter().map(|task| task.key.clone()));
        let read = self.connection.client.read(&keys);
        let rows = match (self.connection.call_by(self.deadline, self.patience, read)).await {
            Ok(rows) => rows,
            Err(fault) => return self.fail(tasks, &fault.unsent()),
        };
        let (mut planned, dialer) = (Vec::new(), &self.connection.endpoint.target);
        for (mut task, row) in tasks.into_iter().zip(rows) {
            match plan::decide(&dialer.identity, &task.key, &task.ops(), row) {
                Ok(plan) => {
                    zip(&task.requests, &plan.replies).for_each(|it| dialer.note_release(it));
                    planned.push((task, plan));
                }
                Err(fault) => (self.answer)(task.fail(&fault, |_| true)),
            }
        }
        self.write(planned).await
    }

    async fn write(&self, mut planned: Vec<(Task, Plan)>) -> Vec<Task> {
        let unchanged = planned.extract_if(.., |(_, plan)| plan.change.is_none());
        self.finish(unchanged.collect());
        if planned.is_empty() {
            return Vec::new();
        }
        let change =
            |(task, plan): &mut (Task, Plan)| Some((task.key.clone(), plan.change.take()?));
        let changes = Vec::from_iter(planned.iter_mut().filter_map(change));
        let write = self.connection.client.write(&changes);
        let outcomes = match (self.connection.call_by(self.deadline, self.patience, write)).await {
            Ok(outcomes) => outcomes,
            Err(fault) => return self.fail(planned.into_iter().map(|it| it.0).collect(), &fault),
        };

        let (mut done, mut again) = (Vec::new(), Vec::new());
        for ((mut task, mut plan), written) in planned.into_iter().zip(outcomes) {
            if written == Written::No || plan.replies.is_empty() {
                task.may_guess = false;
                again.push(task);
                continue;
            }
            match written {
                Written::Created { token } => plan.replies[0] = Reply::Granted { token },
                // Neither we nor the other writer saw both changes. Together they may have made
                // room for a waiter, as when one joins while the holder leaves.
                Written::OnChangedRow => again.push(Task::new(task.key.clone(), Vec::new())),
                Written::Yes | Written::No => {}
            }
            done.push((task, plan));
        }
        self.finish(done);
        again
    }

    fn finish(&self, done: Vec<(Task, Plan)>) {
        let (dialer, mut answers) = (&self.connection.endpoint.target, Vec::new());
        for (task, plan) in done {
            if !self.connection.client.carries_notices() {
                (self.polls).update(&task.key, &plan.record, dialer.identity.client);
            }
            for hint in plan.hints {
                dialer.notify(Notice::Key(task.key.clone(), hint));
            }
            answers.extend(task.answer(plan.replies));
        }
        if !answers.is_empty() {
            (self.answer)(answers);
        }
    }

    fn fail(&self, mut tasks: Vec<Task>, fault: &StoreError) -> Vec<Task> {
        let failed = tasks.iter_mut().flat_map(|it| it.fail_or_keep(fault));
        (self.answer)(failed.collect());
        tasks.retain(|task| !task.requests.is_empty());
        tasks
    }
}
