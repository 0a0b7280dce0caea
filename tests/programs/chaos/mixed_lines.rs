//! Evidence that the two versions met in lines long enough for today's index, which release
//! 0.1.0 takes for an expired entry and removes. docs/internals/redis-format.md has the format.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::TypedCommands;

const CROWDED_KEYS: [&str; 3] = ["a", "b", "pool"];

pub struct MixedLines {
    port: u16,
    /// How many looks found an index over entries of both versions.
    sightings: usize,
    most_entries: usize,
}

impl MixedLines {
    pub fn at(port: u16) -> Self {
        Self {
            port,
            sightings: 0,
            most_entries: 0,
        }
    }

    pub fn watch(&mut self, time: Duration, released_pids: &[u32]) -> Result<()> {
        let mut redis = redis::Client::open(("127.0.0.1", self.port))?.get_connection()?;
        let start = Instant::now();
        while start.elapsed() < time {
            for key in CROWDED_KEYS {
                self.note(&redis.hgetall(key)?, released_pids);
            }
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn note(&mut self, hash: &HashMap<String, String>, released_pids: &[u32]) {
        let entries = hash.values().filter(|text| !text.starts_with("w 0 0 "));
        let pids = entries.filter_map(|text| text.split(' ').nth(4)?.parse().ok());
        let (released, today): (Vec<u32>, _) = pids.partition(|pid| released_pids.contains(pid));
        if hash.contains_key("lr1:index") && !released.is_empty() && !today.is_empty() {
            self.sightings += 1;
            self.most_entries = self.most_entries.max(released.len() + today.len());
        }
    }

    pub fn were_seen(&self) -> bool {
        self.sightings > 0
    }

    pub fn check(&self) -> Result<()> {
        let (sightings, most) = (self.sightings, self.most_entries);
        ensure!(self.were_seen(), "no line of both versions had an index");
        println!("{sightings:>8} indexed lines of both versions seen, of up to {most} entries");
        Ok(())
    }
}
