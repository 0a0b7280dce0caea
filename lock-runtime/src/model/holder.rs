//! What can be seen of a lock from outside.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Access, Mode};

/// A snapshot of one taken lock, from [`inspect`](crate::LockManager::inspect) or
/// [`list`](crate::LockManager::list).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LockInfo {
    /// The key, without the manager's prefix.
    pub key: String,
    /// Who holds it, oldest first. Empty while a waiter that was told to enter has yet to do so.
    pub holders: Vec<Holder>,
    /// The processes that wait for it, in order.
    pub waiters: Vec<Holder>,
    /// How long the key lives unless it is renewed. `None` for a foreign key with no expiry.
    pub ttl: Option<Duration>,
}

/// Who holds a lock, or waits for it. `Display` gives all that is known, on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Holder(Arc<Kind>);

#[derive(Debug, PartialEq, Eq, Hash)]
enum Kind {
    Ours(Process),
    /// A lock of another library, as the store describes its holder.
    OtherLibrary(String),
    Unknown,
}

/// A holder or a waiter of this library's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Process {
    pub who: Who,
    pub access: Access,
    /// In microseconds since 1970, on the store's clock.
    pub since: u64,
    pub standing: Standing,
}

/// Who an owner is, for people to read. No rule depends on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Who {
    pub host: String,
    pub pid: u32,
    pub function: String,
    pub note: Option<Arc<str>>,
}

/// Whether a call goes on, and if not, why it still has its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Standing {
    Active,
    /// It is active further up the asker's call chain, which `reentrant = true` would have entered.
    Enclosing,
    /// It is active further up the call chain of a guard or a leader, which never enters a hold.
    Barring,
    /// The key is kept for its `min_hold`, or left to expire by its `on_cancel`.
    Kept,
    Lingering,
    /// Its body succeeded, and the key keeps the result.
    Finished,
    /// The key is kept for whoever has its voucher.
    Detached,
}

impl Holder {
    pub(crate) fn ours(process: Process) -> Self {
        Self(Arc::new(Kind::Ours(process)))
    }

    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub(crate) fn other_library(description: String) -> Self {
        Self(Arc::new(Kind::OtherLibrary(description)))
    }

    pub(crate) fn unknown() -> Self {
        Self(Arc::new(Kind::Unknown))
    }

    /// Whether nothing shows the key to be a lock at all.
    pub(crate) fn is_unknown(&self) -> bool {
        *self.0 == Kind::Unknown
    }

    pub(crate) fn encloses_the_call(&self) -> bool {
        self.stands(Standing::Enclosing)
    }

    pub(crate) fn is_in_the_call_chain(&self) -> bool {
        self.encloses_the_call() || self.stands(Standing::Barring)
    }

    fn stands(&self, standing: Standing) -> bool {
        (self.process()).is_some_and(|process| process.standing == standing)
    }

    fn process(&self) -> Option<&Process> {
        match &*self.0 {
            Kind::Ours(process) => Some(process),
            Kind::OtherLibrary(_) | Kind::Unknown => None,
        }
    }

    /// Whether another library wrote the key. Its details are then `None`.
    pub fn is_foreign(&self) -> bool {
        self.process().is_none()
    }

    /// The name of its machine.
    pub fn host(&self) -> Option<&str> {
        self.process().map(|process| &*process.who.host)
    }

    /// Its process id.
    pub fn pid(&self) -> Option<u32> {
        self.process().map(|process| process.who.pid)
    }

    /// The path of the locked function, or the builder's [`name`](crate::Lock::name), or else its file and line.
    ///
    /// The store hears late of a lock that passed between the tasks of one process, so this may name
    /// an earlier task's function.
    pub fn function(&self) -> Option<&str> {
        self.process().map(|process| &*process.who.function)
    }

    /// The text that it gave to `note`, such as a leader's address.
    pub fn note(&self) -> Option<&str> {
        self.process()?.who.note.as_deref()
    }

    /// Whether it has ended, though the key is still taken. The key then [lingers](Self::is_lingering),
    /// is [finished](Self::is_finished) or [detached](Self::is_detached), is kept for the rest of its
    /// `min_hold`, or is left to [expire](crate::OnCancel::Expire).
    pub fn has_ended(&self) -> bool {
        (self.process()).is_some_and(|process| {
            !matches!(
                process.standing,
                Standing::Active | Standing::Enclosing | Standing::Barring
            )
        })
    }

    /// Whether its body was cut short, and the key [lingers](crate::OnCancel::Linger) in case a
    /// write is still on its way.
    pub fn is_lingering(&self) -> bool {
        self.stands(Standing::Lingering)
    }

    /// Whether its body succeeded under `remember`, and the key keeps the result.
    pub fn is_finished(&self) -> bool {
        self.stands(Standing::Finished)
    }

    /// Whether it was [detached](crate::LockGuard::detach), and the key is kept for its voucher.
    pub fn is_detached(&self) -> bool {
        self.stands(Standing::Detached)
    }

    /// When it won the lock, began to wait or [finished](Self::is_finished), by the server's clock.
    pub fn since(&self) -> Option<SystemTime> {
        self.process()
            .map(|process| UNIX_EPOCH + Duration::from_micros(process.since))
    }

    /// Whether it reads or writes. `None` for the holder of a permit.
    pub fn mode(&self) -> Option<Mode> {
        match self.process()?.access {
            Access::Write => Some(Mode::Write),
            Access::Read => Some(Mode::Read),
            Access::Permit(_) => None,
        }
    }

    /// The number of permits that the key has, if it holds one of them.
    pub fn permits(&self) -> Option<u32> {
        match self.process()?.access {
            Access::Permit(permits) => Some(permits),
            Access::Write | Access::Read => None,
        }
    }
}

impl fmt::Display for Holder {
    // Escaped, because this text comes from the server and goes to logs and terminals.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Ours(process) => process.fmt(f),
            Kind::OtherLibrary(description) => write!(f, "{}", description.escape_debug()),
            Kind::Unknown => f.write_str("another client"),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (host {}, pid {}) {} {}",
            self.who.function.escape_debug(),
            self.who.host.escape_debug(),
            self.who.pid,
            match self.standing {
                Standing::Finished => "finished at",
                _ => "since",
            },
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_micros(self.since)),
        )?;
        if let Some(note) = &self.who.note {
            write!(f, ", note {note:?}")?;
        }
        f.write_str(match self.standing {
            Standing::Active | Standing::Enclosing | Standing::Barring => "",
            Standing::Kept => {
                ", which has ended; the key is kept for its minimum hold, or left to expire"
            }
            Standing::Lingering => {
                ", which was cut short; the key lingers in case a write is still on its way"
            }
            Standing::Finished => "; the key keeps its result",
            Standing::Detached => ", which has detached; the key is kept for its voucher",
        })
    }
}
