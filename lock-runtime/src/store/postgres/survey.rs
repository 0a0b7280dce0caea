//! What a new connection finds, and whether the table there can keep locks.
//!
//! It reads only the catalog, which needs no grant, and so can say what is missing.

use std::time::SystemTime;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Error};

use super::connection::Database;
use super::fault;
use super::table::{Table, marked, quoted};
use crate::log;
use crate::store::{ErrorKind, StoreError};

pub(super) struct Survey {
    pub server_started: SystemTime,
    pub pid: i32,
    pub role: String,
    pub is_read_only: bool,
    has_schema: bool,
    /// From PostgreSQL 15 on, a publication can cover a schema.
    can_publish_schemas: bool,
    /// Those of `anon` and `authenticated` that exist. Supabase and PostgREST run the requests of
    /// anyone on the web as these roles, and may grant them every new table.
    web_roles: Vec<String>,
    table: Option<Found>,
}

struct Found {
    oid: Oid,
    may_use: bool,
    hides_rows: bool,
    /// Whether a web role can reach it in any way.
    is_exposed: bool,
    /// Whether a web role has a grant of its own, which our role may revoke.
    can_close: bool,
    flaws: Vec<String>,
}

/// A table may have further columns and indexes, if our inserts need not know of them. A time
/// with fewer than three decimals could be rounded down by more than a holder's margin.
const SURVEY: &str = "\
WITH web AS (SELECT oid, rolname::text FROM pg_roles \
  WHERE rolname IN ('anon', 'authenticated') AND rolname <> current_user) \
SELECT pg_postmaster_start_time(), pg_backend_pid(), current_user::text, \
  current_setting('transaction_read_only')::bool, schema.oid IS NOT NULL, \
  to_regclass('pg_publication_namespace') IS NOT NULL, ARRAY(SELECT rolname FROM web), t.oid, \
  has_schema_privilege(schema.oid, 'USAGE') \
    AND has_table_privilege(t.oid, 'SELECT') AND has_table_privilege(t.oid, 'INSERT') \
    AND has_table_privilege(t.oid, 'UPDATE') AND has_table_privilege(t.oid, 'DELETE'), \
  row_security_active(t.oid), \
  EXISTS (SELECT FROM web WHERE has_table_privilege(web.oid, t.oid, 'DELETE, TRUNCATE') \
    OR has_any_column_privilege(web.oid, t.oid, 'SELECT, INSERT, UPDATE')), \
  pg_has_role(relowner, 'USAGE') AND EXISTS (SELECT FROM aclexplode(relacl) JOIN web \
    ON web.oid = grantee WHERE grantor = relowner AND grantee <> relowner), \
  array_remove(ARRAY( \
    SELECT 'it is not a table' WHERE relkind NOT IN ('r', 'p') \
    UNION ALL SELECT 'it is unlogged, so a crash would empty it' WHERE relpersistence <> 'p' \
    UNION ALL SELECT 'key_hash alone is neither its primary key nor unique' WHERE NOT EXISTS ( \
      SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] \
      WHERE indrelid = t.oid AND attname = 'key_hash' AND indnkeyatts = 1 \
        AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL) \
    UNION ALL SELECT CASE \
      WHEN attname IS NULL THEN format('it lacks the column %s', name) \
      WHEN atttypid <> type::regtype OR (name IS NOT NULL AND atttypmod BETWEEN 0 AND 2) \
        THEN format('%s is %s and must be %s', name, format_type(atttypid, atttypmod), type) \
      WHEN name = 'sole_owner' AND attnotnull THEN 'sole_owner must allow NULL' \
      WHEN name IS NULL AND attnotnull AND NOT atthasdef AND attidentity = '' \
        THEN format('%s needs a default', attname) END \
    FROM (VALUES ('key_hash', 'bytea'), ('key', 'bytea'), ('format', 'smallint'), \
        ('version', 'bigint'), ('sole_owner', 'bytea'), ('last_token', 'bigint'), \
        ('expires_at', 'timestamptz'), ('entries', 'text[]')) AS wanted (name, type) \
      FULL JOIN (SELECT * FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 \
        AND NOT attisdropped) AS found ON attname::text = name), NULL) \
FROM (SELECT) AS always LEFT JOIN pg_namespace AS schema ON nspname = $1::name \
  LEFT JOIN pg_class AS t ON relnamespace = schema.oid AND relname = $2::name";

const PUBLICATIONS: &str = "SELECT pubname::text FROM pg_publication WHERE puballtables";
const OR_OF_SCHEMA: &str = " OR oid IN (SELECT pnpubid FROM pg_publication_namespace \
JOIN pg_namespace AS schema ON schema.oid = pnnspid WHERE nspname = $1::name)";

