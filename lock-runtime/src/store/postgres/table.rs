//! The table of locks, and every statement that touches it.
//!
//! Each statement is a transaction of its own. The reply to a write of 128 keys fits the server's
//! buffer of 8 KiB, so it leaves after the commit, and a client that stops reading holds no database
//! lock. Keys and entries are always parameters.

use std::time::Duration;

use tokio_postgres::types::Type;

use crate::store::rows::format::{AFTER_OWNER, FORMAT, WAITER};

/// The most rows that one statement lists.
pub(super) const PAGE: usize = 1000;

/// Starts our statements. Pgpool-II sends one with the first comment to the primary, and the
/// second tells it from the application's.
pub(super) const MARK: &str = "/*NO LOAD BALANCE*/ /*lock-runtime*/ ";
/// The error of a statement whose [`Query::proof`] fails has this text.
pub(super) const HAS_CHANGED: &str = "lock_server_or_table_has_changed";

/// A manager's channel is this and its id. A notice that calls a waiter in has the second word.
pub(super) const CHANNEL: &str = "lock_";
pub(super) const ADMITTED: &str = "admitted";

/// The advisory lock under which the table is created or closed: "lock_ddl" in ASCII.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"lock_ddl");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Query {
    /// Adds one row, unless it exists.
    Insert,
    /// Removes one row, if it holds nothing but the given owner's entry.
    Delete,
    /// Both of those for any number of rows, in one commit. For one row it takes an eighth longer.
    InsertAndDelete,
    Read,
    /// Makes the edits whose conditions still hold.
    Edit,
    Notify,
    /// Puts results in place of their holders' entries.
    Finish,
    /// Calls in all who wait for those keys.
    CallAll,
    /// Finds the keys that a write would have to wait for.
    Blocked,
    Scan,
    /// Deletes the expired ones among the next rows after a cursor.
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
    pub const ALL: [Self; 11] = [
        Self::Insert,
        Self::Delete,
        Self::InsertAndDelete,
        Self::Read,
        Self::Edit,
        Self::Notify,
        Self::Finish,
        Self::CallAll,
        Self::Blocked,
        Self::Scan,
        Self::Sweep,
    ];
    /// The others are too rare to be worth the time of every dial.
    pub const PREPARED: usize = 8;

    /// Its own, the two of its [`proof`](Self::proof), and how many milliseconds it waits for a lock.
    pub fn parameter_types(self) -> Vec<Type> {
        [
            self.own_parameter_types(),
            &[Type::TIMESTAMPTZ, Type::OID, Type::TEXT],
        ]
        .concat()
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
                NUMBERS, NUMBERS, NUMBERS,
            ],
            Self::Notify => &[TEXTS, TEXTS],
            Self::Finish => &[NUMBERS, BYTES, TEXTS, NUMBERS, NUMBERS, TEXTS, Type::INT8],
            Self::CallAll => &[BYTES, TEXTS],
            Self::Blocked => &[NUMBERS, BYTES],
            Self::Scan => &[Type::BYTEA, Type::BYTEA],
            Self::Sweep => &[Type::BYTEA, Type::INT8],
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
        let patience = self.own_parameter_types().len() + 3;
        let brief_waits = format!("set_config('lock_timeout', ${patience}, true)");
        let unflushed = "set_config('synchronous_commit', 'off', true)";
        let insert = |time: &str, micros: &str, fresh: &str| {
            format!(
                "INSERT INTO {table} \
                   (key_hash, key, format, version, sole_owner, last_token, expires_at, entries) \
                 SELECT key_hash, key, {FORMAT}, version, sole_owner, {micros}, now + life * {MICROSECOND}, \
                   CASE WHEN entry IS NULL THEN '{{}}' ELSE ARRAY[{micros} || entry] END \
                 FROM {time}, {fresh} AS fresh (key_hash, key, version, sole_owner, life, entry) \
                 ON CONFLICT (key_hash) DO NOTHING RETURNING key_hash, last_token"
            )
        };
        let delete = |hash: &str, owner: &str, time: &str| {
            format!(
                "DELETE FROM {table} WHERE key_hash = {hash} AND sole_owner = {owner} \
                   AND format = {FORMAT} AND expires_at > ({time}) \
                 RETURNING key_hash, last_token"
            )
        };
        // What `clock` does, for one key.
        let lone_clock = |commit: &str| {
            format!(
                "SELECT CASE WHEN {proof} AND {brief_waits} || set_config('synchronous_commit', {commit}, true) \
                   || pg_advisory_xact_lock($1[1])::text IS NOT NULL THEN clock_timestamp() END AS now"
            )
        };
        match self {
            Self::Insert => insert(
                &format!("({} OFFSET 0) AS time", lone_clock(DURABLE)),
                MICROS,
                "(SELECT $2[1], $3[1], $4[1], $5[1], $6[1], $7[1])",
            ),
            Self::Delete => delete("$2[1]", "$3[1]", &lone_clock("'off'")),
            Self::InsertAndDelete => format!(
                "WITH {}, inserted AS ({}), deleted AS ({}) TABLE inserted UNION ALL TABLE deleted",
                clock(
                    "CASE WHEN $2 = '{}' THEN 'off' ELSE durable END",
                    &brief_waits,
                    &proof
                ),
                insert(
                    &format!("(SELECT now, {MICROS} AS micros FROM clock OFFSET 0) AS time"),
                    "micros",
                    "unnest($2, $3, $4, $5, $6, $7)"
                ),
                delete("ANY($8)", "ANY($9)", "SELECT now FROM clock"),
            ),
            // The clock is read after the snapshot is taken, so it is later than every token seen.
            Self::Read => format!(
                "SELECT key_hash, key, format, version, last_token, entries, clock_timestamp() \
                 FROM {table} WHERE key_hash = ANY($1) {proving}"
            ),
            Self::Edit => edit(table, &clock("'off'", &brief_waits, &proof)),
            // `NOTIFY` holds a lock of the whole server through its commit, and fails when its queue
            // is full. So it has a transaction of its own, which waits for no disk and undoes nothing.
            Self::Notify => format!(
                "SELECT count(pg_notify(channel, payload)), {unflushed}, {brief_waits} \
                 FROM unnest($1, $2) AS notice (channel, payload)"
            ),
            Self::Finish => finish(table, &clock("durable", &brief_waits, &proof)),
            Self::CallAll => format!(
                "SELECT count(pg_notify('{CHANNEL}' || split_part(entry, '\"', 4), \
                   subject || ' {ADMITTED} ' || substring(entry FROM '\"owner\":([0-9]+)'))), \
                   {unflushed}, {brief_waits} \
                 FROM unnest($1, $2) AS finished (hash, subject), {table}, unnest(entries) AS entry \
                 WHERE key_hash = ANY($1) AND key_hash = hash AND strpos(entry, '{WAITER}') > 0"
            ),
            Self::Blocked => format!(
                "SELECT hash FROM unnest($1, $2) AS wanted (id, hash) \
                 WHERE {unflushed} IS NULL OR NOT pg_try_advisory_xact_lock(id) \
                   OR EXISTS (SELECT FROM {table} WHERE key_hash = hash) \
                   AND NOT EXISTS (SELECT FROM {table} WHERE key_hash = hash FOR UPDATE SKIP LOCKED)"
            ),
            Self::Scan => format!(
                "SELECT key_hash, key FROM {table} \
                 WHERE key_hash > $2 AND expires_at > now() AND substr(key, 1, length($1)) = $1 \
                 ORDER BY key_hash LIMIT {PAGE} {proving}"
            ),
            // It waits for no row, so it needs no advisory lock to stay out of deadlocks.
            Self::Sweep => format!(
                "WITH seen AS MATERIALIZED ( \
                   SELECT key_hash, expires_at FROM {table} WHERE key_hash > $1 ORDER BY key_hash LIMIT $2), \
                 swept AS (DELETE FROM {table} WHERE key_hash = ANY(ARRAY( \
                   SELECT key_hash FROM {table} \
                   WHERE key_hash = ANY(ARRAY(SELECT key_hash FROM seen WHERE expires_at < now())) \
                     AND expires_at < now() AND format = {FORMAT} FOR UPDATE SKIP LOCKED)) RETURNING true) \
                 SELECT count(*), (SELECT key_hash FROM seen OFFSET $2 - 1) FROM swept"
            ),
        }
    }
}

