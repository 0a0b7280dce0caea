//! The signals that `run` passes on to its command.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tokio::signal::unix::{self, SignalKind};

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Leaves alone those that are ignored, as under `nohup`, so that the command ignores them too.
    pub fn catch() -> io::Result<Self> {
        let ignored = ignored_mask().unwrap_or(0);
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
            .into_iter()
            .filter(|signal| ignored & (1 << (*signal as i32 - 1)) == 0)
            .map(|signal| Ok((signal, catch(signal)?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let arrived = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub(super) fn asks_to_stop(signal: Signal) -> bool {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

/// The signal loses its usual effect for the rest of the process's life.
pub(super) fn catch(signal: Signal) -> io::Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(signal as i32))
}

/// Only Linux tells this without `unsafe`.
fn ignored_mask() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
