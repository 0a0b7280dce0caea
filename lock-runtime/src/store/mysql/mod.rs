//! MySQL and MariaDB as a backend of `store/rows`.
//!
//! A dial makes a `login` by the `url`, and takes a `survey` of the server and its table. A
//! `connection` runs one `script` at a time. `rows` has those that read, and `write` the other.

mod connection;
#[cfg(feature = "cli")]
mod diagnose;
mod login;
mod rows;
mod script;
mod survey;
mod url;
mod write;

use std::sync::Arc;

use async_trait::async_trait;

use self::connection::Connection;
use self::login::Login;
use crate::store::rows::{Backend, DialRequest, Opened};
use crate::store::{Settings, StoreError};

pub(super) struct MySql(Login, Settings);

impl MySql {
    pub fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self(Login::new(&settings)?, settings))
    }
}

#[async_trait]
impl Backend for MySql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn address(&self) -> &str {
        &self.0.address
    }

    async fn dial(&self, _: DialRequest) -> Result<Opened, StoreError> {
        let Self(login, settings) = self;
        let explain = |it: StoreError| it.context(format!("error connecting to {}", login.address));
        let mut link = login.connect(settings).await.map_err(explain)?;
        let (server, start) = survey::take(&mut link, settings).await.map_err(explain)?;
        let (connection, traffic) = Connection::new(link, &server);
        let mut opened = Opened::new(Arc::new(connection));
        opened.traffic = Some(Box::pin(traffic));
        opened.run = Some(server + &start);
        Ok(opened)
    }
}
