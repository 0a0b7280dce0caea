//! The signals that would end `lockctl`. They are put off until it has tidied up.

use std::collections::VecDeque;
use std::io;
use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::signal::unix::{self, SignalKind};

use crate::Failure;

/// The `si_code` of a signal that Linux itself has sent.
const SI_KERNEL: i32 = 0x80;

#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub signal: Signal,
    /// Whether it is Ctrl-C or Ctrl-\, which the terminal sends to our whole process group.
    pub was_typed: bool,
}

pub(crate) struct Signals {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    arrivals: VecDeque<Arrival>,
    first_stop: Option<Signal>,
}

impl Signals {
    /// Leaves alone those that are ignored, as under `nohup`, so that a command ignores them too.
    pub fn catch() -> io::Result<Self> {
        let caught = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
            .into_iter()
            .filter(|signal| !is_ignored(*signal))
            .map(|signal| signal as i32);
        let (read, write) = UnixStream::pair()?;
        Ok(Self {
            delivery: SignalDelivery::with_pipe(read, write.into_std()?, WithRawSiginfo, caught)?,
            arrivals: VecDeque::new(),
            first_stop: None,
        })
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Arrival {
        loop {
            if let Some(arrival) = self.arrivals.pop_front() {
                return arrival;
            }
            // Each signal writes a byte. Both ends are ours, so the read does not fail.
            let _ = self.delivery.get_read_mut().read_u8().await;
            self.collect();
        }
    }

    /// The first signal so far that asks us to stop, even if `next` has yet to return it.
    pub fn stop(&mut self) -> Option<Signal> {
        self.collect();
        self.first_stop
    }

    /// Dies of the signal that asked us to stop, if one did, and otherwise returns `outcome`.
    /// A shell goes on with its script after Ctrl-C unless its child has died of SIGINT.
    pub fn end(mut self, outcome: Result<ExitCode, Failure>) -> ExitCode {
        let code = outcome.unwrap_or_else(Failure::report);
        self.stop().map_or(code, die_of)
    }

    fn collect(&mut self) {
        for info in self.delivery.pending() {
            let Ok(signal) = Signal::try_from(info.si_signo) else {
                continue;
            };
            // The kernel also sends SIGHUP, but may send it to a session's leader alone.
            let was_typed = info.si_code == SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
            self.arrivals.push_back(Arrival { signal, was_typed });
            if asks_to_stop(signal) {
                self.first_stop.get_or_insert(signal);
            }
        }
    }
}

pub(crate) fn asks_to_stop(signal: Signal) -> bool {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

/// Returns only in process 1, which the kernel shields from its own signals.
pub(crate) fn die_of(signal: Signal) -> ExitCode {
    if std::process::id() != 1 {
        // Our core file would overwrite the command's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
    }
    killed_by(signal as i32)
}

/// As a shell reports it.
pub(crate) fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from((128 + signal) as u8)
}

/// The signal loses its usual effect for the rest of the process's life.
pub(crate) fn catch(signal: Signal) -> io::Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(signal as i32))
}

/// Takes the signal's effect from this process. A child still gets the effect that we inherited.
pub(crate) fn disarm(signal: Signal) -> io::Result<()> {
    match is_ignored(signal) {
        true => Ok(()),
        false => catch(signal).map(drop),
    }
}

/// Only Linux tells this without `unsafe`.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal as i32 - 1)) != 0)
}
