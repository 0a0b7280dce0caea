//! A database with no locks of its own, in which a write lands whatever has become of its caller.
//!
//! The books also keep each write's delay within the bounds of the promise, since only they see
//! both when it was sent and when its caller left.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::sleep;

use super::accounts::{Kind, LEASE};
use super::tally::{Landing, Tally};
use crate::connection::{Connection, listen};

/// The promise allows a second. The rest is for a busy machine.
const QUICK_WRITE: Duration = Duration::from_millis(600);
const LONGEST_WAIT_FOR_A_WRITE: Duration = Duration::from_secs(40);

/// A body names its account and gets its balance. Then it sends this, and gets `()`.
#[derive(Serialize, Deserialize)]
pub struct Write {
    pub teller: usize,
    pub balance: u64,
    pub delay: Duration,
}

pub struct Books {
    address: SocketAddr,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    tally: Mutex<Tally>,
    /// How long to hold up the next write to a hot account, and whom to tell its teller.
    trap: Mutex<Option<(Duration, Sender<usize>)>>,
    writes_are_quick: watch::Sender<bool>,
}

impl Books {
    pub fn open() -> Result<Self> {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let shared = Arc::<Shared>::default();
        let books = shared.clone();
        let address = runtime.block_on(listen(move |body| books.clone().serve(body)))?;
        Ok(Self {
            address,
            shared,
            _runtime: runtime,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.shared.tally()
    }

    /// Holds up the first write after a hot account has changed hands, and returns its teller for
    /// the caller to stop. A stalled host's network stands still too, but SIGSTOP doesn't stop it.
    pub fn trap_a_write(&self, stall: Duration) -> Result<usize> {
        let (sender, teller) = mpsc::channel();
        *self.shared.trap.lock().unwrap() = Some((stall, sender));
        let teller = teller.recv_timeout(LONGEST_WAIT_FOR_A_WRITE);
        teller.context("no progress: no hot account changed hands")
    }

    /// While this is set, every write lands within a second of being sent.
    pub fn keep_writes_quick(&self, quick: bool) {
        self.shared.writes_are_quick.send_replace(quick);
    }
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap()
    }

    async fn serve(self: Arc<Self>, mut body: Connection) -> Result<()> {
        loop {
            let account = body.receive().await?;
            let (balance, read) = (self.tally().balance(account), Instant::now());
            body.send(&balance).await?;

            let write: Write = body.receive().await?;
            self.tally().writes_on_their_way += 1;
            let mut landing = Landing {
                account,
                teller: write.teller,
                balance: write.balance,
                read,
                sent: Instant::now(),
                caller_left: None,
                was_trapped: false,
            };
            self.delay(&mut landing, write.delay, &mut body).await;
            self.tally().land(landing);
            body.send(&()).await?;
        }
    }

    async fn delay(&self, write: &mut Landing, mut delay: Duration, body: &mut Connection) {
        let was_handed_over = write.account.kind == Kind::Hot
            && self.tally().latest_teller(write.account) != Some(write.teller);
        if let Some((stall, teller)) = self.trap.lock().unwrap().take_if(|_| was_handed_over) {
            (delay, write.was_trapped) = (stall, true);
            let _ = teller.send(write.teller);
        }
        let linger_is_ending = async {
            body.closed().await;
            write.caller_left = Some(Instant::now());
            sleep(most_of_the_linger(write.read.elapsed())).await;
        };
        let must_be_quick = async {
            sleep(QUICK_WRITE).await;
            let mut writes_are_quick = self.writes_are_quick.subscribe();
            let _ = writes_are_quick.wait_for(|quick| *quick).await;
        };
        tokio::select! {
            () = sleep(delay) => {}
            () = linger_is_ending => {}
            () = must_be_quick => {}
        }
    }
}

/// A dropped body lingers for at least a second, and four times as long as it ran, up to its lease.
fn most_of_the_linger(ran: Duration) -> Duration {
    (ran * 3).clamp(QUICK_WRITE, LEASE / 2)
}
