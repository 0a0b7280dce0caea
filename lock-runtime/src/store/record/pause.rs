//! Breaking a streak of hand-overs, so that other libraries find the key free now and then.

use std::time::Duration;

use super::entry::Entry;
use super::line::Operation;
use super::state::Neighbours;
use crate::model::Access;
use crate::model::timing::{
    BLIND_PAUSE, BLIND_STREAK, COURTEOUS_PAUSE, COURTEOUS_STREAK, CROWD, HEAD_START,
    REJOIN_TOGETHER, STREAK_PER_WAITER,
};
use crate::store::Hint;

impl Operation<'_> {
    /// Dissolves the line if a pause is due now that `leaver` has released. Returns how long the
    /// leaver's process must then stay away.
    pub fn break_streak(&mut self, leaver: &Entry) -> Option<Duration> {
        let record = &mut *self.record;
        if record.neighbours == Neighbours::None || !record.holders.is_empty() {
            return None;
        }
        let first = record.waiters.first()?;
        let began = record.streak_began.unwrap_or(self.now).min(self.now);
        record.streak_began = Some(began);

        let age = |since: u64| Duration::from_micros(self.now - since);
        let line = record.waiters.len();
        // Newcomers would share the key again during each pause, and starve the writer.
        let writer_is_next = first.access == Access::Write && leaver.access != Access::Write;
        if writer_is_next || line > CROWD && age(began) < STREAK_PER_WAITER * line as u32 {
            return None;
        }
        let is_awaited = record.neighbours == Neighbours::Waiting;
        let pause = if is_awaited && age(began.min(leaver.since)) >= COURTEOUS_STREAK {
            COURTEOUS_PAUSE
        } else if age(began) >= BLIND_STREAK {
            BLIND_PAUSE
        } else {
            return None;
        };

        for (position, waiter) in record.waiters.drain(..).enumerate() {
            let stagger = Duration::from_millis((position / REJOIN_TOGETHER) as u64);
            let pause = pause + HEAD_START * u32::from(position > 0) + stagger;
            self.notices.push((waiter.client, Hint::Retry(pause)));
        }
        Some(pause + HEAD_START)
    }
}
