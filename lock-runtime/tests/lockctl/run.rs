//! `run`: the lock, and what passes between the caller and the command.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use lock_testkit::{Process, Redis};

use crate::{Outcome, SERVICES, ask, await_waiters, hold, lockctl, service};

pub fn shell(url: &str, options: &[&str], script: &str) -> Command {
    lockctl(
        url,
        &[&["run", "job"], options, &["--", "sh", "-c", script]].concat(),
    )
}

/// Holds the lock until it is sent a line.
fn holding(url: &str, options: &[&str]) -> Process {
    let process = Process::spawn(&mut shell(url, options, "echo holding; read line"));
    process.expect_line("holding");
    process
}

#[test]
fn the_command_gets_its_arguments_and_streams_untouched() {
    let redis = Redis::start();
    let script = r#"cat; printf '[%s]' "$0" "$@"; echo oops >&2"#;
    let mut command = shell(&redis.url(), &[], script);
    let outcome = Outcome::of(command.args(["a b", "$HOME;*", "--url", ""]), "input");
    assert_eq!(outcome.stdout, "input[a b][$HOME;*][--url][]");
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), "oops\n"));
}

#[test]
fn the_command_gets_the_key_and_a_rising_token() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let before = hold(locks.lock("job")).fencing_token();
    let script = "echo $LOCK_KEY $LOCK_FENCING_TOKEN";
    let output = Outcome::of(&mut shell(&redis.url(), &["--wait=30s"], script), "").success();
    let token: u64 = output.trim().strip_prefix("job ").unwrap().parse().unwrap();
    assert!(before < token && token < hold(locks.lock("job")).fencing_token());
}

#[test]
fn every_ending_gives_its_code_and_frees_the_key() {
    let redis = Redis::start();
    let cases: [(&[&str], i32); 5] = [
        (&["true"], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["sh", "-c", "kill -s KILL $$"], 137),
        (&["./no such program"], 127),
        (&["./Cargo.toml"], 126),
    ];
    for (command, code) in cases {
        let outcome = ask(&redis.url(), &[&["run", "job", "--"], command].concat());
        assert_eq!(outcome.code, Some(code), "{outcome:?}");
        assert!(redis.keys().is_empty());
    }
}

#[test]
fn a_second_command_fails_fast_or_waits_its_turn() {
    let redis = Redis::start();
    let url = &redis.url();
    let mut first = Process::spawn(&mut shell(url, &[], "echo holder $PPID; read line"));
    let holder = first.expect_line("holder");
    let refused = Outcome::of(&mut shell(url, &[], "echo ran"), "");
    refused.fails(75, "busy, held by lockctl run");
    refused.fails(75, &format!("pid {holder}"));
    assert_eq!(refused.stdout, "");

    let mut second = Process::spawn(&mut shell(url, &["--wait", "forever"], "echo ran"));
    await_waiters(&service(url), "job", 1);
    first.send_line("");
    second.expect_line("ran");
    assert!(first.wait().success() && second.wait().success());
}

#[test]
fn quiet_silences_a_loser_and_no_failure() {
    let mut redis = Redis::start();
    let url = &redis.url();
    let run = |options: &[&str], program| {
        ask(
            url,
            &[&["run", "job", "--quiet"], options, &["--", program]].concat(),
        )
    };
    let held = hold(service(url).lock("job"));
    for wait in ["--wait=0s", "--wait=1s"] {
        let busy = run(&[wait], "true");
        assert_eq!((busy.code, &*busy.stderr), (Some(75), ""));
    }
    SERVICES.block_on(held.release()).unwrap();
    run(&[], "./none").fails(127, "can't run");
    run(&["--remember=1h"], "true").success();
    run(&["--remember=1h"], "false").success();
    redis.kill();
    run(&[], "true").fails(69, "unavailable");
}

