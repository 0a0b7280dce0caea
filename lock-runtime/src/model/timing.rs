//! The times and counts of the protocol, and how they depend on each other.
//!
//! Redis's `timing.lua` repeats some of them, and a test keeps the two equal. Processes of
//! different versions share a line, so `HEARTBEAT` and `WAITER_LIFE` are part of the stored
//! format.

use std::time::Duration;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

// Waiting in the store's line.

/// A waiter asks again after this long. That keeps its place, and mends a lost notice.
pub const HEARTBEAT: Duration = ms(500);
/// A waiter that has not asked for this long is taken for dead.
pub const WAITER_LIFE: Duration = ms(1200);
/// A waiter with this many ahead of it is far back. If it hears notices, it asks less often and
/// lives longer. Being called in cuts its life to `WAITER_LIFE`.
pub const FAR_BACK: usize = 16;
/// The same in a row, where each heartbeat writes the whole line to the log.
pub const FAR_BACK_IN_A_ROW: usize = 12;
pub const FAR_HEARTBEAT: Duration = ms(3000);
pub const FAR_WAITER_LIFE: Duration = ms(7000);
/// The most requests that a process makes for one busy key in a second, heartbeats included.
pub const REQUESTS_PER_SECOND: usize = 5;
/// The most heartbeats and repeats that a manager sends in a second, for all its keys together.
pub const REPEATS_PER_SECOND: u32 = 10_000;
/// How soon a waiter asks again after a fault that may pass.
pub const RETRY_AFTER_FAULT: Duration = ms(100);
/// A waiter with this long left to wait sends no repeat before its request has timed out. If the
/// store is only slow, the repeats and dials of a crowd would make it slower.
pub const NO_HURRY: Duration = ms(30_000);
/// From its second timeout or late answer in a row, a waiter rests for up to the first of these. That
/// doubles with each further one, up to the second.
pub const REST_AFTER_SETBACKS: [Duration; 2] = [ms(4000), ms(16_000)];
/// It takes no rest that would leave a caller less of its wait than this.
pub const TIME_AFTER_REST: Duration = ms(10_000);
/// How long after its request timeout a request's failure is awaited, which may say that it never ran.
pub const FAILURE_SLACK: Duration = ms(50);
/// How long before the end of a wait its last request goes.
pub const LAST_TRY_BEFORE: Duration = ms(10);
/// The most waiters that are told at once to come and ask. It bounds how much of the line one
/// request reads.
pub const CALL_WINDOW: usize = 16;
/// Stored times are rounded, so only a clock that is behind by more than this has stepped back.
pub const CLOCK_SLACK: Duration = ms(2);

// An acquire that has timed out, and may still be on its way.

/// Once its release is confirmed, that is repeated after the first of these. TCP doubles its pauses,
/// so the last repeat comes when as much time has passed again, within the other two.
pub const STRAY_REPEAT: Duration = ms(1000);
pub const STRAY_WINDOW: [Duration; 2] = [ms(4000), ms(15_000)];

// A lease.

/// The holder trusts it for less than its length, by a share and this time. They allow for clocks
/// that run at different rates, and let the timer that signals a loss be late. A renewed lease has
/// the larger share, so that the write of a body that an outage cancels has time to land.
pub const FIXED_MARGIN_DIVISOR: u32 = 100;
pub const RENEWED_MARGIN_DIVISOR: u32 = 10;
pub const LEAST_MARGIN: Duration = ms(10);
/// The least and the most that a renewal's answer is awaited before another connection is tried.
pub const RENEWAL_PATIENCE: [Duration; 2] = [ms(25), ms(1000)];
/// The least and the most pause after a renewal that failed.
pub const RENEWAL_PAUSE: [Duration; 2] = [ms(10), ms(500)];
/// Renewals are brought forward by up to this, so that many share a request.
pub const RENEWAL_GRID: Duration = ms(100);

/// The shortest and the longest lease that a release hands over. A shorter one would be due for
/// renewal as its body starts, and a longer one costs too much if its waiter's host has vanished.
pub const HANDED_LEASE: [Duration; 2] = [ms(4000), ms(60_000)];

// A body that is cut short, and may have a write on its way.

