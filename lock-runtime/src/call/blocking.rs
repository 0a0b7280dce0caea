//! Waiting on the calling thread, for calls that are not async.
//!
//! The thread may have no runtime, or be the very thread that its runtime needs. So a blocking call
//! sends its requests through the watchdog's lane, and uses none of tokio's timers.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tokio::task::coop::unconstrained;

use crate::model::Moment;

pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    block_until(None, future).expect("only a deadline ends the wait early")
}

/// Gives `None` if `deadline` comes first.
pub(super) fn block_until<F: Future>(deadline: Option<Moment>, future: F) -> Option<F::Output> {
    // In a task that has used up its budget, tokio would put wake-ups off until the task yields.
    let mut future = pin!(unconstrained(future));
    // Not `thread::park`, whose one token an executor further up the stack may be counting on.
    let (sleeper, waker) = parking::pair();
    let waker = Waker::from(waker);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => sleeper
                .park_timeout(deadline - Moment::now())
                .then_some(())?,
            None => sleeper.park(),
        }
    }
}
