//! Every command on PostgreSQL.

use lock_testkit::{PgBouncer, Postgres};

use crate::{ask, assert_verdict, run_inspect_list_and_release};

#[test]
fn it_runs_inspects_lists_and_releases() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let _guard = run_inspect_list_and_release(&url);
    assert_eq!(postgres.query("SELECT count(*) FROM lock_records"), "0");
}

#[test]
fn looking_creates_nothing() {
    let postgres = Postgres::start();
    let url = postgres.url() + "?schema=locks";
    for (command, answer) in [
        (&["list", "--json"][..], "[]"),
        (&["inspect", "k"], "free"),
        (&["release", "k", "--yes"], "not held"),
    ] {
        let said = ask(&url, command);
        assert!(
            said.code == Some(0) && said.stdout.contains(answer),
            "{said:?}"
        );
        assert!(said.stderr.contains("no table"), "{said:?}");
    }
    assert_verdict(&ask(&url, &["doctor"]).success(), "table", "warn");
    let found = "SELECT to_regnamespace('locks') IS NOT NULL";
    assert_eq!(postgres.query(found), "f");
    ask(&url, &["run", "k", "--", "true"]).success();
    assert_eq!(postgres.query(found), "t");
}

/// `doctor` doesn't create the table.
fn set_up(postgres: &Postgres) {
    ask(&postgres.url(), &["run", "k", "--", "true"]).success();
}

#[test]
fn the_doctor_judges_durability_standbys_poolers_and_grants() {
    let postgres = Postgres::start_durable();
    set_up(&postgres);
    let healthy = ask(&postgres.url(), &["doctor"]).success();
    for check in [
        "durability",
        "standbys",
        "pooler",
        "grants",
        "access",
        "vacuum",
    ] {
        assert_verdict(&healthy, check, "ok");
    }

    let (pooler, _standby) = (PgBouncer::before(&postgres), postgres.start_standby());
    lock_testkit::until("the standby follows", || {
        postgres.query("SELECT count(*) FROM pg_stat_replication") == "1"
    });
    postgres.query("ALTER TABLE lock_records SET (autovacuum_enabled = off)");
    postgres.query("ALTER SYSTEM SET fsync = off");
    postgres.query("SELECT pg_reload_conf()");
    lock_testkit::until("fsync is off", || postgres.query("SHOW fsync") == "off");
    postgres.query("CREATE ROLE reports; GRANT SELECT ON lock_records TO reports, PUBLIC");
    let risky = ask(&pooler.url(), &["doctor"]).success();
    assert!(risky.contains("also granted to PUBLIC, reports"), "{risky}");
    for check in ["durability", "standbys", "pooler", "access", "vacuum"] {
        assert_verdict(&risky, check, "warn");
    }

    postgres.query("CREATE ROLE app LOGIN");
    let without_grants = ask(&postgres.url().replace("postgres@", "app@"), &["doctor"]);
    without_grants.fails(69, "GRANT SELECT, INSERT, UPDATE, DELETE");
}

#[test]
fn the_doctor_counts_only_the_standbys_that_commits_wait_for() {
    // Only the library's own writes wait for standbys, then.
    let postgres = Postgres::start_with(&["synchronous_commit = local"]);
    let _standby = postgres.start_standby();
    // It may use the table, but not see what others' connections do.
    postgres.query("CREATE ROLE app LOGIN");
    postgres.query("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app");
    set_up(&postgres);
    let wait_for = |names: &str, state: &str| {
        postgres.query(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{names}'"
        ));
        postgres.query("SELECT pg_reload_conf()");
        lock_testkit::until("the standby has its role", || {
            postgres.query("SELECT sync_state FROM pg_stat_replication") == state
        });
    };
    let doctor = |role: &str| {
        let url = postgres.url().replace("postgres@", &format!("{role}@"));
        ask(&url, &["doctor"]).stdout
    };
    for (names, state) in [("absent", "async"), ("ANY 2 (*, absent)", "quorum")] {
        wait_for(names, state);
        let report = doctor("postgres");
        assert_verdict(&report, "standbys", "FAIL");
        assert_verdict(&report, "trial", "FAIL");
        assert!(!report.contains("memory"), "{report}");
    }

    wait_for("*", "sync");
    assert_verdict(&doctor("postgres"), "standbys", "ok");
    assert_verdict(&doctor("app"), "standbys", "warn");
}
