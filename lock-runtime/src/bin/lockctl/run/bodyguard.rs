//! A second process that kills the command if `lockctl` is itself killed, as nothing would renew
//! the lock. It knows that from the end of its input.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::program;
use crate::Failure;

pub(crate) const ACTION: &str = "__bodyguard";

/// Dropping it dismisses the process, and leaves the command's group alone.
pub(super) struct Bodyguard(Child);

impl Bodyguard {
    pub fn hire() -> Result<Self, Failure> {
        let spawned = program::spawn_lockctl(|command| {
            command
                .arg(ACTION)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                // Out of reach of what is sent to our group.
                .process_group(0);
        });
        spawned.map(Self)
    }

    pub fn assign(&mut self, group: Pid) {
        if let Some(input) = &mut self.0.stdin {
            // If it has been killed, the command still runs under our own supervision.
            let _ = input.write_all(group.to_string().as_bytes());
        }
    }
}

impl Drop for Bodyguard {
    fn drop(&mut self) {
        // It is not sent a signal, since the job may have reaped it and its id may be another's.
        // With this word its input names no group, and `wait` closes that input.
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(b" dismissed");
        }
        let _ = self.0.wait();
    }
}

/// The life of the second process.
pub(crate) fn stand_by() {
    let assignment = io::read_to_string(io::stdin()).unwrap_or_default();
    // To `killpg`, 0 is one's own group and 1 is every process.
    if let Ok(group @ 2..) = assignment.parse() {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
}
