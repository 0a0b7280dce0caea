//! The attribute through a renamed dependency and a facade, under strict lints, on edition 2021.

#![forbid(
    unsafe_code,
    unreachable_code,
    unused_mut,
    unused_braces,
    unused_parens
)]
#![deny(warnings, missing_docs)]
#![deny(clippy::pedantic, clippy::unreachable)]

use std::fmt::Display;
use std::future::Future;

use locks::{LockError, distributed_lock};

/// What a company's own crate might re-export.
pub mod facade {
    pub use locks as inner;
}

/// Documented, generic, and locked.
pub struct Store;

impl Store {
    /// This comment is above the attribute.
    #[distributed_lock(crate = locks, key = ["renamed:<ids..>"], lease = "1s")]
    ///
    /// # Errors
    ///
    /// This section is below it.
    pub async fn renamed<T>(ids: &[T], work: impl Future<Output = ()>) -> Result<Self, LockError>
    where
        T: Display,
    {
        work.await;
        Ok(Self)
    }
}

/// Its last expression borrows an argument, which edition 2021 allows only in some positions.
#[facade::inner::distributed_lock(
    crate = crate::facade::inner,
    key = "facade:<id>",
    or_else = |_| 0,
    when = id > 0,
)]
pub async fn through_facade(
    (id, _): (u8, u8),
    cell: std::cell::RefCell<u8>,
    work: impl Future<Output = ()>,
) -> u8 {
    work.await;
    *cell.borrow()
}

// An expectation that is not met is a warning, and so an error here.
#[expect(dead_code)]
#[distributed_lock(crate = "locks", key = "unused")]
async fn unused() -> Result<(), LockError> {
    todo!()
}

/// A plain function, with a computed key.
#[distributed_lock(crate = locks, key = name.trim(), blocking = true, or_else = |_| 0)]
#[must_use]
pub fn blocking(name: &str, cell: std::cell::RefCell<u8>) -> u8 {
    *cell.borrow()
}

/// A body that can move to a task.
#[distributed_lock(crate = locks, key = "finish:<id.count_ones()>", on_cancel = "finish", or_else = |_| 0)]
pub async fn finishing(id: u8, work: impl Future<Output = ()> + Send + 'static) -> u8 {
    work.await;
    id
}

/// Clippy sees how these return, as it does without the attribute.
#[deny(clippy::implicit_return)]
#[allow(clippy::missing_errors_doc, clippy::must_use_candidate, missing_docs)]
pub mod returns {
    use super::{LockError, distributed_lock};

    #[expect(clippy::needless_return)]
    #[distributed_lock(crate = locks, key = "k")]
    pub async fn explicit(work: impl std::future::Future<Output = u8>) -> Result<u8, LockError> {
        return Ok(work.await);
    }

    #[expect(clippy::needless_return)]
    #[distributed_lock(crate = locks, key = "k", blocking = true, or_else = |_| return 0)]
    pub fn explicit_and_blocking() -> u8 {
        return 1;
    }

    #[expect(clippy::implicit_return)]
    #[distributed_lock(crate = locks, key = "k", blocking = true)]
    pub fn implicit() -> Result<u8, LockError> {
        Ok(1)
    }
}
