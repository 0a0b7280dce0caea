//! `release`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use lock_testkit::{Redis, until};

use crate::{Outcome, SERVICES, ask, await_waiters, hold, lockctl, service};

#[test]
fn only_a_yes_releases() {
    let redis = Redis::start();
    let held = hold(service(&redis.url()).lock("job"));
    let answer = |text| Outcome::of(&mut lockctl(&redis.url(), &["release", "job"]), text);
    for refusal in ["", "\n", "n\n", "yesterday\n"] {
        answer(refusal).fails(1, "nothing was released");
        assert_eq!(redis.keys(), ["job"]);
    }

    let outcome = answer(" Yes\r\n");
    assert!(
        outcome
            .stderr
            .contains(&format!("pid {}", std::process::id()))
    );
    assert_eq!(
        (outcome.code, &*outcome.stdout),
        (Some(0), "job: released\n")
    );
    assert!(redis.keys().is_empty());
    until("the holder knows", || !held.is_held());
}

#[test]
fn the_question_says_how_many_will_run_next() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let _held = hold(locks.lock("job"));
    let question = || Outcome::of(&mut lockctl(&redis.url(), &["release", "job"]), "n").stderr;
    assert!(!question().contains("Waiting"));
    SERVICES.spawn(service(&redis.url()).lock("job").wait_forever().acquire());
    await_waiters(&locks, "job", 1);
    assert!(question().contains("Waiting processes: 1."));
}

#[test]
fn the_flag_skips_the_question_and_a_free_key_needs_none() {
    let redis = Redis::start();
    let url = &redis.url();
    let _held = hold(service(url).lock("job"));
    assert_eq!(
        ask(url, &["release", "job", "--yes"]).success(),
        "job: released\n"
    );
    assert_eq!(
        ask(url, &["release", "job", "--yes"]).success(),
        "job: not held\n"
    );
    assert_eq!(ask(url, &["release", "job"]).success(), "job: not held\n");
}

#[test]
fn data_is_left_alone() {
    let redis = Redis::start();
    redis.query::<()>(&["SET", "balance", "100"]);
    ask(&redis.url(), &["release", "balance", "-y"]).fails(2, "it may be data");
    assert_eq!(redis.keys(), ["balance"]);
}

#[test]
fn a_yes_does_not_carry_over_to_a_new_holder() {
    let redis = Redis::start();
    let locks = service(&redis.url());
    let first = hold(locks.lock("job"));
    let mut command = lockctl(&redis.url(), &["release", "job"]);
    let mut asking = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut question = BufReader::new(asking.stderr.take().unwrap());
    question.skip_until(b'?').unwrap();

    SERVICES.block_on(first.release()).unwrap();
    let _second = hold(locks.lock("job"));
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert_eq!(asking.wait().unwrap().code(), Some(1));
    assert!(
        std::io::read_to_string(question)
            .unwrap()
            .contains("a new holder")
    );
    assert_eq!(redis.keys(), ["job"]);
}
