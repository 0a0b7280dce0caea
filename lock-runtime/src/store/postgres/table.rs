//! The table of locks, and every statement that touches it.
//!
//! Each statement is a transaction of its own, and the reply to a write fits the server's buffer of
//! 8 KiB, so a paused client holds no database lock. Keys and entries are always parameters.

use tokio_postgres::types::Type;

/// The layout of a row that this release writes. Rows of any other format are left alone.
pub(super) const FORMAT: i16 = 1;
/// The most rows that one statement sweeps or lists.
pub(super) const PAGE: usize = 1000;

/// Starts our statements. Pgpool-II sends one with the first comment to the primary, and the
/// second tells it from the application's.
pub(super) const MARK: &str = "/*NO LOAD BALANCE*/ /*lock-runtime*/ ";
/// The error of a statement whose [`Query::proof`] fails has this text.
pub(super) const HAS_CHANGED: &str = "lock_server_or_table_has_changed";

/// The advisory lock under which the table is created or closed: "lock_ddl" in ASCII.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"lock_ddl");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Query {
    /// Adds the rows that don't exist.
    Insert,
    /// Removes the rows that hold nothing but the given owner's entry.
    Delete,
    /// Both of those, in one commit.
    InsertAndDelete,
    Read,
    /// Makes the edits whose conditions still hold, and sends their notices.
    Swap,
    Scan,
    Sweep,
}

pub(super) struct Table {
    pub schema: String,
    /// With its schema, so that roles with different search paths share one table.
    pub name: String,
    /// In the order of [`Query::ALL`].
    texts: [String; Query::ALL.len()],
}

impl Query {
    pub const ALL: [Self; 7] = [
        Self::Insert,
        Self::Delete,
        Self::InsertAndDelete,
        Self::Read,
        Self::Swap,
        Self::Scan,
        Self::Sweep,
    ];

    /// Its own, and then the two of its [`proof`](Self::proof).
    pub fn parameter_types(self) -> Vec<Type> {
        [self.own_parameter_types(), &[Type::TIMESTAMPTZ, Type::OID]].concat()
    }

