//! The requests of one lane, gathered into rounds.
//!
//! A commit costs about the same for one key as for many. So while rounds are under way, new
//! requests wait until they are as many, or fill a round. A lone request goes at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout};

use super::backend::MOST_KEYS;
use super::dialer::{Connection, Dialer};
use super::polling::Polls;
use super::round::Round;
use super::task::{Pending, Task};
use crate::store::link::{LaneTask, Route, WatchdogLinks};
use crate::store::{Answer, Key, Lane, Op, Request, Session, StoreError};

/// Enough full rounds to hide the network's delay.
const MAX_ROUNDS: usize = 8;

pub(super) struct RowSession {
    route: Route<Dialer>,
    task: Arc<LaneTask>,
    polls: Arc<Polls>,
    submit: UnboundedSender<Vec<Pending>>,
    submitted: Mutex<Option<UnboundedReceiver<Vec<Pending>>>>,
}

impl RowSession {
    pub fn new(lane: Lane, links: Arc<WatchdogLinks<Dialer>>, polls: Arc<Polls>) -> Self {
        let (task, (submit, submitted)) = (LaneTask::new(), mpsc::unbounded_channel());
        Self {
            route: Route::new(lane, links, task.clone()),
            task,
            polls,
            submit,
            submitted: Mutex::new(Some(submitted)),
        }
    }

    async fn run_rounds(&self, mut submitted: UnboundedReceiver<Vec<Pending>>) {
        let (mut queue, mut keys_under_way) = (VecDeque::new(), 0);
        let (mut rounds, mut overdue) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                Some((keys, outcome)) = rounds.next() => {
                    keys_under_way -= keys;
                    match outcome {
                        Ok(again) => put_first(&mut queue, again),
                        Err(round) => overdue.push(round),
                    }
                }
                Some(again) = overdue.next() => put_first(&mut queue, again),
                Some(requests) = submitted.recv() => queue.extend(requests),
                else => return,
            }
            while let Ok(requests) = submitted.try_recv() {
                queue.extend(requests);
            }
            while rounds.len() < MAX_ROUNDS && queue.len() >= MOST_KEYS.min(keys_under_way).max(1) {
                let tasks = next_round(&mut queue);
                let (keys, patience) = (tasks.len(), self.patience(&tasks));
                keys_under_way += keys;
                let mut round = Box::pin(self.run_round(tasks, patience));
                // A round that is stuck on a silent connection must not hold up its own repeats.
                rounds.push(async move {
                    match patience {
                        Some(time) => (keys, timeout(time, &mut round).await.map_err(|_| round)),
                        None => (keys, Ok(round.await)),
                    }
                });
            }
        }
    }

    /// How long a silence may last before the connection is replaced, if not the request timeout.
    /// A database's connections are few and costly, so only renewals are in such a hurry.
    fn patience(&self, tasks: &[Task]) -> Option<Duration> {
        let patience = tasks.iter().filter_map(Task::patience).min();
        patience.filter(|_| self.route.lane == Lane::Renewals)
    }

    async fn run_round(&self, mut tasks: Vec<Task>, patience: Option<Duration>) -> Vec<Pending> {
        let may_grant =
            (tasks.iter().flat_map(Task::ops)).any(|op| matches!(op, Op::Acquire { .. }));
        let connection = match self.connection(may_grant).await {
            Ok(connection) => connection,
            Err(fault) => {
                tasks.into_iter().for_each(|task| task.fail(&fault));
                return Vec::new();
            }
        };
        tasks.retain_mut(|task| task.keep_sendable(connection.server.grace));
        let round = Round {
            connection: &connection,
            polls: &self.polls,
            patience,
        };
        round.run(tasks).await
    }

    async fn connection(&self, may_grant: bool) -> Result<Arc<Connection>, StoreError> {
        let link = self.route.link();
        let deadline = Instant::now() + link.endpoint.pace.timeout;
        self.route.connection(link, may_grant, deadline).await
    }
}

fn put_first(queue: &mut VecDeque<Pending>, requests: Vec<Pending>) {
    (requests.into_iter().rev()).for_each(|request| queue.push_front(request));
}

/// Takes requests from the front, with one task for each key.
fn next_round(queue: &mut VecDeque<Pending>) -> Vec<Task> {
    let size = queue.len().min(MOST_KEYS);
    let mut tasks: Vec<Task> = Vec::with_capacity(size);
    let mut task_of: HashMap<Key, usize> = HashMap::with_capacity(size);
    while let Some(request) = queue.pop_front() {
        match task_of.get(&request.key) {
            Some(&index) => tasks[index].requests.push(request),
            None if tasks.len() == MOST_KEYS => {
                queue.push_front(request);
                break;
            }
            None => {
                task_of.insert(request.key.clone(), tasks.len());
                let (key, requests) = (request.key.clone(), vec![request]);
                tasks.push(Task { key, requests });
            }
        }
    }
    tasks
}

#[async_trait]
impl Session for RowSession {
    async fn drive(&self) {
        let Some(submitted) = self.submitted.lock().take() else {
            return;
        };
        tokio::join!(biased; self.task.drive(), self.run_rounds(submitted));
    }

    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let (reply_to, mut replies) = mpsc::unbounded_channel();
        let pending = move |(index, request)| Pending::new(request, index, reply_to.clone());
        let _ = (self.submit).send(batch.iter().enumerate().map(pending).collect());

        let mut unanswered: Vec<_> = batch.into_iter().map(Some).collect();
        let mut group = Vec::new();
        let collect = async {
            while replies.recv_many(&mut group, usize::MAX).await > 0 {
                let pair = |(index, reply): (usize, _)| Some((unanswered[index].take()?, reply));
                answer(group.drain(..).filter_map(pair).collect());
            }
        };
        let endpoint = &self.route.link().endpoint;
        let _ = timeout(endpoint.pace.timeout, collect).await;
        if unanswered.iter().any(Option::is_some) {
            let timed_out = |request| (request, Err(endpoint.timed_out()));
            answer(unanswered.into_iter().flatten().map(timed_out).collect());
        }
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        let (mut keys, mut cursor, mut has_met_a_break) = (Vec::new(), Vec::new(), false);
        loop {
            let connection = self.connection(false).await?;
            let page = connection.client.scan(prefix, &cursor);
            match connection.call(None, page).await {
                Ok((page, None)) => return Ok([keys, page].concat()),
                Ok((page, Some(next))) => {
                    keys.extend(page);
                    cursor = next;
                }
                Err(fault) if fault.is_disconnection() && !has_met_a_break => {
                    has_met_a_break = true
                }
                Err(fault) => return Err(fault),
            }
        }
    }
}
