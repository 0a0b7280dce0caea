//! The HTTP service serves the metrics that ops/alerts.yml reads.

use std::collections::BTreeSet;

use lock_testkit::{Postgres, Redis, until};

use crate::service::{Instance, stalled_claim};

const RULES: &str = include_str!("../../ops/alerts.yml");
const KEY: &str = r#"key="lock:coupon:<coupon_id>""#;

fn scrape(service: &Instance) -> String {
    let (reply, format) = (service.send("GET /metrics", "")).reply_and_header("content-type");
    assert!(format.unwrap().starts_with("text/plain; version=0.0.4"));
    reply.strip_prefix("200 ").expect("a success").to_owned()
}

fn serves(service: &Instance, sample: &str) -> bool {
    scrape(service).lines().any(|line| line == sample)
}

fn gauges_are(service: &Instance, waiting: u32, held: u32) -> bool {
    let is = |name, value| {
        serves(
            service,
            &format!("distributed_lock_{name}{{{KEY}}} {value}"),
        )
    };
    is("waiting", waiting) && is("held", held)
}

/// The name of a recording rule has colons, and starts with its labels.
fn metrics_in_the_rules() -> BTreeSet<&'static str> {
    let words = RULES.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    BTreeSet::from_iter(words.filter(|word| word.starts_with("distributed_lock")))
}

fn outcomes_in_the_rules() -> BTreeSet<&'static str> {
    let matchers = RULES.split("outcome=").skip(1);
    let patterns = matchers.map(|matcher| matcher.split('"').nth(1).unwrap());
    BTreeSet::from_iter(patterns.flat_map(|pattern| pattern.split('|')))
}

#[test]
fn the_gauges_follow_a_holder_and_a_waiter() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let service = Instance::on(&redis, &postgres, &["--wait=60s"]);
    assert_eq!(scrape(&service).trim(), "");
    service.create(5);
    let (holder, stall) = stalled_claim(&postgres, &service, 1);
    let waiter = service.claim(2);
    until("one holds and one waits", || gauges_are(&service, 1, 1));

    drop(stall);
    assert_eq!(holder.reply(), r#"201 {"left":4}"#);
    assert_eq!(waiter.reply(), r#"201 {"left":3}"#);
    assert!(gauges_are(&service, 0, 0), "{}", scrape(&service));
    for sample in [
        format!(r#"distributed_lock_calls_total{{{KEY},outcome="released"}} 2"#),
        format!(r#"distributed_lock_wait_seconds_bucket{{{KEY},le="+Inf"}} 2"#),
        format!(r#"distributed_lock_hold_seconds_bucket{{{KEY},le="+Inf"}} 2"#),
    ] {
        assert!(serves(&service, &sample), "{}", scrape(&service));
    }
}

#[test]
fn every_metric_and_outcome_that_the_rules_name_is_served() {
    let (mut redis, postgres) = (Redis::start(), Postgres::start());
    let service = Instance::on(&redis, &postgres, &["--wait=0s"]);
    // Only a claim with no fence is dropped when its client hangs up.
    let unfenced = Instance::on(&redis, &postgres, &["--wait=60s", "--lock-only"]);
    service.await_ready();
    service.create(5);

    // The first is released, and the second is replayed.
    for _ in 0..2 {
        let claim = service.send_with("POST /coupons/1/claims/1", "idempotency-key: a\r\n", "");
        assert_eq!(claim.reply(), r#"201 {"left":4}"#);
    }

    let (loser, stall) = stalled_claim(&postgres, &service, 2);
    assert_eq!(service.claim(3).reply(), r#"409 {"error":"busy"}"#);
    let busy = format!(r#"distributed_lock_calls_total{{{KEY},outcome="busy"}} 1"#);
    assert!(serves(&service, &busy), "{}", scrape(&service));
    redis.query::<()>(&["DEL", "lock:coupon:1"]);
    drop(stall);
    loser.reply();

    let (dropped, stall) = stalled_claim(&postgres, &unfenced, 4);
    dropped.hang_up();
    drop(stall);

    redis.kill();
    assert_eq!(service.claim(5).reply(), r#"503 {"error":"unavailable"}"#);

    let (metrics, outcomes) = (metrics_in_the_rules(), outcomes_in_the_rules());
    assert!(metrics.contains("distributed_lock_calls_total") && outcomes.contains("busy"));
    let metrics = metrics.iter().map(|name| format!("\n{name}{{{KEY}"));
    let outcomes = outcomes.iter().map(|it| format!(r#",outcome="{it}"}} "#));
    for wanted in metrics.chain(outcomes) {
        until(&format!("{wanted} is served"), || {
            (scrape(&service) + &scrape(&unfenced)).contains(&wanted)
        });
    }
}
