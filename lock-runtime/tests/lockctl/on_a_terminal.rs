//! `run` keeps its promises on a terminal, where the command shares its caller's process group.

use lock_testkit::{Redis, until};

use crate::terminal::{CTRL_C, CTRL_Z, Terminal, signal, state};
use crate::{ask, await_waiters, hold, service};

/// Leaves an orphan that has a group of its own and no environment, and that ignores SIGTERM.
const FAMILY: &str = r#"echo [holder $PPID]; trap '' TERM
    (set -m; env -i sleep 100 & echo [orphan $!]); echo [leader $$]; exec sleep 100"#;

/// The front inherits a child that is no part of the command.
fn start(redis: &Redis, options: &str, command: &str) -> Terminal {
    let script = format!(
        r#"(sleep 100 & echo [bystander $!] [front $BASHPID]
        exec lockctl run job {options} -- bash -c "$COMMAND"); echo [code $?]; sleep 100"#
    );
    Terminal::run(&redis.url(), &script, command)
}

#[track_caller]
fn assert_only_the_family_has_ended(terminal: &Terminal) {
    for member in ["leader", "orphan"] {
        assert_eq!(state(&terminal.value(member)), None, "{member}");
    }
    assert!(matches!(
        state(&terminal.value("bystander")),
        Some('S' | 'R' | 'D')
    ));
}

#[test]
fn a_loss_stops_every_descendant_and_nothing_else() {
    let redis = Redis::start();
    let terminal = start(&redis, "--kill-after 100ms", FAMILY);
    terminal.value("leader");
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    assert_eq!(terminal.value("code"), "70");
    assert_only_the_family_has_ended(&terminal);
}

#[test]
fn a_killed_front_ends_every_descendant_and_then_the_lock() {
    let redis = Redis::start();
    let terminal = start(&redis, "--lease 5m", FAMILY);
    terminal.value("leader");
    signal("KILL", &terminal.value("front"));
    until("the lock is released", || redis.keys().is_empty());
    assert_only_the_family_has_ended(&terminal);
}

#[test]
fn a_killed_holder_ends_every_descendant() {
    let redis = Redis::start();
    let terminal = start(&redis, "", FAMILY);
    terminal.value("leader");
    signal("KILL", &terminal.value("holder"));
    assert_eq!(terminal.value("code"), "137");
    assert_only_the_family_has_ended(&terminal);
}

#[test]
fn a_front_that_is_killed_during_the_wait_leaves_the_line() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let _held = hold(locks.lock("job"));
    let terminal = start(&redis, "--wait forever", "true");
    await_waiters(&locks, "job", 1);
    signal("KILL", &terminal.value("front"));
    await_waiters(&locks, "job", 0);
}

#[test]
fn an_orphan_keeps_the_lock_and_a_daemon_does_not() {
    let redis = Redis::start();
    let command = "setsid sh -c 'echo [daemon $$]; exec sleep 100' &
        set -m; sleep 100 & echo [orphan $!] [leader $$]; exit 7";
    let terminal = start(&redis, "", command);
    let (leader, daemon) = (terminal.value("leader"), terminal.value("daemon"));
    until("the leader has ended", || state(&leader).is_none());
    ask(&redis.url(), &["run", "job", "--wait=1s", "--", "true"]).fails(75, "busy");
    signal("TERM", &terminal.value("orphan"));
    assert_eq!(terminal.value("code"), "7");
    assert!(redis.keys().is_empty());
    signal("TERM", &daemon);
}

#[test]
fn the_lock_is_renewed_while_the_job_is_suspended() {
    let redis = Redis::start();
    let script = r#"set -m; lockctl run job --lease 3s -- bash -c "$COMMAND"
        echo [stopped $?]; read line; fg >/dev/null; echo [code $?]"#;
    let terminal = Terminal::run(&redis.url(), script, "echo ready; read line");
    terminal.expect("ready");
    terminal.press(CTRL_Z);
    terminal.value("stopped");
    ask(&redis.url(), &["run", "job", "--wait=4s", "--", "true"]).fails(75, "busy");
    terminal.press("\n\n");
    assert_eq!(terminal.value("code"), "0");
}

#[test]
fn ctrl_c_is_not_passed_on_since_the_terminal_has_delivered_it() {
    let redis = Redis::start();
    let command = r#"trap 'echo interrupted $((++seen))' INT; trap 'end=1' USR1; echo [holder $PPID]
        until [ "$end" ]; do sleep 0.1; done; echo [seen $seen]"#;
    let terminal = start(&redis, "", command);
    // Two signals that come together count as one, so the holder is kept from sending its own yet.
    let holder = terminal.value("holder");
    signal("STOP", &holder);
    terminal.press(CTRL_C);
    terminal.expect("interrupted 1");
    signal("CONT", &holder);
    signal("USR1", &terminal.value("front"));
    assert_eq!(terminal.value("seen"), "1");
}

#[test]
fn ctrl_c_reaches_a_command_that_has_left_our_group_or_session() {
    let redis = Redis::start();
    for wrapper in ["timeout 100", "setsid"] {
        let command = format!("exec {wrapper} sh -c 'echo [leader $$]; exec sleep 100'");
        let terminal = start(&redis, "--lease 5m", &command);
        let leader = terminal.value("leader");
        terminal.press(CTRL_C);
        until("the lock is released", || redis.keys().is_empty());
        assert_eq!(state(&leader), None, "{wrapper}");
    }
}

#[test]
fn a_loss_stops_a_command_that_has_made_a_session_of_its_own() {
    let redis = Redis::start();
    let terminal = start(
        &redis,
        "",
        "exec setsid sh -c 'sleep 100 & echo [child $!] [leader $$]; wait'",
    );
    let leader = terminal.value("leader");
    ask(&redis.url(), &["release", "job", "--yes"]).success();
    assert_eq!(terminal.value("code"), "70");
    assert_eq!([state(&leader), state(&terminal.value("child"))], [None; 2]);
}

#[test]
fn a_command_that_exits_with_0_on_ctrl_c_is_not_remembered() {
    let redis = Redis::start();
    let command = "trap 'exit 0' INT; read line; echo ready; while :; do sleep 0.1; done";
    let terminal = start(&redis, "--remember 1h", command);
    terminal.press("\n");
    terminal.expect("ready");
    terminal.press(CTRL_C);
    terminal.expect("not remembered");
    assert!(redis.keys().is_empty());
}

/// The namespace keeps the outer `/proc`, so `lockctl` acts as on a system that has none.
#[test]
fn where_descendants_cannot_be_found_the_terminal_is_lent_and_ctrl_c_stops_the_script() {
    let redis = Redis::start();
    let script = r#"unshare -Urpf --kill-child bash -c 'set -m; bash -c "$COMMAND"; exit'"#;
    let command = "lockctl run job -- sh -c 'read line; echo ready >file; exec tail -f file'; touch next-step";
    let mut terminal = Terminal::run(&redis.url(), script, command);
    terminal.press("\n");
    terminal.expect("ready");
    terminal.press(CTRL_C);
    terminal.wait();
    assert!(!terminal.directory.path().join("next-step").exists());
    assert!(redis.keys().is_empty());
}
