//! Why a request to the store failed.

use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::model::Moment;

/// Set to the time by which a connection had run all the requests that timed out on it.
pub(super) type CatchUp = Arc<OnceLock<Moment>>;

/// A request to the store that failed. It may still have run.
///
/// Neither it nor its sources may contain a password.
#[derive(Debug, Clone)]
pub struct StoreError {
    kind: ErrorKind,
    may_have_run: bool,
    delay: Option<Delay>,
    detail: Arc<Detail>,
}

#[derive(Debug, Clone)]
struct Detail {
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
    catch_up: Option<CatchUp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// It may pass by itself, as a timeout or a failover does. Waiters keep trying.
    Transient,
    /// A transient fault that leaves the request on its way, so that it may run at any time.
    TimedOut,
    /// A transient fault after which the connection is of no use. A new one may work at once.
    Disconnected,
    /// A refusal, such as a wrong password. Waiters are told at once.
    Rejected,
    /// A refusal of this key alone.
    ForbiddenKey,
    /// A refusal of the command, whatever the key.
    ForbiddenCommand,
    /// The database has no table of locks, and this manager may not create it.
    NotSetUp,
    /// The table could not be created, or is not granted. If it was there before, a migration may
    /// bring it back, so the driver then makes this transient.
    NoTable,
}

/// How time ran out, where the store reported no fault and so may not be to blame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delay {
    /// No answer came, to the caller's runtime or to the watchdog.
    NoAnswer,
    /// A grant came, and its lease was over before the caller could use it.
    LateGrant,
}

impl StoreError {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let detail = Detail {
            message: message.to_string(),
            source: None,
            catch_up: None,
        };
        Self {
            kind,
            may_have_run: true,
            delay: None,
            detail: Arc::new(detail),
        }
    }

    /// A fault that may pass by itself, such as an overload. Callers retry within their `wait`.
    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// A transient fault after which the connection is of no use. The manager closes it, and tries
    /// once more on a new one.
    pub fn disconnected(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Disconnected, message)
    }

    pub(crate) fn timed_out(address: &impl fmt::Display, timeout: Duration) -> Self {
        let timeout = humantime::format_duration(timeout);
        let message = format!("timed out: no answer from {address} within {timeout}");
        Self::new(ErrorKind::TimedOut, message)
    }

    pub(crate) fn delayed(delay: Delay, message: impl fmt::Display) -> Self {
        Self {
            delay: Some(delay),
            ..Self::transient(message)
        }
    }

    /// A refusal that would come again, such as a wrong password. Callers are told at once.
    pub fn rejected(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Rejected, message)
    }

    /// Adds the error behind this one.
    #[must_use]
    pub fn caused_by(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.detail).source = Some(source.into().into());
        self
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        let detail = Arc::make_mut(&mut self.detail);
        detail.message = format!("{context}: {}", detail.message);
        self
    }

    /// Marks a request that never left, so that nothing needs cleaning up after it.
    pub(crate) fn unsent(mut self) -> Self {
        self.may_have_run = false;
        self
    }

    pub(crate) fn perhaps_sent_if(mut self, may_have_run: bool) -> Self {
        self.may_have_run |= may_have_run;
        self
    }

    pub(crate) fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    pub(crate) fn may_run_yet(&self) -> bool {
        self.may_have_run && self.kind == ErrorKind::TimedOut
    }

    /// Adds to a timeout how to tell that the request is no longer on its way.
    pub(super) fn until(mut self, catch_up: CatchUp) -> Self {
        Arc::make_mut(&mut self.detail).catch_up = Some(catch_up);
        self
    }

    /// Whether a request that timed out is known not to have run after `time`.
    pub(crate) fn was_over_by(&self, time: Moment) -> bool {
        let caught_up = self.detail.catch_up.as_ref().and_then(|it| it.get());
        caught_up.is_some_and(|caught_up| *caught_up <= time)
    }

    pub(crate) fn delay(&self) -> Option<Delay> {
        self.delay
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn is_transient(&self) -> bool {
        use ErrorKind::{Disconnected, TimedOut, Transient};
        matches!(self.kind, Transient | TimedOut | Disconnected)
    }

    pub(crate) fn is_disconnection(&self) -> bool {
        self.kind == ErrorKind::Disconnected
    }

    /// Whether the user lacks a permission.
    #[cfg(feature = "cli")]
    pub(crate) fn is_denial(&self) -> bool {
        use ErrorKind::{ForbiddenCommand, ForbiddenKey};
        matches!(self.kind, ForbiddenKey | ForbiddenCommand)
    }

    /// The message and those of its sources, for a log or a terminal.
    pub(crate) fn in_full(&self) -> impl fmt::Display {
        WithSources(self)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail.message)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.detail.source.as_deref()?)
    }
}

/// Prints an error and each of its sources, on one line.
pub(crate) struct WithSources<'a>(pub &'a (dyn Error + 'static));

impl fmt::Display for WithSources<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        successors(self.0.source(), |&error| error.source())
            .try_for_each(|source| write!(f, ": {source}"))
    }
}
