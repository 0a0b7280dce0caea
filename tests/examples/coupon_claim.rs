//! The README's first command.

use std::path::Path;

use lock_runtime::LockManager;
use lock_testkit::{Port, Redis, until};

use crate::common::Database;
use crate::shop::{ClaimError, Offer, Shop, User};
use crate::{example, fails, succeeds};

const NAME: &str = "coupon_claim";

/// The columns "issued", "oversold", "users over limit" and "stock left".
fn row(report: &str, title: &str) -> [u32; 4] {
    let row = report.lines().find_map(|line| line.strip_prefix(title));
    let mut cells = row.unwrap_or_else(|| panic!("{report}")).split_whitespace();
    std::array::from_fn(|_| cells.next().unwrap().parse().unwrap())
}

/// How many coupons went to callers that had hung up. Each slow commit makes one.
fn writes_left_behind(report: &str) -> u32 {
    let (before, _) = report.split_once(" left a write").expect(report);
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn only_the_lock_and_the_fence_prevent_an_oversell(report: &str) {
    assert!(
        report.contains("2000 claims by 1000 users on a stock of 100"),
        "{report}"
    );
    assert_eq!(row(report, "with the lock"), [100, 0, 0, 0], "{report}");
    assert!(row(report, "without the lock")[0] > 100, "{report}");
    assert_eq!(
        row(report, "lock, callers hang up"),
        [100, 0, 0, 0],
        "{report}"
    );
    assert!(writes_left_behind(report) >= 2, "{report}");
    assert_eq!(
        row(report, "lost locks, fenced"),
        [100, 0, 0, 0],
        "{report}"
    );
    assert!(row(report, "lost locks, no fence")[0] > 100, "{report}");
}

#[test]
fn four_processes_issue_exactly_the_stock() {
    let redis = Redis::start();
    let report = succeeds(&mut example(NAME, Some(&redis.url())));
    assert!(report.contains("from 4 worker processes"), "{report}");
    only_the_lock_and_the_fence_prevent_an_oversell(&report);
    until("no key lingers", || redis.keys().is_empty());
}

#[test]
#[cfg(feature = "postgres")]
fn it_runs_with_only_postgres() {
    let postgres = lock_testkit::Postgres::start();
    let report = succeeds(example(NAME, None).env("LOCK_URL", postgres.url()));
    assert!(report.contains("from 4 worker processes"), "{report}");
    only_the_lock_and_the_fence_prevent_an_oversell(&report);
    until("no key lingers", || postgres.keys().is_empty());
}

#[test]
fn it_runs_with_only_mysql() {
    let server = lock_testkit::MySql::start();
    let report = succeeds(example(NAME, None).env("LOCK_URL", server.url()));
    assert!(report.contains("from 4 worker processes"), "{report}");
    only_the_lock_and_the_fence_prevent_an_oversell(&report);
    until("no key lingers", || server.keys().is_empty());
}

#[test]
fn it_needs_no_server_and_says_so() {
    for url in [None, Some("")] {
        let report = succeeds(&mut example(NAME, url));
        assert!(report.contains("using the in-memory manager"), "{report}");
        only_the_lock_and_the_fence_prevent_an_oversell(&report);
    }
}

#[test]
fn with_stock_to_spare_each_user_gets_one() {
    let redis = Redis::start();
    let flags = ["--stock", "500", "--users", "150", "--workers", "2"];
    let report = succeeds(example(NAME, Some(&redis.url())).args(flags));
    assert!(report.contains("from 2 worker processes"), "{report}");
    assert_eq!(row(&report, "with the lock"), [150, 0, 0, 350], "{report}");
}

#[test]
fn a_dead_server_or_a_bad_url_stops_it_before_any_claim() {
    let closed = Port::reserve();
    let dead = format!("redis://:s3cret@127.0.0.1:{}", closed.number());
    let cases = [
        (&*dead, "Redis is unavailable"),
        ("http://:s3cret@127.0.0.1", "bad lock configuration"),
    ];
    for (url, reason) in cases {
        let printed = fails(&mut example(NAME, Some(url)), 1, reason);
        assert!(
            !printed.contains("claims") && !printed.contains("s3cret"),
            "{printed}"
        );
    }
}

#[test]
fn bad_flags_are_named() {
    for flag in [
        ["--workers", "0"],
        ["--users", "many"],
        ["--stock", "-1"],
        ["--stok", "5"],
    ] {
        fails(example(NAME, None).args(flag), 2, flag[0]);
    }
}

#[tokio::test]
async fn a_claim_checks_the_coupon_its_window_its_stock_and_the_user() {
    let database = Database::open(Path::new(":memory:")).unwrap();
    let shop = Shop::new(database);
    shop.create_tables().await.unwrap();
    for (id, opens_in, closes_in) in [(1, -600, 600), (2, 600, 1200), (3, -1200, -600)] {
        let offer = Offer {
            stock: 3,
            per_user: 2,
            opens_in,
            closes_in,
        };
        shop.add_coupon(id, offer).await.unwrap();
    }

    let locks = LockManager::in_memory();
    let claim = async |coupon, id| locks.scope(shop.claim(coupon, &User { id })).await;
    assert!(matches!(claim(9, 1).await, Err(ClaimError::NoSuchCoupon)));
    assert!(matches!(claim(2, 1).await, Err(ClaimError::NotOpen)));
    assert!(matches!(claim(3, 1).await, Err(ClaimError::NotOpen)));
    assert!(claim(1, 1).await.is_ok() && claim(1, 1).await.is_ok());
    assert!(matches!(claim(1, 1).await, Err(ClaimError::LimitReached)));
    assert!(claim(1, 2).await.is_ok());
    assert!(matches!(claim(1, 3).await, Err(ClaimError::SoldOut)));
}
