//! What happened, as lines of JSON: one file for each process. Times are microseconds on the
//! clock that all of them share.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The key that is always taken with `min_hold`.
pub const JOB: &str = "job";
pub const JOB_MIN_HOLD: Duration = Duration::from_millis(700);
/// Too short for a release to hand the lock over. It is also less than the shortest linger, so a
/// body that lingers keeps its key for this long.
pub const SHORT_LEASE: Duration = Duration::from_millis(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Write,
    Read,
    Permit(u32),
}

/// The library that a worker was built with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    Released,
    Today,
}

/// A call's `on_cancel`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cancel {
    Linger,
    Release,
    Finish,
    Expire,
}

/// The kinds of call. Each version must get through with each kind.
pub const CALLS: [(&[&str], Access); 5] = [
    (&["a"], Access::Write),
    (&["b", "a"], Access::Write),
    (&["b"], Access::Read),
    (&["pool"], Access::Permit(2)),
    (&[JOB], Access::Write),
];

/// One body's hold on one key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub body: u64,
    pub version: Version,
    /// An index into `CALLS`.
    pub call: usize,
    pub key: String,
    pub access: Access,
    pub token: u64,
    pub called: u64,
    pub entered: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Workers of this version took part.
    Started(Version),
    Entered(Hold),
    /// The library called the body's hold valid at this time or later.
    Valid {
        body: u64,
        at: u64,
    },
    Lost,
    /// The body was dropped before its end, while it still had its lock.
    Dropped {
        body: u64,
        cancel: Cancel,
    },
    /// The body ran to its end after its caller had left.
    FinishedAlone,
    /// The resource accepted the body's read-then-write as its `number`th for the key.
    Wrote {
        body: u64,
        key: String,
        number: u64,
        value: u64,
    },
    /// The resource refused a token.
    Fenced,
    Fault(String),
    /// The server lost its locks at some time in between: it restarted, or its clock leapt ahead.
    Wiped {
        from: u64,
        to: u64,
    },
    /// The server's clock, which had got no further than `reached`, stepped back.
    SteppedBack {
        at: u64,
        reached: u64,
    },
}

pub fn now() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_micros() as u64
}

#[derive(Clone)]
pub struct Recorder(Arc<File>);

impl Recorder {
    pub fn create(directory: &Path) -> Result<Self> {
        let path = directory.join(format!("{}-{}.jsonl", now(), std::process::id()));
        let file = File::options().append(true).create_new(true).open(path)?;
        Ok(Self(Arc::new(file)))
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        let line = serde_json::to_string(event)? + "\n";
        Ok((&*self.0).write_all(line.as_bytes())?)
    }
}

pub fn read(directory: &Path) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for file in fs::read_dir(directory)? {
        let text = fs::read_to_string(file?.path())?;
        // A kill may have cut the last line short.
        for line in text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
        {
            events.push(serde_json::from_str(line)?);
        }
    }
    Ok(events)
}
