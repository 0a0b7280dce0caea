//! What `lockctl doctor` checks on PostgreSQL.

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::table::marked;
use crate::store::StoreError;
use crate::store::diagnosis::{Finding, Findings, Verdict};

const FACTS: &str = "\
SELECT current_setting('fsync')::bool, \
  current_setting('synchronous_standby_names'), (SELECT count(*) FROM pg_stat_replication), \
  current_setting('autovacuum')::bool AND NOT EXISTS (SELECT FROM pg_options_to_table(reloptions) \
    WHERE option_name = 'autovacuum_enabled' AND lower(option_value) IN ('false', 'off', '0')), \
  pg_has_role(relowner, 'USAGE'), \
  (SELECT count(*) FROM pg_stat_replication WHERE sync_state IN ('sync', 'quorum')), \
  EXISTS (SELECT FROM pg_stat_replication WHERE sync_state IS NULL), \
  ARRAY(SELECT DISTINCT coalesce(rolname::text, 'PUBLIC') \
    FROM aclexplode(relacl) LEFT JOIN pg_roles ON pg_roles.oid = grantee \
    WHERE grantee <> relowner AND rolname IS DISTINCT FROM current_user ORDER BY 1) \
FROM pg_class WHERE oid = $1::regclass";

struct Facts {
    fsync: bool,
    synchronous_standbys: String,
    standbys: i64,
    autovacuum: bool,
    owns_table: bool,
    /// How many of the standbys a commit can wait for.
    synchronous: i64,
    /// Without `pg_read_all_stats`, a role sees the standbys but not their state.
    states_are_hidden: bool,
    /// The roles with a grant on the table, but for ours and its owner.
    other_grantees: Vec<String>,
}

pub(super) async fn examine(connection: &Connection) -> Result<Findings, StoreError> {
    let table = &connection.database.table.name;
    let parameters = [(table as _, Type::TEXT)];
    let query = marked(FACTS);
    let row = connection.client.query_typed_one(&query, &parameters);
    let row = (connection.exchange(row).await).map_err(|it| connection.explain(it))?;
    let facts = Facts::read(connection, &row)?;
    // No connection is made without the grants.
    let grants = format!("{} may read and write {table}", connection.role);
    Ok(vec![
        ("durability", facts.durability()),
        ("standbys", facts.standbys()),
        ("pooler", pooler(connection)),
        ("grants", Verdict::Fine.on(grants)),
        ("access", facts.access()),
        ("vacuum", facts.vacuum()),
    ])
}

fn pooler(connection: &Connection) -> Finding {
    match connection.is_pooled {
        false => Verdict::Fine.on("none: waiters are woken by NOTIFY"),
        true => Verdict::Warning(
            "Waiters enter later. Use the server's own port, or for a pooler in session mode add pgbouncer=false to the URL.",
        )
        .on("a pooler is in the way, so waiters poll"),
    }
}

/// How many standbys a commit waits for, by `[FIRST | ANY] N (NAMES)`. A bare list means one.
fn needed(names: &str) -> i64 {
    let number = |(method, _): (&str, _)| method.split_whitespace().last()?.parse().ok();
    names.split_once('(').and_then(number).unwrap_or(1)
}

impl Facts {
    fn read(connection: &Connection, row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            fsync: connection.column(row, 0)?,
            synchronous_standbys: connection.column(row, 1)?,
            standbys: connection.column(row, 2)?,
            autovacuum: connection.column(row, 3)?,
            owns_table: connection.column(row, 4)?,
            synchronous: connection.column(row, 5)?,
            states_are_hidden: connection.column(row, 6)?,
            other_grantees: connection.column(row, 7)?,
        })
    }

    fn durability(&self) -> Finding {
        match self.fsync {
            true => Verdict::Fine.on("every grant is on disk before it is reported"),
            false => {
                Verdict::Warning("A power cut can forget locks. Set fsync = on.").on("fsync is off")
            }
        }
    }

    fn standbys(&self) -> Finding {
        match (self.standbys, self.synchronous_standbys.as_str()) {
            (0, "") => Verdict::Fine.on("none"),
            (count, "") => Verdict::Warning(
                "A failover can forget recent locks. Set synchronous_standby_names, or use the fence.",
            )
            .on(format!("{count}, all asynchronous")),
            (count, names) if self.states_are_hidden && count >= needed(names) => Verdict::Warning(
                "To check that they are the ones, run this as a member of pg_read_all_stats.",
            )
            .on(format!("{count}, whose state this role may not read; commits wait for {names}")),
            (count, names) => {
                let verdict = match self.synchronous >= needed(names) {
                    true => Verdict::Fine,
                    false => Verdict::Broken(
                        "No commit can end. Start the missing standby, or correct synchronous_standby_names.",
                    ),
                };
                let synchronous = self.synchronous;
                verdict.on(format!("{synchronous} of {count} synchronous; commits wait for {names}"))
            }
        }
    }

    fn access(&self) -> Finding {
        if self.other_grantees.is_empty() {
            return Verdict::Fine.on("no other role has a grant on the table");
        }
        let is_anyone = |role: &String| ["PUBLIC", "anon", "authenticated"].contains(&&**role);
        let verdict = match self.other_grantees.iter().any(is_anyone) {
            true => Verdict::Warning(
                "Strangers may read or delete locks. Revoke all from PUBLIC, anon and authenticated, on lock_fences too.",
            ),
            false => Verdict::Fine,
        };
        verdict.on(format!(
            "also granted to {}",
            self.other_grantees.join(", ")
        ))
    }

    fn vacuum(&self) -> Finding {
        match (self.autovacuum, self.owns_table) {
            (true, true) => Verdict::Fine.on("by autovacuum, and by busy managers"),
            (true, false) => Verdict::Fine.on("by autovacuum"),
            (false, _) => Verdict::Warning("Each lock leaves a dead row. Turn autovacuum on.")
                .on("autovacuum is off for the table"),
        }
    }
}
