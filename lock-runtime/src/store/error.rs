//! Why a request to the store failed.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::WithSources;

/// A request that failed. Neither it nor its sources ever contain a password.
#[derive(Debug, Clone)]
pub(crate) struct StoreError {
    kind: ErrorKind,
    may_have_run: bool,
    delay: Option<Delay>,
    detail: Arc<Detail>,
}

#[derive(Debug, Clone)]
struct Detail {
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// It may pass by itself, as a timeout or a failover does. Waiters keep trying.
    Transient,
    /// A transient fault after which the connection is of no use. A new one may work at once.
    Disconnected,
    /// A refusal, such as a wrong password. Waiters are told at once.
    Rejected,
    /// A refusal of this key alone.
    ForbiddenKey,
    /// A refusal of the command, whatever the key.
    ForbiddenCommand,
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
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let detail = Detail {
            message: message.to_string(),
            source: None,
        };
        Self {
            kind,
            may_have_run: true,
            delay: None,
            detail: Arc::new(detail),
        }
    }

    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn timed_out(address: &impl fmt::Display, timeout: Duration) -> Self {
        let timeout = humantime::format_duration(timeout);
        Self::transient(format_args!(
            "timed out: no answer from {address} within {timeout}"
        ))
    }

    pub fn delayed(delay: Delay, message: impl fmt::Display) -> Self {
        Self {
            delay: Some(delay),
            ..Self::transient(message)
        }
    }

    pub fn rejected(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Rejected, message)
    }

    pub fn caused_by(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.detail).source = Some(source.into().into());
        self
    }

    /// Puts `context` and a colon before the message.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let detail = Arc::make_mut(&mut self.detail);
        detail.message = format!("{context}: {}", detail.message);
        self
    }

    /// Marks a request that never left, so that nothing needs cleaning up after it.
    pub fn unsent(mut self) -> Self {
        self.may_have_run = false;
        self
    }

    pub fn perhaps_sent_if(mut self, may_have_run: bool) -> Self {
        self.may_have_run |= may_have_run;
        self
    }

    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    pub fn delay(&self) -> Option<Delay> {
        self.delay
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn is_transient(&self) -> bool {
        use ErrorKind::{ForbiddenCommand, ForbiddenKey, Rejected};
        !matches!(self.kind, Rejected | ForbiddenKey | ForbiddenCommand)
    }

    pub fn is_disconnection(&self) -> bool {
        self.kind == ErrorKind::Disconnected
    }

    /// Whether the user lacks a permission.
    #[cfg(feature = "cli")]
    pub fn is_denial(&self) -> bool {
        use ErrorKind::{ForbiddenCommand, ForbiddenKey};
        matches!(self.kind, ForbiddenKey | ForbiddenCommand)
    }

    /// The message and those of its sources, for a log or a terminal.
    pub fn in_full(&self) -> impl fmt::Display {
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
