//! The statement that makes a database refuse a holder whose lock has passed on.
//!
//! It stores the token in the key's row. That locks the row until the transaction ends, so the next
//! holder waits for a commit that is still on its way. A token below the stored one raises an error.
//!
//! The table, the hash and the order of the rows are a stored format, which
//! docs/internals/table-formats.md describes.

mod stale;

use sha2::{Digest, Sha256};

pub use self::stale::is_stale_fence;
use super::Held;
use crate::error::LockError;
use crate::model::Access;

/// The dialect of the database that a [fence](Held::fence) is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sql {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB. The data must be in InnoDB tables.
    MySql,
    /// SQLite 3.24 or later.
    Sqlite,
}

impl Sql {
    /// The statement that creates the table `lock_fences` if it is missing. Run it with your other
    /// migrations, in the database that has the data. Every role must find this one table.
    ///
    /// On Supabase or behind PostgREST, revoke all on it from `anon` and `authenticated`.
    pub const fn fence_table(self) -> &'static str {
        match self {
            Self::Postgres | Self::Sqlite => {
                "CREATE TABLE IF NOT EXISTS lock_fences (key_hash text NOT NULL PRIMARY KEY, \
                 token bigint NOT NULL, CONSTRAINT lock_token_is_stale CHECK (token > 0))"
            }
            Self::MySql => {
                "CREATE TABLE IF NOT EXISTS lock_fences \
                 (key_hash char(64) CHARACTER SET ascii NOT NULL PRIMARY KEY, \
                 token bigint NOT NULL) ENGINE = InnoDB"
            }
        }
    }

    /// Each statement raises the token of a row that exists, or fails. A table that was made by
    /// hand may lack its `CHECK`, and a server may ignore it, so none relies on that alone.
    fn fence<'a>(self, keys_and_tokens: impl Iterator<Item = (&'a str, u64)>) -> String {
        const INSERT: &str = "INSERT INTO lock_fences (key_hash, token) VALUES";
        let hashed = keys_and_tokens.map(|(key, token)| (hash_in_hex(key), token));
        let mut tokens: Vec<_> = hashed.collect();
        // All transactions lock their rows in the order of the hashes, so fences can't deadlock.
        tokens.sort_unstable();
        let row = |(hash, token): &(String, u64)| format!("('{hash}', {token})");
        let rows = Vec::from_iter(tokens.iter().map(row)).join(", ");
        match self {
            // `RETURNING` runs after the `CHECK`. Its cast fails on any text, and quotes that.
            Self::Postgres => format!(
                "{INSERT} {rows} ON CONFLICT (key_hash) DO UPDATE SET token = \
                 CASE WHEN lock_fences.token <= excluded.token THEN excluded.token ELSE 0 END \
                 RETURNING CAST(CASE WHEN token = 0 THEN 'lock_token_is_stale in lock_fences' \
                 WHEN {IS_AMBIGUOUS} THEN 'lock_fences_is_in_several_schemas' END AS int)"
            ),
            // Each row comes twice. If no `CHECK` stopped the -1, the second visit overflows.
            Self::Sqlite => format!(
                "{INSERT} {rows}, {rows} ON CONFLICT (key_hash) DO UPDATE SET token = \
                 CASE WHEN lock_fences.token = -1 THEN abs(lock_fences.token - {}) \
                 WHEN lock_fences.token <= excluded.token THEN excluded.token ELSE -1 END",
                i64::MAX
            ),
            // An overflow always fails, and its error quotes the sum. Only MariaDB runs the comment,
            // and then fails if the transaction has a snapshot from before the last holder's commit.
            Self::MySql => {
                // MySQL warns of `VALUES()`, and MariaDB lacks the row alias that replaces it.
                // So the update names each token again.
                let raise = |(hash, token): &(String, u64)| {
                    format!("WHEN key_hash = '{hash}' AND token <= {token} THEN {token} ")
                };
                let raises = String::from_iter(tokens.iter().map(raise));
                format!(
                    "/*M!101108 SET STATEMENT innodb_snapshot_isolation = ON FOR */ {INSERT} {rows} \
                     ON DUPLICATE KEY UPDATE token = CASE {raises}\
                     ELSE ~0 + LENGTH(CONCAT('lock_token_is_stale', token)) END"
                )
            }
        }
    }
}

