//! Tables and databases that other people have set up.

use lock_testkit::PgBouncer;

use super::*;
use crate::support::*;

const COLUMNS: &str = "key_hash bytea NOT NULL, key bytea, format smallint, version bigint, \
                       sole_owner bytea, last_token bigint, expires_at timestamptz, entries text[]";

#[tokio::test(flavor = "multi_thread")]
async fn a_table_of_the_wrong_shape_is_refused_with_what_is_wrong() {
    let postgres = Postgres::start();
    let make = |change: &str| {
        postgres.query(&format!(
            "DROP TABLE IF EXISTS lock_records; CREATE TABLE lock_records ({COLUMNS}); {change}"
        ))
    };
    let alter = |change: &str| format!("ALTER TABLE lock_records {change}");
    let keyed = |change: &str| alter(&format!("ADD PRIMARY KEY (key_hash), {change}"));
    let not_unique = "key_hash alone is neither";
    for (change, flaw) in [
        (String::new(), not_unique),
        (alter("ADD id serial PRIMARY KEY"), not_unique),
        (alter("ADD PRIMARY KEY (key_hash, version)"), not_unique),
        (alter("ADD UNIQUE (key_hash) DEFERRABLE"), not_unique),
        ("CREATE INDEX ON lock_records (key_hash)".into(), not_unique),
        (
            "CREATE UNIQUE INDEX ON lock_records (key_hash) WHERE format = 2".into(),
            not_unique,
        ),
        (keyed("SET UNLOGGED"), "it is unlogged"),
        (keyed("DROP entries"), "lacks the column entries"),
        (
            keyed("ALTER version TYPE int"),
            "version is integer and must be bigint",
        ),
        (
            keyed("ALTER expires_at TYPE timestamp"),
            "must be timestamptz",
        ),
        (
            keyed("ALTER expires_at TYPE timestamptz(0)"),
            "is timestamp(0)",
        ),
        (keyed("ALTER sole_owner SET NOT NULL"), "must allow NULL"),
        (keyed("ADD tenant int NOT NULL"), "tenant needs a default"),
    ] {
        make(&change);
        assert_unavailable(try_connect(&postgres.url()).await, flaw);
    }
    postgres.query("CREATE SCHEMA other; CREATE VIEW other.lock_records AS TABLE lock_records");
    let view = postgres.url() + "?schema=other";
    assert_unavailable(try_connect(&view).await, "not a table");
    postgres.query("DROP VIEW other.lock_records");

    make(&alter(
        "ADD id serial PRIMARY KEY, ADD UNIQUE (key_hash), ADD remark varchar(1), \
         ALTER expires_at TYPE timestamptz(3)",
    ));
    let (locks, rival) = (
        patient(&postgres.url()).await,
        patient(&postgres.url()).await,
    );
    let _guard = hold(&locks, "k").await;
    assert_busy(rival.lock("k")).await;
    postgres.query(&alter("DROP CONSTRAINT lock_records_key_hash_key"));
    assert_unavailable(rival.lock("k").acquire().await, not_unique);
}

#[tokio::test(flavor = "multi_thread")]
async fn row_level_security_is_refused_by_name_even_if_it_comes_later() {
    let postgres = Postgres::start();
    let owner = patient(&postgres.url()).await;
    postgres.query("CREATE ROLE app LOGIN; GRANT ALL ON lock_records TO app");
    let url = url_as(&postgres, "app");
    let lister = patient(&url).await;
    lister.list("").await.unwrap();
    let (reader, writer) = (patient(&url).await, patient(&url).await);
    take_and_free(&reader, "k").await;
    take_and_free(&writer, "k").await;
    let _guard = hold(&owner, "k").await;
    postgres.query("ALTER TABLE lock_records ENABLE ROW LEVEL SECURITY");

    assert_unavailable(lister.list("").await, "row-level security on");
    assert_unavailable(reader.inspect("k").await, "row-level security on");
    assert_unavailable(writer.lock("k").acquire().await, "row-level security on");
    // It does not apply to the owner.
    assert_busy(patient(&postgres.url()).await.lock("k")).await;
    postgres.query(&remedy(&url).await);
    assert_busy(patient(&url).await.lock("k")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_is_closed_to_the_roles_of_a_web_api() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE app LOGIN; \
         REVOKE CREATE ON SCHEMA public FROM PUBLIC; \
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO anon, authenticated, app",
    );
    let grantees = || {
        postgres.query(
            "SELECT string_agg(DISTINCT grantee, ' ') FROM information_schema.table_privileges \
             WHERE table_name = 'lock_records'",
        )
    };
    let as_app = url_as(&postgres, "app");
    postgres.query(&remedy(&as_app).await);
    assert_eq!(grantees(), "app postgres", "made by the error's statements");
    postgres.query("DROP TABLE lock_records");
    patient(&postgres.url()).await;
    assert_eq!(grantees(), "app postgres", "made by a manager");

    // As releases 0.1 left it. A role that can't close it still gets its locks.
    postgres.query("GRANT ALL ON lock_records TO anon, authenticated");
    let locks = patient(&as_app).await;
    let guard = hold(&locks, "k").await;
    let pooler = PgBouncer::before(&postgres);
    assert_busy(patient(&pooler.url()).await.lock("k")).await;
    assert_eq!(grantees(), "app postgres");
    guard.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn no_table_is_created_where_a_publication_would_include_it() {
    let postgres = Postgres::start();
    postgres.query("CREATE SCHEMA locks; CREATE PUBLICATION everything FOR ALL TABLES");
    let in_schema = postgres.url() + "?schema=locks";
    assert_unavailable(try_connect(&in_schema).await, r#"publication "everything""#);
    postgres.query("DROP PUBLICATION everything");
    let version: u32 = postgres.query("SHOW server_version_num").parse().unwrap();
    postgres.query(match version {
        150_000.. => "CREATE PUBLICATION shop FOR TABLES IN SCHEMA public",
        _ => "CREATE PUBLICATION shop FOR ALL TABLES",
    });
    let statements = remedy(&postgres.url()).await;
    assert_eq!(
        count(&postgres, "pg_class WHERE relname = 'lock_records'"),
        0
    );
    postgres.query(&statements);
    take_and_free(&patient(&postgres.url()).await, "k").await;
    assert_eq!(try_connect(&in_schema).await.is_ok(), version >= 150_000);
}

#[tokio::test]
async fn a_release_reports_the_loss_if_the_table_was_dropped_under_its_hold() {
    let postgres = Postgres::start();
    let locks = patient(&postgres.url()).await;
    let guard = hold(&locks, "k").await;
    postgres.query("DROP TABLE lock_records");
    assert!(guard.release().await.unwrap_err().is_lost());
}
