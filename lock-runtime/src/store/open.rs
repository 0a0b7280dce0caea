//! From a URL to the store that it names.

use std::sync::Arc;

use super::postgres_form::PostgresForm;
use super::{Identity, Settings, Store, redis};

const POSTGRES_FORM: &str = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE";

/// It checks only the URL and the settings, and needs no runtime.
pub(crate) fn open(settings: Settings, identity: Identity) -> Result<Arc<dyn Store>, String> {
    match PostgresForm::of(&settings.url) {
        #[cfg(feature = "postgres")]
        Some(PostgresForm::Url) => {
            let timeout = settings.request_timeout;
            let backend = Box::new(super::postgres::Postgres::new(settings)?);
            Ok(super::rows::RowStore::new(backend, identity, timeout))
        }
        #[cfg(not(feature = "postgres"))]
        Some(PostgresForm::Url) => {
            Err("a PostgreSQL URL needs the `postgres` feature of lock-runtime".into())
        }
        Some(PostgresForm::Jdbc) => Err(format!(
            "this is a JDBC URL; for PostgreSQL, {POSTGRES_FORM}"
        )),
        Some(PostgresForm::Keywords) => Err(format!(
            "this is a list of keywords, not a URL; for PostgreSQL, {POSTGRES_FORM}"
        )),
        None => Ok(redis::RedisStore::open(settings, identity)?),
    }
}
