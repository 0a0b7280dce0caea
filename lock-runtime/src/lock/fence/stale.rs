//! Recognises a fence's refusal in the error of any driver.

use std::error::Error;
use std::fmt::Write;
use std::iter::{once, successors};

/// An error can be its own source, so the search needs an end.
const MOST_SOURCES: usize = 100;

/// Whether a [fence](crate::Held::fence) refused a stale token, because a later holder has committed.
/// Roll back, and take the lock again to retry.
///
/// It reads the messages of `error` and of its sources, so it works with any driver. `error` may be
/// any [`Error`], an `anyhow::Error` or a `Box<dyn Error>`. Pass an `Arc<dyn Error>` as `&*error`.
/// A wrapper must keep the driver's error as its source: tokio-postgres prints only "db error".
///
/// On SQLite it needs the `CHECK` of [`Sql::fence_table`](crate::Sql::fence_table). Without that, a
/// stale token fails with "integer overflow", which could be any statement's error.
///
/// ```
/// use lock_runtime::is_stale_fence;
///
/// # fn debit() -> Result<(), Box<dyn std::error::Error>> { Ok(()) }
/// let status = match debit() {
///     Ok(()) => 200,
///     Err(error) if is_stale_fence(&error) => 409,
///     Err(_) => 500,
/// };
/// ```
pub fn is_stale_fence<Kind>(error: &(impl AnyError<Kind> + ?Sized)) -> bool {
    error.has_message(is_refusal)
}

/// A server may translate its messages, so this relies on names. One name is not enough, because
/// other errors quote keys and data.
fn is_refusal(message: &str) -> bool {
    let has = |words| message.contains(words);
    // The statements have both names too, and a wrapper may quote the one that failed.
    let quotes_a_statement = has("lock_fences (key_hash");
    // SQLite doesn't name the table, and doesn't translate.
    has("CHECK constraint failed: lock_token_is_stale")
        || (has("lock_token_is_stale") && has("lock_fences") && !quotes_a_statement)
}

/// An error, or a box around one.
///
/// `anyhow::Error` and `Box<dyn Error>` are no [`Error`]s, and Rust forbids a second blanket
/// implementation for them. `Kind` keeps the implementations apart, and the compiler infers it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error",
    note = "pass a reference to a `std::error::Error`, an `anyhow::Error` or a `Box<dyn Error>`"
)]
pub trait AnyError<Kind> {
    /// Whether the message of the error, or of one of its sources, passes `test`.
    fn has_message(&self, test: fn(&str) -> bool) -> bool;
}

pub enum Plain {}
pub enum Report {}
pub enum Boxed {}

impl<E: Error + ?Sized> AnyError<Plain> for E {
    fn has_message(&self, test: fn(&str) -> bool) -> bool {
        let passes = |error: &dyn Error| {
            let mut message = String::new();
            // `to_string` would panic if `Display` failed.
            let _ = write!(message, "{error}");
            test(&message)
        };
        let sources = successors(self.source(), |&error| error.source());
        let sources = sources
            .take(MOST_SOURCES)
            .map(|source| source as &dyn Error);
        once(&self as &dyn Error).chain(sources).any(passes)
    }
}

impl<R: AsRef<dyn Error + Send + Sync>> AnyError<Report> for R {
    fn has_message(&self, test: fn(&str) -> bool) -> bool {
        AnyError::<Plain>::has_message(self.as_ref(), test)
    }
}

impl AnyError<Boxed> for Box<dyn Error + '_> {
    fn has_message(&self, test: fn(&str) -> bool) -> bool {
        AnyError::<Plain>::has_message(&**self, test)
    }
}

impl AnyError<Boxed> for Box<dyn Error + Send + '_> {
    fn has_message(&self, test: fn(&str) -> bool) -> bool {
        AnyError::<Plain>::has_message(&**self, test)
    }
}
