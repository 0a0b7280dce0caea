//! Real servers, a faulty proxy and child processes for tests.
//!
//! Everything listens on loopback, stops when dropped, and panics with a clear message.

mod clock;
mod cluster;
mod gateway;
mod intercept;
mod mysql;
mod pgbouncer;
mod pgpool;
mod port;
mod postgres;
mod process;
mod proxy;
mod seeds;
mod sentinel;
mod server;
mod snapshot;
mod twemproxy;
mod wait;

pub use clock::Clock;
pub use cluster::Cluster;
pub use gateway::{Gateway, Quirk};
pub use intercept::Intercept;
pub use mysql::{Flavour, MySql};
pub use pgbouncer::PgBouncer;
pub use pgpool::Pgpool;
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::Proxy;
pub use seeds::each_seed;
pub use sentinel::Sentinel;
pub use server::Redis;
pub use twemproxy::Twemproxy;
pub use wait::{eventually, until};
