//! Asks for many keys at once, so that free keys cost one round trip.
//!
//! A call waits only for the lowest key that it lacks, and keeps no key above that one, so no two
//! calls can deadlock. The other keys are merely probed: a busy probe ends no call.

use std::time::Duration;

use super::Acquisition;
use crate::engine::Failure;
use crate::error::LockError;

/// So few keys are taken one by one. Probing them would save little, and may make a key look busy
/// to others when the call then gives it back.
const FEW_KEYS: usize = 3;
/// After a busy key, each group has this many times as many keys as the last.
const GROWTH: usize = 8;
/// A rival's probe that was in our way is given back within a round trip. A call whose wait is
/// over waits for two, and a little more, within these limits. Otherwise two calls could each make
/// the other busy.
const GRACE: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(50)];

impl Acquisition<'_> {
    /// How many of the next keys to ask for at once.
    pub(super) fn next_group(&mut self) -> usize {
        let missing = &self.spec.keys[self.uses.len()..];
        if missing.len() <= FEW_KEYS {
            return 1;
        }
        let is_new = |name: &&String| self.outer_use(&self.manager.full_key(name)).is_none();
        let count = missing
            .iter()
            .take(self.most_at_once)
            .take_while(is_new)
            .count();
        self.most_at_once = self.most_at_once.saturating_mul(GROWTH);
        count
    }

    /// Asks for the next `count` keys, and keeps them up to the first that it can't have.
    pub(super) async fn take_together(&mut self, count: usize) -> Result<(), LockError> {
        let (keys, first, began) = (&self.spec.keys, self.uses.len(), self.now());
        for (index, name) in keys.iter().enumerate().skip(first).take(count) {
            // A call that has keys needs a real ticket, whose failure gives those keys back even
            // if the call is never polled again.
            let is_probe = first == 0 || index > first;
            self.queue(self.manager.full_key(name), is_probe);
        }
        let probes = self.uses[first..].iter().filter(|it| it.ticket.is_probe);
        for probe in probes {
            if !probe.ticket.decided().await {
                break;
            }
        }

        let mut outcomes = (first..).zip(&self.uses[first..]);
        let Some((index, outcome)) = outcomes.find_map(|(index, key_use)| {
            let outcome = key_use.ticket.try_accept();
            (!matches!(outcome, Some(Ok(())))).then_some((index, outcome))
        }) else {
            return Ok(());
        };
        self.most_at_once = 1;
        let grace = (self.now() - began) * 2 + GRACE[0];
        let via = self.caller.lane();
        self.uses.drain(index + 1..).for_each(|it| it.close(via));

        let ticket = self.uses[index].ticket.clone();
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => ticket.won().await,
        };
        match outcome {
            Ok(()) => return Ok(()),
            Err(Failure::Busy(..)) if ticket.is_probe => {
                if !std::mem::replace(&mut self.has_outwaited_probes, true) {
                    self.wait_until = self.wait_until.max(self.now() + grace.min(GRACE[1]));
                }
            }
            Err(Failure::Unavailable(_)) if ticket.is_probe && self.now() < self.wait_until => {}
            Err(failure) => return self.recover(&keys[index], failure),
        }
        self.uses.pop();
        Ok(())
    }
}
