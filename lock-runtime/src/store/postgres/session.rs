//! The requests of one lane, gathered into rounds.
//!
//! A commit costs about the same for one key as for many. So while rounds are under way, new
//! requests wait until they are as many, or fill a round. A lone request goes at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, timeout_at};

use super::link::Link;
use super::round::Round;
use super::table::{PAGE, Query};
use super::task::{Pending, Task};
use super::{PostgresStore, fault};
use crate::store::{Answer, Key, Lane, Op, Request, Session, StoreError};

/// With more, the reply to a write would not fit the server's buffer, and would leave before the
/// commit. A client that stopped reading could then keep the write's locks.
const KEYS_IN_ROUND: usize = 128;
/// Enough full rounds to hide the network's delay.
const MAX_ROUNDS: usize = 8;

pub(super) struct PostgresSession {
    store: Arc<PostgresStore>,
    link: Arc<Link>,
    submit: UnboundedSender<Vec<Pending>>,
    submitted: Mutex<Option<UnboundedReceiver<Vec<Pending>>>>,
}

impl PostgresSession {
    pub fn new(store: Arc<PostgresStore>, link: Arc<Link>) -> Self {
        let (submit, submitted) = mpsc::unbounded_channel();
        Self {
            store,
            link,
            submit,
            submitted: Mutex::new(Some(submitted)),
        }
    }

    async fn run_rounds(&self, mut submitted: UnboundedReceiver<Vec<Pending>>) {
        let mut queue = VecDeque::new();
        let mut rounds = FuturesUnordered::new();
        let mut pausing = FuturesUnordered::new();
        let mut keys_under_way: usize = 0;
        loop {
            tokio::select! {
                biased;
                Some((keys, missed)) = rounds.next() => {
                    keys_under_way -= keys;
                    pausing.extend(Vec::into_iter(missed).map(Task::pause));
                }
                Some(retries) = pausing.next() => put_first(&mut queue, retries),
                Some(requests) = submitted.recv() => queue.extend(requests),
                else => return,
            }
            // Retries that are ready together should share a round too.
            while let Some(Some(retries)) = pausing.next().now_or_never() {
                put_first(&mut queue, retries);
            }
            while let Ok(requests) = submitted.try_recv() {
                queue.extend(requests);
            }
            while rounds.len() < MAX_ROUNDS && queue.len() >= keys_under_way.clamp(1, KEYS_IN_ROUND)
            {
                let tasks = next_round(&mut queue);
                let keys = tasks.len();
                keys_under_way += keys;
                rounds.push(self.run_round(tasks).map(move |missed| (keys, missed)));
            }
        }
    }

    /// Returns the tasks whose rows another client changed first.
    async fn run_round(&self, tasks: Vec<Task>) -> Vec<Task> {
        match self.link.lane {
            Lane::Renewals => Box::pin(self.renew(tasks)).await,
            Lane::Caller | Lane::Cleanup => self.run_on(&self.link, tasks).await,
        }
    }

    /// A hold must not be lost with one connection. While the renewals' own is closed or silent,
    /// they borrow the watchdog's other connection, which is already open.
    async fn renew(&self, tasks: Vec<Task>) -> Vec<Task> {
        let spare = &self.store.cleanup;
        if self.link.current().is_none() && spare.current().is_some() {
            return self.run_on(spare, tasks).await;
        }
        let (patience, copies) = (tasks.iter().filter_map(Task::patience).min(), tasks.clone());
        let borrow = async {
            // Half of it leaves the second try time to end before the manager sends a third.
            sleep(patience? / 2).await;
            let connection = spare.current()?;
            Some(Round::new(&self.store, &connection).run(copies).await)
        };
        tokio::select! {
            missed = self.run_on(&self.link, tasks) => missed,
            Some(missed) = borrow => missed,
        }
    }

    async fn run_on(&self, link: &Link, mut tasks: Vec<Task>) -> Vec<Task> {
        match link.connection().await {
            Ok(connection) => {
                if connection.grace.is_running() {
                    (tasks.iter_mut()).for_each(|task| task.hold_back(connection.grace));
                }
                tasks.retain_mut(Task::is_still_wanted);
                Round::new(&self.store, &connection).run(tasks).await
            }
            Err(fault) => {
                tasks.into_iter().for_each(|task| task.fail(&fault));
                Vec::new()
            }
        }
    }

