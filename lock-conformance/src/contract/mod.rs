//! What the topic `contract` works with.
//!
//! Through managers, a change seldom meets a row other than the one it was planned for. So here the
//! managers are kept from the store: a `planner` makes a real change on a copy of a row, at any time
//! of day. A case does that for one key through its `slot`, and writes the change when it likes. The
//! `table` reads the row before and after each write, and `verdict` compares that with `apply`.

mod connection;
mod planner;
mod slot;
mod table;
mod verdict;

pub use slot::Slot;
pub use table::Table;
pub use verdict::Verdict;
