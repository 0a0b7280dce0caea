//! Connections to one address.
//!
//! A `Dialer` opens a stream and logs in. An `Endpoint` is one address, and knows which server
//! that leads to. A `Connection` carries commands, and a `Link` replaces it when it fails.

pub(super) mod acks;
pub(super) mod backoff;
pub(super) mod dial;
pub(super) mod endpoint;
pub(super) mod fault;
mod greeting;
pub(super) mod link;
pub(super) mod multiplexed;
pub(super) mod subscriber;
mod unfit;

use std::time::Duration;

/// A connection that is idle is pinged within this long, so that no NAT forgets it.
const PING_AFTER: Duration = Duration::from_millis(1900);
/// A connection is suspected of being dead once a ping has gone unanswered this long.
const PING_PATIENCE: Duration = Duration::from_secs(1);
