//! `list`, `inspect` and `release` on keys that have no process behind them.

use std::time::Duration;

use lock_runtime::LockError;
use lock_testkit::Redis;

use crate::{Outcome, SERVICES, ask, hold, lockctl, service};

const HOUR: Duration = Duration::from_secs(3600);

fn are_shown_and_released(url: &str) {
    let locks = service(url);
    let charge = |receipt: &'static str| {
        let body = move |_| async move { Ok::<_, LockError>(receipt.to_owned()) };
        let charged = SERVICES.block_on(locks.lock("charge").run_once(HOUR, body));
        charged.unwrap()
    };
    charge("secret");
    let detaching = hold(locks.lock("doc").note("ann")).detach(HOUR);
    let voucher = SERVICES.block_on(detaching).unwrap();

    let table = ask(url, &["list"]).success();
    let start = |row: &str| row.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = table.lines().skip(1).map(start).collect();
    assert_eq!(rows, ["charge finished", "doc detached"]);

    let mut printed = table + &ask(url, &["list", "--json"]).success();
    for (key, state, other_state, risk) in [
        ("charge", "finished", "detached", "result is then forgotten"),
        ("doc", "detached", "finished", "voucher then lapses"),
    ] {
        let text = ask(url, &["inspect", key]).success();
        assert!(text.lines().any(|row| row.starts_with(state)), "{text}");
        let json = ask(url, &["inspect", key, "--json"]).json();
        let flags = ["ended", state, other_state].map(|flag| json["holders"][0][flag].as_bool());
        assert_eq!(flags, [true, true, false].map(Some), "{json}");

        let released = Outcome::of(&mut lockctl(url, &["release", key]), "y\n");
        assert!(released.stderr.contains(risk), "{released:?}");
        assert_eq!(released.stdout, format!("{key}: released\n"));
        printed += &format!("{text}{json}{}", released.stderr);
    }
    assert!(printed.contains(r#"note "ann""#), "{printed}");
    for hidden in ["secret", &voucher.to_string()] {
        assert!(!printed.contains(hidden), "{printed}");
    }

    assert_eq!(charge("new"), "new");
    let resumed = SERVICES.block_on(locks.lock("doc").resume(&voucher).acquire());
    assert!(
        matches!(resumed, Err(LockError::Lapsed { .. })),
        "{resumed:?}"
    );
}

#[test]
fn they_are_shown_and_released_on_redis() {
    let redis = Redis::start();
    are_shown_and_released(&redis.url());
}

#[cfg(feature = "postgres")]
#[test]
fn they_are_shown_and_released_on_postgres() {
    let postgres = lock_testkit::Postgres::start();
    are_shown_and_released(&postgres.url());
}
