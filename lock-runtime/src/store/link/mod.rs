//! Keeping connections to a server, for every store.
//!
//! ```text
//! Route ──▶ Link ──▶ Connection ──▶ Endpoint ──▶ Server
//! ```
//!
//! A lane's `Route` picks a connection for each request. A `Link` has one `Connection`, and dials
//! another when that fails or falls silent. An `Endpoint` is one address, and knows which `Server`
//! it leads to. A store only implements [`Dial`], which opens and pings one connection.
//! Each endpoint has a `Brake`, which holds requests back while its server is silent.

mod backoff;
mod brake;
mod connection;
mod dialling;
mod endpoint;
mod grace;
mod pace;
mod route;
mod server;
mod silence;
mod socket;

pub(super) use self::backoff::{Backoff, jittered, wait_until};
pub(super) use self::connection::{Connection, LaneTask};
pub(super) use self::dialling::{Link, keep_dialling};
pub(super) use self::endpoint::{Dial, Dialled, Endpoint};
#[cfg(test)]
pub(crate) use self::grace::GracePeriod;
pub(super) use self::route::{Route, Watchdog, WatchdogLinks};
pub(super) use self::server::{Server, ServerId};
pub(super) use self::silence::{PING_PATIENCE, Pulse};
pub(super) use self::socket::{Socket, UnixSocket, open_unix_socket};
