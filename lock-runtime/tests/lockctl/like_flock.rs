//! `run` on a terminal. Each case runs under the real `flock` too, which shows that it is right.

use std::os::unix::process::ExitStatusExt;

use lock_testkit::{Redis, until};

use crate::terminal::{CTRL_BACKSLASH, CTRL_C, CTRL_Z, Terminal, signal, state};
use crate::{await_waiters, hold, service};

const PROMPT: &str = r#"echo ready; read answer </dev/tty; echo "[answer $answer]""#;
/// The last program says that it is ready, because a shell may overlook a signal between programs.
const DIES: &str = "echo ready >file; exec tail -f file";
const EXITS_WITH_0: &str = "trap 'exit 0' INT; echo ready; while :; do sleep 0.1; done";

/// In `script`, `JOB` runs `command` under a lock, and `OUTER` takes another lock.
fn under_both(script: &str, command: &str, case: impl Fn(&mut Terminal)) {
    let redis = Redis::start();
    for tool in ["flock KEY", "lockctl run KEY --"] {
        eprintln!("under {tool}: {script}");
        let job = tool.replace("KEY", "job") + r#" bash -c "$COMMAND""#;
        let script = (script.replace("JOB", &job)).replace("OUTER", &tool.replace("KEY", "outer"));
        case(&mut Terminal::run(&redis.url(), &script, command));
        assert_eq!(redis.keys(), [""; 0]);
    }
}

#[track_caller]
fn assert_interrupted(terminal: &mut Terminal) {
    assert_eq!(terminal.wait().signal(), Some(2));
    assert!(!terminal.directory.path().join("next-step").exists());
}

#[test]
fn ctrl_c_stops_the_script_whether_or_not_the_command_has_read_the_terminal() {
    for script in ["JOB; touch next-step", "OUTER JOB; touch next-step"] {
        for start in ["", "read line;"] {
            for rest in [DIES, EXITS_WITH_0] {
                let command = format!("{start} {rest}");
                under_both(script, &command, |terminal| {
                    terminal.press("\n");
                    terminal.expect("ready");
                    terminal.press(CTRL_C);
                    assert_interrupted(terminal);
                });
            }
        }
    }
}

#[test]
fn ctrl_c_during_the_wait_leaves_the_line_and_stops_the_script() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let _held = hold(locks.lock("job"));
    let script = "lockctl run job --wait forever -- true; touch next-step";
    let mut terminal = Terminal::run(&redis.url(), script, "");
    await_waiters(&locks, "job", 1);
    terminal.press(CTRL_C);
    assert_interrupted(&mut terminal);
    assert_eq!(redis.query::<u32>(&["HLEN", "job"]), 1);
}

#[test]
fn ctrl_backslash_is_reported_as_a_quit() {
    let script = "ulimit -c 0; trap : QUIT; JOB; echo [code $?]";
    under_both(script, &format!("read line; {DIES}"), |terminal| {
        terminal.press("\n");
        terminal.expect("ready");
        terminal.press(CTRL_BACKSLASH);
        assert_eq!(terminal.value("code"), "131");
        terminal.expect("Quit");
    });
}

#[test]
fn a_command_that_interrupts_itself_does_not_stop_the_script() {
    let command = "read line; kill -s INT $$";
    under_both("JOB; echo [code $?]", command, |terminal| {
        terminal.press("\n");
        assert_eq!(terminal.value("code"), "130");
    });
}

#[test]
fn a_prompt_is_answered_however_the_run_is_started() {
    for script in [
        "JOB; true",
        "OUTER JOB; true",
        "timeout --foreground 100 JOB; true",
        "set -m; timeout --foreground 100 OUTER JOB; true",
        "JOB </dev/null; true",
        "echo input | OUTER JOB | cat",
        "trap '' TTIN; JOB; true",
    ] {
        under_both(script, PROMPT, |terminal| {
            terminal.expect("ready");
            terminal.press("yes\n");
            assert_eq!(terminal.value("answer"), "yes");
            assert!(terminal.wait().success());
        });
    }
}

#[test]
fn a_pager_reads_the_terminal_after_the_command_has() {
    let script = r#"mkfifo end; JOB | { read first; echo "[first $first]"
        read key </dev/tty; echo "[key $key]"; echo >end; }"#;
    under_both(
        script,
        r#"read line; echo "$line"; read line <end"#,
        |terminal| {
            terminal.press("one\n");
            assert_eq!(terminal.value("first"), "one");
            terminal.press("q\n");
            assert_eq!(terminal.value("key"), "q");
            assert!(terminal.wait().success());
        },
    );
}

#[test]
fn the_command_is_told_of_a_resize() {
    let command = r#"trap 'echo "[size $(stty size)]"; exit' WINCH
        echo ready; while :; do sleep 0.1; done"#;
    under_both("JOB; true", command, |terminal| {
        terminal.expect("ready");
        terminal.resize(30, 90);
        assert_eq!(terminal.value("size"), "30 90");
        assert!(terminal.wait().success());
    });
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let script = "set -m; OUTER JOB; echo [stopped $?]; read line; fg >/dev/null";
    under_both(script, &format!("echo [pid $$]; {PROMPT}"), |terminal| {
        let pid = terminal.value("pid");
        terminal.press(CTRL_Z);
        assert_eq!(terminal.value("stopped"), "148");
        until("the command is stopped", || state(&pid) == Some('T'));
        terminal.press("\nyes\n");
        assert_eq!(terminal.value("answer"), "yes");
        assert!(terminal.wait().success());
    });
}

#[test]
fn a_background_job_stops_at_its_prompt_until_fg() {
    let script = "set -m; JOB & wait $!; echo [stopped $?]; fg >/dev/null";
    under_both(script, PROMPT, |terminal| {
        assert_eq!(terminal.value("stopped"), "149");
        terminal.press("yes\n");
        assert_eq!(terminal.value("answer"), "yes");
        assert!(terminal.wait().success());
    });
}

#[test]
fn a_signal_that_asks_to_stop_is_the_cause_of_death_after_the_release() {
    let redis = Redis::start();
    let script = r#"echo [lockctl $$]; exec lockctl run job -- bash -c "$COMMAND""#;
    let command = "trap 'echo told; exit 0' HUP INT QUIT TERM; ulimit -c 0
        echo ready; while :; do sleep 0.1; done";
    for (name, number) in [("HUP", 1), ("INT", 2), ("QUIT", 3), ("TERM", 15)] {
        let mut terminal = Terminal::run(&redis.url(), script, command);
        terminal.expect("ready");
        signal(name, &terminal.value("lockctl"));
        assert_eq!(terminal.wait().signal(), Some(number));
        assert!(redis.keys().is_empty());
        terminal.expect("told");
    }
}
