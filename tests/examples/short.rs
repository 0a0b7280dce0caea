//! `stock_deduct`, `transfer` and `fenced_debit`.

use lock_testkit::{Port, Postgres, Redis};

use crate::{all_succeed, example, fails, succeeds};

#[test]
fn a_busy_stock_means_try_again() {
    let redis = Redis::start();
    for url in [None, Some(&*redis.url())] {
        let report = succeeds(&mut example("stock_deduct", url));
        assert!(report.contains("busy, trying again"), "{report}");
        for outcome in ["3 left", "1 left", "out of stock"] {
            assert_eq!(report.matches(outcome).count(), 1, "{report}");
        }
    }
    assert!(redis.keys().is_empty());
}

#[test]
fn transfers_in_one_process_keep_the_total() {
    let report = succeeds(&mut example("transfer", None));
    assert!(report.contains("hold 10000 in all"), "{report}");
}

/// A deadlock would end as a busy error, when the example's `wait` is over.
#[test]
fn four_processes_making_random_transfers_keep_the_total_and_never_deadlock() {
    let redis = Redis::start();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("bank.sqlite");
    let reports = all_succeed(["1", "2", "3", "4"].map(|seed| {
        let mut command = example("transfer", Some(&redis.url()));
        command.args(["--seed", seed, "--transfers", "500", "--database"]);
        command.arg(&file);
        command
    }));

    for report in reports {
        let made: u32 = report.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(made > 250, "{report}");
    }
    let bank = rusqlite::Connection::open(&file).unwrap();
    let sql = "SELECT count(*), sum(balance), min(balance) < max(balance) FROM accounts";
    let books = bank.query_row(sql, [], |row| row.try_into());
    assert_eq!(books, Ok((10, 10_000, true)));
    assert!(redis.keys().is_empty());
}

#[test]
fn fenced_debits_from_three_processes_all_count() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let debit = || example("fenced_debit", Some(&redis.url()));
    fails(&mut debit(), 1, "set DATABASE_URL");
    all_succeed([(); 3].map(|()| {
        let mut command = debit();
        command.env("DATABASE_URL", postgres.url());
        command
    }));
    let books = "SELECT balance, (SELECT count(*) FROM lock_fences) FROM demo_accounts";
    assert_eq!(postgres.query(books), "70|1");
}

#[test]
fn none_falls_back_to_memory_when_redis_is_down() {
    let closed = Port::reserve();
    let url = format!("redis://127.0.0.1:{}", closed.number());
    for name in ["stock_deduct", "transfer", "fenced_debit", "scheduled_job"] {
        fails(&mut example(name, Some(&url)), 1, "Redis is unavailable");
    }
}
