//! The fence on tables and in transactions that differ from the manual's.

use lock_runtime::Sql;
use lock_testkit::{Flavour, MySql, Postgres};

use super::databases::{Database, Reply};
use super::holders::fences;

#[track_caller]
fn assert_fails(reply: Reply, words: &str) {
    assert!(
        reply
            .as_ref()
            .is_err_and(|error| format!("{error:#}").contains(words)),
        "{reply:?}"
    );
}

#[test]
fn a_stale_token_fails_with_or_without_the_check() {
    const UNCHECKED: &str = "CREATE TABLE lock_fences (key_hash text PRIMARY KEY, token bigint)";
    let (postgres, directory) = (Postgres::start(), tempfile::tempdir().unwrap());
    for (database, checked, unchecked) in [
        (
            Database::Postgres(&postgres, "read committed"),
            r#"check constraint "lock_token_is_stale""#,
            "lock_token_is_stale",
        ),
        (
            Database::Sqlite(&directory),
            "CHECK constraint failed: lock_token_is_stale",
            "integer overflow",
        ),
    ] {
        let (mut session, sql) = (database.connect(), database.dialect());
        for (table, error) in [(sql.fence_table(), checked), (UNCHECKED, unchecked)] {
            session.run("DROP TABLE IF EXISTS lock_fences");
            session.run(table);
            let [old, new] = fences(sql);
            session.run(&new);
            let token = session.run("SELECT token FROM lock_fences");
            assert_fails(session.try_run(&old), error);
            assert_eq!(session.run("SELECT token FROM lock_fences"), token);
            session.run(&new);
        }
    }
}

#[test]
fn on_mariadb_a_snapshot_from_before_the_last_holders_commit_fails() {
    let server = MySql::start_as(Flavour::MariaDb, &[]);
    let database = Database::MariaDb(&server, "repeatable read");
    let (mut earlier, mut later) = (database.connect(), database.connect());
    earlier.run(Sql::MySql.fence_table());
    // The key has no row at the first snapshot, and has one at the second.
    for [old, new] in fences::<4>(Sql::MySql).as_chunks().0 {
        later.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
        earlier.run(old);
        assert_fails(later.try_run(new), "Record has changed");
        later.run("ROLLBACK");
        later.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
        later.run(new);
        later.run("COMMIT");
    }
}

#[test]
fn search_paths_that_split_the_fences_of_shared_data_fail_and_tenants_do_not() {
    let postgres = Postgres::start();
    let mut session = Database::Postgres(&postgres, "read committed").connect();
    let [fence] = fences(Sql::Postgres);
    let mut with_path = |path: &str, statement: &str| {
        session.try_run(&format!("SET search_path = {path}; {statement}"))
    };
    let table = Sql::Postgres.fence_table();
    postgres.query("CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE accounts ()");
    with_path("a", table).unwrap();
    with_path("a, public", &fence).unwrap();

    let ambiguous = "lock_fences_is_in_several_schemas";
    with_path("b", table).unwrap();
    assert_fails(with_path("a, public", &fence), ambiguous);
    assert_fails(with_path("b", &fence), ambiguous);

    postgres.query("CREATE TABLE a.accounts (); CREATE TABLE b.accounts ()");
    with_path("a, public", &fence).unwrap();
    with_path("b", &fence).unwrap();

    with_path("public", table).unwrap();
    assert_fails(with_path("a, public", &fence), ambiguous);
    with_path("public", &fence).unwrap();
}
