//! The requests for one key that share a read and a write.

use super::plan::CALL_IN;
use crate::store::{Answer, Key, Op, Reply, Request, StoreError};

pub(super) struct Task {
    pub key: Key,
    /// In the order in which they run. A task with none only calls waiters in.
    pub requests: Vec<Request>,
    /// False once a write has shown that others use the key.
    pub may_guess: bool,
    /// Its last round found the row locked by someone else.
    pub is_blocked: bool,
    has_met_a_break: bool,
    /// A write of it was sent on a connection that then broke.
    may_have_run: bool,
}

impl Task {
    pub fn new(key: Key, requests: Vec<Request>) -> Self {
        Self {
            key,
            may_guess: !requests.is_empty(),
            requests,
            is_blocked: false,
            has_met_a_break: false,
            may_have_run: false,
        }
    }

    pub fn ops(&self) -> Vec<&Op> {
        match self.requests.is_empty() {
            true => vec![&CALL_IN],
            false => self.requests.iter().map(|request| &request.op).collect(),
        }
    }

    pub fn answer(self, replies: Vec<Reply>) -> impl Iterator<Item = Answer> {
        let replies = replies.into_iter().map(move |reply| match reply {
            // The earlier write may be why the owner is gone.
            Reply::Released { pause, .. } if self.may_have_run => {
                Ok(Reply::Released { found: true, pause })
            }
            reply => Ok(reply),
        });
        self.requests.into_iter().zip(replies)
    }

    /// Takes out the requests that are `affected`, and answers them with the fault.
    pub fn fail(&mut self, fault: &StoreError, affected: impl Fn(&Op) -> bool) -> Vec<Answer> {
        let fault = fault.clone().perhaps_sent_if(self.may_have_run);
        let failed = (self.requests).extract_if(.., |request| affected(&request.op));
        failed.map(|it| (it, Err(fault.clone()))).collect()
    }

    /// A connection can die unseen while it is idle. So after a first break, the requests that are
    /// safe to run twice stay, for a try on a new one. This fails all others.
    pub fn fail_or_keep(&mut self, fault: &StoreError) -> Vec<Answer> {
        let goes_again = fault.is_disconnection() && !self.has_met_a_break;
        self.has_met_a_break = true;
        self.may_have_run |= fault.may_have_run();
        let is_unsafe = |op: &Op| fault.may_have_run() && matches!(op, Op::ForceRelease);
        self.fail(fault, |op| !goes_again || is_unsafe(op))
    }
}
