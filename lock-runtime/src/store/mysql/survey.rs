//! What a new connection finds, and whether the server and its table can keep locks.

use std::collections::HashMap;

use mysql_async::Conn;

use super::fault::{self, NO_SUCH_TABLE, NOT_GRANTED};
use super::script::{self, Reply, incomplete};
use crate::store::{ErrorKind, Settings, StoreError};

/// Tells a server from the others of its deployment.
pub(super) const SERVER: &str =
    "CAST(CONCAT_WS(' ', @@global.server_id, @@hostname, @@port) AS BINARY)";
/// Later versions of MariaDB have names for the values of `read_only`.
pub(super) const IS_READ_ONLY: &str =
    "CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only";
/// The server closes a connection that is idle for this many seconds. That frees the rows of a client
/// that stalled between a failed script and its `ROLLBACK`. Pings come more often.
pub(super) const IDLE_LIMIT: usize = 15;

const COLUMNS: [(&str, &str); 7] = [
    ("key_hash", "binary(32)"),
    ("lock_key", "longblob"),
    ("format", "smallint"),
    ("version", "bigint"),
    ("last_token", "bigint"),
    ("expires_at", "bigint"),
    ("entries", "longblob"),
];

/// These change nothing, and fail without their grants.
const TABLE_CHECK: &str = "\
INSERT INTO lock_records (key_hash, lock_key, format, version, last_token, expires_at, entries) \
SELECT key_hash, '', 1, 0, 0, 0, '' FROM lock_records WHERE FALSE; \
UPDATE lock_records SET format = 1 WHERE FALSE; DELETE FROM lock_records WHERE FALSE";
const TABLE_SHAPE: &str = "SHOW COLUMNS FROM lock_records; SELECT engine FROM information_schema.tables \
WHERE table_schema = DATABASE() AND table_name = 'lock_records'";

pub(super) struct Survey {
    pub address: String,
    /// The value of [`SERVER`].
    pub server: String,
    /// That, and the part of the server's UUIDs which it draws anew at each start.
    pub run: String,
    pub user: String,
    /// The table's name with its database.
    pub table: String,
}

impl Survey {
    /// Sets the session up too. Under a stricter isolation level, locking a key that has no row would
    /// block its neighbours.
    pub async fn take(
        link: &mut Conn,
        address: &str,
        settings: &Settings,
    ) -> Result<Self, StoreError> {
        let seconds = settings.request_timeout.as_secs().max(1);
        let script = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE; \
             SET NAMES utf8mb4, autocommit = 1, completion_type = 0, sql_mode = 'STRICT_ALL_TABLES', \
               sql_select_limit = 1000000, sql_safe_updates = 0, innodb_lock_wait_timeout = 1, \
               lock_wait_timeout = {seconds}, wait_timeout = {IDLE_LIMIT}; \
             SELECT {SERVER}, SUBSTRING(UUID(), 20), CURRENT_USER(), DATABASE(), {IS_READ_ONLY}; \
             SHOW VARIABLES WHERE Variable_name IN ('binlog_format', 'log_bin', 'wsrep_on', \
               'group_replication_single_primary_mode', 'version')"
        );
        let replies = script::run(link, &script).await;
        let [mut facts, mut variables] =
            script::last(replies.map_err(|error| fault::from_client(address, error))?)?;
        let (server, start, user, database, is_read_only): (String, String, String, String, bool) =
            facts.parsed()?.pop().ok_or_else(incomplete)?;
        if let Some(why) = unfitness(&HashMap::from_iter(variables.parsed()?)) {
            return Err(StoreError::rejected(format_args!(
                "{address} can't keep locks: {why}"
            )));
        }
        if is_read_only {
            return Err(StoreError::transient(format_args!(
                "{address} is a replica, or read-only; locks need the primary"
            )));
        }
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        Ok(Self {
            address: address.to_owned(),
            run: format!("{server} {start}"),
            server,
            user: format!("{}@{}", quoted(name), quoted(host)),
            table: format!("{}.lock_records", quoted(&database)),
        })
    }

    /// Creates the table where needed, and fails unless it is fit for use.
    pub async fn ready_table(
        &self,
        link: &mut Conn,
        may_set_up: bool,
        had_table: bool,
    ) -> Result<(), StoreError> {
        let (table, user) = (&self.table, &self.user);
        let columns = COLUMNS
            .map(|(name, kind)| format!("{name} {kind} NOT NULL"))
            .join(", ");
        let shape = format!("({columns}, PRIMARY KEY (key_hash)) ENGINE = InnoDB");
        let remedy = format!(
            "Run: CREATE TABLE IF NOT EXISTS {table} {shape}; \
             GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user};"
        );
        let mut found = script::run(link, TABLE_SHAPE).await;
        if found
            .as_ref()
            .is_err_and(|it| fault::code(it) == Some(NO_SUCH_TABLE))
        {
            if !may_set_up {
                let why =
                    format!("{table} is missing. A manager creates it, if its user may. {remedy}");
                return Err(StoreError::new(ErrorKind::NotSetUp, why));
            }
            let creation =
                format!("CREATE TABLE IF NOT EXISTS lock_records {shape}; {TABLE_SHAPE}");
            found = script::run(link, &creation).await;
        }
        let explain = |error| match fault::code(&error) {
            Some(NOT_GRANTED) => {
                let fault = fault::from_client(&self.address, error);
                let kind = if had_table {
                    ErrorKind::Transient
                } else {
                    ErrorKind::Rejected
                };
                StoreError::new(
                    kind,
                    format_args!("{table} is missing or not granted: {fault}. {remedy}"),
                )
            }
            _ => fault::from_client(&self.address, error),
        };
        let flaws = flaws(script::last(found.map_err(explain)?)?)?.join("; ");
        if !flaws.is_empty() {
            return Err(StoreError::rejected(format_args!(
                "{table} can't keep locks: {flaws}. Alter it to match, or drop it while no lock is \
                 held. It should be: CREATE TABLE {table} {shape}"
            )));
        }
        script::run(link, TABLE_CHECK)
            .await
            .map(drop)
            .map_err(explain)
    }
}

