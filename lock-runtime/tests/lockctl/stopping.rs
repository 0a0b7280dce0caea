//! `run`: no part of a command goes on without the lock.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use lock_testkit::Redis;

use crate::ask;
use crate::run::shell;

/// Every child sleeps for twice this, so one that ends sooner was stopped.
const PATIENCE: Duration = Duration::from_secs(30);
const FAMILY: &str = "sleep 60 & echo ready; wait";

struct Running {
    lockctl: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    fn start(redis: &Redis, options: &[&str], script: &str) -> Self {
        let mut command = shell(&redis.url(), options, script);
        let mut lockctl = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(lockctl.stdout.take().unwrap());
        assert_eq!(output.skip_until(b'\n').unwrap(), "ready\n".len());
        Self { lockctl, output }
    }

    /// Waits for the end of the output, which comes when all who share it have ended.
    fn all_end(mut self) -> crate::Outcome {
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || {
            let mut rest = String::new();
            self.output.read_to_string(&mut rest).unwrap();
            sender.send(rest)
        });
        let stdout = ended
            .recv_timeout(PATIENCE)
            .expect("a process is still running");
        let output = self.lockctl.wait_with_output().unwrap();
        crate::Outcome {
            code: output.status.code(),
            stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

#[test]
fn a_forced_release_stops_the_command_and_its_children() {
    let redis = Redis::start();
    let running = Running::start(&redis, &[], FAMILY);
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    running.all_end().fails(70, "removed from the store");
}

#[test]
fn a_child_has_time_to_clean_up_after_its_parent_has_ended() {
    let redis = Redis::start();
    let child = "trap 'sleep 0.2; echo tidy; exit' TERM; (echo ready; exec sleep 60) & wait";
    let running = Running::start(&redis, &["--kill-after=5s"], &format!("({child}) & wait"));
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    assert_eq!(running.all_end().stdout, "tidy\n");
}

#[test]
fn a_child_that_ignores_the_request_is_killed() {
    let redis = Redis::start();
    let script = format!("(trap '' TERM; {FAMILY}) & wait");
    let running = Running::start(&redis, &["--kill-after=100ms"], &script);
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    running.all_end().fails(70, "lost");
}

#[test]
fn an_outage_stops_the_command_when_the_lease_ends() {
    let mut redis = Redis::start();
    let running = Running::start(&redis, &["--lease=1500ms"], FAMILY);
    redis.kill();
    running.all_end().fails(70, "the lease ran out");
}

#[test]
fn max_hold_stops_the_command() {
    let redis = Redis::start();
    let running = Running::start(&redis, &["--max-hold=1500ms"], FAMILY);
    running.all_end().fails(70, "max_hold");
    assert!(redis.keys().is_empty());
}

#[test]
fn the_command_does_not_outlive_a_killed_lockctl() {
    let redis = Redis::start();
    // The signal comes back once lockctl has finished starting the command.
    let script = "trap '' USR1; sleep 60 & trap 'echo ready' USR1; kill -s USR1 $PPID; wait; wait";
    let mut running = Running::start(&redis, &[], script);
    running.lockctl.kill().unwrap();
    assert_eq!(running.all_end().code, None);
}

#[test]
fn a_loss_or_max_hold_also_stops_a_child_whose_parent_has_ended() {
    let redis = Redis::start();
    let script = "(trap '' TERM; echo ready; exec sleep 60) &";
    let running = Running::start(&redis, &["--kill-after=100ms"], script);
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    running.all_end().fails(70, "lost");
    let running = Running::start(&redis, &["--kill-after=100ms", "--max-hold=1s"], script);
    running.all_end().fails(70, "max_hold");
}
