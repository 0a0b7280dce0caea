//! The way of a batch through one lane: rounds, until each request has its answer.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::backend::MOST_KEYS;
use super::dialer::Dialer;
use super::polling::Polls;
use super::round::Round;
use super::task::Task;
use crate::store::link::{LaneTask, Route, WatchdogLinks};
use crate::store::{Answer, Key, Lane, Op, Request, Session, StoreError};

/// Enough full batches to hide the network's delay.
const BATCHES_AT_ONCE: usize = 8;
const ROW_IS_LOCKED: &str = "timed out: another session has locked this key's row";

pub(super) struct RowSession {
    route: Route<Dialer>,
    task: Arc<LaneTask>,
    polls: Arc<Polls>,
    room: Semaphore,
}

impl RowSession {
    pub fn new(lane: Lane, links: &Arc<WatchdogLinks<Dialer>>, polls: Arc<Polls>) -> Self {
        let task = LaneTask::new();
        let room = Semaphore::new(match lane {
            // Renewals that are stuck on a silent connection must not hold up their own repeats.
            Lane::Renewals => Semaphore::MAX_PERMITS,
            Lane::Caller | Lane::Cleanup => BATCHES_AT_ONCE,
        });
        Self {
            route: Route::new(lane, links.clone(), task.clone()),
            task,
            polls,
            room,
        }
    }
}

#[async_trait]
impl Session for RowSession {
    fn keys_in_a_commit(&self) -> Option<usize> {
        Some(MOST_KEYS)
    }

    async fn drive(&self) {
        self.task.drive().await;
    }

    async fn execute(&self, mut batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let (link, began) = (self.route.link(), Instant::now());
        let (pace, mut was_served, mut was_blocked) = (&link.endpoint.pace, false, false);
        let deadline = began + pace.timeout;
        // A database's connections are few and costly. So only renewals replace a silent one before
        // the request timeout.
        let patience = batch.iter().filter_map(|request| request.patience).min();
        let is_in_a_hurry = patience.is_some_and(|time| time < pace.timeout);
        let patience = patience.filter(|_| self.route.lane == Lane::Renewals);

        batch.sort_by(|a, b| a.key.cmp(&b.key));
        let mut tasks: Vec<Task> = Vec::with_capacity(batch.len());
        for request in batch {
            match tasks.last_mut().filter(|task| task.key == request.key) {
                Some(task) => task.requests.push(request),
                None => tasks.push(Task::new(request.key.clone(), vec![request])),
            }
        }

        self.polls.rule_out_guesses(&mut tasks);

        let mut room = Some(timeout_at(deadline, self.room.acquire()).await);
        while !tasks.is_empty() {
            let are_blocked = tasks.iter().all(|task| task.is_blocked);
            if are_blocked {
                was_blocked = true;
                room.take();
                let rest = link.endpoint.target.blocked.patience(true);
                sleep_until(deadline.min(Instant::now() + rest)).await;
            }
            let may_grant =
                (tasks.iter().flat_map(|task| &task.requests)).any(|it| it.op.is_acquire());
            let connection = match Instant::now() < deadline {
                true => self.route.connection(link, may_grant, deadline).await,
                false if are_blocked => Err(StoreError::transient(ROW_IS_LOCKED).unsent()),
                false => Err(link.endpoint.timed_out().unsent()),
            };
            was_served = connection.is_ok();
            let connection = match &connection {
                Ok(connection) => connection,
                Err(fault) => {
                    // Only acquires need the watchdog's connections too, so the rest try again.
                    let affected = |op: &Op| !may_grant || op.is_acquire();
                    let failed = tasks.iter_mut().flat_map(|it| it.fail(fault, affected));
                    answer(failed.collect());
                    tasks.retain(|task| !task.requests.is_empty());
                    continue;
                }
            };
            let polls = &self.polls;
            let round = Round {
                connection,
                polls,
                patience,
                deadline,
                answer,
            };
            tasks = round.run(tasks).await;
            was_served = Instant::now() < deadline;
        }
        // One key's locked row says nothing of the server, and must not hold back other keys.
        if was_blocked {
            pace.brake.lift();
        } else if was_served {
            pace.served(began);
        } else if Instant::now() >= deadline {
            pace.overran();
            if is_in_a_hurry {
                link.hurry();
            }
        }
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        let (mut keys, mut cursor, mut may_retry) = (Vec::new(), Some(Vec::new()), true);
        while let Some(from) = &cursor {
            let link = self.route.link();
            let deadline = Instant::now() + link.endpoint.pace.timeout;
            let connection = self.route.connection(link, false, deadline).await?;
            let page;
            (page, cursor) = match connection.call(connection.client.scan(prefix, from)).await {
                Err(fault) if fault.is_disconnection() && std::mem::take(&mut may_retry) => {
                    continue;
                }
                outcome => outcome?,
            };
            keys.extend(page);
        }
        Ok(keys)
    }
}
