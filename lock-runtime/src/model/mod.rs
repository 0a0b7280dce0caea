//! The values that every layer shares: a call's options, a holder's details, and the timing.

mod holder;
mod legacy;
mod linger;
mod moment;
mod options;
mod site;
pub(crate) mod timing;
mod voucher;

pub use holder::{Holder, LockInfo};
pub(crate) use holder::{Process, Standing, Who};
pub(crate) use legacy::{Bequest, Legacy, ResultText};
pub(crate) use linger::{Aftermath, BodyTimes, StartedBody};
pub(crate) use moment::Moment;
pub(crate) use options::{
    Access, MAX_LEASE, Options, Terms, check_detachment, check_key, check_lease, order_keys,
};
pub use options::{Mode, OnCancel, OnLost};
pub(crate) use site::Site;
pub(crate) use voucher::VoucherId;
pub use voucher::{ParseVoucherError, Voucher};

/// The target of every span and event.
pub(crate) const LOG_TARGET: &str = "lock_runtime";
