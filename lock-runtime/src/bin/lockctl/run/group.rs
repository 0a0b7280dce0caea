//! A process group of the command's own, for when `lockctl` has no front.
//!
//! That is the case without a terminal. It is also the case on a system where descendants can't
//! be found, and there the group borrows the terminal.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::bodyguard::Bodyguard;
use super::children::pid_of;
use crate::Failure;

pub(super) struct Group {
    pub id: Pid,
    terminal: Option<File>,
    wants_terminal: bool,
    _bodyguard: Bodyguard,
}

impl Group {
    pub fn start(
        spawn: impl FnOnce(&dyn Fn(&mut Command)) -> Result<Child, Failure>,
    ) -> Result<Self, Failure> {
        let mut bodyguard = Bodyguard::hire()?;
        let id = pid_of(spawn(&|command| {
            command.process_group(0);
        })?);
        bodyguard.assign(id);
        Ok(Self {
            id,
            terminal: File::open("/dev/tty").ok(),
            wants_terminal: false,
            _bodyguard: bodyguard,
        })
    }

    pub fn signal(&self, signal: Signal) {
        // It fails when the group has ended, which `is_empty` reports.
        let _ = killpg(self.id, signal);
    }

    pub fn is_empty(&self) -> bool {
        // Any other error means a member that we may not signal, as under `sudo`.
        killpg(self.id, None) == Err(Errno::ESRCH)
    }

    /// The group is stopped when it reads the terminal. It gets the terminal only then, so that a
    /// pager beside us in a pipeline can keep it. Returns whether the group still waits for it.
    pub fn lend_terminal(&mut self, has_stopped: bool) -> bool {
        self.wants_terminal |= has_stopped && self.terminal.is_some();
        if self.wants_terminal && (self.pass_terminal(getpgrp(), self.id) || self.is_in_front()) {
            self.signal(Signal::SIGCONT);
            self.wants_terminal = false;
        }
        self.wants_terminal
    }

    /// While the group has the terminal, Ctrl-C misses us and the script that started us.
    pub fn share_interruption(&self, status: ExitStatus) {
        let signal = status.signal().map(Signal::try_from);
        if let Some(Ok(signal @ (Signal::SIGINT | Signal::SIGQUIT))) = signal
            && self.pass_terminal(self.id, getpgrp())
        {
            let _ = killpg(getpgrp(), signal);
        }
    }

    fn is_in_front(&self) -> bool {
        self.terminal.as_ref().map(tcgetpgrp) == Some(Ok(self.id))
    }

    fn pass_terminal(&self, from: Pid, to: Pid) -> bool {
        (self.terminal.as_ref())
            .is_some_and(|tty| tcgetpgrp(tty) == Ok(from) && tcsetpgrp(tty, to).is_ok())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.pass_terminal(self.id, getpgrp());
    }
}
