//! The command and the processes that it starts, as one thing to signal and wait for.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::time::{sleep, timeout};

use super::children::{Children, pid_of};
use super::group::Group;
use super::{descendants, program};
use crate::Failure;
use crate::signals::{Arrival, disarm};

/// How often to look for what no signal announces, such as the end of another's child.
pub(super) const POLL: Duration = Duration::from_millis(50);

pub(super) struct Job {
    leader: Pid,
    /// The leader's, once it has ended.
    status: Option<ExitStatus>,
    children: Children,
    /// Without a group, the job is our descendants.
    group: Option<Group>,
}

impl Job {
    /// An error means that the command did not start.
    pub fn start(
        words: &[OsString],
        variables: &[(&str, &str)],
        shares_our_group: bool,
    ) -> Result<Self, Failure> {
        // These would stop the renewals, and the command might run on.
        for signal in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
            disarm(signal)?;
        }
        let children = Children::adopt()?;
        let spawn = |place: &dyn Fn(&mut Command)| {
            let spawned = program::spawn(&words[0], |command| {
                place(command.args(&words[1..]).envs(variables.iter().copied()));
            });
            // A terminal refuses us from the background unless this signal is blocked.
            // The block comes after the start, because the command would inherit it.
            let _ = SigSet::from(Signal::SIGTTOU).thread_block();
            spawned
        };
        let (leader, group) = match shares_our_group {
            true => (pid_of(spawn(&|_| {})?), None),
            false => Group::start(spawn).map(|group| (group.id, Some(group)))?,
        };
        Ok(Self {
            leader,
            status: None,
            children,
            group,
        })
    }

    /// Forwards a signal to the processes that the terminal has not already given it to. Many
    /// programs take a second Ctrl-C as an order to skip their clean-up.
    pub fn pass_on(&self, arrival: Arrival) {
        if self.group.is_some() || !arrival.was_typed {
            return self.signal(arrival.signal);
        }
        // Some make a group of their own, as `timeout` does.
        let mut missed = self.processes();
        missed.retain(|pid| getpgid(Some(*pid)) != Ok(getpgrp()));
        descendants::signal(&missed, arrival.signal);
        descendants::signal(&missed, Signal::SIGCONT);
    }

    /// Waits until no process is left, and returns the status of the command itself. Cancel safe.
    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            let reaped = self
                .children
                .reap(self.status.is_none().then_some(self.leader));
            self.status = self.status.or(reaped.status);
            if let Some(status) = self.status.filter(|_| self.is_empty(reaped.any_left)) {
                if let Some(group) = &self.group {
                    group.share_interruption(status);
                }
                return status;
            }
            let wants_terminal =
                (self.group.as_mut()).is_some_and(|group| group.lend_terminal(reaped.any_stopped));
            tokio::select! {
                () = self.children.changed() => {}
                () = sleep(POLL), if wants_terminal || self.status.is_some() => {}
            }
        }
    }

    /// Asks every process to end, and kills those that are left after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        match timeout(grace, self.wait()).await {
            Ok(status) => status,
            Err(_) => self.kill().await,
        }
    }

    pub async fn kill(&mut self) -> ExitStatus {
        // A process can fork between being found and being killed.
        loop {
            self.signal(Signal::SIGKILL);
            if let Ok(status) = timeout(POLL, self.wait()).await {
                return status;
            }
        }
    }

    /// Also wakes a stopped process, which could not act on the signal.
    fn signal(&self, signal: Signal) {
        let signals = [signal, Signal::SIGCONT].into_iter();
        match &self.group {
            Some(group) => signals.for_each(|signal| group.signal(signal)),
            None => {
                let found = self.processes();
                signals.for_each(|signal| descendants::signal(&found, signal));
            }
        }
    }

    fn processes(&self) -> Vec<Pid> {
        let leader = || Vec::from_iter(self.status.is_none().then_some(self.leader));
        descendants::find(&[], Some(self.leader)).unwrap_or_else(|_| leader())
    }

    fn is_empty(&self, has_children: bool) -> bool {
        match &self.group {
            Some(group) => group.is_empty(),
            None => {
                !has_children
                    || descendants::find(&[], Some(self.leader)).is_ok_and(|found| found.is_empty())
            }
        }
    }
}
