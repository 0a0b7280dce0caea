//! Holds back new requests to a server that has stopped answering.
//!
//! A request that times out is repeated and then released, so a stalled server would be sent
//! several times its usual load, and never catch up. While the brake is on, a request goes only after
//! a sign of life: a ping or a dial that is answered in time. Those dials back off. Renewals and the
//! first try of a release don't ask the brake.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

use crate::store::Notice;

const OFF: u8 = 0;
const ONE_MAY_PASS: u8 = 1;
const ON: u8 = 2;

#[derive(Default)]
pub(crate) struct Brake {
    state: AtomicU8,
    eased: Notify,
}

impl Brake {
    /// A request or a dial has gone unanswered. One more may go, as only its connection may be dead.
    pub(super) fn apply(&self) {
        self.turn(OFF, ONE_MAY_PASS);
    }

    /// A ping, a poll or a dial was answered in time. Requests may still be slow, so only one may go.
    pub fn allow_one(&self) {
        if self.turn(ON, ONE_MAY_PASS) {
            self.eased.notify_one();
        }
    }

    /// A request was answered in time, or the server is down and takes no load at all.
    pub fn lift(&self) {
        if self.is_on() {
            self.state.store(OFF, Relaxed);
            self.eased.notify_one();
        }
    }

    /// Tells the manager whenever a request that was held back may go. It never returns.
    pub(crate) async fn report(&self, notify: &(dyn Fn(Notice) + Sync)) {
        loop {
            self.eased.notified().await;
            notify(Notice::Answering);
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.state.load(Relaxed) != OFF
    }

    /// Whether a request may go now. If so, it must.
    pub(super) fn lets_pass(&self) -> bool {
        !self.is_on() || self.turn(ONE_MAY_PASS, ON)
    }

    fn turn(&self, from: u8, to: u8) -> bool {
        self.state
            .compare_exchange(from, to, Relaxed, Relaxed)
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_passes_for_each_sign_of_life_until_one_is_answered() {
        let brake = Brake::default();
        let passing = || (0..5).filter(|_| brake.lets_pass()).count();
        for (event, expected) in [
            (Brake::allow_one as fn(&Brake), 5),
            (Brake::apply, 1),
            (Brake::apply, 0),
            (Brake::allow_one, 1),
            (Brake::lift, 5),
        ] {
            event(&brake);
            assert_eq!(passing(), expected);
        }
    }
}