/// Whether another role's search path may lead to another `lock_fences`, for the same data. There
/// is a second one, and either ours hides it, or ours has no data beside it in its schema. A schema
/// for each tenant, with its own data and fences, is neither.
const IS_AMBIGUOUS: &str = "\
EXISTS (SELECT FROM pg_class WHERE relname = 'lock_fences' AND relkind = 'r' \
AND relpersistence <> 't' AND oid <> 'lock_fences'::regclass \
AND ((SELECT nspname FROM pg_namespace WHERE oid = relnamespace) = ANY (current_schemas(false)) \
OR NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass \
AND objid <> 'lock_fences'::regclass AND refclassid = 'pg_namespace'::regclass \
AND refobjid = (SELECT relnamespace FROM pg_class WHERE oid = 'lock_fences'::regclass))))";

fn hash_in_hex(key: &str) -> String {
    let hash = Sha256::digest(key);
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Held {
    /// The statement to begin a transaction with, so that the data stays right even if the lock
    /// is lost or the call is dropped during its commit.
    ///
    /// Transactions that begin with a key's fence never interleave, and none commits after one
    /// with a greater token. A stale one fails with an error that [`is_stale_fence`] recognises.
    /// **Roll back on any error from the statement**: MySQL and SQLite abort only the statement.
    /// On MySQL, don't begin `WITH CONSISTENT SNAPSHOT`, and on TiDB use `READ COMMITTED`.
    ///
    /// The statement covers every key of the call and has no parameters, so any driver can run it.
    /// It holds hashes and numbers, and never a key's text. It needs the table that
    /// [`Sql::fence_table`] creates. One hold may fence many transactions, one after another.
    ///
    /// | Driver | Call, with `fence` for the statement |
    /// |---|---|
    /// | tokio-postgres | `tx.batch_execute(&fence).await?` |
    /// | sqlx 0.8 and 0.9 | `tx.execute(QueryBuilder::<Postgres>::new(fence).sql()).await?` |
    /// | mysql_async | `tx.query_drop(fence).await?` |
    /// | rusqlite | `tx.execute_batch(&fence)?` |
    ///
    /// ```
    /// use lock_runtime::{Sql, distributed_lock};
    ///
    /// #[distributed_lock(key = "lock:coupon:<id>", wait = "5s", guard = held)]
    /// async fn claim(id: i64) -> Result<(), Box<dyn std::error::Error>> {
    ///     let fence = held.fence(Sql::Postgres)?;
    ///     // Begin, run `fence`, read, check, write, commit.
    ///     # assert!(fence.starts_with("INSERT INTO lock_fences"));
    ///     Ok(())
    /// }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// #     lock_runtime::LockManager::in_memory().scope(claim(7)).await.unwrap();
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the hold has ended. [`LockError::Refused`] for a reader or a permit
    /// holder, whose tokens have no order, and under `when(false)`.
    pub fn fence(&self, sql: Sql) -> Result<String, LockError> {
        let tickets = &self.0.tickets;
        if tickets.is_empty() {
            let reason = "when(false) takes no lock, so there is no token to fence with";
            return Err(LockError::refused(None, reason));
        }
        if let Some(shared) = tickets.iter().find(|t| t.terms.access != Access::Write) {
            let reason = "only a writer can fence: the tokens of readers and permit holders \
                          have no order";
            return Err(LockError::refused(Some(self.0.name(shared)), reason));
        }
        match self.0.end() {
            Some(lost) => Err(lost),
            None => Ok(sql.fence(tickets.iter().map(|ticket| (&*ticket.key, ticket.token())))),
        }
    }
}
