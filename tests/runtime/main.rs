//! The runtime's promises, on real servers.

mod conformance;
mod deployment;
mod faults;
mod fence;
#[cfg(feature = "postgres")]
mod moving;
#[cfg(feature = "mysql")]
mod mysql;
mod neighbours;
#[cfg(feature = "postgres")]
mod postgres;
mod servers;
mod storage;
mod support;
