//! The plain releases that a crash of the server could still undo, as they didn't wait for the disk.
//!
//! They are sent again after a reconnect, or their keys would stay taken for a lease.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::{Key, Owner};

/// By default, PostgreSQL flushes a commit that didn't wait within 600 ms.
const FLUSHED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Unflushed(Mutex<State>);

#[derive(Default)]
struct State {
    /// With the times of their answers, oldest first.
    releases: VecDeque<(Instant, Key, Owner)>,
    last_reconnect: Option<Instant>,
}

impl Unflushed {
    /// Takes in a write that was `sent` and has just been answered. If it waited for the disk, that
    /// covers every release before it. Gives back the `releases` that must go again at once.
    pub fn written(
        &self,
        sent: Instant,
        was_durable: bool,
        releases: Vec<(Key, Owner)>,
    ) -> Vec<(Key, Owner)> {
        let (state, now) = (&mut *self.0.lock(), Instant::now());
        if state.last_reconnect >= Some(sent) {
            return releases;
        }
        let is_flushed = |at: Instant| at + FLUSHED_AFTER < sent || was_durable && at < sent;
        let flushed = state.releases.partition_point(|it| is_flushed(it.0));
        state.releases.drain(..flushed);
        (state.releases).extend(releases.into_iter().map(|(key, owner)| (now, key, owner)));
        Vec::new()
    }

    pub fn has(&self, owner: Owner) -> bool {
        self.0.lock().releases.iter().any(|it| it.2 == owner)
    }

    /// Gives the releases to send again. It keeps them, as the server may not have crashed yet.
    pub fn reconnected(&self) -> Vec<(Key, Owner)> {
        let state = &mut *self.0.lock();
        state.last_reconnect = Some(Instant::now());
        let releases = state.releases.iter().cloned();
        releases.map(|(_, key, owner)| (key, owner)).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_release_is_kept_until_a_later_write_shows_that_it_is_on_disk() {
        let release = |number| vec![(Key::from("k"), Owner(number))];
        let (unflushed, before) = (Unflushed::default(), Instant::now());
        let write = async |was_durable, number, pause| {
            advance(Duration::from_millis(pause)).await;
            assert_eq!(
                unflushed.written(Instant::now(), was_durable, release(number)),
                []
            );
        };
        for (was_durable, pause, kept) in [(false, 1, 2), (true, 1, 1), (false, 2001, 1)] {
            write(false, 1, 1).await;
            // This one may have been flushed before the release ran.
            unflushed.written(before, true, Vec::new());
            write(was_durable, 2, pause).await;
            for _ in 0..2 {
                assert_eq!(unflushed.reconnected().len(), kept);
            }
        }
        assert_eq!(unflushed.written(before, false, release(3)), release(3));
    }
}
