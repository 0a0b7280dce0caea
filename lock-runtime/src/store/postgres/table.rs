//! The table of locks, and every statement that touches it.
//!
//! Each statement is a transaction of its own. The reply to a write of 128 keys fits the server's
//! buffer of 8 KiB, so it leaves after the commit, and a client that stops reading holds no database
//! lock. Keys and entries are always parameters.

use tokio_postgres::types::Type;

use crate::store::rows::format::{AFTER_OWNER, FORMAT, WAITER};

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
    Edit,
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
        Self::Edit,
        Self::Scan,
        Self::Sweep,
    ];

    /// Its own, and then the two of its [`proof`](Self::proof).
    pub fn parameter_types(self) -> Vec<Type> {
        [self.own_parameter_types(), &[Type::TIMESTAMPTZ, Type::OID]].concat()
    }

    fn own_parameter_types(self) -> &'static [Type] {
        const BYTES: Type = Type::BYTEA_ARRAY;
        const FLAGS: Type = Type::BOOL_ARRAY;
        const NUMBERS: Type = Type::INT8_ARRAY;
        const TEXTS: Type = Type::TEXT_ARRAY;
        match self {
            Self::Insert => &[NUMBERS, BYTES, BYTES, NUMBERS, BYTES, NUMBERS, TEXTS],
            Self::Delete => &[NUMBERS, BYTES, BYTES],
            Self::InsertAndDelete => &[
                NUMBERS, BYTES, BYTES, NUMBERS, BYTES, NUMBERS, TEXTS, BYTES, BYTES,
            ],
            Self::Read => &[BYTES],
            Self::Edit => &[
                NUMBERS, BYTES, TEXTS, TEXTS, TEXTS, FLAGS, NUMBERS, NUMBERS, BYTES, TEXTS,
                NUMBERS, NUMBERS, NUMBERS, BYTES, TEXTS, TEXTS,
            ],
            Self::Scan => &[Type::BYTEA, Type::BYTEA],
            Self::Sweep => &[],
        }
    }

    /// A pooler can send a statement to a standby or a new primary, where a missing row would prove
    /// nothing. This condition is true on the primary that the dial found, while row-level security
    /// hides no row. Otherwise it raises an error, by a cast that fails.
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
        // The proof stands in `OFFSET`, as the planner drops a `WHERE` once it knows that row-level
        // security hides every row.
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
        let clock = clock("durable", &proof);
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
            Self::Edit => edit(table, &proof),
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
/// `commit` is the value for `synchronous_commit`. It may name the column `durable`, which is the
/// server's default, raised where needed so that the commit waits for the disk and the standbys.
fn clock(commit: &str, proof: &str) -> String {
    format!(
        "clock AS MATERIALIZED ( \
           SELECT clock_timestamp() AS now, durable, set_config('synchronous_commit', {commit}, true) \
           FROM (SELECT count(pg_advisory_xact_lock(id)), \
               coalesce(nullif(nullif(current_setting('synchronous_commit'), 'off'), 'local'), 'on') \
             FROM unnest($1) AS id WHERE {proof}) AS locks (count, durable) \
           WHERE count > 0)"
    )
}

/// The statement for `rows::Edit`, which says what the conditions mean.
///
/// - It waits for the disk only if a durable edit is made.
/// - `RETURNING` can't show the old version. So if that is not the one seen, the row gets
///   `~new_version`, which `RETURNING` can tell from `new_version`.
/// - A notice leaves the server with the commit, so a waiter that it calls in finds the new row.
fn edit(table: &str, proof: &str) -> String {
    let still_holds = format!(
        "key_hash = ANY($2) AND key_hash = hash AND format = {FORMAT} AND {AFTER_CLOCK} \
         AND entries @> required AND stored.last_token = coalesce(seen_token, stored.last_token)"
    );
    let new_entries = "FROM unnest(entries || added) AS entry WHERE entry <> ALL(removed)";
    let owner = format!("split_part(split_part(entry, ' ', 3), '{AFTER_OWNER}', 1) COLLATE \"C\"");
    let holds = format!("strpos(entry, '{WAITER}') = 0");
    format!(
        "WITH {clock}, \
         edit AS MATERIALIZED ( \
           SELECT hash, string_to_array(required, chr(10)) AS required, \
             string_to_array(required, chr(10)) || string_to_array(expired, chr(10)) AS removed, \
             string_to_array(added, chr(10)) AS added, \
             is_durable, new_version, seen, new_sole_owner, access, capacity, seen_token, token \
           FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) AS edit (hash, required, \
             expired, added, is_durable, new_version, seen, new_sole_owner, access, capacity, \
             seen_token, token)), \
         updated AS ( \
           UPDATE {table} AS stored \
           SET version = CASE WHEN new_version IS NULL THEN version \
               WHEN version = seen THEN new_version ELSE ~new_version END, \
             last_token = CASE WHEN token IS NULL THEN last_token \
               ELSE greatest(token, last_token + 1) END, \
             (entries, sole_owner, expires_at) = (SELECT array_agg(entry), \
               CASE WHEN new_version IS NULL THEN sole_owner \
                 WHEN version = seen AND count(*) = 1 THEN new_sole_owner END, \
               timestamptz 'epoch' + {MICROSECOND} * \
                 max(split_part(entry, ' ', 1)::bigint + split_part(entry, ' ', 2)::bigint) \
               {new_entries}) \
           FROM edit WHERE {still_holds} AND ( \
             SELECT count(*) > 0 AND count(*) = count(DISTINCT {owner}) AND (token IS NULL \
               OR count(*) FILTER (WHERE {holds}) <= capacity \
                 AND count(*) FILTER (WHERE {holds} AND strpos(entry, access) = 0) = 0) \
             {new_entries}) \
           RETURNING key_hash, version <> new_version AS had_changed, is_durable), \
         deleted AS ( \
           DELETE FROM {table} AS stored USING edit \
           WHERE {still_holds} AND entries || added <@ removed \
           RETURNING key_hash, false, is_durable) \
         SELECT key_hash, had_changed, ( \
           SELECT count(pg_notify(channel, payload)) + length(CASE WHEN is_durable \
             THEN set_config('synchronous_commit', (SELECT durable FROM clock), true) END) \
           FROM unnest($14, $15, $16) AS notice (hash, channel, payload) WHERE hash = key_hash) \
         FROM (TABLE updated UNION ALL TABLE deleted) AS written",
        clock = clock("'off'", proof)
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