#[test]
fn others_see_the_note() {
    let redis = Redis::start();
    let url = &redis.url();
    let run = |options| Outcome::of(&mut shell(url, options, "true"), "");
    let long = "x".repeat(257);
    let too_long = ["--note", &long];
    run(&too_long).fails(2, "256");
    let _holder = holding(url, &["--note", "deploy \x1b[2J"]);
    run(&[]).fails(75, r#"note "deploy \u{1b}[2J""#);
    let lock = ask(url, &["inspect", "job", "--json"]).json();
    assert_eq!(lock["holders"][0]["note"], "deploy \x1b[2J");
}

#[test]
fn a_command_may_outlast_its_lease() {
    let redis = Redis::start();
    Outcome::of(
        &mut shell(&redis.url(), &["--lease", "1500ms"], "sleep 3"),
        "",
    )
    .success();
}

#[test]
fn min_hold_outlasts_the_process() {
    let redis = Redis::start();
    let fire = || {
        Outcome::of(
            &mut shell(&redis.url(), &["--min-hold", "5m"], "echo ran"),
            "",
        )
    };
    assert_eq!(fire().success(), "ran\n");
    fire().fails(75, "busy");
}

/// Another process writes it, since a file that we had open could be busy in a thread's child.
fn write_program(file: &Path, printf_format: &str) {
    let mut shell = Command::new("sh");
    let write = r#"printf "$1" >"$0" && chmod +x "$0""#;
    shell.args(["-c", write]).arg(file).arg(printf_format);
    assert!(shell.status().unwrap().success());
}

#[test]
fn a_script_with_no_interpreter_line_runs_in_the_shell() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let [shadow, bin] = ["shadow", "-bin"].map(|name| directory.path().join(name));
    for folder in [&shadow, &bin] {
        std::fs::create_dir(folder).unwrap();
    }
    std::fs::write(shadow.join("job"), "echo not executable").unwrap();
    let script = r#"echo "$LOCK_KEY[$1][$2]"; exit 3\n\0an archive"#;
    write_program(&bin.join("job"), script);
    let path = std::env::join_paths([&shadow, &bin]).unwrap();
    for program in ["job", "-bin/job", bin.join("job").to_str().unwrap()] {
        let mut command = lockctl(&redis.url(), &["run", "k", "--", program, "a b", "$HOME;*"]);
        let outcome = Outcome::of(command.current_dir(&directory).env("PATH", &path), "");
        assert_eq!(outcome.stdout, "k[a b][$HOME;*]\n", "{outcome:?}");
        assert_eq!(outcome.code, Some(3));
    }
}

#[test]
fn a_bad_interpreter_line_is_blamed() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let path = format!("{}:/usr/bin:/bin", directory.path().display());
    for (line, code, blame) in [
        (
            r"#!/bin/sh\r",
            127,
            r##"its #! line, "#!/bin/sh\r", ends in"##,
        ),
        (r"#!/usr/bin/env sh\r", 127, "from CRLF to LF"),
        (r"#!/bin/sh -e\r", 2, "from CRLF to LF"),
        (
            r"#! /no/such -x",
            127,
            r#"its #! line names "/no/such": No such"#,
        ),
        (r"#!/no/\033[2J\377", 127, r#"names "/no/\u{1b}[2J\xFF""#),
        (
            r"#!/etc/passwd",
            126,
            r#"names "/etc/passwd": Permission denied"#,
        ),
    ] {
        write_program(&directory.path().join("job"), &format!(r"{line}\ntrue\n"));
        for program in ["./job", "job"] {
            let mut command = lockctl(&redis.url(), &["run", "job", "--", program]);
            Outcome::of(command.current_dir(&directory).env("PATH", &path), "").fails(code, blame);
        }
    }
}

