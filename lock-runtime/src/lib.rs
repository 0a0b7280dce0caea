//! Distributed locks on Redis in one line.

#![warn(missing_docs)]

mod acquire;
mod ambient;
mod builder;
mod call;
#[cfg(feature = "cli")]
mod cli;
mod clock;
mod engine;
mod error;
mod frame;
mod guard;
mod held;
mod info;
mod lock;
mod manager;
mod observe;
mod operate;
mod options;
#[cfg(test)]
mod simulation;
mod store;
mod table;
pub mod testing;
mod ticket;

#[doc(hidden)]
#[path = "expansion.rs"]
pub mod __private;

pub use ambient::set_global;
pub use builder::LockManagerBuilder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __lockctl;
pub use error::{LockError, LossReason};
pub use guard::LockGuard;
pub use held::Held;
pub use info::{Holder, LockInfo};
pub use lock::Lock;
pub use lock_macro::distributed_lock;
pub use manager::LockManager;
pub use options::{Mode, OnLost};
