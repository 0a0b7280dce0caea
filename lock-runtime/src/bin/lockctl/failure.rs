//! How `lockctl` fails: a message, and an exit code that a script can act on.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::text::escaped;
use lock_runtime::LockError;

const OTHER: u8 = 1;
const USAGE: u8 = 2;
// From sysexits.h, which few commands use, so that `run` can pass a command's own code on.
const UNAVAILABLE: u8 = 69;
const LOST: u8 = 70;
const BUSY: u8 = 75;

pub(super) struct Failure {
    code: u8,
    text: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        let text = format!("lockctl: {}\n", escaped(&message.to_string()));
        Self { code, text }
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(OTHER, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(USAGE, message)
    }

    #[cfg(unix)]
    pub fn lost(message: impl Display) -> Self {
        Self::new(LOST, message)
    }

    /// Keeps the exit code and drops the message.
    #[cfg(unix)]
    pub fn silenced(self) -> Self {
        let text = String::new();
        Self { text, ..self }
    }

    /// What clap has to say, on several lines.
    pub fn bad_arguments(explanation: &str) -> Self {
        let text = explanation
            .lines()
            .map(|line| escaped(line) + "\n")
            .collect();
        Self { code: USAGE, text }
    }

    pub fn report(self) -> ExitCode {
        // With stderr closed, the exit code is all that is left.
        let _ = io::stderr().write_all(self.text.as_bytes());
        self.code.into()
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let code = match error {
            LockError::Busy { .. } => BUSY,
            LockError::Unavailable { .. } => UNAVAILABLE,
            LockError::Lost { .. } => LOST,
            LockError::Refused { .. } | LockError::Config { .. } => USAGE,
            _ => OTHER,
        };
        Self::new(code, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}
