//! On a terminal, `run` is two processes, and both stay in the caller's process group.
//!
//! The command stays in that group too, so the terminal and the shell treat it as they would
//! under `flock`. The front is the process that the caller started. Ctrl-Z stops the front, which
//! is how the shell learns of it. The holder is the front's child and the command's parent. It
//! never stops while it has the lock, so it goes on renewing. If either is killed, the other
//! kills the command.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use nix::sys::signal::{Signal, kill};
use nix::unistd::getppid;
use tokio::signal::unix;
use tokio::time::sleep;

use super::children::{Children, exit_code, pid_of};
use super::job::POLL;
use super::{descendants, program};
use crate::Failure;
use crate::signals::{Signals, asks_to_stop, catch, die_of};

/// The hidden option that gives the holder the process id of its front.
pub(crate) const OPTION: &str = "behind-front";

pub(super) fn is_needed() -> bool {
    File::open("/dev/tty").is_ok() && descendants::can_be_found()
}

/// The life of the front.
pub(super) async fn stand(signals: &mut Signals) -> Result<ExitCode, Failure> {
    let mut children = Children::adopt()?;
    // A shell that becomes `lockctl` by `exec` leaves us children that are not the command's.
    let inherited = match children.reap(None).any_left {
        true => descendants::find(&[], None)?,
        false => Vec::new(),
    };
    let holder = pid_of(program::spawn_lockctl(|command| {
        command.arg(format!("--{OPTION}={}", std::process::id()));
        command.args(std::env::args_os().skip(1));
    })?);
    // A Ctrl-C from before the holder's start has not reached it.
    if let Some(signal) = signals.stop() {
        let _ = kill(holder, signal);
    }
    let status = loop {
        if let Some(status) = children.reap(Some(holder)).status {
            break status;
        }
        tokio::select! {
            () = children.changed() => {}
            arrival = signals.next() => if !arrival.was_typed {
                let _ = kill(holder, arrival.signal);
            }
        }
    };
    match status.signal().map(Signal::try_from) {
        None => {}
        // The holder dies of such a signal only after its command has ended.
        Some(Ok(signal)) if asks_to_stop(signal) => {
            return Ok(die_of(signals.stop().unwrap_or(signal)));
        }
        Some(_) => {
            while let left @ [_, ..] = &*descendants::find(&inherited, None)? {
                descendants::signal(left, Signal::SIGKILL);
                sleep(POLL).await;
                children.reap(None);
            }
        }
    }
    Ok(exit_code(status))
}

/// The front, as the holder sees it.
pub(super) struct Front {
    pid: i32,
    continued: unix::Signal,
}

impl Front {
    pub fn follow(pid: i32) -> io::Result<Self> {
        let continued = catch(Signal::SIGCONT)?;
        // This signal also wakes a holder that Ctrl-Z has stopped while it waited for the lock.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGCONT)?;
        Ok(Self { pid, continued })
    }
}

/// Returns once there was a front and it has died. Cancel safe.
pub(super) async fn death_of(front: &mut Option<Front>) {
    let Some(front) = front else {
        return std::future::pending().await;
    };
    while getppid().as_raw() == front.pid {
        front.continued.recv().await;
    }
}
