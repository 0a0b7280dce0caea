//! Bad arguments, bad servers, and passwords.

use lock_testkit::{Port, Process, Proxy, Redis, until};

use crate::{Outcome, ask, hold, lockctl, service};

const EVERY_ACTION: [&[&str]; 5] = [
    &["list"],
    &["inspect", "key"],
    &["release", "key", "--yes"],
    &["doctor"],
    &["run", "key", "--", "echo", "ran"],
];

#[test]
fn bad_arguments_are_refused_with_the_reason() {
    let redis = Redis::start();
    let cases: [(&[&str], &str); 13] = [
        (&[], "Usage: lockctl"),
        (&["lsit"], "'list'"),
        (&["inspect"], "<KEY>"),
        (&["inspect", " "], "the key is blank"),
        (&["list", "--jsn"], "'--json'"),
        (&["list", "--timeout", "0s"], "more than zero"),
        (&["run", "key"], "<COMMAND>"),
        (&["run", "key", "echo"], "<KEY> -- <COMMAND>"),
        (
            &["run", "key", "--wait", "5", "--", "echo"],
            "with its unit",
        ),
        (
            &["run", "key", "--lease", "1ms", "--", "echo"],
            "minimum of 100ms",
        ),
        (
            &["run", "key", "--permits", "0", "--", "echo"],
            "at least 1",
        ),
        (
            &["run", "key", "--permits=2", "--read", "--", "echo"],
            "cannot be used with",
        ),
        (&["list", "--url", "http://127.0.0.1"], "redis://"),
    ];
    for (arguments, reason) in cases {
        let outcome = ask(&redis.url(), arguments);
        outcome.fails(2, reason);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn durations_are_read_as_the_attribute_reads_them() {
    let redis = Redis::start();
    let run = |flag, text| ask(&redis.url(), &["run", "key", flag, text, "--", "true"]);
    // The refusal of a long lease shows how it was read.
    for text in ["36h 30d", " 31.5 D ", "31Days12H", "31 days 720 MIN"] {
        run("--lease", text).fails(2, "a lease of 1month 1day 1h 26m 24s");
    }
    for text in ["0", "Forever"] {
        run("--wait", text).success();
    }
    for (text, reason) in [
        ("5M", "minutes or months"),
        ("1 30s", "with its unit"),
        ("1m 30", "with its unit"),
        ("", "with its unit"),
        ("99999999999999999999s", "out of range"),
        ("18446744073709551615s 1000000000ns", "out of range"),
        ("213503982334601d 25215s 1000000000ns", "out of range"),
    ] {
        run("--max-hold", text).fails(2, reason);
    }
}

#[test]
fn there_is_no_default_server() {
    let unset = Outcome::of(lockctl("", &["list"]).env_remove("REDIS_URL"), "");
    unset.fails(2, "set LOCK_URL or pass --url");
    ask("", &["list"]).fails(2, "set LOCK_URL or pass --url");
}

#[test]
fn lock_url_comes_before_redis_url_unless_it_is_blank() {
    let redis = Redis::start();
    let url = &*redis.url();
    let list = |lock_url, redis_url, options: &[&str]| {
        let mut command = lockctl(redis_url, &["list"]);
        Outcome::of(command.args(options).env("LOCK_URL", lock_url), "")
    };
    list(url, "nonsense", &[]).success();
    list(" ", url, &[]).success();
    list("nonsense", "nonsense", &["--url", url]).success();
    list(url, url, &["--url", ""]).fails(2, "no server given");
}

#[test]
fn an_unreachable_server_fails_every_action() {
    let port = Port::reserve();
    for action in EVERY_ACTION {
        let outcome = ask(&format!("redis://127.0.0.1:{}", port.number()), action);
        outcome.fails(69, "Redis is unavailable");
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn a_silent_server_times_out() {
    let redis = Redis::start();
    redis.pause();
    ask(&redis.url(), &["list", "--timeout", "200ms"]).fails(69, "Redis is unavailable");
}

#[test]
fn the_flag_wins_over_the_variable_on_either_side_of_the_action() {
    let url = &Redis::start();
    ask("nonsense", &["--url", &url.url(), "list"]).success();
    ask("nonsense", &["list", "--url", &url.url()]).success();
}

#[test]
fn no_output_shows_a_password() {
    let redis = Redis::start_with(&["--requirepass", "s3cret-right"]);
    let closed = Port::reserve();
    let right = format!("redis://:s3cret-right@{}", redis.address());
    let urls = [
        (right.clone(), 0),
        (format!("redis://:s3cret-wrong@{}", redis.address()), 69),
        (format!("redis://:s3cret@127.0.0.1:{}", closed.number()), 69),
        ("redis://:s3cret@127.0.0.1:port".into(), 2),
        (format!("rdis://:s3cret@{}", redis.address()), 2),
    ];
    let check = |url: &str, arguments: &[&str], code| {
        let outcome = ask(url, arguments);
        assert_eq!(outcome.code, Some(code), "{arguments:?}: {outcome:?}");
        assert!(!format!("{outcome:?}").contains("s3cret"), "{outcome:?}");
    };
    for (url, code) in &urls {
        EVERY_ACTION
            .iter()
            .for_each(|action| check(url, action, *code));
    }
    check(&right, &["--help"], 0);
    check(&right, &["run", "--help"], 0);
    check(&right, &[], 2);
    check(&right, &[&right, "list"], 2);
    check(&right, &["doctor", &right], 2);
    check(&right, &["list", &format!("--timeout={right}")], 2);
    check(&right, &["list", &format!("--uri={right}")], 2);
    check(&right, &["list", &right], 2);
    check(&right, &["inspect", &right], 2);
    let as_typed = right.replace("redis", " Redis");
    check(&right, &["inspect", &as_typed], 2);
    for url in [
        "redis-sentinel://:s3cret@host/main",
        "'rediss-cluster://:s3cret@host'",
        "postgres://app:s3cret@host/shop",
        "host:6380,password=s3cret,ssl=True",
    ] {
        check(&right, &["inspect", url], 2);
        check(&right, &["run", url, "--", "true"], 2);
    }
}

#[test]
fn a_run_with_a_wait_sits_out_an_outage_at_its_start() {
    let nowhere = Port::reserve();
    let proxy = Proxy::to(nowhere.number());
    let run = |wait| {
        lockctl(
            &proxy.url(),
            &["run", "key", "--wait", wait, "--", "echo", "ran"],
        )
    };
    Outcome::of(&mut run("300ms"), "").fails(69, "Redis is unavailable");

    let before = proxy.accepted();
    let mut waiting = Process::spawn(&mut run("30s"));
    until("it has tried twice", || proxy.accepted() >= before + 2);
    let redis = Redis::start();
    proxy.repoint(redis.port());
    waiting.expect_line("ran");
    assert!(waiting.wait().success());
}

#[test]
fn the_prefix_comes_from_the_environment_and_is_named_when_nothing_is_found() {
    let redis = Redis::start();
    let _guard = hold(service(&redis.url()).lock("shop:job"));
    let ask = |arguments| {
        Outcome::of(
            lockctl(&redis.url(), arguments).env("LOCK_PREFIX", "shop:"),
            "",
        )
    };
    ask(&["run", "job", "--", "true"]).fails(75, "busy");
    assert_eq!(
        ask(&["inspect", "job", "--prefix", "bank:"]).success(),
        "job: free (under the prefix \"bank:\")\n"
    );
}
