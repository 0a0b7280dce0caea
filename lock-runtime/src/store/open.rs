//! From a URL to the store that it names.

use std::sync::Arc;

use super::{Identity, Settings, Store, redis};

/// It checks only the URL and the settings, and needs no runtime.
pub(crate) fn open(settings: Settings, identity: Identity) -> Result<Arc<dyn Store>, String> {
    let scheme = settings.url.trim().split_once("://").unwrap_or_default().0;
    match scheme.to_ascii_lowercase().as_str() {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => {
            let timeout = settings.request_timeout;
            let backend = Box::new(super::postgres::Postgres::new(settings)?);
            Ok(super::rows::RowStore::new(backend, identity, timeout))
        }
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => {
            Err("a PostgreSQL URL needs the `postgres` feature of lock-runtime".into())
        }
        _ => Ok(redis::RedisStore::open(settings, identity)?),
    }
}