    fn own_parameter_types(self) -> &'static [Type] {
        const BYTES: Type = Type::BYTEA_ARRAY;
        const NUMBERS: Type = Type::INT8_ARRAY;
        const TEXTS: Type = Type::TEXT_ARRAY;
        match self {
            Self::Insert => &[NUMBERS, BYTES, BYTES, NUMBERS, BYTES, NUMBERS, TEXTS],
            Self::Delete => &[NUMBERS, BYTES, BYTES],
            Self::InsertAndDelete => &[
                NUMBERS, BYTES, BYTES, NUMBERS, BYTES, NUMBERS, TEXTS, BYTES, BYTES,
            ],
            Self::Read => &[BYTES],
            Self::Swap => &[
                NUMBERS,
                Type::BOOL,
                BYTES,
                NUMBERS,
                NUMBERS,
                BYTES,
                NUMBERS,
                Type::BOOL_ARRAY,
                TEXTS,
                TEXTS,
                BYTES,
                TEXTS,
                TEXTS,
                NUMBERS,
            ],
            Self::Scan => &[Type::BYTEA, Type::BYTEA],
            Self::Sweep => &[],
        }
    }

    /// A condition that is true on the primary that the dial found, while the table hides no row.
    /// Otherwise it raises an error, by a cast that fails. A pooler can send a statement to a
    /// standby or a new primary, where a missing row would prove nothing.
    fn proof(self) -> String {
        let own = self.own_parameter_types().len();
        let (started, table) = (own + 1, own + 2);
        format!(
            "(CASE WHEN pg_postmaster_start_time() = ${started} AND NOT row_security_active(${table}) \
             THEN 'true' ELSE '{HAS_CHANGED}' END)::bool"
        )
    }

    fn text(self, table: &str) -> String {
        let proof = self.proof();
        // The planner drops a `WHERE` once it knows that row-level security hides every row.
        let proving = format!("OFFSET (NOT {proof})::int");
        let insert = format!(
            "INSERT INTO {table} \
               (key_hash, key, format, version, sole_owner, last_token, expires_at, entries) \
             SELECT key_hash, key, {FORMAT}, version, sole_owner, micros, now + life * {MICROSECOND}, \
               CASE WHEN entry IS NULL THEN '{{}}' ELSE ARRAY[micros || entry] END \
             FROM (SELECT now, (extract(epoch FROM now) * 1000000)::bigint AS micros \
                   FROM clock OFFSET 0) AS time, \
               unnest($2, $3, $4, $5, $6, $7) AS fresh (key_hash, key, version, sole_owner, life, entry) \
             ON CONFLICT (key_hash) DO NOTHING RETURNING key_hash, last_token"
        );
        let delete = |hashes: &str, owners: &str| {
            format!(
                "DELETE FROM {table} \
                 WHERE key_hash = ANY({hashes}) AND sole_owner = ANY({owners}) \
                   AND format = {FORMAT} AND expires_at > (SELECT now FROM clock) \
                 RETURNING key_hash, last_token"
            )
        };
        let clock = clock("true", &proof);
        match self {
            Self::Insert => format!("WITH {clock} {insert}"),
            Self::Delete => format!("WITH {clock} {}", delete("$2", "$3")),
            Self::InsertAndDelete => format!(
                "WITH {clock}, inserted AS ({insert}), deleted AS ({}) \
                 TABLE inserted UNION ALL TABLE deleted",
                delete("$8", "$9")
            ),
            // The clock is read after the snapshot is taken, so it is later than every token seen.
            Self::Read => format!(
                "SELECT key_hash, key, format, version, last_token, entries, clock_timestamp() \
                 FROM {table} WHERE key_hash = ANY($1) {proving}"
            ),
            Self::Swap => swap(table, &proof),
            Self::Scan => format!(
                "SELECT key_hash, key FROM {table} \
                 WHERE key_hash > $2 AND expires_at > now() AND substr(key, 1, length($1)) = $1 \
                 ORDER BY key_hash LIMIT {PAGE} {proving}"
            ),
            // It waits for no row, so it needs no advisory lock to stay out of deadlocks.
            Self::Sweep => format!(
                "WITH swept AS (DELETE FROM {table} WHERE key_hash = ANY(ARRAY( \
                   SELECT key_hash FROM {table} WHERE expires_at < now() AND format = {FORMAT} \
                   LIMIT {PAGE} FOR UPDATE SKIP LOCKED)) RETURNING true) \
                 SELECT count(*) FROM swept"
            ),
        }
    }
}

const MICROSECOND: &str = "interval '1 microsecond'";
/// A condition that makes its statement wait for the locks of [`clock`] before it touches a row.
const AFTER_CLOCK: &str = "EXISTS (TABLE clock)";

/// How every write begins: it takes an advisory lock for each of its keys, in the order of `$1`,
/// and only then reads the time. The order rules out deadlocks. The locks keep another client's
/// whole hold from passing between that reading and an insert, whose token would then be too low.
///
/// Where `durable` is true, the commit waits for the disk even if the server's default does not.
fn clock(durable: &str, proof: &str) -> String {
    format!(
        "clock AS MATERIALIZED ( \
           SELECT clock_timestamp() AS now, \
             CASE WHEN NOT {durable} THEN set_config('synchronous_commit', 'off', true) \
                  WHEN current_setting('synchronous_commit') IN ('off', 'local') \
                  THEN set_config('synchronous_commit', 'on', true) END \
           FROM (SELECT count(pg_advisory_xact_lock(id)) FROM unnest($1) AS id WHERE {proof}) \
             AS locks \
           WHERE count > 0)"
    )
}

