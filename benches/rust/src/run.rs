//! Tasks that lock and unlock as fast as they can.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::Client;

struct Run {
    key: String,
    body: Duration,
    end: Instant,
    entries: AtomicU64,
    in_time: AtomicU64,
    overlaps: AtomicU64,
}

pub async fn run(
    clients: &[Client],
    key: &str,
    tasks_each: usize,
    body: Duration,
    time: Duration,
) -> Result<String> {
    let run = Arc::new(Run {
        key: key.to_owned(),
        body,
        end: Instant::now() + time,
        entries: AtomicU64::new(0),
        in_time: AtomicU64::new(0),
        overlaps: AtomicU64::new(0),
    });
    let clients = clients.iter().cycle().take(clients.len() * tasks_each);
    let tasks: Vec<_> = clients
        .enumerate()
        .map(|(task, client)| tokio::spawn(run.clone().work(client.clone(), task)))
        .collect();

    let mut waits = Vec::new();
    for task in tasks {
        waits.extend(task.await??);
    }
    waits.sort_unstable();
    let longest = waits.last().context("no task got the lock")?;
    let (total, p99) = (waits.len(), waits[waits.len() * 99 / 100]);
    let (in_time, overlaps) = (run.in_time.load(SeqCst), run.overlaps.load(SeqCst));
    // A wait that times out is an error here, so none is counted.
    Ok(format!(
        "ran {in_time} {total} {overlaps} 0 {p99} {longest}"
    ))
}

impl Run {
    /// Returns the waits in microseconds.
    async fn work(self: Arc<Self>, mut client: Client, task: usize) -> Result<Vec<u32>> {
        let shared = !self.key.ends_with(':');
        let mut key = self.key.clone();
        let mut waits = Vec::new();
        loop {
            let asked = Instant::now();
            if asked >= self.end {
                return Ok(waits);
            }
            if !shared {
                key.truncate(self.key.len());
                write!(key, "{task}:{}", waits.len())?;
            }
            let began = client.locked(&key, async { self.body(shared) }).await?;
            waits.push((began - asked).as_micros().try_into()?);
        }
    }

    fn body(&self, shared: bool) -> Instant {
        let before = self.entries.load(SeqCst);
        let began = Instant::now();
        if began < self.end {
            while began.elapsed() < self.body {
                std::hint::spin_loop();
            }
            self.in_time.fetch_add(1, SeqCst);
        }
        if self.entries.fetch_add(1, SeqCst) != before && shared {
            self.overlaps.fetch_add(1, SeqCst);
        }
        began
    }
}
