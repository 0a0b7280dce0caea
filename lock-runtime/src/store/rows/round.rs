//! One try at the tasks of a batch: read the rows, plan, write, and answer.

use std::time::Duration;

use tokio::time::Instant;

use super::backend::NoticeSupport;
use super::change::{Change, Written};
use super::dialer::Connection;
use super::plan::{self, Plan};
use super::polling::Polls;
use super::task::Task;
use crate::store::{Answer, Key, Notice, Op, Reply, Request, StoreError};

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
            task.is_blocked = false;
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
        let (rows, now) = match (self.connection.call_by(self.deadline, self.patience, read)).await
        {
            Ok(read) => read,
            Err(fault) => return self.fail(tasks, &fault.unsent()),
        };
        let (mut planned, dialer) = (Vec::new(), &self.connection.endpoint.target);
        let sends_notices = self.connection.client.notices() != NoticeSupport::None;
        for (mut task, row) in tasks.into_iter().zip(rows) {
            match plan::decide(
                &dialer.identity,
                &task.key,
                &task.ops(),
                row,
                now,
                sends_notices,
            ) {
                Ok(plan) => planned.push((task, plan)),
                Err(fault) => (self.answer)(task.fail(&fault, |_| true)),
            }
        }
        self.write(planned).await
    }

    async fn write(&self, mut planned: Vec<(Task, Plan)>) -> Vec<Task> {
        let unchanged = planned.extract_if(.., |(_, plan)| plan.change.is_none());
        self.finish(unchanged.collect());
        let blocked = &self.connection.endpoint.target.blocked;
        let is_renewal = |request: &Request| matches!(request.op, Op::Renew { .. });
        let patience = blocked.patience(match &planned[..] {
            [(task, _)] => task.requests.iter().any(is_renewal) && !blocked.contains(&task.key),
            _ => true,
        });
        let resting = blocked.take_resting(&mut planned, |(task, _)| &task.key, patience);
        let mut again = Vec::from_iter(resting.into_iter().map(|(task, _)| task));
        again.iter_mut().for_each(|task| task.is_blocked = true);
        if planned.is_empty() {
            return again;
        }
        let change =
            |(task, plan): &mut (Task, Plan)| Some((task.key.clone(), plan.change.take()?));
        let changes = Vec::from_iter(planned.iter_mut().filter_map(change));
        let (sent, write) = (
            Instant::now(),
            self.connection.client.write(&changes, patience),
        );
        let outcomes = match (self.connection.call_by(self.deadline, self.patience, write)).await {
            Ok(outcomes) => outcomes,
            Err(fault) => {
                again.extend(self.fail(planned.into_iter().map(|it| it.0).collect(), &fault));
                return again;
            }
        };
        self.note_unflushed(sent, &planned, &changes, &outcomes);

        let mut done = Vec::new();
        let outcomes = outcomes.into_iter().zip(&changes);
        for ((mut task, mut plan), (written, (_, change))) in planned.into_iter().zip(outcomes) {
            task.is_blocked = written == Written::Blocked;
            blocked.note(&task.key, task.is_blocked.then_some(patience));
            if !written.is_made() || plan.replies.is_empty() {
                task.may_guess = false;
                again.push(task);
                continue;
            }
            match written {
                Written::Created { token } => plan.replies[0] = Reply::Granted { token },
                // Neither we nor the other writer saw both changes. Together they may have made
                // room for a waiter, as when one joins while the holder leaves.
                Written::OnChangedRow if matches!(change, Change::Edit(it) if it.changes_owners) => {
                    again.push(Task::new(task.key.clone(), Vec::new()));
                }
                _ => {}
            }
            done.push((task, plan));
        }
        self.finish(done);
        again
    }

    fn note_unflushed(
        &self,
        sent: Instant,
        planned: &[(Task, Plan)],
        changes: &[(Key, Change)],
        outcomes: &[Written],
    ) {
        let dialer = &self.connection.endpoint.target;
        let (mut releases, mut was_durable) = (Vec::new(), false);
        for (((task, _), (key, change)), written) in planned.iter().zip(changes).zip(outcomes) {
            was_durable |= written.is_made() && change.is_durable();
            // One that finds nothing may repeat one that ran unheard, and is not flushed yet.
            let owners = task.requests.iter().filter_map(|it| it.op.plain_release());
            let owners = owners.filter(|it| written.is_made() || !dialer.unflushed.has(*it));
            releases.extend(owners.map(|owner| (key.clone(), owner)));
        }
        dialer.release_again(dialer.unflushed.written(sent, was_durable, releases));
    }

    fn finish(&self, done: Vec<(Task, Plan)>) {
        let (dialer, mut answers) = (&self.connection.endpoint.target, Vec::new());
        for (task, mut plan) in done {
            if self.connection.client.notices() != NoticeSupport::SendsAndHears {
                // A waiter that has seen the result needs no further call to it.
                let is_replay =
                    |it: &Reply| matches!(it, Reply::Blocked(it) if it.result.is_some());
                if plan.replies.iter().any(is_replay) {
                    plan.record.waiters.clear();
                }
                (self.polls).update(&task.key, &plan.record, plan.now, dialer.identity.client);
            }
            let is_far = |it: &Reply| matches!(it, Reply::Blocked(it) if it.is_far);
            if plan.replies.iter().any(is_far) {
                self.connection.endpoint.pace.far_back();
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
