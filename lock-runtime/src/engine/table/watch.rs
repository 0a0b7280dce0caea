//! Looks at one key again and again, for all its watchers in this process.
//!
//! It polls, since the store tells no one of an expiry or of another library's lock, and a notice
//! for every other change would slow down keys that no one watches.

use tokio::sync::watch;

use super::Step;
use super::budget::Slot;
use super::look::{Look, Looks, Report, Seen};
use crate::model::Moment;
use crate::model::timing::{FAILURE_SLACK, WATCH_INTERVAL};
use crate::store::{Op, Reply, StoreError};

pub(super) struct Watch {
    watchers: watch::Sender<Look>,
    /// How many looks have ended.
    ended: u64,
    /// The look that is under way, or else the next one, begins then.
    begins: Moment,
    /// Its request was sent at `begins`, and is unanswered.
    is_asking: bool,
    /// A watcher has come since then, and needs a look of its own.
    has_newcomer: bool,
    slot: Slot,
}

impl Watch {
    pub fn new(now: Moment) -> Box<Self> {
        let none_yet = Look {
            number: 0,
            seen: Ok(None),
        };
        Box::new(Self {
            watchers: watch::Sender::new(none_yet),
            ended: 0,
            begins: now,
            is_asking: false,
            has_newcomer: false,
            slot: Slot::default(),
        })
    }

    pub fn join(&mut self, now: Moment) -> Looks {
        self.has_newcomer = self.is_asking;
        self.begins = self.begins.min(now);
        Looks {
            receiver: self.watchers.subscribe(),
            passed: self.ended + u64::from(self.has_newcomer),
        }
    }

    pub fn answered(
        &mut self,
        sent: Moment,
        outcome: Result<Reply, StoreError>,
        step: &mut Step<'_>,
    ) {
        match outcome {
            _ if !self.is_asking || sent != self.begins => {}
            Ok(Reply::Inspected(info)) => self.end_look(Ok(info), step),
            Ok(_) => {}
            Err(fault) => self.end_look(Err(fault), step),
        }
    }

    fn end_look(&mut self, seen: Seen, step: &mut Step<'_>) {
        self.ended += 1;
        self.is_asking = false;
        self.begins = match std::mem::take(&mut self.has_newcomer) {
            true => step.now,
            false => step.now.max(self.begins + WATCH_INTERVAL),
        };
        let (watchers, number) = (self.watchers.clone(), self.ended);
        let look = Some(Look { number, seen });
        step.effects.reports.push(Report { watchers, look });
    }

    /// Does what is due, and says when to look again. `None` once no one watches.
    pub fn advance(&mut self, step: &mut Step<'_>) -> Option<Moment> {
        if step.is_shut_down() || self.watchers.is_closed() {
            return None;
        }
        let patience = step.common.request_timeout + FAILURE_SLACK;
        if self.is_asking {
            if step.now < self.begins + patience {
                return Some(self.begins + patience);
            }
            self.end_look(Err(step.no_answer()), step);
        }
        if step.now < self.begins || !self.slot.take(&mut step.common.heartbeats, step.now) {
            return Some(self.slot.not_before(self.begins));
        }
        if let Some(until) = step.held_back(None, false) {
            if step.now >= self.begins + patience {
                self.end_look(Err(step.no_answer()), step);
            }
            return Some(until.min(step.now + WATCH_INTERVAL));
        }
        (self.begins, self.is_asking) = (step.now, true);
        step.send(Op::Inspect, step.common.request_timeout);
        Some(step.now + patience)
    }

    pub fn end(self, step: &mut Step<'_>) {
        let (watchers, look) = (self.watchers, None);
        step.effects.reports.push(Report { watchers, look });
    }
}
