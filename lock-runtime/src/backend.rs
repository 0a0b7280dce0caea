//! Keeping locks in a store of your own.
//!
//! A backend stores one [`Row`] for each key in use, and makes conditional [`Change`]s to it. It
//! knows no rule of the locks: modes, the line, leases, retries and reconnects are the library's.
//! Waiters poll. Implement [`Backend`] and [`Rows`], and give the result to
//! [`LockManager::builder_for`](crate::LockManager::builder_for).
//!
//! The store must have one clock for all clients, atomic writes of one key, and reads that see every
//! write that has been answered. `docs/internals/writing-a-store.md` in the repository has the contract and an
//! example for SQLite, and the crate `lock-conformance` tests a backend.

pub use crate::store::rows::format::{FORMAT, WAITER};
pub use crate::store::rows::{
    Backend, Change, DialRequest, Edit, FirstHolder, GrantConditions, Opened, Page, Row, Rows,
    SoleHolder, Swept, Written,
};
pub use crate::store::{Key, StoreError};
