//! Turns what went wrong into a [`StoreError`]. No other file matches on a server's words.

use std::error::Error;
use std::fmt;

use redis::{ServerError, Value};

use crate::store::redis::config::url::Address;
use crate::store::{ErrorKind, StoreError};

/// An error that a server sent. It is the source of the [`StoreError`] made from it.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub reason: Reason,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The key's slot belongs to another node.
    Moved,
    /// The key's slot is moving, and the other node has the key.
    Ask,
    /// The slot of several keys is moving, and they are not on one node.
    TryAgain,
    /// The keys of one call lie in several slots.
    CrossSlot,
    /// The server is a replica.
    NotPrimary,
    /// The server is starting, busy, failing over, full or short of replicas, or a proxy can't
    /// reach it.
    NotNow,
    TooManyClients,
    NoScript,
    NotLoggedIn,
    BadLogin,
    KeyDenied,
    /// An ACL forbids the command or its channel, or the server does not have the command.
    CommandDenied,
    Other,
}

impl Refusal {
    pub fn new(message: &str) -> Self {
        let says = |words| message.contains(words);
        let reason = match code(message) {
            "MOVED" => Reason::Moved,
            "ASK" => Reason::Ask,
            "TRYAGAIN" => Reason::TryAgain,
            "CROSSSLOT" => Reason::CrossSlot,
            "READONLY" | "MASTERDOWN" => Reason::NotPrimary,
            "BUSY" | "CLUSTERDOWN" | "LOADING" | "UNBLOCKED" => Reason::NotNow,
            "MISCONF" | "NOREPLICAS" | "OOM" => Reason::NotNow,
            "NOSCRIPT" => Reason::NoScript,
            "NOAUTH" => Reason::NotLoggedIn,
            "NOPERM" if says("to access") && !says("channel") => Reason::KeyDenied,
            "NOPERM" => Reason::CommandDenied,
            _ if OUTAGES.into_iter().any(says) => Reason::NotNow,
            _ if says("same slot") => Reason::CrossSlot,
            _ if says("max number of clients") => Reason::TooManyClients,
            _ if DENIALS.into_iter().any(says) => Reason::CommandDenied,
            _ => Reason::Other,
        };
        let message = message.replace(char::is_control, " ");
        Self { reason, message }
    }

    pub fn of(error: &ServerError) -> Self {
        let details = error.details().unwrap_or_default();
        Self::new(&format!("{} {details}", error.code()))
    }

    /// The node that `Moved` or `Ask` names.
    pub fn redirect(&self, from: &Address) -> Option<Address> {
        let (host, port) = self.message.rsplit_once(' ')?.1.rsplit_once(':')?;
        Some(from.peer(host, port.parse().ok()?))
    }

    pub fn at(self, address: &Address) -> StoreError {
        let kind = match self.reason {
            Reason::Moved
            | Reason::Ask
            | Reason::TryAgain
            | Reason::NotPrimary
            | Reason::NotNow
            | Reason::TooManyClients => ErrorKind::Transient,
            Reason::KeyDenied => ErrorKind::ForbiddenKey,
            Reason::CommandDenied => ErrorKind::ForbiddenCommand,
            Reason::CrossSlot
            | Reason::NoScript
            | Reason::NotLoggedIn
            | Reason::BadLogin
            | Reason::Other => ErrorKind::Rejected,
        };
        StoreError::new(kind, format_args!("{address} answered")).caused_by(self)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Refusal {}

/// How servers word a denied or missing command, where they give it no code.
const DENIALS: [&str; 5] = [
    "unknown command",
    "unknown subcommand",
    "unsupported command",
    "can't run this command",
    "permission",
];

/// How a migrating slot, and proxies that can't reach their server, word a passing fault.
const OUTAGES: [&str; 4] = [
    "non local key",
    "upstream",
    "Connection refused",
    "Connection timed out",
];

/// The error's code. For an error inside a script, Redis 6 puts other words first.
fn code(message: &str) -> &str {
    let mut words = message.split(|c: char| !c.is_ascii_uppercase());
    let code = words.find(|word| word.len() > 2 && *word != "ERR");
    code.unwrap_or("ERR")
}

/// Why the server refused, if `fault` is a server's answer.
pub(crate) fn reason(fault: &StoreError) -> Option<Reason> {
    Some(fault.source()?.downcast_ref::<Refusal>()?.reason)
}

/// Whether a Cluster node serves no key at all, as for its first two seconds.
pub(crate) fn is_cluster_down(fault: &StoreError) -> bool {
    let refusal = fault
        .source()
        .and_then(|cause| cause.downcast_ref::<Refusal>());
    refusal.is_some_and(|refusal| refusal.message.contains("The cluster is down"))
}

pub(crate) fn unless_error(value: Value, address: &Address) -> Result<Value, StoreError> {
    match value {
        Value::ServerError(error) => Err(Refusal::of(&error).at(address)),
        value => Ok(value),
    }
}

/// The answer to `AUTH`, less the server's words, which may repeat the password.
pub(crate) fn login_refused(error: &ServerError, address: &Address) -> StoreError {
    if Refusal::of(error).reason == Reason::TooManyClients {
        return Refusal::new("max number of clients").at(address);
    }
    let refusal = Refusal {
        reason: Reason::BadLogin,
        message: error.code().escape_debug().to_string(),
    };
    StoreError::rejected(format_args!("{address} refused the user name or password"))
        .caused_by(refusal)
}

pub(crate) fn broken(
    address: &Address,
    cause: impl Into<Box<dyn Error + Send + Sync>>,
) -> StoreError {
    StoreError::transient(format_args!("the connection to {address} broke")).caused_by(cause)
}

pub(crate) fn unexpected(address: &Address, command: &str) -> StoreError {
    StoreError::rejected(format_args!("{address} gave an odd answer to {command}"))
}

pub(crate) fn coarse_clock(address: &Address) -> StoreError {
    StoreError::rejected(format_args!(
        "the clock of {address} does not count microseconds in scripts, so fencing tokens would repeat"
    ))
}
