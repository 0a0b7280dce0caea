//! The requests for one key that share a read and a write.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::plan;
use crate::store::link::GracePeriod;
use crate::store::{Key, Op, Reply, Request, StoreError};

/// Takes a request's index in its batch, and the answer.
type ReplyTo = UnboundedSender<(usize, Result<Reply, StoreError>)>;

/// A request that has no answer yet.
pub(super) struct Pending {
    pub key: Key,
    op: Op,
    patience: Option<Duration>,
    /// `None` for a request of the driver's own.
    reply_to: Option<(usize, ReplyTo)>,
    may_guess: bool,
    has_met_a_break: bool,
    /// A write of it was sent on a connection that then broke.
    may_have_run: bool,
}

/// Its requests are for one key, in the order in which they run.
pub(super) struct Task {
    pub key: Key,
    pub requests: Vec<Pending>,
}

impl Pending {
    pub fn new(request: &Request, index: usize, reply_to: ReplyTo) -> Self {
        Self {
            op: request.op.clone(),
            patience: request.patience,
            reply_to: Some((index, reply_to)),
            may_guess: true,
            ..Self::call_in(request.key.clone())
        }
    }

    pub fn call_in(key: Key) -> Self {
        Self {
            key,
            op: plan::call_in(),
            patience: None,
            reply_to: None,
            may_guess: false,
            has_met_a_break: false,
            may_have_run: false,
        }
    }

    fn answer(&self, answer: Result<Reply, StoreError>) {
        let answer = match answer {
            Ok(Reply::Released { pause, .. }) if self.may_have_run => {
                Ok(Reply::Released { found: true, pause })
            }
            Err(fault) if self.may_have_run => Err(fault.perhaps_sent()),
            answer => answer,
        };
        if let Some((index, reply_to)) = &self.reply_to {
            // A request that has timed out needs no answer.
            let _ = reply_to.send((*index, answer));
        }
    }
}

impl Task {
    pub fn ops(&self) -> Vec<&Op> {
        self.requests.iter().map(|request| &request.op).collect()
    }

    /// How soon the manager sends one of the requests again.
    pub fn patience(&self) -> Option<Duration> {
        self.requests.iter().filter_map(|it| it.patience).min()
    }

    pub fn may_guess(&self) -> bool {
        self.requests.iter().all(|request| request.may_guess)
    }

    /// Drops the requests that have timed out, and fails those that the grace period forbids.
    /// False if none is left.
    pub fn keep_sendable(&mut self, grace: GracePeriod) -> bool {
        self.requests.retain(|request| {
            let is_allowed = grace
                .check(&request.op)
                .map_err(|fault| request.answer(Err(fault)));
            is_allowed.is_ok() && (request.reply_to.as_ref()).is_none_or(|to| !to.1.is_closed())
        });
        !self.requests.is_empty()
    }

    pub fn answer(self, replies: Vec<Reply>) {
        let answers = self.requests.iter().zip(replies);
        answers.for_each(|(request, reply)| request.answer(Ok(reply)));
    }

    /// Gives the requests back for another try, which starts with a read.
    pub fn missed(mut self) -> Vec<Pending> {
        (self.requests.iter_mut()).for_each(|request| request.may_guess = false);
        self.requests
    }

    pub fn fail(self, fault: &StoreError) {
        (self.requests.iter()).for_each(|request| request.answer(Err(fault.clone())));
    }

    /// A connection can die unseen while it is idle. So after a first break this gives the requests
    /// back for a try on a new one, if they are safe to run twice. It fails all others.
    pub fn fail_or_retry(mut self, fault: &StoreError) -> Vec<Pending> {
        self.requests.retain_mut(|request| {
            let goes_again = fault.is_disconnection()
                && !std::mem::replace(&mut request.has_met_a_break, true)
                && !(fault.may_have_run() && matches!(request.op, Op::ForceRelease));
            request.may_have_run |= fault.may_have_run();
            if !goes_again {
                request.answer(Err(fault.clone()));
            }
            goes_again
        });
        self.requests
    }
}
