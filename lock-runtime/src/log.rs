//! Writes the watchdog's log lines on a thread of their own.
//!
//! A `tracing` subscriber may block, as on a full pipe, and timers and renewals must not wait for
//! it. The thread runs only while there are lines to write.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{process, thread};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::LOG_TARGET;

/// While this many lines wait, further ones are only counted.
const MOST_WAITING: usize = 10_000;

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    dropped: 0,
    writer: None,
});

struct Queue {
    lines: VecDeque<Box<dyn FnOnce() + Send>>,
    dropped: u64,
    /// The process in which the thread runs. The child of a fork must start its own.
    writer: Option<u32>,
}

thread_local! {
    static MUST_NOT_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// From now on, this thread's lines are written aside.
pub(crate) fn never_block_this_thread() {
    MUST_NOT_BLOCK.set(true);
}

/// For code that may run on the watchdog's thread. There it runs `line` soon, and elsewhere at once.
pub(crate) fn write(line: impl FnOnce() + Send + 'static) {
    match MUST_NOT_BLOCK.get() {
        true => aside(line),
        false => run(line),
    }
}

/// A subscriber that panics must not end the task that logs.
fn run(line: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(line));
}

fn aside(line: impl FnOnce() + Send + 'static) {
    let (mut queue, us) = (QUEUE.lock(), process::id());
    match queue.lines.len() < MOST_WAITING {
        true => queue.lines.push_back(Box::new(line)),
        false => queue.dropped += 1,
    }
    if queue.writer != Some(us) {
        // If no thread can be started, the next line tries again.
        let started = thread::Builder::new().name("lock-log".into()).spawn(drain);
        queue.writer = started.ok().map(|_| us);
    }
}

/// Resolves once the lines so far are written. `None` if they are already.
pub(crate) fn written() -> Option<oneshot::Receiver<()>> {
    QUEUE.lock().writer?;
    let (done, written) = oneshot::channel();
    aside(move || {
        let _ = done.send(());
    });
    Some(written)
}

fn drain() {
    loop {
        let mut queue = QUEUE.lock();
        let Some(line) = queue.lines.pop_front() else {
            (queue.lines, queue.writer) = (VecDeque::new(), None);
            return;
        };
        let dropped = std::mem::take(&mut queue.dropped);
        drop(queue);
        run(line);
        if dropped > 0 {
            run(
                || tracing::warn!(target: LOG_TARGET, dropped, "log lines came faster than they were written"),
            );
        }
    }
}
