//! What the attribute's expansion calls. Not part of the public interface.
//!
//! Each trait here exists to give one mistake an error in our own words.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use crate::call::{Call, Surroundings};
use crate::call::{HoldView, Label, ambient};
use crate::model::{ResultText, Site};
use crate::{Held, Lock, LockError, LockGuard};
pub use crate::{LockManager, Mode, OnCancel, OnLost, Voucher};

/// The builder's backend, unless its store keeps no rows. The conformance kit checks its writes.
#[cfg(feature = "backend")]
pub fn backend_of(
    builder: &crate::LockManagerBuilder,
) -> Result<Option<std::sync::Arc<dyn crate::backend::Backend>>, LockError> {
    (builder.source.backend(&builder.settings)).map_err(LockError::config)
}

/// What `lockctl doctor` calls.
#[cfg(feature = "cli")]
pub mod diagnosis {
    pub use crate::store::diagnosis::*;

    /// Makes a manager that leaves a database as it finds it.
    pub fn only_looking(mut builder: crate::LockManagerBuilder) -> crate::LockManagerBuilder {
        builder.settings.may_set_up = false;
        builder
    }

    pub async fn diagnose(locks: &crate::LockManager) -> Vec<Report> {
        locks.0.engine().store.diagnose(locks.0.prefix()).await
    }
}

impl Call {
    pub fn enter(&self, lock: Lock) -> impl Future<Output = ()> {
        self.enter_spec(lock.0)
    }

    pub fn enter_blocking(&self, lock: Lock) -> Result<(), LockError> {
        self.enter_spec_blocking(lock.0)
    }

    pub fn held(&self) -> Held {
        Held(self.view().unwrap_or_else(|| HoldView::of_nothing(None)))
    }
}

/// Starts the builder for an attribute. With no `manager` it uses the scoped or global one.
pub fn site_lock(
    manager: Option<LockManager>,
    function: &'static str,
    template: &'static str,
    keys: Vec<String>,
) -> Lock {
    let label = Label {
        site: Site::Named(function),
        template: Some(template),
    };
    let manager = manager.map(|manager| manager.0).or_else(ambient::manager);
    Lock::new(manager, label, keys)
}

/// For `lockctl run`: the work under this guard could not be started, so it leaves no minimum hold.
pub fn never_started(held: &Held) {
    (held.0.tickets.iter()).for_each(|ticket| ticket.mark_unused());
}

/// Gives the call the attribute's `remember`. It is `AlreadyDone` if its key is finished.
pub fn remembering(mut lock: Lock, time: Duration) -> Lock {
    lock.0.options.remember = Some(time);
    lock
}

/// For `lockctl run`: the guard's release stores the result `()` for `time`.
pub fn succeeded(guard: &LockGuard, time: Duration) {
    guard.hold.succeed(ResultText::new("null"), time);
}

#[cfg_attr(
    feature = "serde",
    diagnostic::on_unimplemented(
        message = "`remember` can't store `{Self}`",
        label = "the `Ok` value of this is stored as JSON, and read back for other callers",
        note = "return `Result<T, E>` where `T` implements `Serialize` and `DeserializeOwned`",
        note = "derive both for a type of your own; in place of a borrow such as `&str`, return a `String`"
    )
)]
#[cfg_attr(
    not(feature = "serde"),
    diagnostic::on_unimplemented(
        message = "`remember` needs the feature `serde` of lock-runtime",
        label = "the `Ok` value of this is stored as JSON",
        note = "in Cargo.toml, give lock-runtime `features = [\"serde\"]`"
    )
)]
pub trait Remembered: Sized {
    fn remember(call: &Call, output: Option<&Self>);
    /// The result of an earlier call, if that is the reason for `error`.
    fn replay(call: &Call, error: LockError) -> Result<Self, LockError>;
}

#[cfg(feature = "serde")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> Remembered for Result<T, E> {
    fn remember(call: &Call, output: Option<&Self>) {
        crate::lock::once::remember_if_ok(call, output);
    }

    fn replay(call: &Call, error: LockError) -> Result<Self, LockError> {
        crate::lock::once::replay(call.earlier_result(), error).map(Ok)
    }
}

/// Ends a match that can't get this far, without a macro that the user's lints would object to.
pub fn unreported() -> ! {
    unreachable!("`Call::finish` reports whatever made `Call::supervise` give up the body")
}

/// The keys of a call, as they are written.
#[derive(Debug, Default)]
pub struct Keys {
    done: Vec<String>,
    current: String,
}

