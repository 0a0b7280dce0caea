//! Which of a connection's statements are unanswered, and which of those we have given up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

/// Numbers one connection's statements, which the server answers in order.
#[derive(Default)]
pub(super) struct Progress {
    sent: AtomicU64,
    answered: AtomicU64,
    given_up: AtomicU64,
    alarm: Notify,
}

impl Progress {
    pub fn send(&self) -> u64 {
        self.sent.fetch_add(1, Relaxed) + 1
    }

    pub fn answered(&self, statement: u64) {
        self.answered.fetch_max(statement, Relaxed);
    }

    pub fn give_up(&self) {
        self.given_up.store(self.sent.load(Relaxed), Relaxed);
        self.alarm.notify_one();
    }

    /// Waits until a statement that was given up is unanswered, and gives its number.
    pub async fn next_given_up(&self) -> u64 {
        loop {
            let given_up = self.given_up.load(Relaxed);
            if given_up > self.answered.load(Relaxed) {
                return given_up;
            }
            self.alarm.notified().await;
        }
    }

    pub fn is_behind(&self) -> bool {
        self.answered.load(Relaxed) < self.sent.load(Relaxed)
    }
}