const MICROSECOND: &str = "interval '1 microsecond'";
const EXPIRY: &str = "split_part(entry, ' ', 1)::bigint + split_part(entry, ' ', 2)::bigint";
const MICROS: &str = "(extract(epoch FROM now) * 1000000)::bigint";
/// The server's `synchronous_commit`, raised where needed so that a commit waits for the disk and
/// the standbys.
const DURABLE: &str =
    "coalesce(nullif(nullif(current_setting('synchronous_commit'), 'off'), 'local'), 'on')";
/// A condition that makes its statement wait for the locks of [`clock`] before it touches a row.
const AFTER_CLOCK: &str = "EXISTS (TABLE clock)";

/// How every write begins: it takes an advisory lock for each of its keys, in the order of `$1`,
/// and only then reads the time. The order rules out deadlocks. The locks keep another client's
/// whole hold from passing between that reading and an insert, whose token would then be too low.
///
/// `commit` is the value for `synchronous_commit`. It may name the column `durable`.
fn clock(commit: &str, brief_waits: &str, proof: &str) -> String {
    format!(
        "clock AS MATERIALIZED ( \
           SELECT clock_timestamp() AS now, durable, set_config('synchronous_commit', {commit}, true) \
           FROM (SELECT count(pg_advisory_xact_lock(id)), {DURABLE} \
             FROM unnest(CASE WHEN {brief_waits} IS NOT NULL THEN $1 END) AS id WHERE {proof}) AS locks (count, durable) \
           WHERE count > 0)"
    )
}

