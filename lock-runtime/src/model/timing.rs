//! The times and counts of the protocol, and how they depend on each other.
//!
//! Redis's `timing.lua` repeats some of them, and a test keeps the two equal. Processes of
//! different releases share a line, so `HEARTBEAT` and `WAITER_LIFE` are part of the stored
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
/// The most requests that a process makes for one busy key in a second, heartbeats included.
pub const REQUESTS_PER_SECOND: usize = 5;
/// The most heartbeats and repeats that a manager sends in a second, for all its keys together.
pub const REPEATS_PER_SECOND: u32 = 10_000;
/// How soon a waiter asks again after a fault that may pass.
pub const RETRY_AFTER_FAULT: Duration = ms(100);
/// How long before the end of a wait its last request goes.
pub const LAST_TRY_BEFORE: Duration = ms(10);
/// The most waiters that are told at once to come and ask. It bounds how much of the line one
/// request reads.
pub const CALL_WINDOW: usize = 16;
/// Stored times are rounded, so only a clock that is behind by more than this has stepped back.
pub const CLOCK_SLACK: Duration = ms(2);

// A lease.

/// The holder trusts it for less than its length, by this share and this time. They allow for
/// clocks that run at different rates, and let the timer that signals a loss be late.
pub const MARGIN_DIVISOR: u32 = 100;
pub const LEAST_MARGIN: Duration = ms(10);
/// The least and the most that a renewal's answer is awaited before another connection is tried.
pub const RENEWAL_PATIENCE: [Duration; 2] = [ms(25), ms(1000)];
/// The least and the most pause after a renewal that failed.
pub const RENEWAL_PAUSE: [Duration; 2] = [ms(10), ms(500)];
/// Renewals are brought forward by up to this, so that many share a request.
pub const RENEWAL_GRID: Duration = ms(100);

// A hold that a release handed over, which lasts only as long as the waiter's entry would have.

/// Its first renewal goes after this long, so a short body needs none.
pub const CONFIRM_AFTER: Duration = ms(10);
/// With less than this left, the waiter asks for a whole lease before it starts a body.
pub const LEAST_HANDED_LIFE: Duration = ms(400);

// A server that may have forgotten its locks.

/// How long a manager takes no lock from a new server. A holder dials it again within a second,
/// has half a second for the round trips that check its hold, and a second for its write to land.
pub const GRACE_PERIOD: Duration = ms(2500);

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

// Other libraries get in only when the key vanishes, which a chain of hand-overs prevents. So a
// chain is broken at some age, and our processes then stay away for a pause.

/// Where another library is seen to wait. We win the key back from it only a few times a second,
/// so a shorter chain starves us; its turns are longer than ours, so a shorter pause starves it.
pub const COURTEOUS_CHAIN: Duration = ms(150);
pub const COURTEOUS_PAUSE: Duration = ms(100);
/// Where none is seen.
pub const BLIND_CHAIN: Duration = ms(2000);
pub const BLIND_PAUSE: Duration = ms(5);
/// The others come back this much later than the first in line, so that it stays first.
pub const HEAD_START: Duration = ms(2);
/// Breaking a chain costs a notice and a request for each waiter. So the chain of a line that is
/// longer than this lasts at least `CHAIN_PER_WAITER` for each.
pub const CROWD: usize = 256;
pub const CHAIN_PER_WAITER: Duration = ms(10);

// Rust 1.88 overlooks the uses in the assertions below.
#[allow(dead_code)]
const fn fits(part: Duration, whole: Duration) -> bool {
    part.as_nanos() < whole.as_nanos()
}

// One heartbeat may be lost.
const _: () = assert!(fits(HEARTBEAT.saturating_mul(2), WAITER_LIFE));
// Heartbeats leave room in the rate limit for requests that follow a notice.
const _: () = assert!(fits(ms(2000 / REQUESTS_PER_SECOND as u64), HEARTBEAT));
// A hand-over is usable at any time between two heartbeats.
const _: () = assert!(fits(
    HEARTBEAT.saturating_add(LEAST_HANDED_LIFE),
    WAITER_LIFE
));
// It outlasts the offer to its caller, and leaves time for its first renewal to be repeated.
const _: () = assert!(fits(OFFER_TIME.saturating_mul(2), LEAST_HANDED_LIFE));
const _: () = assert!(fits(CONFIRM_AFTER.saturating_mul(10), LEAST_HANDED_LIFE));
// A pause is over before the next heartbeat, and a turn before a chain.
const _: () = assert!(fits(COURTEOUS_PAUSE.saturating_add(HEAD_START), HEARTBEAT));
const _: () = assert!(fits(TURN_TIME, COURTEOUS_CHAIN));
