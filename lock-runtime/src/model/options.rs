//! The options of a call, and their limits.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use super::VoucherId;
use super::timing::HANDED_LEASE;

const MIN_LEASE: Duration = Duration::from_millis(100);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(30 * 24 * 3600);
const MIN_REMEMBER: Duration = Duration::from_secs(1);
const MAX_KEY_BYTES: usize = 8 * 1024;
const MAX_KEYS: usize = 1000;
const MAX_NOTE_BYTES: usize = 256;

/// Whether a hold shares its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Mode {
    /// Shares the key with other readers. Waits behind a writer that came first.
    Read,
    /// Has the key alone.
    #[default]
    Write,
}

/// What happens to a running body when its lock is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum OnLost {
    /// The body is dropped at its current await, and the call returns
    /// [`LockError::Lost`](crate::LockError::Lost).
    #[default]
    Cancel,
    /// The body runs to its end, unprotected, and its result is returned.
    Finish,
}

/// What happens to the lock when a body that has started is cut short: its caller drops the call,
/// or it reaches `max_hold` or the end of a shutdown's grace.
///
/// The attribute's fourth choice, `"finish"`, is [`Lock::run_to_end`](crate::Lock::run_to_end).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum OnCancel {
    /// The key stays taken for a while, so that a write which the body has sent lands before the
    /// next holder reads. A reader's key is freed at once.
    ///
    /// The time is four times as long as the body ran, or as the longest recent body of its
    /// function. It is at least 1 s, or 5 s until the function has finished a body, and at most
    /// 30 s and the lease. A leader's term lingers for 1 s.
    #[default]
    Linger,
    /// The key is freed at once, even if a write that the body sent is still on its way.
    Release,
    /// The key stays taken until its lease ends, as if the process had died.
    Expire,
}

/// Whom a holder tolerates beside itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Write,
    Read,
    /// One of this many permits.
    Permit(u32),
}

impl Access {
    /// How many may hold the key with this access at once.
    pub fn capacity(self) -> usize {
        match self {
            Self::Write => 1,
            Self::Read => usize::MAX,
            Self::Permit(permits) => permits as usize,
        }
    }
}

/// The options as the caller gave them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub lease: Option<Duration>,
    pub wait: Duration,
    pub fixed_lease: bool,
    pub max_hold: Option<Duration>,
    pub min_hold: Duration,
    pub on_lost: OnLost,
    /// With `None` a body lingers, but a guard that is dropped releases.
    pub on_cancel: Option<OnCancel>,
    /// With `None` only a blocking body bars re-entry.
    pub reentrant: Option<bool>,
    /// The body is a leader's term, whose length says nothing of how long its writes take.
    pub is_term: bool,
    pub mode: Option<Mode>,
    pub permits: Option<u32>,
    pub skip: bool,
    /// The call returns as soon as its release is on its way.
    pub leaves_early: bool,
    pub note: Option<Arc<str>>,
    /// How long the key keeps the result of a body that succeeds.
    pub remember: Option<Duration>,
    pub resume: Option<Arc<VoucherId>>,
}

/// The checked options that shape a hold. Callers with equal terms can use each other's grant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Terms {
    pub access: Access,
    pub lease: Duration,
    pub renew: bool,
    pub max_hold: Option<Duration>,
    pub min_hold: Duration,
    pub note: Option<Arc<str>>,
    /// A finished key ends its wait, with the result.
    pub remembers: bool,
    pub resume: Option<Arc<VoucherId>>,
}

impl Options {
    pub fn terms(&self, default_lease: Duration, max_lease: Duration) -> Result<Terms, String> {
        let lease = self.lease.unwrap_or(default_lease);
        check_lease(lease, max_lease)?;
        if self.min_hold > MAX_LEASE {
            return Err("min_hold is over the limit of 30 days".into());
        }
        if let Some(bytes) = self
            .note
            .as_deref()
            .map(str::len)
            .filter(|bytes| *bytes > MAX_NOTE_BYTES)
        {
            return Err(format!(
                "the note has {bytes} bytes; the limit is {MAX_NOTE_BYTES}"
            ));
        }
        match self.max_hold {
            Some(Duration::ZERO) => return Err("max_hold must be more than zero".into()),
            Some(max_hold) if max_hold < self.min_hold => {
                return Err("min_hold is longer than max_hold".into());
            }
            _ => {}
        }
        let access = match (self.mode, self.permits) {
            (Some(_), Some(_)) => return Err("give either mode or permits, not both".into()),
            (None, Some(0)) => return Err("permits must be at least 1".into()),
            (None, Some(permits)) => Access::Permit(permits),
            (Some(Mode::Read), None) => Access::Read,
            (Some(Mode::Write) | None, None) => Access::Write,
        };
        Ok(Terms {
            access,
            lease,
            renew: !self.fixed_lease,
            max_hold: self.max_hold,
            min_hold: self.min_hold,
            note: self.note.clone(),
            remembers: self.remember.is_some(),
            resume: self.resume.clone(),
        })
    }