impl Keys {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn text(&mut self, text: &str) {
        self.next_part().push_str(text);
    }

    fn value(&mut self, value: &dyn Display) {
        write!(self.next_part(), "{value}").expect("a key's `Display` returned an error");
    }

    fn next_part(&mut self) -> &mut String {
        if self.current.is_empty() {
            // Most keys then take one allocation.
            self.current.reserve(64);
        }
        &mut self.current
    }

    pub fn end_key(&mut self) {
        self.done.push(std::mem::take(&mut self.current));
    }

    pub fn into_vec(self) -> Vec<String> {
        self.done
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be part of a lock key, because it doesn't implement `Display`",
    label = "a value in this key has the type `{Self}`",
    note = "name a field, as in `<user.id>`, or implement `Display`; for an `Option`, pass the value inside it",
    note = "to lock each item of a collection, write `key = [\"item:<ids..>\"]`"
)]
pub trait KeyPart {
    fn write(&self, keys: &mut Keys);

    /// For a value that goes into several keys, and is computed once.
    fn to_text(&self) -> String {
        let mut keys = Keys::new();
        self.write(&mut keys);
        keys.current
    }
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {
    fn write(&self, keys: &mut Keys) {
        keys.value(&self);
    }
}

/// `Via` is inferred. It counts the pointers on the way, which keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't make a key for each item: it is not a collection of `Display` values",
    label = "the placeholder with `..` has the type `{Self}`",
    note = "pass a slice, `Vec` or set of ids, or remove the `..` if this is a single value"
)]
pub trait Collection<'a, Via> {
    fn items(&'a self) -> Vec<String>;
}

#[diagnostic::do_not_recommend]
impl<'a, T: ?Sized + 'a> Collection<'a, ()> for T
where
    &'a T: IntoIterator<Item: Display>,
{
    fn items(&'a self) -> Vec<String> {
        self.into_iter().map(|item| item.to_string()).collect()
    }
}

/// The `Via` of an iterator, such as a method in a placeholder returns.
pub struct Cloned;

#[diagnostic::do_not_recommend]
impl<T: Iterator<Item: Display> + Clone> Collection<'_, Cloned> for T {
    fn items(&self) -> Vec<String> {
        self.clone().map(|item| item.to_string()).collect()
    }
}

macro_rules! collection_behind {
    ($($pointer:ty $(where T: $bound:path)?),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'a, Via, T: Collection<'a, Via> + ?Sized $(+ $bound)?> Collection<'a, (Via,)> for $pointer {
            fn items(&'a self) -> Vec<String> {
                T::items(self)
            }
        }
    )*};
}

collection_behind!(&T, &mut T, Arc<T>, Rc<T>, Cow<'_, T> where T: ToOwned);

#[diagnostic::on_unimplemented(
    message = "this function returns `{Self}`, which can't carry a `LockError`",
    label = "a busy or lost lock has to be reported through this",
    note = "return `Result<T, E>` where `E` implements `From<LockError>`",
    note = "or add `or_else = |error| ...` to the attribute, to turn the error into a return value"
)]
pub trait CarriesLockError {
    fn from_lock_error(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn from_lock_error(error: LockError) -> Self {
        Err(error.into())
    }
}

/// Applies the user's `or_else`. The bound gives a closure its argument and return types.
pub fn or_else<R>(error: LockError, or_else: impl FnOnce(LockError) -> R) -> R {
    or_else(error)
}

/// Carries `or_else` out of the body's block, where it is made, to outlive it.
#[derive(Debug)]
pub struct Fallback<F>(Mutex<Option<F>>);

impl<F> Fallback<F> {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn call<R>(&self, error: LockError) -> R
    where
        F: FnOnce(LockError) -> R,
    {
        let or_else = self.0.lock().take();
        or_else.expect("`or_else` is kept before the lock is asked for")(error)
    }
}

#[diagnostic::on_unimplemented(
    message = "`or_else` can use only `Copy` arguments and shared references",
    label = "this uses an argument that the body owns",
    note = "it runs after the body and its arguments are dropped; take that argument by `&`, or use `LockError::key`"
)]
pub trait OrElse<F> {
    fn keep(self, fallback: &Fallback<F>);
}

// In a tuple, or the compiler would advise calling the closure.
#[diagnostic::do_not_recommend]
impl<F: Copy> OrElse<F> for (F,) {
    fn keep(self, fallback: &Fallback<F>) {
        *fallback.0.lock() = Some(self.0);
    }
}