/// A notice leaves the server with the commit, so a waiter that it calls in finds the new row.
fn swap(table: &str, proof: &str) -> String {
    let still_holds = format!(
        "key_hash = ANY($3) AND key_hash = hash AND format = {FORMAT} AND {AFTER_CLOCK} \
         AND (stored.version = coalesce(seen, stored.version) OR stored.last_token = seen_token) \
         AND entries @> removed"
    );
    let new_entries = "FROM unnest(entries || added) AS entry WHERE entry <> ALL(removed)";
    format!(
        "WITH {clock}, \
         edit AS ( \
           SELECT hash, seen, seen_token, version, sole_owner, last_token, frees_key, \
             string_to_array(removed, chr(10)) AS removed, string_to_array(added, chr(10)) AS added \
           FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $14) \
             AS edit (hash, seen, version, sole_owner, last_token, frees_key, removed, added, seen_token)), \
         updated AS ( \
           UPDATE {table} AS stored \
           SET version = coalesce(edit.version, stored.version), \
             sole_owner = CASE WHEN edit.version IS NULL THEN stored.sole_owner \
               WHEN stored.version = seen THEN edit.sole_owner END, \
             last_token = coalesce(edit.last_token, stored.last_token), \
             entries = ARRAY(SELECT entry {new_entries}), \
             expires_at = timestamptz 'epoch' + {MICROSECOND} * ( \
               SELECT coalesce(max(split_part(entry, ' ', 1)::bigint + split_part(entry, ' ', 2)::bigint), 0) \
               {new_entries}) \
           FROM edit WHERE {still_holds} AND NOT frees_key RETURNING key_hash), \
         deleted AS ( \
           DELETE FROM {table} AS stored USING edit \
           WHERE {still_holds} AND frees_key RETURNING key_hash) \
         SELECT key_hash, ( \
           SELECT count(pg_notify(channel, payload)) \
           FROM unnest($11, $12, $13) AS notice (hash, channel, payload) WHERE hash = key_hash) \
         FROM (TABLE updated UNION ALL TABLE deleted) AS swapped",
        clock = clock("$2", proof)
    )
}

impl Table {
    pub const UNQUALIFIED: &str = "lock_records";

    pub fn in_schema(schema: &str) -> Self {
        let name = format!("{}.{}", quoted(schema), Self::UNQUALIFIED);
        Self {
            schema: schema.to_owned(),
            texts: Query::ALL.map(|query| marked(&query.text(&name))),
            name,
        }
    }

    pub fn text(&self, query: Query) -> &str {
        &self.texts[query as usize]
    }

    /// Expiry has no index, so that a renewal can stay on its page and add no index entry.
    pub fn definition(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (key_hash bytea PRIMARY KEY, key bytea NOT NULL, \
             format smallint NOT NULL, version bigint NOT NULL, sole_owner bytea, \
             last_token bigint NOT NULL, expires_at timestamptz NOT NULL, \
             entries text[] NOT NULL) \
             WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, \
             autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0)",
            self.name
        )
    }

    /// `CREATE TABLE IF NOT EXISTS` and `REVOKE` each fail when two clients run them at once.
    /// They wait for no standby, as nothing would cancel that wait. The first grant does.
    pub fn one_at_a_time(statements: &str) -> String {
        marked(&format!(
            "SELECT set_config('synchronous_commit', 'local', true), \
               pg_advisory_xact_lock({CREATION_LOCK}); {statements}"
        ))
    }

    pub fn revocation(&self, roles: &[String]) -> String {
        let revoke = |role: &String| {
            format!(
                "REVOKE ALL ON {} FROM {} CASCADE; ",
                self.name,
                quoted(role)
            )
        };
        roles.iter().map(revoke).collect()
    }

    pub fn grants(&self, role: &str) -> String {
        let (schema, name, role) = (quoted(&self.schema), &self.name, quoted(role));
        format!(
            "GRANT USAGE ON SCHEMA {schema} TO {role}; \
             GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {role};"
        )
    }

    /// Shortening the file would need a lock that stops every other client.
    pub fn vacuum(&self) -> String {
        format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {}", self.name)
    }
}

pub(super) fn marked(statement: &str) -> String {
    format!("{MARK}{statement}")
}

pub(super) fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
