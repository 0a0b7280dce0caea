//! Sets a new connection up, and checks that its server and its table can keep locks.

use std::collections::HashMap;

use mysql_async::Conn;

use super::script::{self, code, next};
use crate::store::{ErrorKind, Settings, StoreError};

/// Tells a server from the others of its deployment.
pub(super) const SERVER: &str =
    "CAST(CONCAT_WS(' ', @@global.server_id, @@hostname, @@port) AS BINARY)";
/// Later versions of MariaDB have names for the values of `read_only`.
pub(super) const IS_READ_ONLY: &str =
    "CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only";
const NOT_GRANTED: u16 = 1142;
const NO_SUCH_TABLE: u16 = 1146;

/// Under a stricter isolation level, locking a key that has no row would block its neighbours. The idle
/// limit frees the rows of a client that stalls between a failed script and its `ROLLBACK`.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE; \
    SET NAMES utf8mb4, autocommit = 1, completion_type = 0, sql_mode = 'STRICT_ALL_TABLES', \
    sql_select_limit = 1000000, sql_safe_updates = 0, innodb_lock_wait_timeout = 1, wait_timeout = 15";
/// A variable, a part of its value, and why that rules the server out.
const UNFIT: [(&str, &str, &str); 4] = [
    ("wsrep_on", "ON", "Galera has several writable primaries"),
    (
        "group_replication_single_primary_mode",
        "OFF",
        "its group has several writable primaries",
    ),
    ("version", "TiDB", "each node of TiDB has its own clock"),
    ("binlog_format", "STATEMENT", "it needs ROW or MIXED"),
];

const COLUMNS: &str = "key_hash binary(32), lock_key longblob, format smallint, version bigint, \
    last_token bigint, expires_at bigint, entries longblob";
/// Each column's name and type, without MariaDB's display width. The flag is false for a column that
/// an insert may leave out. Then come the unique indexes and the engine.
const SHAPE: &str = "\
    SELECT 1 FROM lock_records WHERE FALSE; \
    SELECT CONCAT(LOWER(column_name), ' ', REPLACE(REPLACE(column_type, 'int(20)', 'int'), 'int(6)', 'int')), \
      is_nullable = 'NO' AND column_default IS NULL AND extra = '' \
    FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'lock_records' \
    UNION ALL SELECT CONCAT(IF(index_name = 'PRIMARY', 'PRIMARY KEY ', 'UNIQUE '), LOWER(column_name)), TRUE \
    FROM information_schema.statistics \
    WHERE table_schema = DATABASE() AND table_name = 'lock_records' AND non_unique = 0 \
    UNION ALL SELECT CONCAT('ENGINE ', IFNULL(engine, '')), TRUE FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND table_name = 'lock_records'";
/// These change nothing, and fail without their grants.
const GRANTS: &str = "\
    INSERT INTO lock_records (key_hash, lock_key, format, version, last_token, expires_at, entries) \
    SELECT key_hash, '', 1, 0, 0, 0, '' FROM lock_records WHERE FALSE; \
    UPDATE lock_records SET format = 1 WHERE FALSE; DELETE FROM lock_records WHERE FALSE";

/// Gives the value of [`SERVER`], and the part of the server's UUIDs that it draws anew at each start.
pub(super) async fn take(
    link: &mut Conn,
    settings: &Settings,
) -> Result<(String, String), StoreError> {
    let seconds = settings.request_timeout.as_secs().max(1);
    let names = UNFIT.map(|it| it.0).join("', '");
    let script = format!(
        "{SESSION}, lock_wait_timeout = {seconds}; SHOW VARIABLES WHERE Variable_name IN ('{names}'); \
         SELECT {SERVER}, SUBSTRING(UUID(), 19), CURRENT_USER(), DATABASE(), {IS_READ_ONLY}"
    );
    let mut results = script::run(link, &script).await?;
    let variables: HashMap<String, String> = HashMap::from_iter(next(&mut results)?);
    for (name, text, why) in UNFIT {
        if variables.get(name).is_some_and(|it| it.contains(text)) {
            return Err(StoreError::rejected(format!("{name} is {text}, and {why}")));
        }
    }
    let facts = next::<(String, String, String, String, bool)>(&mut results)?.pop();
    let Some((server, start, user, database, false)) = facts else {
        return Err(StoreError::transient(
            "it is a replica, or read-only; locks need the primary",
        ));
    };
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``").escape_debug());
    let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
    let (table, user) = (
        quoted(&database) + ".lock_records",
        quoted(name) + "@" + &quoted(host),
    );
    let columns = COLUMNS.replace(',', " NOT NULL,");
    let shape = format!("({columns} NOT NULL, PRIMARY KEY (key_hash)) ENGINE = InnoDB");
    let remedy = format!(
        "Run: CREATE TABLE IF NOT EXISTS {table} {shape}; GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user};"
    );
    let explain = |it: StoreError| match code(&it) {
        NO_SUCH_TABLE => {
            StoreError::new(ErrorKind::NotSetUp, format!("{table} is missing. {remedy}"))
        }
        NOT_GRANTED => StoreError::new(ErrorKind::NoTable, format!("{it}. {remedy}")),
        _ => it,
    };

    let mut found = script::run(link, SHAPE).await;
    if settings.may_set_up && found.as_ref().is_err_and(|it| code(it) == NO_SUCH_TABLE) {
        let creation = format!("CREATE TABLE IF NOT EXISTS lock_records {shape}; {SHAPE}");
        found = script::run(link, &creation).await;
    }
    let flaws = flaws(&next(&mut found.map_err(explain)?.split_off(1))?).join("; ");
    if !flaws.is_empty() {
        let why = format!("{table} can't keep locks: {flaws}. It should be {shape}");
        return Err(StoreError::rejected(why));
    }
    script::run(link, GRANTS).await.map_err(explain)?;
    Ok((server, start))
}

fn flaws(found: &[(String, bool)]) -> Vec<String> {
    let wanted = Vec::from_iter(
        COLUMNS
            .split(", ")
            .chain(["PRIMARY KEY key_hash", "ENGINE InnoDB"]),
    );
    let missing = wanted
        .iter()
        .filter(|it| found.iter().all(|part| part.0 != **it));
    let further = found.iter().filter(|it| it.1 && !wanted.contains(&&*it.0));
    let further = further.map(|it| format!("it has {}", it.0.escape_debug()));
    missing
        .map(|it| format!("it lacks {it}"))
        .chain(further)
        .collect()
}
