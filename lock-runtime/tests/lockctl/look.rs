//! `list` and `inspect`.

use std::process::Stdio;
use std::time::Duration;

use lock_runtime::{Mode, OnCancel};
use lock_testkit::{Cluster, Redis};
use serde_json::{Value, json};

use crate::{SERVICES, ask, await_waiters, hold, lockctl, service};

fn keys(url: &str, arguments: &[&str]) -> Vec<String> {
    let listing = ask(url, &[&["list", "--json"], arguments].concat()).json();
    let key = |lock: &Value| lock["key"].as_str().unwrap().to_owned();
    listing.as_array().unwrap().iter().map(key).collect()
}

#[test]
fn an_empty_server_has_nothing_to_show() {
    let redis = Redis::start();
    let url = &redis.url();
    assert_eq!(ask(url, &["list"]).success(), "no locks are taken\n");
    assert_eq!(ask(url, &["list", "--json"]).json(), json!([]));
    assert_eq!(ask(url, &["inspect", "job"]).success(), "job: free\n");
    assert_eq!(ask(url, &["inspect", "job", "--json"]).json(), Value::Null);
}

#[test]
fn the_table_has_a_row_for_each_holder_and_none_for_data() {
    let redis = Redis::start();
    let url = &redis.url();
    let (one, other) = (service(url), service(url));
    let _held = [
        hold(one.lock("a")),
        hold(one.lock("b").mode(Mode::Read)),
        hold(other.lock("b").mode(Mode::Read)),
        hold(one.lock("c").permits(3)),
    ];
    let redisson = "0a1b2c3d-0000-4000-8000-0123456789ab:1";
    redis.query::<()>(&["HSET", "d", redisson, "1"]);
    redis.query::<()>(&["HSET", "e", "name", "data"]);
    redis.query::<()>(&["SET", "f", "data"]);

    let table = ask(url, &["list"]).success();
    let start = |row: &str| row.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = table.lines().map(start).collect();
    assert_eq!(
        rows,
        [
            "KEY MODE",
            "a write",
            "b read",
            "b read",
            "c 1",
            "d foreign"
        ]
    );
    assert!(
        table.contains(&format!("pid {}", std::process::id())),
        "{table}"
    );
    assert!(
        table.contains("1 of 3") && table.contains(redisson),
        "{table}"
    );
}

#[test]
fn inspect_names_the_holder_and_the_waiters() {
    let redis = Redis::start();
    let url = &redis.url();
    let locks = service(url);
    let _held = hold(locks.lock("job"));
    let waiter = SERVICES.spawn(
        service(url)
            .lock("job")
            .mode(Mode::Read)
            .wait_forever()
            .acquire(),
    );
    await_waiters(&locks, "job", 1);

    let lock = ask(url, &["inspect", "job", "--json"]).json();
    let holder = &lock["holders"][0];
    assert_eq!(holder["pid"], std::process::id());
    assert_eq!(holder["mode"], "write");
    assert!(holder["function"].as_str().unwrap().starts_with(file!()));
    humantime::parse_rfc3339(holder["since"].as_str().unwrap()).unwrap();
    assert_eq!(lock["waiters"][0]["mode"], "read");
    assert!((1..=30_000).contains(&lock["ttl_ms"].as_u64().unwrap()));

    let text = ask(url, &["inspect", "job"]).success();
    assert!(
        text.contains(&format!("holder  write: {}", file!())),
        "{text}"
    );
    assert!(
        text.contains(&format!("waiter  read: {}", file!())),
        "{text}"
    );
    waiter.abort();
}

#[test]
fn prefixes_are_plain_text() {
    let redis = Redis::start();
    let url = &redis.url();
    let _held = hold(service(url).lock_all(["shop:a*", "shop:ab", "shop:b", "other:a"]));
    assert_eq!(keys(url, &["shop:a*"]), ["shop:a*"]);
    assert_eq!(
        ask(url, &["list", "shop:*"]).success(),
        "no lock's key starts with the text \"shop:*\"\n"
    );
    assert_eq!(keys(url, &["--prefix", "shop:"]), ["a*", "ab", "b"]);
    assert_eq!(keys(url, &["--prefix", "shop:", "a"]), ["a*", "ab"]);
    assert_eq!(
        ask(url, &["inspect", "b", "--prefix=shop:", "--json"]).json()["key"],
        "b"
    );
}

