//! `run --remember`.

use std::time::Duration;

use lock_testkit::{Port, Process, Proxy, Redis, until};
use tempfile::NamedTempFile;

use crate::run::shell;
use crate::{Outcome, as_in_a_shell, ask, await_waiters, service};

const REMEMBER: &str = "--remember=24h";
const WAITS: &str = "waiting for the server to store";
const MAY_RUN_AGAIN: &str = "it may run again";

/// A run whose command exits with the code that it is sent, or with 0 on TERM or USR1.
struct Run {
    process: Process,
    stderr: NamedTempFile,
    /// The process that has the lock, once the command runs.
    holder: u32,
}

impl Run {
    fn start(url: &str, options: &[&str]) -> Self {
        // The shell runs a trap at once during `wait`. During `read` it may put that off.
        let script = "trap 'exit 0' TERM; trap 'echo usr1; exit 0' USR1; exec 3<&0
            (echo running $PPID; read code <&3; exit ${code:-9}) & wait $!";
        let stderr = NamedTempFile::new().unwrap();
        let mut command = shell(url, &[&[REMEMBER], options].concat(), script);
        let process = Process::spawn(command.stderr(stderr.reopen().unwrap()));
        Self {
            process,
            stderr,
            holder: 0,
        }
    }

    fn running(url: &str, options: &[&str]) -> Self {
        let mut run = Self::start(url, options);
        run.holder = run.process.expect_line("running").parse().unwrap();
        run
    }

