//! Reaps the children of this process, and the orphans that it adopts.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use tokio::signal::unix;

use crate::signals::{catch, killed_by};

pub(super) struct Children {
    changed: unix::Signal,
}

/// What one round of reaping found.
#[derive(Default)]
pub(super) struct Reaped {
    /// How the child that was asked about has ended.
    pub status: Option<ExitStatus>,
    pub any_stopped: bool,
    pub any_left: bool,
}

impl Children {
    pub fn adopt() -> io::Result<Self> {
        // An orphan that went to process 1 could not be traced to the command.
        // It might also stay a zombie there, and a zombie counts as a member of its group.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        catch(Signal::SIGCHLD).map(|changed| Self { changed })
    }

    /// Cancel safe.
    pub async fn changed(&mut self) {
        self.changed.recv().await;
    }

    pub fn reap(&mut self, asked_about: Option<Pid>) -> Reaped {
        let mut reaped = Reaped::default();
        // The `waitpid` of nix can't report an end by a real-time signal.
        while let Ok(change) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match change {
                None => {
                    reaped.any_left = true;
                    break;
                }
                Some((_, status)) if status.stopped() => reaped.any_stopped = true,
                Some((pid, status)) if Some(Pid::from_raw(pid.as_raw_pid())) == asked_about => {
                    reaped.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Some(_) => {}
            }
        }
        reaped
    }

    /// As a container's process 1, we get orphans even while no command runs.
    pub async fn keep_reaping(&mut self) -> std::convert::Infallible {
        loop {
            self.reap(None);
            self.changed().await;
        }
    }
}

/// As a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> ExitCode {
    match status.code() {
        Some(code) => ExitCode::from(code as u8),
        None => killed_by(status.signal().unwrap_or_default()),
    }
}

/// Gives up the handle, because only `Children` may wait for a child.
pub(super) fn pid_of(child: Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}
