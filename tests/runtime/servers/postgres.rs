use std::collections::HashSet;
use std::time::Duration;

use lock_testkit::{Clock, Process, until};

use super::Server;

/// The server logs each statement that has run, and the counts come from that log.
pub struct Postgres {
    /// Tests poll, and a new `psql` for each question would take most of a core.
    session: Process,
    server: lock_testkit::Postgres,
}

impl Postgres {
    fn new(server: lock_testkit::Postgres) -> Self {
        let session = server.session();
        Self { session, server }
    }

    fn execute(&self, statements: &str) {
        self.session.send_line(&format!("{statements};"));
        self.value("'done'");
    }

    /// The result of a `SELECT` of at most one value.
    fn value(&self, select: &str) -> String {
        let question = format!("SELECT concat('value:', (SELECT {select}));");
        self.session.send_line(&question);
        self.session.expect_line("value:")
    }

    fn values(&self, column: &str, from: &str) -> Vec<String> {
        let list = self.value(&format!("to_json(ARRAY(SELECT {column} FROM {from}))"));
        serde_json::from_str(&list).unwrap()
    }

    /// The logged statements that contain `text`, each from there on.
    fn logged(&self, text: &str) -> Vec<String> {
        let log = self.server.log();
        // Parsing and binding have lines of their own.
        let has_run = |line: &&str| line.contains("ms  execute") || line.contains("ms  statement");
        let statement = |line: &str| Some(line[line.find(text)?..].to_owned());
        log.lines().filter(has_run).filter_map(statement).collect()
    }

    fn restart_on_a_new_timeline(&mut self) {
        self.server.restart_on_a_new_timeline();
        self.session = self.server.session();
    }
}

const SETTINGS: &[&str] = &["log_min_duration_statement = 0", "max_connections = 300"];
const LIVE_ROWS: &str = "lock_records WHERE (expires_at > now() OR entries = '{}')";
/// Only the statement that reads the rows of some keys has this.
const READ: &str = "last_token, entries, clock_timestamp()";
/// Only the statements that write the rows of some keys have this.
const WRITE: &str = "RETURNING key_hash";

impl Server for Postgres {
    const DOWN: &str = "error connecting";
    const LOGIN_REFUSED: &str = "not permitted to log in";
    const READ_ONLY: &str = "read-only";
    /// A connection is costly, so a silent one is kept for a request timeout. The call meets two:
    /// its own, and then the watchdog's, which repeats the request.
    const WAIT_FOR_A_NEW_CONNECTION: Duration = Duration::from_secs(4);

    fn start() -> Self {
        Self::new(lock_testkit::Postgres::start_copy(SETTINGS))
    }

    fn port(&self) -> u16 {
        self.server.port()
    }

    fn url_at(port: u16) -> String {
        lock_testkit::Postgres::url_at(port)
    }

    fn keys(&self) -> Vec<String> {
        self.values("convert_from(key, 'UTF8')", LIVE_ROWS)
    }

    fn entries(&self, key: &str) -> Vec<String> {
        self.values("unnest(entries)", &format!("{LIVE_ROWS} AND key = '{key}'"))
    }

    fn time_left(&self, key: &str) -> Duration {
        let seconds = self.value(&format!(
            "greatest(0, max(extract(epoch FROM expires_at - now()))) \
             FROM lock_records WHERE key = '{key}'"
        ));
        Duration::from_secs_f64(seconds.parse().unwrap())
    }

    fn on_the_wire(&self, key: &str) -> Vec<u8> {
        let bytes = format!("get_byte(sha256('{key}'), at)::text");
        let hash = self.values(&bytes, "generate_series(0, 31) AS at");
        hash.iter().map(|byte| byte.parse().unwrap()).collect()
    }

    fn requests(&self) -> u64 {
        (self.logged(READ).len() + self.logged(WRITE).len()) as u64
    }

    fn tries(&self) -> u64 {
        self.logged(READ).len() as u64
    }

    fn renewals(&self) -> u64 {
        self.logged(WRITE).len() as u64
    }

    fn subscriptions(&self) -> u64 {
        self.logged("LISTEN ").len() as u64
    }

    fn subscribers(&self) -> usize {
        HashSet::<_>::from_iter(self.logged("LISTEN ")).len()
    }

    fn delete(&self, key: &str) {
        self.execute(&format!("DELETE FROM lock_records WHERE key = '{key}'"));
    }

    fn lose_notices(&self) {
        self.execute(
            "ALTER FUNCTION pg_notify RENAME TO real_notify; \
             CREATE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE sql AS ''",
        );
    }

    fn set_login(&self, is_allowed: bool) -> String {
        if self.value("to_regrole('app')").is_empty() {
            self.execute("CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app");
        }
        if is_allowed {
            self.execute("ALTER ROLE app LOGIN");
        } else {
            // A manager has its connections open by now, and those would go on working.
            self.execute("ALTER ROLE app NOLOGIN");
            self.close_connections();
        }
        self.url().replace("postgres@", "app:pw@")
    }

    /// A real demotion takes a restart. This one leaves the connections open, as on Redis.
    fn demote(&self, _: u16) {
        self.execute("ALTER SYSTEM SET default_transaction_read_only = on");
        self.value("pg_reload_conf()");
        let is_in_force = || self.value("current_setting('transaction_read_only')") == "on";
        until("it is read-only", is_in_force);
    }

    fn close_connections(&self) {
        let ours = "pg_stat_activity WHERE application_name = 'lock-runtime'";
        let pids = self.value(&format!("ARRAY(SELECT pid FROM {ours})"));
        let ended = format!("count(pg_terminate_backend(pid)) FROM {ours} AND pid = ANY('{pids}')");
        until("they are closed", || self.value(&ended) == "0");
    }

    fn kill(&mut self) {
        self.session.kill();
        self.server.crash();
    }

    fn restart_empty(&mut self) {
        self.kill();
        self.server.wipe();
        self.restart_on_a_new_timeline();
    }

    fn restart_with_its_locks(&mut self) {
        self.kill();
        self.restart_on_a_new_timeline();
    }

    fn start_on(clock: &Clock) -> Self {
        Self::new(lock_testkit::Postgres::start_on(clock))
    }

    fn start_replica_on(&self, clock: &Clock) -> Self {
        Self::new(self.server.start_standby_on(clock, SETTINGS))
    }

    fn take_over_from(&self, primary: &Self) {
        // A waiter's commit doesn't wait for the log to be written. This one writes all before it.
        primary.value("pg_logical_emit_message(true, 'test', '')");
        let end = primary.value("pg_current_wal_lsn()");
        let has_all = format!("pg_last_wal_replay_lsn() >= '{end}'");
        until("the standby is in step", || self.value(&has_all) == "t");
        assert_eq!(self.value("pg_promote()"), "t");
    }

    fn seconds(&self) -> u64 {
        let seconds = self.value("extract(epoch FROM now())::bigint");
        seconds.parse().unwrap()
    }
}
