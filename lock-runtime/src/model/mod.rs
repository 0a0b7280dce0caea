//! The values that every layer shares: a call's options, a holder's details, and the timing.

mod holder;
mod linger;
mod moment;
mod options;
mod site;
pub(crate) mod timing;

pub use holder::{Holder, LockInfo};
pub(crate) use holder::{Process, Standing, Who};
pub(crate) use linger::{Aftermath, BodyTimes, StartedBody};
pub(crate) use moment::Moment;
pub(crate) use options::{Access, MAX_LEASE, Options, Terms, check_key, check_lease, order_keys};
pub use options::{Mode, OnCancel, OnLost};
pub(crate) use site::Site;

/// The target of every span and event.
pub(crate) const LOG_TARGET: &str = "lock_runtime";
