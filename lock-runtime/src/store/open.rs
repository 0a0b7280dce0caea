//! From a URL, or a user's backend, to a store.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::form::Form;
#[cfg(feature = "backend")]
use super::rows::{Backend, RowStore};
use super::{Identity, Settings, Store};

const DATABASE_URLS: &str = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, \
                             or mysql://USER:PASSWORD@HOST:PORT/DATABASE?ssl-mode=MODE";

#[derive(Clone)]
pub(crate) enum Source {
    /// That of the settings.
    Url,
    #[cfg(feature = "backend")]
    Backend(Arc<dyn Backend>),
}

// A builder calls nothing of its backend, so a panic can't leave it half changed.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

impl Source {
    /// It checks only the URL and the settings, and needs no runtime.
    #[cfg_attr(
        not(any(feature = "backend", feature = "redis")),
        expect(unused_variables)
    )]
    pub fn open(&self, settings: Settings, identity: Identity) -> Result<Arc<dyn Store>, String> {
        #[cfg(feature = "backend")]
        if let Some(backend) = self.backend(&settings)? {
            if settings.replica_acks > 0 {
                let why = "replica_acks has no meaning on a database, where the server decides which \
                           replicas a commit waits for, as by synchronous_standby_names or \
                           semi-synchronous replication";
                return Err(why.into());
            }
            return Ok(RowStore::new(backend, identity, settings.request_timeout));
        }
        let lacks =
            |store, feature| format!("{store} needs the `{feature}` feature of lock-runtime");
        Err(match Form::of(&settings.url) {
            Some(Form::PostgresUrl) => lacks("a PostgreSQL URL", "postgres"),
            Some(Form::MySqlUrl) => lacks("a MySQL URL", "mysql"),
            Some(Form::Jdbc) => format!("this is a JDBC URL; {DATABASE_URLS}"),
            Some(Form::Keywords) => {
                format!("this is a list of keywords, not a URL; {DATABASE_URLS}")
            }
            Some(Form::GoDsn) => format!("this is a DSN for Go's driver; {DATABASE_URLS}"),
            #[cfg(feature = "redis")]
            None => return Ok(super::redis::RedisStore::open(settings, identity)?),
            #[cfg(not(feature = "redis"))]
            None => lacks("this is no database's URL, and Redis", "redis"),
        })
    }

    /// `None` unless it is a database that this build can use.
    #[cfg(feature = "backend")]
    pub fn backend(&self, settings: &Settings) -> Result<Option<Arc<dyn Backend>>, String> {
        let Self::Backend(backend) = self else {
            return Ok(match Form::of(&settings.url) {
                #[cfg(feature = "postgres")]
                Some(Form::PostgresUrl) => {
                    Some(Arc::new(super::postgres::Postgres::new(settings.clone())?))
                }
                #[cfg(feature = "mysql")]
                Some(Form::MySqlUrl) => Some(Arc::new(super::mysql::MySql::new(settings.clone())?)),
                _ => None,
            });
        };
        let given = [
            ("credentials", settings.credentials.is_some()),
            ("schema", settings.schema.is_some()),
            ("tls_ca", settings.tls.ca.is_some()),
            ("tls_identity", settings.tls.identity.is_some()),
        ];
        match given.iter().find(|(_, is_given)| *is_given) {
            Some((name, _)) => Err(format!(
                "{name} has no effect on a backend, which makes its own connections"
            )),
            None => Ok(Some(backend.clone())),
        }
    }
}
