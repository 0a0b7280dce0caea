//! The attribute on every shape of function, against the in-memory store.
//!
//! The lints are part of the test: no expansion may trip them.

#![deny(warnings)]
#![warn(clippy::pedantic, clippy::unreachable)]

mod async_trait_methods;
mod blocking;
mod computed_keys;
mod drop_order;
mod exits;
mod futures;
#[cfg(feature = "service")]
mod handlers;
mod hygiene;
mod keys;
mod mocking;
mod on_cancel;
mod options;
mod probe;
mod remember;
mod returns;
mod signatures;
mod stacking;
