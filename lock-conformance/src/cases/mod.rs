//! The cases, with a module for each topic.
//!
//! - A new case goes into the `cases!` list of its topic's file.
//! - A new topic gets a line here, and one in `suite_without_rows!`.

pub mod blocking;
pub mod cancelling;
pub mod contract;
pub mod exclusion;
pub mod leading;
pub mod lifetime;
pub mod lingering;
pub mod modes;
pub mod non_reentrant;
pub mod once;
pub mod operating;
pub mod reentry;
pub mod several_keys;
pub mod vouchers;
pub mod watching;