/// Its key lingers this many times as long as it ran, or as its function's longest recent body.
pub const LINGER_FACTOR: u32 = 4;
/// The least and the most. The least covers two lost packets.
pub const LINGER: [Duration; 2] = [ms(1000), ms(30_000)];
/// The least while nothing shows how long the function's bodies take.
pub const FIRST_LINGER: Duration = ms(5000);
/// A body counts as recent until this many more have finished and this long has passed, and at
/// most for twice that.
pub const RECENT_BODIES: u32 = 32;
pub const RECENT_TIME: Duration = ms(20_000);
/// For how long after it meets a linger a process serves the key's newest caller first.
pub const NEWEST_FIRST: Duration = ms(10_000);

/// A nested call that has waited this long logs a possible deadlock. The message names this time.
pub const SUSPECT_WAIT: Duration = Duration::from_secs(10);

// A server that may have forgotten its locks.

/// A manager that has lost its server starts a dial at least this often.
pub const REDIAL: Duration = ms(1000);
/// How long a manager takes no lock from a new server. A holder dials it within `REDIAL`, has half
/// a second for the round trips that check its hold, and a second for its write to land.
pub const GRACE_PERIOD: Duration = ms(2500);

// A key that is watched.

/// How often its holders are read. With a round trip of up to 200 ms, a change shows within 500 ms.
pub const WATCH_INTERVAL: Duration = ms(300);

// Callers within one process.

/// A turn ends after this many bodies or this long, so that other processes get theirs.
pub const TURN_BODIES: u64 = 1024;
pub const TURN_TIME: Duration = ms(10);
/// How long a caller has to be polled and take its offer. Each offer that it misses doubles the
/// time of its next, so that a caller on an overloaded runtime gets in at last.
pub const OFFER_TIME: Duration = ms(100);
pub const OFFER_DOUBLINGS: u8 = 6;
/// How long a lost grant waits for its bodies to be dropped before the next caller gets a try.
pub const WIND_DOWN: Duration = ms(50);

// Other libraries get in only when the key vanishes, which a streak of hand-overs prevents. So a
// streak is broken at some age, and our processes then stay away for a pause.

/// Where another library is seen to wait. We win the key back from it only a few times a second,
/// so a shorter streak starves us; its turns are longer than ours, so a shorter pause starves it.
pub const COURTEOUS_STREAK: Duration = ms(150);
pub const COURTEOUS_PAUSE: Duration = ms(100);
/// Where none is seen.
pub const BLIND_STREAK: Duration = ms(2000);
pub const BLIND_PAUSE: Duration = ms(5);
/// The others come back this much later than the first in line, so that it stays first.
pub const HEAD_START: Duration = ms(2);
/// Each group of this many comes back a millisecond after the last, so that a crowd keeps its order.
pub const REJOIN_TOGETHER: usize = 8;
/// Breaking a streak costs a notice and a request for each waiter. So the streak of a line that is
/// longer than this lasts at least `STREAK_PER_WAITER` for each.
pub const CROWD: usize = 256;
pub const STREAK_PER_WAITER: Duration = ms(10);

// Rust 1.88 overlooks the uses in the assertions below.
#[allow(dead_code)]
const fn fits(part: Duration, whole: Duration) -> bool {
    part.as_nanos() < whole.as_nanos()
}

// One heartbeat may be lost.
const _: () = assert!(fits(HEARTBEAT.saturating_mul(2), WAITER_LIFE));
const _: () = assert!(fits(FAR_HEARTBEAT.saturating_mul(2), FAR_WAITER_LIFE));
// Heartbeats leave room in the rate limit for requests that follow a notice.
const _: () = assert!(fits(ms(2000 / REQUESTS_PER_SECOND as u64), HEARTBEAT));
// A lease that is handed over is not yet due for renewal.
const _: () = assert!(fits(WAITER_LIFE.saturating_mul(3), HANDED_LEASE[0]));
// A pause is over before the next heartbeat, and a turn before a streak.
const _: () = assert!(fits(COURTEOUS_PAUSE.saturating_add(HEAD_START), HEARTBEAT));
const _: () = assert!(fits(TURN_TIME, COURTEOUS_STREAK));