    /// Checks `remember` and `resume`, for a call with this many keys.
    pub fn check_outliving(&self, keys: usize) -> Result<(), String> {
        let name = match (self.remember, &self.resume) {
            (None, None) => return Ok(()),
            (Some(_), _) => "a result",
            (None, Some(_)) => "a voucher",
        };
        if keys > 1 || self.mode == Some(Mode::Read) || self.permits.is_some() {
            return Err(format!(
                "{name} belongs to one exclusive key; lock a single key, with no mode or permits"
            ));
        }
        let problem = match self.remember {
            None => return Ok(()),
            Some(time) if !(MIN_REMEMBER..=MAX_LEASE).contains(&time) => {
                let time = format_duration(time);
                return Err(format!(
                    "a result is kept for 1s to 30 days, not for {time}"
                ));
            }
            _ if !self.min_hold.is_zero() => "the result keeps the key taken; remove min_hold",
            _ if self.leaves_early => {
                "the call must wait until its result is stored; remove await_release(false)"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}

impl Terms {
    /// Whether nothing ties the hold to the moment it was won, so that it can be passed on.
    pub fn is_plain(&self) -> bool {
        self.access == Access::Write
            && self.renew
            && self.max_hold.is_none()
            && self.min_hold.is_zero()
            && self.resume.is_none()
    }

    /// Whether another process's release may grant the hold, with no further request of ours.
    pub fn takes_hand_over(&self) -> bool {
        let [shortest, longest] = HANDED_LEASE;
        self.renew && self.min_hold.is_zero() && (shortest..=longest).contains(&self.lease)
    }

    /// How long the key must last from the acquire, should the holder die at once.
    pub fn first_ttl(&self) -> Duration {
        self.lease.max(self.min_hold)
    }
}

pub(crate) fn check_lease(lease: Duration, max_lease: Duration) -> Result<(), String> {
    check_as_lease("a lease of", lease, max_lease)
}

/// Whether a hold with these terms can be detached for this long.
pub(crate) fn check_detachment(
    terms: &Terms,
    time: Duration,
    max_lease: Duration,
) -> Result<(), String> {
    if terms.access != Access::Write {
        return Err("only an exclusive hold can be detached; remove mode or permits".into());
    }
    if !terms.min_hold.is_zero() {
        return Err("a voucher can end the hold at any time; remove min_hold".into());
    }
    check_as_lease("detaching for", time, max_lease)
}

fn check_as_lease(what: &str, lease: Duration, max_lease: Duration) -> Result<(), String> {
    let problem = if lease < MIN_LEASE {
        "under the minimum of 100ms".to_owned()
    } else if lease > MAX_LEASE {
        "over the limit of 30 days".to_owned()
    } else if lease > max_lease {
        let max_lease = format_duration(max_lease);
        format!("over the manager's max_lease of {max_lease}")
    } else {
        return Ok(());
    };
    let lease = format_duration(lease);
    Err(format!("{what} {lease} is {problem}"))
}

pub(crate) fn check_key(key: &str) -> Result<(), String> {
    if key.trim().is_empty() {
        return Err("the key is blank".into());
    }
    match key.len() {
        0..=MAX_KEY_BYTES => Ok(()),
        bytes => Err(format!(
            "the key that starts {key:?} has {bytes} bytes; the limit is 8 KiB",
            key = key.chars().take(40).collect::<String>(),
        )),
    }
}

/// Puts keys in the one order that every caller uses, so that no two can deadlock.
pub(crate) fn order_keys(keys: &mut Vec<String>) -> Result<(), String> {
    keys.sort_unstable();
    keys.dedup();
    match keys.len() {
        0 => Err("there are no keys to lock".into()),
        1..=MAX_KEYS => keys.iter().try_for_each(|key| check_key(key)),
        count => Err(format!("{count} keys in one call; the limit is 1,000")),
    }
}
