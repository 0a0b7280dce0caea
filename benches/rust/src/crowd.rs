//! Stand-ins for many processes that want one key.
//!
//! Each member has a thread, a runtime, a client and connections of its own. Members share no
//! queue, so the server sees what it would see of as many processes.

use std::fmt::Write;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, Semaphore, oneshot, watch};

use crate::client::Client;
use crate::epoch_micros;

pub struct Crowd {
    size: u32,
    rush: watch::Sender<Option<Arc<Rush>>>,
}

/// Each member takes the key, and takes it again until the end.
struct Rush {
    key: String,
    end: Instant,
    body: Duration,
    /// The time between one member's first request and the next member's, or zero for all at once.
    gap: Duration,
    /// How many members have arrived, if there is a gap.
    arrived: Mutex<u32>,
    /// Gets a permit from each member that is about to ask.
    asking: Semaphore,
    /// Gets a permit from each member that has finished with no error.
    finished: Semaphore,
    /// When each body began and ended, and its member's place in the order of arrival.
    entries: Mutex<Vec<([u128; 2], u32)>>,
    first_error: Once,
}

impl Crowd {
    pub async fn gather(setting: &str, url: &str, size: u32) -> Result<Self> {
        let rush = watch::Sender::new(None);
        for number in 0..size {
            let (setting, url, rushes) = (setting.to_owned(), url.to_owned(), rush.subscribe());
            let (report, connected) = oneshot::channel();
            let member = async move {
                match connect(&setting, &url, number).await {
                    Ok(client) => {
                        let _ = report.send(Ok(()));
                        follow(client, rushes).await;
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            };
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build()?;
            thread::Builder::new().spawn(move || runtime.block_on(member))?;
            let connected = connected.await?;
            connected.with_context(|| format!("member {number} of {size}"))?;
        }
        Ok(Self { size, rush })
    }

    /// Returns once every member is asking.
    pub async fn rush(
        &self,
        key: &str,
        time: Duration,
        body: Duration,
        gap: Duration,
    ) -> Result<()> {
        let rush = Arc::new(Rush {
            key: key.to_owned(),
            end: Instant::now() + time,
            body,
            gap,
            arrived: Mutex::default(),
            asking: Semaphore::new(0),
            finished: Semaphore::new(0),
            entries: Mutex::default(),
            first_error: Once::new(),
        });
        self.rush.send_replace(Some(rush.clone()));
        drop(rush.asking.acquire_many(self.size).await?);
        Ok(())
    }

    /// Waits for the latest rush to end, and reports its bodies.
    pub async fn entries(&self, patience: Duration) -> Result<String> {
        let rush = self.latest_rush()?;
        drop(tokio::time::timeout(patience, rush.finished.acquire_many(self.size)).await);
        let unfinished = self.size as usize - rush.finished.available_permits();
        let mut reply = format!("entered {unfinished}");
        for ([began, ended], _) in rush.entries.lock().await.iter() {
            write!(reply, " {began} {ended}")?;
        }
        Ok(reply)
    }

    /// Reports the members' places in the order of arrival, in the order of their bodies.
    pub async fn order(&self) -> Result<String> {
        let mut entries = self.latest_rush()?.entries.lock().await.clone();
        entries.sort_unstable();
        let places = entries.iter().map(|(_, place)| format!(" {place}"));
        Ok(format!("order{}", places.collect::<String>()))
    }

    fn latest_rush(&self) -> Result<Arc<Rush>> {
        self.rush.borrow().clone().context("there was no rush")
    }
}

/// Like a service that has been running, the member has taken a lock before.
async fn connect(setting: &str, url: &str, number: u32) -> Result<Client> {
    let mut client = Client::connect(setting, url).await?;
    let own_key = format!("lock:member:{}:{number}", std::process::id());
    client.locked(&own_key, async {}).await?;
    Ok(client)
}

async fn follow(mut client: Client, mut rushes: watch::Receiver<Option<Arc<Rush>>>) {
    while rushes.changed().await.is_ok() {
        let Some(rush) = rushes.borrow_and_update().clone() else {
            continue;
        };
        match rush.join(&mut client).await {
            Ok(()) => rush.finished.add_permits(1),
            Err(error) => {
                let report = || eprintln!("  the first member to fail: {error:#}");
                rush.first_error.call_once(report);
            }
        }
    }
}

impl Rush {
    /// Waits for the member's turn to ask, and returns its place.
    async fn arrive(&self) -> u32 {
        if self.gap.is_zero() {
            return 0;
        }
        // Each gap starts when the last one ends, so a late timer can't bring two members together.
        let mut arrived = self.arrived.lock().await;
        tokio::time::sleep(self.gap).await;
        *arrived += 1;
        *arrived
    }

    async fn join(&self, client: &mut Client) -> Result<()> {
        let place = self.arrive().await;
        self.asking.add_permits(1);
        loop {
            let body = async {
                let began = epoch_micros();
                if !self.body.is_zero() {
                    tokio::time::sleep(self.body).await;
                }
                [began, epoch_micros()]
            };
            let entry = client.locked(&self.key, body).await?;
            self.entries.lock().await.push((entry, place));
            if Instant::now() >= self.end {
                return Ok(());
            }
        }
    }
}