fn unfitness(variables: &HashMap<String, String>) -> Option<&'static str> {
    let has = |name: &str, text| variables.get(name).is_some_and(|it| it.contains(text));
    if has("wsrep_on", "ON") {
        Some(
            "it is a Galera node (wsrep_on), and with several writable primaries two could hold a lock",
        )
    } else if has("group_replication_single_primary_mode", "OFF") {
        Some("its group has several writable primaries; set group_replication_single_primary_mode")
    } else if has("version", "TiDB") {
        Some("each node of TiDB has a clock of its own")
    } else if has("log_bin", "ON") && has("binlog_format", "STATEMENT") {
        Some("a replica would work out other times; set binlog_format to ROW or MIXED")
    } else {
        None
    }
}

/// A table may have further columns, if our inserts need not know of them.
fn flaws([mut columns, mut engine]: [Reply; 2]) -> Result<Vec<String>, StoreError> {
    let mut flaws = Vec::new();
    let engine = engine.parsed::<Option<String>>()?.pop().flatten();
    if engine.as_deref() != Some("InnoDB") {
        flaws.push("it is not an InnoDB table".into());
    }
    let mut wanted = HashMap::from(COLUMNS);
    type Column = (String, String, String, String, Option<Vec<u8>>, String);
    for (name, kind, allows_null, index, default, extra) in columns.parsed::<Column>()? {
        // MariaDB adds a display width to an integer's type.
        let kind = kind.replace("int(20)", "int").replace("int(6)", "int");
        let shown = name.escape_debug();
        match wanted.remove(&*name.to_ascii_lowercase()) {
            Some(wanted) if kind != wanted => {
                flaws.push(format!(
                    "{shown} is {} and must be {wanted}",
                    kind.escape_debug()
                ));
            }
            Some(_) if index == "UNI" => flaws.push(format!("{shown} must not be unique")),
            None if allows_null == "NO" && default.is_none() && extra.is_empty() => {
                flaws.push(format!("{shown} needs a default"));
            }
            _ if (index == "PRI") != name.eq_ignore_ascii_case("key_hash") => {
                flaws.push("key_hash alone must be its primary key".into());
            }
            _ => {}
        }
    }
    flaws.extend(
        wanted
            .keys()
            .map(|name| format!("it lacks the column {name}")),
    );
    flaws.sort();
    flaws.dedup();
    Ok(flaws)
}

/// Only for messages.
fn quoted(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``").escape_debug())
}
