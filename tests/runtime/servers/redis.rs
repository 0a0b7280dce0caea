use std::time::Duration;

use lock_testkit::{Clock, Redis};

use super::Server;

impl Server for Redis {
    const DOWN: &str = "can't connect";
    const LOGIN_REFUSED: &str = "WRONGPASS";
    const READ_ONLY: &str = "READONLY";
    const WAIT_FOR_A_NEW_CONNECTION: Duration = Duration::ZERO;

    fn start() -> Self {
        Redis::start()
    }

    fn port(&self) -> u16 {
        Redis::port(self)
    }

    fn url_at(port: u16) -> String {
        format!("redis://127.0.0.1:{port}")
    }

    fn as_redis(&self) -> Option<&Redis> {
        Some(self)
    }

    fn keys(&self) -> Vec<String> {
        Redis::keys(self)
    }

    fn entries(&self, key: &str) -> Vec<String> {
        let hash: Vec<(String, String)> = self.query(&["HGETALL", key]);
        let entry = |(field, value)| format!("{field} {value}");
        hash.into_iter().map(entry).collect()
    }

    fn time_left(&self, key: &str) -> Duration {
        let millis: i64 = self.query(&["PTTL", key]);
        assert_ne!(millis, -1, "{key} never expires");
        Duration::from_millis(millis.max(0) as u64)
    }

    fn requests(&self) -> u64 {
        self.calls("evalsha")
    }

    fn tries(&self) -> u64 {
        self.calls("exists")
    }

    fn renewals(&self) -> u64 {
        self.calls("hget")
    }

    fn subscriptions(&self) -> u64 {
        self.calls("subscribe")
    }

    fn subscribers(&self) -> usize {
        let channels: Vec<String> = self.query(&["PUBSUB", "CHANNELS", "lock-runtime:*"]);
        channels.len()
    }

    fn delete(&self, key: &str) {
        self.query::<()>(&["DEL", key]);
    }

    fn lose_notices(&self) {
        self.query::<()>(&["ACL", "SETUSER", "default", "-publish"]);
    }

    fn set_login(&self, is_allowed: bool) -> String {
        let state = if is_allowed { "on" } else { "off" };
        self.query::<()>(&["ACL", "SETUSER", "app", state, ">pw", "~*", "+@all"]);
        format!("redis://app:pw@{}", self.address())
    }

    fn demote(&self, primary: u16) {
        self.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.to_string()]);
    }

    fn close_connections(&self) {
        self.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    }

    fn kill(&mut self) {
        Redis::kill(self);
    }

    fn restart_empty(&mut self) {
        self.restart();
    }

    fn restart_with_its_locks(&mut self) {
        self.query::<()>(&["SAVE"]);
        self.restart();
    }

    fn start_on(clock: &Clock) -> Self {
        Redis::start_on(clock, &[])
    }

    fn start_replica_on(&self, clock: &Clock) -> Self {
        let port = self.port().to_string();
        let replica = Redis::start_on(clock, &["--replicaof", "127.0.0.1", &port]);
        self.await_replicas(1);
        replica
    }

    fn take_over_from(&self, primary: &Self) {
        primary.await_replicas(1);
        self.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    }

    fn seconds(&self) -> u64 {
        self.query::<(u64, u64)>(&["TIME"]).0
    }
}
