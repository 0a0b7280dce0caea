//! One Redis server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::process::{kill, pause, signal};
use crate::{Clock, Port, until};

const NO_PERSISTENCE: &str = "save \"\"\nrepl-diskless-sync-delay 0\n";

type Environment = Vec<(&'static str, PathBuf)>;

/// A server without persistence: the program that `REDIS_SERVER` names, or else `redis-server`.
pub struct Redis {
    child: Child,
    port: Port,
    directory: TempDir,
    arguments: Vec<String>,
    environment: Environment,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_from(NO_PERSISTENCE, arguments)
    }

    /// A server whose wall clock the test can step.
    pub fn start_on(clock: &Clock, arguments: &[&str]) -> Self {
        Self::start_in(clock.environment(), NO_PERSISTENCE, arguments)
    }

    /// One endpoint that hides its shards, as under Azure's Enterprise policy: a Cluster of one
    /// node that answers `CROSSSLOT`, and denies `INFO` and `CLUSTER`.
    pub fn start_hiding_shards() -> Self {
        let redis = Self::start_with(&["--cluster-enabled", "yes"]);
        redis.take_all_slots();
        redis.query::<()>(&["ACL", "SETUSER", "default", "-info", "-cluster"]);
        redis
    }

    /// Makes a Cluster node into a cluster of one.
    pub fn take_all_slots(&self) {
        let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
        let slots: Vec<_> = slots.iter().map(String::as_str).collect();
        self.query::<()>(&[&["CLUSTER", "ADDSLOTS"], &slots[..]].concat());
        until("the cluster has formed", || {
            self.try_query::<()>(&["DEL", "any"]).is_ok()
        });
    }

    pub(crate) fn start_from(config: &str, arguments: &[&str]) -> Self {
        Self::start_in(Environment::new(), config, arguments)
    }

    fn start_in(environment: Environment, config: &str, arguments: &[&str]) -> Self {
        let port = Port::reserve();
        let directory = TempDir::new().expect("a temporary directory");
        let config = format!("bind 127.0.0.1\nport {}\n{config}", port.number());
        fs::write(directory.path().join("server.conf"), config).expect("a writable directory");
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let mut redis = Self {
            child: launch(directory.path(), &arguments, &environment),
            port,
            directory,
            arguments,
            environment,
        };
        redis.await_ready();
        redis
    }

    /// Starts a replica, and waits until it acknowledges writes.
    pub fn start_replica(&self) -> Self {
        let replica = Self::start_with(&["--replicaof", "127.0.0.1", &self.port().to_string()]);
        self.await_replicas(1);
        replica
    }

    /// Waits until `count` replicas acknowledge a write.
    pub fn await_replicas(&self, count: usize) {
        let mut pipeline = redis::pipe();
        pipeline.cmd("PUBLISH").arg(&["replicas", "?"]).ignore();
        pipeline.cmd("WAIT").arg(count).arg(100);
        until("the replicas are in step", || {
            let acknowledged = self.connect().and_then(|mut to| pipeline.query(&mut to));
            acknowledged == Ok((count,))
        });
    }

    fn await_ready(&mut self) {
        until("the server answers", || {
            if let Ok(Some(status)) = self.child.try_wait() {
                let log = fs::read_to_string(self.directory.path().join("server.log"));
                panic!(
                    "the server ended with {status}: {}",
                    log.unwrap_or_default()
                );
            }
            let reply = self.try_query::<()>(&["PING"]);
            !reply.is_err_and(|error| error.is_io_error() || error.code() == Some("LOADING"))
        });
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let timeout = Duration::from_secs(10);
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        Ok(connection)
    }

    /// Runs one command on a connection of its own.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.query(&["KEYS", "*"])
    }

    /// One field of `INFO`, or nothing if there is none.
    pub fn info(&self, field: &str) -> String {
        let info: redis::InfoDict = self.query(&["INFO", "all"]);
        info.get(field).unwrap_or_default()
    }

    /// How many times a command, named in lower case, has run.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}"));
        let calls = stats.split(['=', ',']).nth(1);
        calls.map_or(0, |calls| calls.parse().expect("a count"))
    }

    /// Ends it with SIGKILL. Its port stays reserved.
    pub fn kill(&mut self) {
        kill(&mut self.child);
    }

    /// Kills it, if it runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.child = launch(self.directory.path(), &self.arguments, &self.environment);
        self.await_ready();
    }

    pub fn pause(&self) {
        pause(&self.child);
    }

    pub fn resume(&self) {
        signal(&self.child, "CONT");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(directory: &Path, arguments: &[String], environment: &Environment) -> Child {
    let program = std::env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
    let log = fs::File::create(directory.join("server.log")).expect("a writable directory");
    let spawned = Command::new(&program)
        .current_dir(directory)
        .arg("server.conf")
        .args(arguments)
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        .stderr(log.try_clone().expect("a second handle"))
        .stdout(log)
        .spawn();
    spawned.unwrap_or_else(|error| {
        panic!("can't run {program:?}: {error}. scripts/test installs it, or set REDIS_SERVER")
    })
}