#[test]
fn only_a_command_that_started_leaves_a_minimum_hold() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let file = |name| directory.path().join(name);
    write_program(&file("foreign"), r"\177ELF\0\0\necho read as a script\n");
    write_program(&file("orphan"), r"#!/no/such/interpreter\n");
    write_program(&file("failing"), r"#!/bin/sh\nexit 127\n");
    std::fs::write(file("data"), "").unwrap();
    let fire = |program, mode| {
        let arguments = ["run", "job", "--min-hold=5m", mode, "--", program];
        let mut command = lockctl(&redis.url(), &arguments);
        Outcome::of(command.current_dir(&directory), "")
    };
    for mode in ["--wait=0s", "--read", "--permits=2"] {
        for (program, code) in [
            ("./none", 127),
            ("./orphan", 127),
            ("./data", 126),
            ("./foreign", 126),
        ] {
            fire(program, mode).fails(code, "can't run");
            assert!(redis.keys().is_empty(), "{program} {mode}");
        }
    }
    assert_eq!(fire("./failing", "--wait=0s").code, Some(127));
    assert_eq!(redis.keys(), ["job"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_lockctl_that_is_replaced_or_removed_while_it_waits_runs_its_command() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = directory.path().join("lockctl");
    for is_replaced in [false, true] {
        std::fs::hard_link(env!("CARGO_BIN_EXE_lockctl"), &installed).unwrap();
        let held = hold(locks.lock("job"));
        let mut command = Command::new(&installed);
        command
            .env("LOCK_URL", redis.url())
            .env_remove("LOCK_PREFIX");
        command.args(["run", "job", "--wait=forever", "--", "echo", "ran"]);
        let mut waiting = Process::spawn(&mut command);
        await_waiters(&locks, "job", 1);
        std::fs::remove_file(&installed).unwrap();
        if is_replaced {
            std::fs::write(&installed, "half of an upgrade").unwrap();
        }
        SERVICES.block_on(held.release()).unwrap();
        waiting.expect_line("ran");
        assert!(waiting.wait().success());
    }
}

#[test]
fn readers_and_permit_holders_share() {
    let redis = Redis::start();
    let url = &redis.url();
    for (mode, excluded) in [("--read", "--lease=30s"), ("--permits=2", "--permits=2")] {
        let holders = [holding(url, &[mode]), holding(url, &[mode])];
        Outcome::of(&mut shell(url, &[excluded], "true"), "").fails(75, "busy");
        for mut holder in holders {
            holder.send_line("");
            assert!(holder.wait().success());
        }
    }
}

#[test]
fn signals_reach_the_command_which_keeps_the_lock_until_it_ends() {
    let redis = Redis::start();
    // Each signal interrupts one `read`.
    let script = "trap 'echo usr1' USR1; trap 'echo term' TERM; echo ready
        for try in 1 2 3; do read line && exit 7; done";
    let mut process = Process::spawn(&mut shell(&redis.url(), &[], script));
    process.expect_line("ready");
    for (signal, echo) in [("USR1", "usr1"), ("TERM", "term")] {
        process.signal(signal);
        process.expect_line(echo);
        assert_eq!(redis.keys(), ["job"]);
    }
    process.send_line("");
    assert_eq!(process.wait().signal(), Some(15));
    assert!(redis.keys().is_empty());
}

#[test]
fn a_signal_during_the_wait_leaves_the_line() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let _held = hold(locks.lock("job"));
    let mut process = Process::spawn(&mut shell(&redis.url(), &["--wait=forever"], "true"));
    await_waiters(&locks, "job", 1);
    process.signal("TERM");
    assert_eq!(process.wait().signal(), Some(15));
    assert_eq!(redis.query::<u32>(&["HLEN", "job"]), 1);
}

/// Starts a shell in which `$LOCKCTL` is the program.
#[cfg(target_os = "linux")]
fn launch(redis: &Redis, launcher: &[&str]) -> Process {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).env("SHELL", "/bin/sh");
    command.env("LOCKCTL", env!("CARGO_BIN_EXE_lockctl"));
    Process::spawn(command.env("LOCK_URL", redis.url()))
}

#[cfg(target_os = "linux")]
#[test]
fn an_ignored_hangup_stays_ignored() {
    let redis = Redis::start();
    let script = r#"trap '' HUP; "$LOCKCTL" run job -- sh -c 'kill -s HUP $$ $PPID; echo alive'"#;
    let mut process = launch(&redis, &["sh", "-c", script]);
    process.expect_line("alive");
    assert!(process.wait().success());
}
