//! MySQL and MariaDB as a backend of `store/rows`.
//!
//! A dial logs in by the `url` and `tls`, and takes a `survey` of the server and its table. A
//! `connection` runs one `script` at a time. `rows` has those that read, and `write` builds
//! the one that changes rows.

mod connection;
#[cfg(feature = "cli")]
mod diagnose;
mod fault;
mod rows;
mod script;
mod survey;
mod tls;
mod url;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures_util::FutureExt;
use mysql_async::{Conn, DriverError, Error, OptsBuilder};

use self::connection::Connection;
use self::survey::Survey;
use self::tls::Tls;
use self::url::Url;
use crate::store::rows::{Backend, DialRequest, Opened};
use crate::store::{Settings, StoreError};

pub(super) struct MySql {
    address: String,
    options: OptsBuilder,
    tls: Tls,
    settings: Settings,
    /// Whether the last dial found no TLS. A server counts each login that is broken off, and blocks
    /// a host that has too many in a row.
    lacks_tls: AtomicBool,
    /// Whether a dial has found the table. If it is missing later, a migration may bring it back.
    had_table: AtomicBool,
}

impl MySql {
    pub fn new(settings: Settings) -> Result<Self, String> {
        if settings.replica_acks > 0 {
            let why = "replica_acks has no meaning on MySQL, where the server decides which \
                       replicas a commit waits for; use semi-synchronous replication";
            return Err(why.into());
        }
        let url = Url::parse(&settings.url, settings.schema.clone())
            .map_err(|why| format!("the MySQL URL is invalid: {why}"))?;
        Ok(Self {
            tls: Tls::new(&url, settings.tls.clone())?,
            address: url.address,
            options: url.options,
            settings,
            lacks_tls: AtomicBool::new(false),
            had_table: AtomicBool::new(false),
        })
    }

    async fn log_in(&self) -> Result<Conn, StoreError> {
        let mut plain = self.options.clone();
        if let Some(provider) = &self.settings.credentials {
            let credentials = provider.fetch(self.settings.request_timeout).await?;
            plain = plain.pass(Some(credentials.password));
            if !credentials.user.is_empty() {
                plain = plain.user(Some(credentials.user));
            }
        }
        let first_try = match self.lacks_tls.load(Relaxed) {
            true => Err(DriverError::NoClientSslFlagFromServer.into()),
            false => Conn::new(self.tls.added_to(plain.clone())).await,
        };
        let outcome = match first_try {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.tls.is_optional => {
                let outcome = Conn::new(plain).await;
                self.lacks_tls.store(outcome.is_ok(), Relaxed);
                outcome
            }
            outcome => outcome,
        };
        outcome.map_err(|error| {
            // The provider may have better credentials next time.
            let may_pass = self.settings.credentials.is_some() && fault::is_refused_login(&error);
            match (fault::from_client(&self.address, error), may_pass) {
                (fault, true) => StoreError::transient(fault.in_full()),
                (fault, false) => fault.context("error connecting"),
            }
        })
    }
}

#[async_trait]
impl Backend for MySql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn address(&self) -> &str {
        &self.address
    }

    async fn dial(&self, _: DialRequest) -> Result<Opened, StoreError> {
        let mut link = self.log_in().await?;
        let survey = Survey::take(&mut link, &self.address, &self.settings).await?;
        let (may_set_up, had_table) = (self.settings.may_set_up, self.had_table.load(Relaxed));
        survey.ready_table(&mut link, may_set_up, had_table).await?;
        self.had_table.store(true, Relaxed);
        let run = Some(survey.run.clone());
        let (connection, traffic) = Connection::new(link, survey);
        let mut opened = Opened::new(Arc::new(connection));
        (opened.traffic, opened.run) = (Some(traffic.boxed()), run);
        Ok(opened)
    }
}
