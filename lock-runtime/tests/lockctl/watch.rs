//! `list --watch`.

use std::time::Duration;

use lock_runtime::LockGuard;
use lock_testkit::{Port, Process, Proxy, Redis, until};
use serde_json::Value;

use crate::terminal::{CTRL_C, CTRL_Z, Terminal, signal, state};
use crate::{SERVICES, ask, await_waiters, hold, lockctl, service};

const WATCH: &str = "lockctl list --watch";

/// Holds `old`, `warm` and `hot` in that order. One waits for `warm`, and two for `hot`.
fn busy_keys(url: &str) -> [LockGuard; 3] {
    let locks = service(url);
    [("old", 0), ("warm", 1), ("hot", 2)].map(|(key, waiters)| {
        let guard = hold(locks.lock(key));
        for _ in 0..waiters {
            SERVICES.spawn(service(url).lock(key).wait_forever().acquire());
        }
        await_waiters(&locks, key, waiters);
        guard
    })
}

/// The first word of each line of the tables.
fn first_words(screen: &str) -> Vec<&str> {
    let lines = screen.lines().skip(1);
    lines
        .filter_map(|line| line.split_whitespace().next())
        .collect()
}

#[test]
fn it_ranks_the_keys_and_follows_them_without_erasing_the_screen() {
    let redis = Redis::start();
    let [old, _warm, _hot] = busy_keys(&redis.url());
    let terminal = Terminal::run(&redis.url(), WATCH, "");
    let screen = terminal.expect_that("all are ranked", |screen| {
        first_words(screen) == ["MOST", "hot", "warm", "OLDEST", "old", "warm", "hot"]
    });
    assert!(screen.contains("keys: 3  waiters: 3"), "{screen}");
    SERVICES.block_on(old.release()).unwrap();
    terminal.expect_that("the released key is gone", |screen| {
        first_words(screen) == ["MOST", "hot", "warm", "OLDEST", "warm", "hot"]
    });
    assert!(!terminal.output().contains("\x1b[2J"));
}

#[test]
fn it_fits_the_terminal_at_every_size() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let key = |number| format!("k{number:02}:{}", "鍵".repeat(60));
    let _held = Vec::from_iter((0..50).map(|number| hold(locks.lock(key(number)))));
    let terminal = Terminal::run(&redis.url(), WATCH, "");
    terminal.expect("keys: 50");
    for (rows, columns) in [(40, 120), (2, 3), (10, 50)] {
        terminal.resize(rows, columns);
        terminal.expect_that("the last row is filled to its end", |screen| {
            let lines: Vec<_> = screen.lines().collect();
            let is_cut = |line: &&str| line.ends_with('…');
            let last = format!("k{:02}:", rows.saturating_sub(7));
            match rows {
                2 => lines.first().is_some_and(is_cut),
                _ => {
                    lines.len() == usize::from(rows)
                        && lines[0].contains("keys: 50")
                        && lines
                            .last()
                            .is_some_and(|line| line.starts_with(&last) && is_cut(line))
                }
            }
        });
    }
}

#[test]
fn keys_and_notes_are_escaped() {
    let redis = Redis::start();
    let lock = service(&redis.url()).lock("a\x1b]0;x\x07\n\u{9b}");
    let _held = hold(lock.note("b\x1b]0;y\x07\u{9b}"));
    for options in ["", "| cat", "--json"] {
        let terminal = Terminal::run(&redis.url(), &format!("{WATCH} {options}"), "");
        until("both are shown", || {
            let output = terminal.output();
            output.contains("]0;x") && output.contains("]0;y")
        });
        let output = terminal.output();
        assert!(!output.contains("\x1b]") && !output.contains(['\x07', '\u{9b}']));
    }
}

#[test]
fn it_shows_an_outage_and_goes_on() {
    let nowhere = Port::reserve();
    let proxy = Proxy::to(nowhere.number());
    let terminal = Terminal::run(&proxy.url(), WATCH, "");
    terminal.expect("unavailable");
    let redis = Redis::start();
    let _held = hold(service(&redis.url()).lock("report"));
    proxy.repoint(redis.port());
    terminal.expect("report");
    proxy.cut();
    terminal.expect_that("the error is above the last listing", |screen| {
        screen.contains("unavailable") && screen.contains("report")
    });
    proxy.heal();
    terminal.expect_that("the error is gone", |screen| {
        !screen.contains("unavailable")
    });
}

