//! Every command on MySQL.

use lock_testkit::MySql;

use crate::{ask, assert_verdict, run_inspect_list_and_release};

#[test]
fn it_creates_the_table_only_to_run_and_then_inspects_lists_and_releases() {
    let server = MySql::start();
    let url = server.url();
    let said = ask(&url, &["list", "--json"]);
    assert!(
        said.stdout.contains("[]") && said.stderr.contains("no table"),
        "{said:?}"
    );
    assert_verdict(&ask(&url, &["doctor"]).success(), "table", "warn");
    assert_eq!(server.query("SHOW TABLES"), "");
    let _guard = run_inspect_list_and_release(&url);
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn the_doctor_judges_durability_and_replicas() {
    let settings = [
        "--innodb-flush-log-at-trx-commit=1",
        "--log-bin=log",
        "--sync-binlog=1",
    ];
    let server = MySql::start_with(&settings);
    ask(&server.url(), &["run", "k", "--", "true"]).success();
    let report = || ask(&server.url(), &["doctor"]).success();
    for (check, mark) in [("durability", "ok"), ("grants", "ok"), ("replicas", "warn")] {
        assert_verdict(&report(), check, mark);
    }
    for setting in [
        "sync_binlog",
        "innodb_flush_log_at_trx_commit",
        "auto_increment_increment",
    ] {
        assert!(!report().contains(setting));
        server.query(&format!("SET GLOBAL {setting} = 2"));
        assert!(report().contains(setting));
    }
}