/// The statement for `rows::Finish`.
fn finish(table: &str, clock: &str) -> String {
    let is_holder = format!(
        "CASE WHEN starts_with(split_part(entry, ' ', 3), holder) THEN {EXPIRY} > micros \
           AND split_part(entry, ' ', 1)::bigint \
             + split_part(split_part(entry, holder, 2), '}}', 1)::bigint = token END"
    );
    format!(
        "WITH {clock} UPDATE {table} SET version = $7, sole_owner = NULL, \
           entries = ARRAY(SELECT CASE WHEN {is_holder} THEN micros || keeper ELSE entry END \
             FROM unnest(entries) AS entry), \
           expires_at = now + life * {MICROSECOND} \
         FROM (SELECT now, {MICROS} AS micros FROM clock OFFSET 0) AS time, \
           unnest($2, $3, $4, $5, $6) AS finish (hash, holder, token, life, keeper) \
         WHERE key_hash = ANY($2) AND key_hash = hash AND format = {FORMAT} AND {AFTER_CLOCK} \
           AND EXISTS (SELECT FROM unnest(entries) AS entry WHERE {is_holder}) \
         RETURNING key_hash"
    )
}

/// The statement for `rows::Edit`, which says what the conditions mean.
///
/// - It waits for the disk only if a durable edit is made.
/// - `RETURNING` can't show the old version. So if that is not the one seen, the row gets
///   `~new_version`, which `RETURNING` can tell from `new_version`.
fn edit(table: &str, clock: &str) -> String {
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
               timestamptz 'epoch' + {MICROSECOND} * max({EXPIRY}) \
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
         SELECT key_hash, had_changed, CASE WHEN is_durable \
           THEN set_config('synchronous_commit', (SELECT durable FROM clock), true) IS NULL END \
         FROM (TABLE updated UNION ALL TABLE deleted) AS written"
    )
}

impl Table {
    pub const UNQUALIFIED: &str = "lock_records";

    pub fn in_schema(schema: &str) -> Result<Self, String> {
        if schema.is_empty() || schema.contains('\0') {
            return Err("schema must be the name of a schema".into());
        }
        let name = format!("{}.{}", quoted(schema), Self::UNQUALIFIED);
        Ok(Self {
            schema: schema.to_owned(),
            texts: Query::ALL.map(|query| marked(&query.text(&name))),
            name,
        })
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
    /// They wait for no standby, and for a migration no longer than a dial lasts, as nothing would
    /// cancel those waits. The first grant waits for the standbys.
    pub fn one_at_a_time(statements: &str, time: Duration) -> String {
        let patience = time.as_millis().max(1);
        marked(&format!(
            "SELECT set_config('synchronous_commit', 'local', true), \
               set_config('lock_timeout', '{patience}', true), \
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