#[test]
fn a_bad_url_or_password_ends_it() {
    let guarded = Redis::start_with(&["--requirepass", "right"]);
    ask(&guarded.url(), &["list", "--watch"]).fails(69, "NOAUTH");
    ask("http://127.0.0.1", &["list", "--watch"]).fails(2, "redis://");
    let terminal = Terminal::run("http://127.0.0.1", &format!("{WATCH}; echo [code $?]"), "");
    assert_eq!(terminal.value("code"), "2");
    terminal.expect("redis://");
}

/// `check` prints the last exit code, and whether the terminal's settings are as they were.
fn watching(redis: &Redis, script: &str) -> Terminal {
    let start = r#"echo earlier text; before=$(stty -g)
        check() { echo "[$1 $? $(test "$before" = "$(stty -g)" && echo same)]"; read line; }"#;
    let terminal = Terminal::run(&redis.url(), &format!("{start}; {script}"), "");
    terminal.expect("keys: 0");
    terminal
}

#[track_caller]
fn assert_restored(terminal: &Terminal, check: &str, code: u8) {
    assert_eq!(terminal.value(check), format!("{code} same"));
    let screen = terminal.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor());
    assert!(screen.contents().starts_with("earlier text"));
}

#[test]
fn ctrl_c_leaves_the_terminal_as_it_was() {
    let redis = Redis::start();
    let terminal = watching(&redis, &format!("trap : INT; {WATCH}; check ended"));
    terminal.press(CTRL_C);
    assert_restored(&terminal, "ended", 130);
}

#[test]
fn ctrl_z_and_sigterm_leave_the_terminal_as_it_was() {
    let redis = Redis::start();
    let script = format!("set -m; {WATCH}; check stopped; jobs -p >pid; fg; check ended");
    let terminal = watching(&redis, &script);
    terminal.press(CTRL_Z);
    assert_restored(&terminal, "stopped", 147);
    terminal.press("\n");
    terminal.expect("keys: 0");
    let pid = std::fs::read_to_string(terminal.directory.path().join("pid"));
    signal("TERM", pid.unwrap().trim());
    assert_restored(&terminal, "ended", 143);
}

#[test]
fn in_the_background_it_leaves_the_terminal_alone_and_can_be_ended() {
    let redis = Redis::start();
    let script = format!("set -m; {WATCH}; bg; jobs -p >pid; check resumed");
    let terminal = watching(&redis, &script);
    terminal.press(CTRL_Z);
    assert_restored(&terminal, "resumed", 0);
    let scans = redis.calls("scan");
    until("it lists again", || redis.calls("scan") > scans);
    let pid = std::fs::read_to_string(terminal.directory.path().join("pid"));
    let pid = pid.unwrap();
    assert_restored(&terminal, "resumed", 0);
    signal("TERM", pid.trim());
    until("it has ended", || {
        matches!(state(pid.trim()), None | Some('Z'))
    });
}

#[test]
fn a_pipe_gets_plain_text_until_its_reader_leaves() {
    let redis = Redis::start();
    let _held = busy_keys(&redis.url());
    let script = format!("{WATCH} | head -n 14; echo [code ${{PIPESTATUS[0]}}]");
    let terminal = Terminal::run(&redis.url(), &script, "");
    assert_eq!(terminal.value("code"), "0");
    assert_eq!(terminal.output().matches("MOST WAITERS").count(), 2);
    assert!(!terminal.output().contains('\x1b'));
}

#[test]
fn json_has_a_line_for_each_listing_and_a_slow_listing_earns_a_long_pause() {
    let redis = Redis::start();
    let _held = busy_keys(&redis.url());
    let proxy = Proxy::to(redis.port());
    // A listing takes at least two round trips.
    proxy.delay_replies(Duration::from_millis(150));
    let watch = Process::spawn(&mut lockctl(&proxy.url(), &["list", "--watch", "--json"]));
    let next = || serde_json::from_str::<Value>(&watch.expect_line("")).unwrap();
    let (first, second) = (next(), next());
    assert_eq!(first["keys"], 3);
    assert_eq!(first["most_waiters"][0]["key"], "hot");
    assert_eq!(first["oldest_holds"][0]["key"], "old");
    let at = |line: &Value| humantime::parse_rfc3339(line["at"].as_str().unwrap()).unwrap();
    assert!(at(&second) >= at(&first) + Duration::from_millis(9 * 300));
}
