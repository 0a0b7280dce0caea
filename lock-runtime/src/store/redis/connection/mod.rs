//! Connections to one address, as `store/link` keeps them.
//!
//! A `Dialer` opens a stream and logs in. `endpoint` checks who answered, and `multiplexed` sends
//! commands. The `redis` crate's own manager is not used: it keeps a silent or demoted connection,
//! stays broken after a failed login, and makes callers sit through its back-off.

pub(super) mod acks;
pub(super) mod dial;
pub(super) mod endpoint;
pub(super) mod fault;
mod greeting;
pub(super) mod multiplexed;
pub(super) mod subscriber;
mod unfit;