    async fn run_batch(
        &self,
        batch: Vec<Request>,
        deadline: Instant,
        answer: &(dyn Fn(Vec<Answer>) + Sync),
    ) {
        let (reply_to, mut replies) = mpsc::unbounded_channel();
        let pending = |(index, request)| Pending::new(request, index, reply_to.clone());
        let _ = self
            .submit
            .send(batch.iter().enumerate().map(pending).collect());
        drop(reply_to);

        let mut unanswered: Vec<_> = batch.into_iter().map(Some).collect();
        let mut group = Vec::new();
        let collect = async {
            while replies.recv_many(&mut group, usize::MAX).await > 0 {
                let pair = |(index, reply): (usize, _)| Some((unanswered[index].take()?, reply));
                answer(group.drain(..).filter_map(pair).collect());
            }
        };
        let _ = timeout_at(deadline, collect).await;
        if unanswered.iter().any(Option::is_some) {
            refuse(unanswered.into_iter().flatten(), &self.silence(), answer);
        }
    }

    fn silence(&self) -> StoreError {
        fault::silence(&self.store.dialer.address, self.store.dialer.timeout)
    }
}

fn put_first(queue: &mut VecDeque<Pending>, retries: Vec<Pending>) {
    for retry in retries.into_iter().rev() {
        queue.push_front(retry);
    }
}

/// Takes requests from the front, with one task for each key.
fn next_round(queue: &mut VecDeque<Pending>) -> Vec<Task> {
    let size = queue.len().min(KEYS_IN_ROUND);
    let mut tasks: Vec<Task> = Vec::with_capacity(size);
    let mut task_of: HashMap<Key, usize> = HashMap::with_capacity(size);
    while let Some(pending) = queue.pop_front() {
        match task_of.get(&pending.request.key) {
            Some(&index) => tasks[index].add(pending),
            None if tasks.len() == KEYS_IN_ROUND => {
                queue.push_front(pending);
                break;
            }
            None => {
                task_of.insert(pending.request.key.clone(), tasks.len());
                tasks.push(Task::new(pending));
            }
        }
    }
    tasks
}

fn refuse(
    requests: impl IntoIterator<Item = Request>,
    fault: &StoreError,
    answer: &(dyn Fn(Vec<Answer>) + Sync),
) {
    let refusal = |request| (request, Err(fault.clone()));
    answer(requests.into_iter().map(refusal).collect());
}

#[async_trait]
impl Session for PostgresSession {
    async fn drive(&self) {
        let Some(submitted) = self.submitted.lock().take() else {
            return;
        };
        tokio::join!(self.run_rounds(submitted), self.link.run(&self.store));
    }

    async fn execute(&self, batch: Vec<Request>, answer: &(dyn Fn(Vec<Answer>) + Sync)) {
        let deadline = Instant::now() + self.store.dialer.timeout;
        let is_acquire = |request: &Request| matches!(request.op, Op::Acquire { .. });
        if !batch.iter().any(is_acquire) || self.store.can_keep_holds() {
            return self.run_batch(batch, deadline, answer).await;
        }
        // No hold is granted that can't be renewed, but a release need not wait for that.
        let (acquires, others): (Vec<_>, Vec<_>) = batch.into_iter().partition(is_acquire);
        let acquire = async {
            let opened = timeout_at(deadline, self.store.open_watchdog_links()).await;
            match opened.unwrap_or_else(|_| Err(self.silence().unsent())) {
                Ok(()) => self.run_batch(acquires, deadline, answer).await,
                Err(fault) => refuse(acquires, &fault, answer),
            }
        };
        Box::pin(async { tokio::join!(self.run_batch(others, deadline, answer), acquire) }).await;
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<Key>, StoreError> {
        let (mut keys, mut after) = (Vec::new(), Vec::<u8>::new());
        loop {
            let connection =
                tokio::time::timeout(self.store.dialer.timeout, self.link.connection());
            let connection = connection.await.map_err(|_| self.silence())??;
            let prefix = prefix.as_bytes();
            let Some(rows) = connection.try_run(Query::Scan, &[&prefix, &after]).await? else {
                continue;
            };
            for row in &rows {
                let (hash, key): (_, &[u8]) =
                    (connection.column(row, 0)?, connection.column(row, 1)?);
                keys.extend(str::from_utf8(key).map(Key::from));
                after = hash;
            }
            if rows.len() < PAGE {
                return Ok(keys);
            }
        }
    }
}
