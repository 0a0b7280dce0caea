//! `run`: the lock is kept until the command's process group is empty.

use std::path::Path;

use lock_testkit::{Process, Redis, until};

use crate::run::shell;
use crate::{Outcome, as_in_a_shell, await_waiters, service};

/// A child of the script that goes on after SIGTERM until it is sent a line. It gets the input
/// through descriptor 3, since a shell gives a background job none.
const SERVICE: &str = r#"exec 3<&0; (trap 'echo stopping' TERM; echo "ready $$"
    until read line <&3; do [ "$((tries += 1))" -lt 9 ] || break; done; : >stopped) &"#;

struct Stage {
    first: Process,
    script_pid: String,
    rival: Process,
    redis: Redis,
    _directory: tempfile::TempDir,
}

impl Stage {
    /// Runs the service and then the `rest` of the script. Returns once a rival is in line.
    fn start(options: &[&str], rest: &str) -> Self {
        let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
        let spawn = |options, script: &str| {
            Process::spawn(shell(&redis.url(), options, script).current_dir(&directory))
        };
        let first = spawn(options, &format!("{SERVICE} {rest}"));
        let script_pid = first.expect_line("ready");
        let rival = spawn(&["--wait=60s"], "echo found $(ls)");
        await_waiters(&service(&redis.url()), "job", 1);
        Self {
            first,
            script_pid,
            rival,
            redis,
            _directory: directory,
        }
    }

    /// Checks that the service alone keeps the lock, and lets it end. Returns the exit code.
    fn finish(mut self) -> Option<i32> {
        let script = Path::new("/proc").join(&self.script_pid);
        until("the script has ended", || !script.exists());
        let mut another = shell(&self.redis.url(), &["--wait=1s"], "true");
        Outcome::of(&mut another, "").fails(75, "busy");
        assert!(self.first.is_running());
        self.first.send_line("");
        assert_eq!(self.rival.expect_line("found"), "stopped");
        as_in_a_shell(self.first.wait())
    }
}

#[test]
fn a_service_that_is_slow_to_stop_keeps_the_lock_after_a_signal_has_ended_its_script() {
    let stage = Stage::start(&[], "wait");
    stage.first.signal("TERM");
    stage.first.expect_line("stopping");
    assert_eq!(stage.finish(), Some(143));
}

#[test]
fn a_child_keeps_the_lock_however_its_script_ends() {
    for (end, code) in [("exit 0", 0), ("exit 7", 7), ("kill -s KILL $$", 137)] {
        assert_eq!(Stage::start(&[], end).finish(), Some(code));
    }
}

#[test]
fn signals_and_renewals_go_on_after_the_script_has_ended() {
    let stage = Stage::start(&["--lease=1500ms"], "exit 7");
    let mut another = shell(&stage.redis.url(), &["--wait=2s"], "true");
    Outcome::of(&mut another, "").fails(75, "busy");
    stage.first.signal("TERM");
    stage.first.expect_line("stopping");
    assert_eq!(stage.finish(), Some(143));
}

#[test]
fn max_hold_keeps_the_lock_while_the_command_stops() {
    let stage = Stage::start(&["--max-hold=1s", "--kill-after=60s"], "wait");
    stage.first.expect_line("stopping");
    assert_eq!(stage.finish(), Some(70));
}

#[test]
fn a_max_hold_that_makes_no_sense_is_refused() {
    let redis = Redis::start();
    let run = |options| Outcome::of(&mut shell(&redis.url(), options, "true"), "");
    run(&["--max-hold=0s"]).fails(2, "more than zero");
    run(&["--max-hold=1s", "--min-hold=2s"]).fails(2, "longer than max_hold");
}

#[cfg(target_os = "linux")]
#[test]
fn orphans_are_adopted_and_reaped_while_the_command_runs() {
    let redis = Redis::start();
    let script = "(sleep 60 & echo orphan $!); echo ready $PPID; read line";
    let mut process = Process::spawn(&mut shell(&redis.url(), &[], script));
    let orphan = process.expect_line("orphan");
    let holder = process.expect_line("ready");
    let file = format!("/proc/{orphan}/status");
    let status = std::fs::read_to_string(&file).unwrap();
    let kill = ["-c", r#"kill "$0""#, &orphan];
    let killed = std::process::Command::new("sh").args(kill).status();
    assert!(killed.unwrap().success());
    assert!(status.contains(&format!("PPid:\t{holder}\n")));
    until("it is reaped", || !Path::new(&file).exists());
    process.send_line("");
    assert!(process.wait().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_that_leaves_the_group_does_not_keep_the_lock() {
    let redis = Redis::start();
    let script = "exec 3<&0; setsid sh -c 'read line <&3; echo alive' &";
    let mut process = Process::spawn(&mut shell(&redis.url(), &[], script));
    assert!(process.wait().success());
    assert!(redis.keys().is_empty());
    process.send_line("");
    process.expect_line("alive");
}
