//! The requests for one key that share a read and a write.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::mpsc::UnboundedSender;

use crate::store::{GracePeriod, Key, Op, Reply, Request, StoreError};

/// The longest that a waiter yields after losing races for a row.
const MAX_PAUSE: Duration = Duration::from_millis(64);

/// The SHA-256 of a key, which fits an index as a long key would not.
pub(super) type KeyHash = [u8; 32];
/// Takes a request's index in its batch, and the answer.
type ReplyTo = UnboundedSender<(usize, Result<Reply, StoreError>)>;

#[derive(Clone)]
pub(super) struct Pending {
    pub request: Request,
    index: usize,
    reply_to: ReplyTo,
    /// How often its write found the row other than expected.
    misses: u32,
    has_groundwork: bool,
    /// Set for a release whose groundwork removed the owner, which its next try won't find.
    has_left: bool,
}

#[derive(Clone)]
pub(super) struct Task {
    pub key: Key,
    pub hash: KeyHash,
    /// In the order in which they run.
    requests: Vec<Pending>,
}

pub(super) fn hash(key: &str) -> KeyHash {
    Sha256::digest(key).into()
}

impl Pending {
    pub fn new(request: &Request, index: usize, reply_to: ReplyTo) -> Self {
        Self {
            request: request.clone(),
            index,
            reply_to,
            misses: 0,
            has_groundwork: false,
            has_left: false,
        }
    }

    fn send(&self, answer: Result<Reply, StoreError>) {
        let answer = match answer {
            Ok(Reply::Released { next, .. }) if self.has_left => {
                Ok(Reply::Released { found: true, next })
            }
            Err(fault) if self.has_groundwork => Err(fault.perhaps_sent()),
            answer => answer,
        };
        // A request that has timed out needs no answer.
        let _ = self.reply_to.send((self.index, answer));
    }
}

impl Task {
    pub fn new(first: Pending) -> Self {
        Self {
            key: first.request.key.clone(),
            hash: hash(&first.request.key),
            requests: vec![first],
        }
    }

    pub fn add(&mut self, request: Pending) {
        self.requests.push(request);
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.requests.iter().map(|pending| &pending.request.op)
    }

    /// How soon the manager sends one of the requests again.
    pub fn patience(&self) -> Option<Duration> {
        let requests = self.requests.iter();
        requests
            .filter_map(|pending| pending.request.patience)
            .min()
    }

    pub fn is_first_try(&self) -> bool {
        self.requests.iter().all(|request| request.misses == 0)
    }

    /// Whether other clients keep changing the row first. One miss may be only a wrong guess.
    pub fn is_outrun(&self) -> bool {
        self.requests.iter().any(|request| request.misses >= 2)
    }

    /// Takes the replies that the requests would have had. The next try is for the whole edit.
    pub fn after_groundwork(mut self, replies: &[Reply]) -> Self {
        for (request, reply) in self.requests.iter_mut().zip(replies) {
            request.has_left |= matches!(reply, Reply::Released { found: true, .. });
            (request.has_groundwork, request.misses) = (true, 0);
        }
        self
    }

    /// Answers the requests that could win a lock during the grace period, and keeps the others.
    pub fn hold_back(&mut self, grace: GracePeriod) {
        self.requests.retain_mut(|pending| {
            let mut batch = vec![pending.request.clone()];
            for (_, refusal) in grace.hold_back(&mut batch) {
                pending.send(refusal);
            }
            batch.pop().map(|kept| pending.request = kept).is_some()
        });
    }

    /// Forgets the requests that have timed out. False if none is left.
    pub fn is_still_wanted(&mut self) -> bool {
        (self.requests).retain(|request| !request.reply_to.is_closed());
        !self.requests.is_empty()
    }

    pub fn answer(self, replies: impl IntoIterator<Item = Reply>) {
        self.send(replies.into_iter().map(Ok));
    }

    pub fn fail(self, fault: &StoreError) {
        self.send(std::iter::repeat(fault).cloned().map(Err));
    }

    fn send(self, answers: impl Iterator<Item = Result<Reply, StoreError>>) {
        for (request, answer) in self.requests.into_iter().zip(answers) {
            request.send(answer);
        }
    }

    /// Gives the requests back for another try. Acquires that keep colliding pause for a random
    /// time, which spreads them out and leaves the row to releases.
    pub async fn pause(mut self) -> Vec<Pending> {
        let fewest_misses = self.requests.iter().map(|request| request.misses).min();
        let is_waiter = self.ops().all(|op| matches!(op, Op::Acquire { .. }));
        if let Some(misses @ 2..) = fewest_misses.filter(|_| is_waiter) {
            let limit = MAX_PAUSE.min(Duration::from_millis(1 << misses.min(16)));
            let share = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
            tokio::time::sleep(limit.mul_f64(share)).await;
        }
        for request in &mut self.requests {
            request.misses += 1;
        }
        self.requests
    }
}