    fn said(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Returns what it said.
    #[track_caller]
    fn exits(mut self, code: i32) -> String {
        assert_eq!(
            as_in_a_shell(self.process.wait()),
            Some(code),
            "{}",
            self.said()
        );
        self.said()
    }
}

fn fire(url: &str) -> Outcome {
    Outcome::of(&mut shell(url, &[REMEMBER], "echo ran"), "")
}

#[track_caller]
fn assert_done_by(url: &str, pid: u32) {
    let later = fire(url);
    assert_eq!((later.code, &*later.stdout), (Some(0), ""), "{later:?}");
    let who_and_when = format!("pid {pid}) finished at 2");
    assert!(later.stderr.contains(&who_and_when), "{later:?}");
}

fn runs_until_it_has_succeeded_once(url: &str) {
    let locks = service(url);
    let failing = Run::running(url, &[]);
    fire(url).fails(75, "busy");
    let succeeding = Run::start(url, &["--wait=forever"]);
    await_waiters(&locks, "job", 1);
    failing.process.send_line("3");
    assert_eq!(failing.exits(3), "");

    let pid = succeeding.process.expect_line("running").parse().unwrap();
    let waiting = Run::start(url, &["--wait=forever"]);
    await_waiters(&locks, "job", 1);
    succeeding.process.send_line("0");
    assert_eq!(succeeding.exits(0), "");
    let said = waiting.exits(0);
    assert!(
        said.contains("already done") && said.contains(&format!("pid {pid})")),
        "{said}"
    );
    assert_done_by(url, pid);

    let hours = ask(url, &["inspect", "job", "--json"]).json()["ttl_ms"]
        .as_f64()
        .unwrap()
        / 3.6e6;
    assert_eq!(hours.round(), 24.0);
    ask(url, &["run", "job", "--", "true"]).fails(75, "finished at");
    ask(url, &["release", "job", "--yes"]).success();
    assert_eq!(fire(url).success(), "ran\n");
}

#[test]
fn a_command_runs_until_it_has_succeeded_once_on_redis() {
    let redis = Redis::start();
    runs_until_it_has_succeeded_once(&redis.url());
}

#[cfg(feature = "postgres")]
#[test]
fn a_command_runs_until_it_has_succeeded_once_on_postgres() {
    let postgres = lock_testkit::Postgres::start();
    runs_until_it_has_succeeded_once(&postgres.url());
}

#[test]
fn a_command_that_is_stopped_is_not_done_even_if_it_exits_with_0() {
    let redis = Redis::start();
    let url = &redis.url();
    let signalled = Run::running(url, &[]);
    signalled.process.signal("TERM");
    assert!(signalled.exits(143).contains("not remembered"));
    assert!(redis.keys().is_empty());

    Run::start(url, &["--max-hold=300ms"]).exits(70);
    assert!(redis.keys().is_empty());

    let forced_out = Run::running(url, &["--lease=3s"]);
    ask(url, &["release", "job", "--yes"]).success();
    forced_out.exits(70);
    assert!(redis.keys().is_empty());

    let killed = Outcome::of(&mut shell(url, &[REMEMBER], "kill -s KILL $$"), "");
    assert_eq!(killed.code, Some(137));
    ask(url, &["run", "job", REMEMBER, "--", "./none"]).fails(127, "can't run");
    assert!(redis.keys().is_empty());
}

#[test]
fn a_user_signal_does_not_spoil_a_success() {
    let redis = Redis::start();
    let run = Run::running(&redis.url(), &[]);
    let pid = run.holder;
    run.process.signal("USR1");
    run.process.expect_line("usr1");
    run.exits(0);
    assert_done_by(&redis.url(), pid);
}

/// Returns once the command has succeeded, and `lockctl` has failed to store that.
fn succeeding_in_an_outage(proxy: &Proxy, url: &str, lease: &str) -> Run {
    let run = Run::running(url, &["--lease", lease]);
    proxy.cut();
    run.process.send_line("0");
    until("lockctl waits", || run.said().contains(WAITS));
    run
}

fn outlasts_an_outage(url: &str, port: u16) {
    let proxy = Proxy::to(port);
    let proxied = url.replace(&format!(":{port}"), &format!(":{}", proxy.port()));
    let run = succeeding_in_an_outage(&proxy, &proxied, "5m");
    let pid = run.holder;
    // Every exit waits for one request timeout of 2 s, so the outage must be longer than that.
    std::thread::sleep(Duration::from_secs(3));
    proxy.heal();
    let said = run.exits(0);
    assert!(!said.contains(MAY_RUN_AGAIN), "{said}");
    assert_done_by(url, pid);
}

#[test]
fn a_success_outlasts_an_outage_of_redis() {
    let redis = Redis::start();
    outlasts_an_outage(&redis.url(), redis.port());
}

#[cfg(feature = "postgres")]
#[test]
fn a_success_outlasts_an_outage_of_postgres() {
    let postgres = lock_testkit::Postgres::start();
    outlasts_an_outage(&postgres.url(), postgres.port());
}

#[test]
fn a_signal_ends_the_wait_for_the_server_with_a_warning() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let run = succeeding_in_an_outage(&proxy, &proxy.url(), "5m");
    run.process.signal("TERM");
    assert!(run.exits(143).contains(MAY_RUN_AGAIN));
}

#[test]
fn the_lease_ends_the_wait_for_the_server_with_a_warning() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let run = succeeding_in_an_outage(&proxy, &proxy.url(), "4s");
    assert!(run.exits(0).contains(MAY_RUN_AGAIN));
}

#[test]
fn a_server_that_comes_back_empty_ends_the_wait_with_a_warning() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let run = succeeding_in_an_outage(&proxy, &proxy.url(), "5m");
    redis.query::<()>(&["DEL", "job"]);
    proxy.heal();
    assert!(run.exits(0).contains(MAY_RUN_AGAIN));
}

#[test]
fn bad_options_are_refused_with_no_server() {
    let closed = Port::reserve();
    let url = format!("redis://127.0.0.1:{}", closed.number());
    let run = |options: &[&str]| Outcome::of(&mut shell(&url, options, "true"), "");
    for conflict in ["--read", "--permits=2", "--min-hold=1m"] {
        run(&[REMEMBER, conflict]).fails(2, "cannot be used with");
    }
    for time in ["0s", "999ms", "30d 1s"] {
        run(&["--remember", time]).fails(2, "1s to 30d");
    }
    for time in ["1s", "30d"] {
        run(&["--remember", time]).fails(69, "unavailable");
    }
}