impl Survey {
    pub async fn take(client: &Client, table: &Table) -> Result<Self, Error> {
        let parameters = [
            (&table.schema as _, Type::TEXT),
            (&Table::UNQUALIFIED as _, Type::TEXT),
        ];
        let row = client.query_typed_one(&marked(SURVEY), &parameters).await?;
        let found = |oid| {
            Ok(Found {
                oid,
                may_use: row.try_get(8)?,
                hides_rows: row.try_get(9)?,
                is_exposed: row.try_get(10)?,
                can_close: row.try_get(11)?,
                flaws: row.try_get(12)?,
            })
        };
        Ok(Self {
            server_started: row.try_get(0)?,
            pid: row.try_get(1)?,
            role: row.try_get(2)?,
            is_read_only: row.try_get(3)?,
            has_schema: row.try_get(4)?,
            can_publish_schemas: row.try_get(5)?,
            web_roles: row.try_get(6)?,
            table: row.try_get::<_, Option<Oid>>(7)?.map(found).transpose()?,
        })
    }
}

impl Database {
    /// Creates the table or closes it to the web where needed, and fails unless it is fit for use.
    pub async fn ready_table(&self, client: &Client, survey: &Survey) -> Result<Oid, StoreError> {
        let table = &self.table;
        match &survey.table {
            None => self.create_table(client, survey).await?,
            Some(found) if found.can_close && self.may_set_up => {
                let closing =
                    Table::one_at_a_time(&table.revocation(&survey.web_roles), self.timeout);
                // If it fails, the table is judged as it is. A pooler must first end its reply.
                if client.batch_execute(&closing).await.is_err() {
                    (client.check_connection().await).map_err(|error| self.fault(error))?;
                }
            }
            Some(_) => return self.judge(survey),
        }
        let survey = Survey::take(client, table).await;
        self.judge(&survey.map_err(|error| self.fault(error))?)
    }

    fn judge(&self, survey: &Survey) -> Result<Oid, StoreError> {
        let (table, name, role) = (&self.table, &self.table.name, &survey.role);
        let Some(found) = &survey.table else {
            return Err(StoreError::transient(format_args!("{name} was dropped")));
        };
        let revocation = table.revocation(&survey.web_roles);
        let refusal = if !found.flaws.is_empty() {
            format!(
                "{name} can't keep locks: {}. Alter it to match, or drop it while no lock is held. \
                 It should be: {}",
                found.flaws.join("; "),
                table.definition()
            )
        } else if found.hides_rows {
            format!(
                "row-level security on {name} can hide locks from the role {role:?}. \
                 Run: {revocation}ALTER TABLE {name} DISABLE ROW LEVEL SECURITY;"
            )
        } else if !found.may_use {
            let grants = table.grants(role);
            format!("the role {role:?} may not use {name}. Run: {grants}")
        } else {
            // Only warn: refusing to connect wouldn't close the table.
            if found.is_exposed {
                self.exposure_warning.call_once(|| {
                    let name = name.clone();
                    log::write(move || {
                        tracing::warn!(
                            "anon or authenticated may use {name}, so a web API can expose the locks. \
                             As its owner, revoke any grant to PUBLIC, and run: {revocation}"
                        );
                    });
                });
            }
            return Ok(found.oid);
        };
        Err(StoreError::rejected(refusal))
    }

    async fn create_table(&self, client: &Client, survey: &Survey) -> Result<(), StoreError> {
        let table = &self.table;
        let revocation = table.revocation(&survey.web_roles);
        let schema = match survey.has_schema {
            true => String::new(),
            false => format!("CREATE SCHEMA IF NOT EXISTS {}; ", quoted(&table.schema)),
        };
        let creation = format!("{schema}{}; {revocation}", table.definition());
        let remedy = format!("Run: {creation}{}", table.grants(&survey.role));
        if !self.may_set_up {
            let name = &table.name;
            let missing =
                format!("{name} is missing. A manager creates it, if its role may. {remedy}");
            return Err(StoreError::new(ErrorKind::NotSetUp, missing));
        }
        let publication = self.publication(client, survey).await;
        let obstacle = match publication.map_err(|error| self.fault(error))? {
            Some(publication) => format!(
                "the publication {publication:?} would include it, which stops every subscriber \
                 that lacks it. Create it on the subscribers first, and then here"
            ),
            None => {
                let Err(error) = client
                    .batch_execute(&Table::one_at_a_time(&creation, self.timeout))
                    .await
                else {
                    return Ok(());
                };
                // A migration takes no advisory lock, and may have created the table just now.
                if let Some(&SqlState::DUPLICATE_TABLE | &SqlState::UNIQUE_VIOLATION) = error.code()
                {
                    return Ok(());
                }
                match self.fault(error) {
                    fault if fault.is_transient() => return Err(fault),
                    fault => fault.to_string(),
                }
            }
        };
        let name = &table.name;
        let missing = format!("the table {name} is missing, and could not be created: {obstacle}");
        Err(StoreError::new(
            ErrorKind::NoTable,
            format_args!("{missing}. {remedy}"),
        ))
    }

    /// A publication that a new table in our schema would join by itself.
    async fn publication(&self, client: &Client, survey: &Survey) -> Result<Option<String>, Error> {
        let mut query = marked(PUBLICATIONS);
        if survey.can_publish_schemas {
            query += OR_OF_SCHEMA;
        }
        let schema = [(&self.table.schema as _, Type::TEXT)];
        let rows = client.query_typed(&query, &schema).await?;
        rows.first().map(|row| row.try_get(0)).transpose()
    }

    fn fault(&self, error: Error) -> StoreError {
        fault::from_client(&self.address, error)
    }
}