#[test]
fn list_covers_every_node_of_a_cluster() {
    let cluster = Cluster::start(0);
    let names: Vec<_> = (10..40).map(|n| format!("job:{n}")).collect();
    let _held = hold(service(&cluster.url()).lock_all(&names));
    assert!(cluster.nodes.iter().all(|node| !node.keys().is_empty()));
    assert_eq!(keys(&cluster.url(), &[]), names);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let redis = Redis::start();
    let url = &redis.url();
    let key = "é\u{1b}[2J\r\u{7f}\u{9b}\u{202e}\nfake row";
    let _held = hold(service(url).lock(key));
    let actions: [&[&str]; 6] = [
        &["list"],
        &["list", "--json"],
        &["inspect", key],
        &["inspect", key, "--json"],
        &["release", key],
        &["run", key, "--", "true"],
    ];
    for action in actions {
        let outcome = ask(url, action);
        let text = outcome.stdout + &outcome.stderr;
        assert!(
            text.contains("é\\u") && text.contains("\\nfake row"),
            "{text:?}"
        );
        assert!(
            !text.contains(['\u{1b}', '\r', '\u{7f}', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(keys(url, &[]), [key]);
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let redis = Redis::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = lockctl(&redis.url(), &["list"]);
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn a_note_is_shown_and_cannot_command_the_terminal() {
    let redis = Redis::start();
    let url = &redis.url();
    let note = "10.0.0.5:8080\x1b[2J";
    let _held = hold(service(url).lock("leader").note(note));
    let inspection = ask(url, &["inspect", "leader", "--json"]).json();
    assert_eq!(inspection["holders"][0]["note"], note);
    for command in [&["list"][..], &["inspect", "leader"]] {
        let text = ask(url, command).success();
        assert!(
            text.contains("10.0.0.5:8080") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

fn shows_a_finished_job_as_kept(url: &str) {
    let lock = service(url).lock("job").note("report 7");
    let running = hold(lock.min_hold(Duration::from_secs(300)));
    let holder = || ask(url, &["inspect", "job", "--json"]).json()["holders"][0].take();
    assert_eq!(holder()["ended"], false);
    assert!(!ask(url, &["list"]).success().contains("kept"));

    SERVICES.block_on(running.release()).unwrap();
    assert_eq!(holder()["ended"], true);
    assert_eq!(holder()["note"], "report 7");
    for (command, row) in [
        (&["list"][..], "\njob  kept  "),
        (&["inspect", "job"], "\nkept  write: "),
    ] {
        let text = ask(url, command).success();
        assert!(text.contains(row) && text.contains("has ended"), "{text}");
    }
    ask(url, &["run", "job", "--", "true"]).fails(75, "has ended");
    ask(url, &["release", "job"]).fails(1, "may then run a second time");
}

#[test]
fn a_body_that_was_cut_short_is_shown_as_lingering() {
    let redis = Redis::start();
    let url = &redis.url();
    drop(hold(service(url).lock("job").on_cancel(OnCancel::Linger)));
    let holder = || ask(url, &["inspect", "job", "--json"]).json()["holders"][0].take();
    lock_testkit::until("it lingers", || holder()["lingering"] == true);
    let text = ask(url, &["list"]).success();
    assert!(
        text.contains("\njob  lingers  ") && text.contains("cut short"),
        "{text}"
    );
    ask(url, &["release", "job"]).fails(1, "may then miss that write");
}

#[test]
fn a_finished_job_is_shown_as_kept_on_redis() {
    shows_a_finished_job_as_kept(&Redis::start().url());
}

#[cfg(feature = "postgres")]
#[test]
fn a_finished_job_is_shown_as_kept_on_postgres() {
    shows_a_finished_job_as_kept(&lock_testkit::Postgres::start().url());
}
