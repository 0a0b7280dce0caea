//! `run` as process 1 of a PID namespace, as in a container.

use std::process::Command;

use lock_testkit::{Process, Proxy, Redis, until};

use crate::terminal::{CTRL_C, Terminal, signal, state};
use crate::{await_waiters, hold, service};

const CONTAINER: &str = "unshare --map-root-user --pid --fork --kill-child --mount-proc";
/// Ends once two orphans are gone from `/proc`, where a zombie would stay.
const ORPHANS: &str = "for pid in $(sleep 100 >&2 & echo $!; setsid sleep 100 >&2 & echo $!); do
    kill $pid; while [ -e /proc/$pid ]; do sleep 0.05; done; done; echo [orphans reaped]; exit 7";

/// The shell that runs `script` is process 1, and has no terminal.
fn container(url: &str, script: &str) -> Process {
    let mut command = Command::new("setsid");
    command
        .args(CONTAINER.split(' '))
        .args(["sh", "-c", script]);
    command.env("LOCKCTL", env!("CARGO_BIN_EXE_lockctl"));
    Process::spawn(command.env("LOCK_URL", url).env("ORPHANS", ORPHANS))
}

/// The ids are those of our own namespace.
fn children(parent: &str) -> Vec<String> {
    let is_child = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
        status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(is_child).collect()
}

fn process_one(container: &Process) -> String {
    children(&container.pid().to_string()).remove(0)
}

#[test]
fn orphans_are_reaped_while_the_command_runs() {
    let redis = Redis::start();
    let mut plain = container(
        &redis.url(),
        r#"exec "$LOCKCTL" run job -- sh -c "$ORPHANS""#,
    );
    assert_eq!(plain.wait().code(), Some(7));

    let script = format!(r#"{CONTAINER} lockctl run job -- sh -c "$COMMAND""#);
    let mut terminal = Terminal::run(&redis.url(), &script, ORPHANS);
    assert_eq!(terminal.wait().code(), Some(7));
}

#[test]
fn orphans_are_reaped_during_the_wait_which_sigterm_ends() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let _held = hold(locks.lock("job"));
    let script = r#"(sleep 100 &); exec "$LOCKCTL" run job --wait forever -- true"#;
    let mut container = container(&redis.url(), script);
    await_waiters(&locks, "job", 1);
    let lockctl = process_one(&container);
    let orphan = children(&lockctl).remove(0);
    signal("KILL", &orphan);
    until("the orphan is reaped", || state(&orphan).is_none());
    signal("TERM", &lockctl);
    assert_eq!(container.wait().code(), Some(143));
}

#[test]
fn sigterm_is_heard_while_connecting() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    redis.pause();
    let mut container = container(
        &proxy.url(),
        r#"exec "$LOCKCTL" run job --timeout 100s -- true"#,
    );
    until("it connects", || proxy.accepted() > 0);
    signal("TERM", &process_one(&container));
    assert_eq!(container.wait().code(), Some(143));
}

#[test]
fn a_signal_becomes_an_exit_code_after_the_release() {
    let redis = Redis::start();
    let command = "trap 'exit 0' INT TERM; echo ready; while :; do sleep 0.1; done";
    let script = format!(r#"exec "$LOCKCTL" run job -- sh -c "{command}""#);
    let mut plain = container(&redis.url(), &script);
    plain.expect_line("ready");
    signal("TERM", &process_one(&plain));
    assert_eq!(plain.wait().code(), Some(143));
    assert!(redis.keys().is_empty());

    let script = format!(r#"exec {CONTAINER} lockctl run job -- sh -c "$COMMAND""#);
    let mut terminal = Terminal::run(&redis.url(), &script, command);
    terminal.expect("ready");
    terminal.press(CTRL_C);
    assert_eq!(terminal.wait().code(), Some(130));
    assert!(redis.keys().is_empty());
}
