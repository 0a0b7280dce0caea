//! The wait before a manager takes locks from a server that may have forgotten some.
//!
//! After a restart or a failover, the holder of a forgotten lock needs time to learn of its loss,
//! and a write that it has sent needs time to land. A rival must not enter before then.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use super::{Answer, Op, Request, StoreError};
use crate::model::timing::{GRACE_PERIOD, REDIAL};

/// One server's grace period. The default is none, as for a manager's first server.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct GracePeriod {
    ends: Option<Instant>,
}

impl GracePeriod {
    pub fn starting_now() -> Self {
        let ends = Some(Instant::now() + GRACE_PERIOD);
        Self { ends }
    }

    pub fn is_running(self) -> bool {
        self.ends.is_some_and(|ends| Instant::now() < ends)
    }

    /// While it runs, leaves in `batch` only what can't win a lock: releases lose their successors,
    /// and acquires are taken out. Returns the answers to those acquires.
    pub fn hold_back(self, batch: &mut Vec<Request>) -> Vec<Answer> {
        if !self.is_running() {
            return Vec::new();
        }
        for request in batch.iter_mut() {
            if let Op::Release { successor, .. } = &mut request.op {
                *successor = None;
            }
        }
        let fault = StoreError::transient(format_args!(
            "the server is new and may have forgotten locks, so it has a grace period of \
             {GRACE_PERIOD:?} in which their holders can learn of that"
        ));
        let acquires = batch.extract_if(.., |request| matches!(request.op, Op::Acquire { .. }));
        let refuse = |request| (request, Err(fault.clone().unsent()));
        acquires.map(refuse).collect()
    }
}

/// Starts a dial every `REDIAL`, and gives the outcome of the first that ends.
///
/// A dial to a host that has gone dark lasts a whole request timeout. A holder that only waited for
/// that could miss the grace period of a server that took over meanwhile.
pub(super) async fn keep_dialling<F: Future>(mut dial: impl FnMut() -> F) -> F::Output {
    let mut dials = FuturesUnordered::new();
    loop {
        dials.push(dial());
        if let Ok(Some(outcome)) = timeout(REDIAL, dials.next()).await {
            return outcome;
        }
    }
}
