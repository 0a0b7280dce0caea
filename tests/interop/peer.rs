//! Another library in another process, behind the line protocol of benches/drivers.md.

use std::process::Command;
use std::time::{Duration, SystemTime};

use lock_testkit::Process;

pub struct Peer(Process);

impl Peer {
    pub fn redisson() -> Self {
        let class_path = from_script("REDISSON_CLASS_PATH");
        // The quick compiler alone warms up soonest.
        let options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
        let mut java = Command::new("java");
        java.args(options).args(["-cp", &class_path, "Driver"]);
        Self(Process::spawn(&mut java))
    }

    pub fn redis_py() -> Self {
        let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/redis_py.py");
        let mut python = Command::new(from_script("REDIS_PY_PYTHON"));
        Self(Process::spawn(python.arg(driver)))
    }

    pub fn open(&mut self, setting: &str, url: &str) {
        self.send(&format!("open {setting} {url} 1"));
        self.expect("opened");
    }

    /// Whether it got the lock, with no wait.
    pub fn try_lock(&mut self, setting: &str, key: &str) -> bool {
        self.send(&format!("lock {setting} {key} 0"));
        let reply = self.reply();
        assert!(reply == "busy" || reply.starts_with("locked "), "{reply}");
        reply != "busy"
    }

    /// Starts a wait that ends before a lease of 30 s does, so that only a notice can end it well.
    pub fn begin_to_wait(&mut self, setting: &str, key: &str) {
        self.send(&format!("lock {setting} {key} 10000"));
    }

    /// When the wait ended with the lock.
    pub fn locked_at(&mut self) -> SystemTime {
        moment(&self.expect("locked"))
    }

    /// Returns when it began to unlock.
    pub fn unlock(&mut self) -> SystemTime {
        self.send("unlock");
        moment(&self.expect("unlocked"))
    }

    pub fn send(&mut self, command: &str) {
        self.0.send_line(command);
    }

    /// The rest of the next reply, which must start with `word`.
    #[track_caller]
    pub fn expect(&mut self, word: &str) -> String {
        let reply = self.reply();
        match reply.strip_prefix(word) {
            Some(rest) => rest.trim().to_owned(),
            None => panic!("expected {word:?} from the peer, but got {reply:?}"),
        }
    }

    fn reply(&mut self) -> String {
        self.0.expect_line("= ")
    }
}

fn from_script(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is unset: run scripts/interop"))
}

fn moment(epoch_micros: &str) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(epoch_micros.parse().unwrap())
}
