//! Distributed locks on Redis, PostgreSQL or MySQL, in one line.
//!
//! ```
//! use lock_runtime::{LockError, LockManager, distributed_lock};
//!
//! #[distributed_lock(key = "lock:coupon:<coupon_id>", lease = "30s", wait = "5s")]
//! async fn claim(coupon_id: u64) -> Result<(), LockError> {
//!     // Read the stock, lower it and commit: no one else is in here for this coupon.
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! // With a server: `LockManager::connect("redis://127.0.0.1:6379").await?`
//! lock_runtime::set_global(LockManager::in_memory())?;
//! claim(42).await
//! # }
//! ```
//!
//! The lock is renewed while the body runs, and released however the body ends. If it can't be
//! had the body doesn't start, and if it is lost the body is cancelled; [`LockError`] says which.
//!
//! - [`distributed_lock`] is the attribute, and [`Lock`] the same as a builder, with
//!   [leaders](Lock::lead).
//! - `remember = "24h"` runs a function until it has succeeded once, and gives everyone that result.
//! - [`LockGuard::detach`] hands a lock to another request or process.
//! - [`LockManager`] connects, inspects, watches and shuts down.
//! - [`Held`] gives a body its fencing token, and its [fence](Held::fence) for SQL.
//!   [`is_stale_fence`] recognises the database's refusal.
//! - [`testing`] is for tests with no server.
//!
//! # Guarantees
//!
//! With default options, no update is lost when a caller hangs up, when a host or the store stalls
//! for less than half the lease, or when the store restarts or fails over. Against a longer stall or
//! a flush, begin the transaction with [`Held::fence`], or have the resource check
//! [`Held::fencing_token`].
//!
//! Waiting is fair: processes enter in the order in which they asked, and so do the tasks of one
//! process. A key that has [lingered](OnCancel::Linger) serves its newest task first for up to 10 s.
//! The order also slips while the store is overloaded, and on Redis after a holder's expiry or a
//! [pause for other libraries](LockManagerBuilder::pause_for_other_libraries).
//!
//! # The manual
//!
//! The repository's `docs/` has the rest. Start with `guide.md`; `guarantees.md` has every promise
//! and limit, and `runbook.md` is for operators. Here, [`distributed_lock`] has every option,
//! [`LockManager::builder`] every URL, and [`LockManager::shutdown`] how to stop.
//!
//! # Features
//!
//! | Feature | Gives | Adds the crates |
//! |---|---|---|
//! | `redis`, on by default | `redis://` URLs, and those of Sentinel and Cluster | redis, crc16 |
//! | `postgres` | `postgres://` URLs, `backend` and `tls` | tokio-postgres and its rustls adapter |
//! | `mysql` | `mysql://` and `mariadb://` URLs, `backend` and `tls` | mysql_async, hex |
//! | `backend` | The module `backend`, for a store of your own | serde, serde_json |
//! | `tls` | TLS to the server | rustls with ring, x509-cert, the system's roots |
//! | `serde` | `remember` and `Lock::run_once`, which store a result as JSON | serde, serde_json |
//! | `metrics` | Histograms, counters and gauges | metrics |
//! | `cli` | The `lockctl` binary | clap, nix, rustix, serde_json, signal-hook, terminal_size, unicode-width |

#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "backend")]
#[cfg_attr(docsrs, doc(cfg(feature = "backend")))]
pub mod backend;
mod call;
mod engine;
mod error;
mod lock;
mod log;
mod manager;
mod model;
#[cfg(test)]
mod simulation;
mod store;
pub mod testing;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use error::{LockError, LossReason};
pub use lock::{Held, Lock, LockGuard, Sql, is_stale_fence};
pub use lock_macro::distributed_lock;
pub use manager::{LockManager, LockManagerBuilder, set_global};
pub use model::{Holder, LockInfo, Mode, OnCancel, OnLost, ParseVoucherError, Voucher};
pub use store::Credentials;
