//! The command and its children, as one process group.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::process::Child;
use tokio::signal::unix;
use tokio::time::{sleep, timeout};

use super::bodyguard::Bodyguard;
use super::program;
use super::signals::catch;
use crate::Failure;

/// How often to look for what no signal announces: an empty group, or our return to the foreground.
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Job {
    leader: Child,
    /// The leader's, once it has ended.
    status: Option<ExitStatus>,
    group: Pid,
    child_changed: unix::Signal,
    terminal: Option<File>,
    _bodyguard: Bodyguard,
}

impl Job {
    /// An error means that the command did not start.
    pub fn start(words: &[OsString], variables: &[(&str, &str)]) -> Result<Self, Failure> {
        // Ctrl-Z would stop the renewals and leave the command running.
        drop(catch(Signal::SIGTSTP)?);
        let child_changed = catch(Signal::SIGCHLD)?;
        // A zombie counts as a member of its group, and a container's process 1 may never reap it.
        // So the command's orphans become our children. Where that fails, process 1 gets them.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut bodyguard = Bodyguard::hire()?;
        let leader = program::spawn(&words[0], |command| {
            command.args(&words[1..]).process_group(0);
            command.envs(variables.iter().copied());
        })?;
        let group = Pid::from_raw(leader.id().expect("it has not been awaited") as i32);
        bodyguard.assign(group);
        Ok(Self {
            leader,
            status: None,
            group,
            child_changed,
            terminal: File::open("/dev/tty").ok(),
            _bodyguard: bodyguard,
        })
    }

    /// Also wakes a stopped group, which could not act on the signal.
    pub fn signal(&self, signal: Signal) {
        // It fails when the group has ended, which `wait` reports.
        let _ = killpg(self.group, signal).and_then(|()| killpg(self.group, Signal::SIGCONT));
    }

    /// Waits until the group is empty, and returns the status of the command itself. Cancel safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let mut wants_terminal = false;
        loop {
            wants_terminal |= self.reap() && self.terminal.is_some();
            // Any other error means a member that we may not signal, as under `sudo`.
            if killpg(self.group, None) == Err(Errno::ESRCH) && self.leader_has_ended() {
                let unknown = || io::Error::other("the command's exit status is unknown");
                return self.status.ok_or_else(unknown);
            }
            wants_terminal = wants_terminal && !self.lend_terminal();
            let polls = wants_terminal || self.status.is_some();
            tokio::select! {
                _ = self.child_changed.recv() => {}
                () = sleep(POLL), if polls => {}
            }
        }
    }

    /// Asks the whole group to end, and kills what is left of it after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        if let Ok(status) = timeout(grace, self.wait()).await {
            return status;
        }
        self.signal(Signal::SIGKILL);
        self.wait().await
    }

    fn leader_has_ended(&mut self) -> bool {
        let outcome = self.leader.try_wait();
        if let Ok(Some(status)) = outcome {
            self.status = Some(status);
        }
        // An error means that `reap` got there first.
        !matches!(outcome, Ok(None))
    }

    /// Collects the children that have ended. Returns whether any child has been stopped.
    fn reap(&mut self) -> bool {
        // The leader goes first, since nix can't report an end by a real-time signal.
        self.leader_has_ended();
        let mut is_stopped = false;
        loop {
            let (pid, raw) =
                match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                    Ok(WaitStatus::Exited(pid, code)) => (pid, code << 8),
                    Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, signal as i32),
                    Ok(WaitStatus::Stopped(..)) => {
                        is_stopped = true;
                        continue;
                    }
                    Err(Errno::EINVAL) => continue,
                    _ => return is_stopped,
                };
            if pid == self.group {
                self.status = Some(ExitStatus::from_raw(raw));
            }
        }
    }

    /// A group of its own is stopped when it reads the terminal. It gets the terminal only then,
    /// so that a pager beside us in a pipeline can keep it.
    fn lend_terminal(&self) -> bool {
        let lent = self.pass_terminal(getpgrp(), self.group) || self.has_terminal(self.group);
        lent && killpg(self.group, Signal::SIGCONT).is_ok()
    }

    fn has_terminal(&self, group: Pid) -> bool {
        let foreground = self.terminal.as_ref().map(tcgetpgrp);
        foreground == Some(Ok(group))
    }

    fn pass_terminal(&self, from: Pid, to: Pid) -> bool {
        let Some(terminal) = self.terminal.as_ref().filter(|_| self.has_terminal(from)) else {
            return false;
        };
        // Taking it from the background would otherwise stop us.
        SigSet::from(Signal::SIGTTOU).thread_block().is_ok() && tcsetpgrp(terminal, to).is_ok()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.pass_terminal(self.group, getpgrp());
    }
}
