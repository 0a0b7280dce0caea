//! The one place that says when a hold ends.

use parking_lot::Mutex;

use crate::error::LossReason;
use crate::model::Moment;

/// Shared by a grant and the tickets that use it. Whoever first sees that the time has come makes
/// the loss final, so a caller needs no timer to learn of it, and no late renewal can undo it.
#[derive(Debug)]
pub(super) struct HoldEnd(Mutex<State>);

#[derive(Debug)]
struct State {
    /// Passes before the store can expire the key. Renewals move it.
    deadline: Moment,
    at_deadline: LossReason,
    /// `max_hold`, or the end of a shutdown's grace. No renewal extends it.
    limit: Option<Moment>,
    at_limit: LossReason,
    loss: Option<LossReason>,
}

impl HoldEnd {
    pub fn new(deadline: Moment, reason: LossReason) -> Self {
        Self(Mutex::new(State {
            deadline,
            at_deadline: reason,
            limit: None,
            at_limit: reason,
            loss: None,
        }))
    }

    /// When the hold is lost, unless it is renewed.
    pub fn at(&self) -> Moment {
        self.0.lock().end().0
    }

    pub fn deadline(&self) -> Moment {
        self.0.lock().deadline
    }

    pub fn loss(&self, now: Moment) -> Option<LossReason> {
        self.0.lock().loss(now)
    }

    /// The loss that someone has seen already.
    pub fn known_loss(&self) -> Option<LossReason> {
        self.0.lock().loss
    }

    pub fn lose(&self, reason: LossReason) {
        self.0.lock().loss.get_or_insert(reason);
    }

    /// False if the hold has ended, or if a later renewal was answered first.
    pub fn extend(&self, deadline: Moment, now: Moment) -> bool {
        let mut state = self.0.lock();
        let counts = state.loss(now).is_none() && deadline >= state.deadline;
        if counts {
            state.deadline = deadline;
        }
        counts
    }

    /// `max_hold` bounds a body, and not the storing of its result. A shutdown's limit must be set again.
    pub fn lift_limit(&self) {
        self.0.lock().limit = None;
    }

    pub fn limit(&self, at: Moment, reason: LossReason) {
        let mut state = self.0.lock();
        if state.limit.is_none_or(|limit| at < limit) {
            (state.limit, state.at_limit) = (Some(at), reason);
        }
    }
}

impl State {
    fn end(&self) -> (Moment, LossReason) {
        match self.limit {
            Some(limit) if limit <= self.deadline => (limit, self.at_limit),
            _ => (self.deadline, self.at_deadline),
        }
    }

    fn loss(&mut self, now: Moment) -> Option<LossReason> {
        let (at, reason) = self.end();
        self.loss = self.loss.or((now >= at).then_some(reason));
        self.loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::table::tests::ms;

    #[test]
    fn a_loss_that_a_caller_has_seen_is_not_undone_by_a_renewal() {
        let start = Moment::now();
        let end = HoldEnd::new(start + ms(100), LossReason::NotRenewed);
        assert_eq!(end.loss(start + ms(100)), Some(LossReason::NotRenewed));
        // The watchdog read its clock a moment before the caller did.
        assert!(!end.extend(start + ms(200), start + ms(99)));
        assert_eq!(end.loss(start + ms(99)), Some(LossReason::NotRenewed));
    }

    #[test]
    fn the_earliest_limit_ends_a_hold_that_is_renewed() {
        let start = Moment::now();
        let end = HoldEnd::new(start + ms(100), LossReason::NotRenewed);
        end.limit(start + ms(150), LossReason::ShutDown);
        end.limit(start + ms(180), LossReason::MaxHold);
        assert!(end.extend(start + ms(200), start));
        assert_eq!(end.loss(start + ms(149)), None);
        assert_eq!(end.loss(start + ms(150)), Some(LossReason::ShutDown));
    }
}
