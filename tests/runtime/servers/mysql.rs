use std::collections::HashSet;
use std::time::Duration;

use lock_testkit::{Clock, MySql, until};

use super::Server;

/// The server logs each statement, and the counts come from that log.
const SETTINGS: &[&str] = &["--general-log", "--general-log-file=statements.log"];
/// Only the statement that reads the rows of some keys has this. Polls count too.
const READ: &str = "SELECT key_hash, format";
/// Each write has this once.
const WRITE: &str = "MAX_EXECUTION_TIME";
/// A manager's watchdog sweeps as soon as it has its connection.
const SWEEP: &str = "SKIP LOCKED";

/// The connection's number for each logged statement that contains `text`.
fn logged(server: &MySql, text: &str) -> Vec<String> {
    let log = std::fs::read(server.path("data/statements.log")).unwrap();
    let connection = |line: &str| {
        let before = line.split_once(" Query\t")?.0;
        Some(before.split_whitespace().last()?.to_owned())
    };
    let log = String::from_utf8_lossy(&log);
    let lines = log.lines().filter(|line| line.contains(text));
    lines.filter_map(connection).collect()
}

const ENTRIES: &str = "IF(LEFT(entries, 1) = 'z', UNCOMPRESS(SUBSTRING(entries, 2)), entries)";

fn row_of(key: &str) -> String {
    format!("lock_records WHERE lock_key = '{key}'")
}

impl Server for MySql {
    const DOWN: &str = "error connecting";
    const LOGIN_REFUSED: &str = "is locked";
    const READ_ONLY: &str = "read-only";
    const WAIT_FOR_A_NEW_CONNECTION: Duration = Duration::from_secs(4);

    fn start() -> Self {
        Self::start_with(SETTINGS)
    }

    fn port(&self) -> u16 {
        self.port()
    }

    fn url_at(port: u16) -> String {
        Self::url_at(port)
    }

    fn keys(&self) -> Vec<String> {
        self.keys()
    }

    fn entries(&self, key: &str) -> Vec<String> {
        let (row, now) = (row_of(key), Self::NOW);
        let entries = self.query(&format!(
            "SELECT {ENTRIES} FROM {row} AND expires_at > {now}"
        ));
        entries.split_terminator("\\n").map(str::to_owned).collect()
    }

    fn time_left(&self, key: &str) -> Duration {
        let (row, now) = (row_of(key), Self::NOW);
        let left = self.query(&format!("SELECT expires_at - {now} FROM {row}"));
        Duration::from_micros(left.parse().unwrap_or(0))
    }

    fn on_the_wire(&self, key: &str) -> Vec<u8> {
        self.query(&format!("SELECT SHA2('{key}', 256)")).into()
    }

    fn spelling(text: &str) -> Vec<u8> {
        MySql::in_hex(text)
    }

    fn requests(&self) -> u64 {
        (logged(self, READ).len() + logged(self, WRITE).len()) as u64
    }

    fn tries(&self) -> u64 {
        logged(self, READ).len() as u64
    }

    fn renewals(&self) -> u64 {
        logged(self, WRITE).len() as u64
    }

    fn subscriptions(&self) -> u64 {
        self.subscribers() as u64
    }

    fn subscribers(&self) -> usize {
        HashSet::<_>::from_iter(logged(self, SWEEP)).len()
    }

    fn delete(&self, key: &str) {
        self.query(&format!("DELETE FROM {}", row_of(key)));
    }

    /// It has none.
    fn lose_notices(&self) {}

    fn set_login(&self, is_allowed: bool) -> String {
        self.query("CREATE USER IF NOT EXISTS app IDENTIFIED BY 'pw'; GRANT ALL ON test.* TO app");
        if is_allowed {
            self.query("ALTER USER app ACCOUNT UNLOCK");
        } else {
            // A manager has its connections open by now, and those would go on working.
            self.query("ALTER USER app ACCOUNT LOCK");
            self.close_connections();
        }
        self.url().replace("root@", "app:pw@")
    }

    fn demote(&self, _: u16) {
        self.query("SET GLOBAL read_only = ON");
    }

    fn close_connections(&self) {
        let by_tcp = "SELECT id FROM information_schema.processlist WHERE host LIKE '%:%'";
        let (ids, killer) = (self.query(by_tcp), self.session());
        // One may have ended by itself, which is an error that this session ignores.
        ids.lines()
            .for_each(|id| killer.send_line(&format!("KILL {id};")));
        until("they are closed", || {
            let open = self.query(by_tcp);
            open.lines().all(|id| ids.lines().all(|old| old != id))
        });
    }

    fn kill(&mut self) {
        self.crash();
    }

    fn restart_empty(&mut self) {
        self.wipe();
        self.restart();
    }

    /// A real restart takes longer than the tests' leases. To a manager this looks the same.
    fn restart_with_its_locks(&mut self) {
        self.query("SET GLOBAL server_id = @@global.server_id + 1");
        self.close_connections();
    }

    fn start_on(clock: &Clock) -> Self {
        Self::start_on_clock(SETTINGS, Some(clock))
    }

    fn start_replica_on(&self, clock: &Clock) -> Self {
        <Self as Server>::start_on(clock)
    }

    fn take_over_from(&self, primary: &Self) {
        self.copy_locks_from(primary);
    }

    fn seconds(&self) -> u64 {
        self.query("SELECT UNIX_TIMESTAMP()").parse().unwrap()
    }
}
