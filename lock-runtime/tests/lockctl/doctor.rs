//! `doctor`.

use std::time::Duration;

use lock_testkit::{Cluster, Gateway, Proxy, Quirk, Redis, Sentinel, Twemproxy};

use crate::{Outcome, ask};

/// Asserts the mark of a check, and that its line or its advice has `text`.
#[track_caller]
fn finds(report: &str, check: &str, mark: &str, text: &str) {
    let start = format!("  {mark:6}{check}");
    let lines = report.lines().skip_while(|line| !line.starts_with(&start));
    let finding: String = lines.take(if mark == "ok" { 1 } else { 2 }).collect();
    assert!(
        finding.contains(text),
        "no {start:?} with {text:?} in\n{report}"
    );
}

fn as_user(redis: &Redis, rules: &str, arguments: &[&str]) -> Outcome {
    let command = format!("ACL SETUSER app reset resetchannels on >word {rules}");
    redis.query::<()>(&command.split(' ').collect::<Vec<_>>());
    let url = format!("redis://app:word@{}", redis.address());
    ask(&url, &[&["doctor"], arguments].concat())
}

#[test]
fn a_careful_server_passes_and_is_left_as_it_was() {
    let redis = Redis::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
    let report = ask(&redis.url(), &["doctor", "--timeout", "20s"]).success();
    finds(&report, "trial", "ok", "released");
    finds(&report, "many keys", "ok", "kept a rival out");
    finds(&report, "race", "ok", "never both won");
    finds(&report, "renewal", "ok", "outlived");
    assert!(report.contains("waiters entered within"), "{report}");
    finds(&report, "endpoint", "ok", "one server");
    finds(&report, "address", "ok", "the same server");
    finds(&report, "eviction", "ok", "noeviction");
    finds(&report, "persistence", "ok", "always");
    finds(&report, "replicas", "ok", "none");
    finds(&report, "permissions", "ok", "allowed");
    assert!(report.contains("median"), "{report}");
    assert!(redis.keys().is_empty());
}

#[test]
fn each_risk_comes_with_advice() {
    let redis = Redis::start_with(&["--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"]);
    let _replica = redis.start_replica();
    let far_away = Proxy::to(redis.port());
    far_away.delay_replies(Duration::from_millis(15));
    let report = ask(&far_away.url(), &["doctor"]).success();
    finds(&report, "latency", "warn", "Move the server nearer");
    finds(&report, "eviction", "warn", "evicts held locks");
    finds(&report, "persistence", "warn", "appendonly yes");
    finds(&report, "replicas", "warn", "replica_acks");
}

#[test]
fn a_full_server_fails() {
    let redis = Redis::start_with(&["--maxmemory", "1"]);
    let outcome = ask(&redis.url(), &["doctor"]);
    outcome.fails(1, "locks will not work");
    finds(&outcome.stdout, "trial", "FAIL", "maxmemory");
}

#[test]
fn missing_permissions_are_named() {
    let redis = Redis::start();
    let no_channels = as_user(&redis, "~* +@all -@dangerous", &[]).success();
    finds(
        &no_channels,
        "permissions",
        "warn",
        "SUBSCRIBE lock-runtime:",
    );
    finds(&no_channels, "eviction", "warn", "unknown");
    finds(&no_channels, "wake-up", "warn", "waiters poll");

    let no_renewal = as_user(&redis, "~* &* +@all -hget", &[]);
    no_renewal.fails(1, "locks will not work");
    finds(&no_renewal.stdout, "permissions", "FAIL", "denied: HGET ");

    for rule in ["-eval", "-time"] {
        let no_script = as_user(&redis, &format!("~* &* +@all {rule}"), &[]);
        no_script.fails(1, "locks will not work");
        finds(&no_script.stdout, "permissions", "FAIL", "EVAL and TIME");
    }

    let own_keys = "~shop:* &lock-runtime:* &redisson_lock__channel:* +@all";
    finds(
        &as_user(&redis, own_keys, &[]).stdout,
        "trial",
        "FAIL",
        "--prefix",
    );
    let report = as_user(&redis, own_keys, &["--prefix", "shop:"]).success();
    finds(&report, "permissions", "ok", "allowed");
}

#[test]
fn a_cluster_also_needs_sharded_pub_sub() {
    let cluster = Cluster::start(0);
    let deny = ["ACL", "SETUSER", "default", "-spublish", "-ssubscribe"];
    cluster.nodes[0].query::<()>(&deny);
    let report = ask(&cluster.url(), &["doctor"]).success();
    finds(&report, "permissions", "warn", "SPUBLISH");
    finds(&report, "permissions", "warn", "SSUBSCRIBE");
}

#[test]
fn every_primary_is_examined() {
    let cluster = Cluster::start(0);
    cluster.nodes[1].query::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let report = ask(&cluster.url(), &["doctor"]).success();
    for (index, node) in cluster.nodes.iter().enumerate() {
        let (_, rest) = report
            .split_once(&format!("primary {}", node.address()))
            .unwrap();
        let section = rest.split("\n\n").next().unwrap();
        finds(
            section,
            "eviction",
            ["ok", "warn", "ok"][index],
            "maxmemory-policy",
        );
        finds(section, "permissions", "ok", "allowed");
    }

    let sentinel = Sentinel::start();
    let report = ask(&sentinel.url(), &["doctor"]).success();
    finds(&report, "replicas", "warn", "connected");
    finds(&report, "partition", "warn", "min-replicas-to-write");
    sentinel.nodes[0].query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let report = ask(&sentinel.url(), &["doctor"]).success();
    finds(&report, "partition", "ok", "cut off");
}

#[test]
fn the_kind_of_endpoint_is_named() {
    let examine = |url: String, mark, kind| {
        let report = ask(&url, &["doctor"]).success();
        finds(&report, "endpoint", mark, kind);
        finds(&report, "many keys", "ok", "kept a rival out");
        report
    };
    let proxy = Gateway::start(Quirk::RoutesByFirstKey);
    examine(proxy.url(), "warn", "by its first key");
    let young_proxy = Gateway::start(Quirk::GainsAServer);
    let report = examine(young_proxy.url(), "warn", "one server so far");
    finds(&report, "permissions", "warn", "denied: SUBSCRIBE");
    let serverless = Gateway::start(Quirk::RefusesKeylessScripts);
    examine(serverless.url(), "ok", "needs a key");
    let enterprise = Redis::start_hiding_shards();
    examine(enterprise.url(), "ok", "hides its shards");
}

#[test]
fn an_endpoint_that_is_unsafe_or_unfit_never_passes() {
    let balancer = Gateway::start(Quirk::Balances);
    let outcome = ask(&balancer.url(), &["doctor"]);
    outcome.fails(1, "locks will not work");
    finds(&outcome.stdout, "address", "FAIL", "reach 2 servers");

    ask(&Gateway::start(Quirk::CoarseClock).url(), &["doctor"]).fails(69, "tokens would repeat");
    ask(&Twemproxy::start().url(), &["doctor"]).fails(69, "twemproxy");
}

#[test]
fn a_server_whose_scripts_overlap_fails_the_race_though_nothing_gives_it_away() {
    let outcome = ask(&Gateway::start(Quirk::OverlapsScripts).url(), &["doctor"]);
    outcome.fails(1, "locks will not work");
    finds(&outcome.stdout, "many keys", "ok", "kept a rival out");
    finds(&outcome.stdout, "race", "FAIL", "two managers held one key");
}
