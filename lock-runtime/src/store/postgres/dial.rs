//! Making a connection, and checking that locks can be kept at its far end.

use std::future::poll_fn;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, try_join_all};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_postgres::{AsyncMessage, Client, Config};

use super::connection::{Backend, Connection};
use super::hosts::{self, Host};
use super::notices::Incoming;
use super::server::Servers;
use super::survey::Survey;
use super::table::{Query, Table};
use super::tls::Tls;
use super::turns::Turns;
use super::url::Url;
use super::{fault, pooler};
use crate::store::{Provider, Settings, StoreError};

/// Does a connection's reading and writing while it is polled, and ends with the connection.
pub(super) type Driver = Fuse<BoxFuture<'static, ()>>;

pub(super) struct Dialer {
    /// The URL's hosts, for messages.
    pub address: String,
    pub timeout: Duration,
    pub table: Table,
    pub servers: Servers,
    /// A manager dials every few seconds, and would fill the log.
    pub exposure_warning: Once,
    /// Takes the notifications of every connection.
    pub incoming: UnboundedSender<Incoming>,
    hosts: Vec<Host>,
    /// Names no host.
    config: Config,
    credentials: Option<Provider>,
    tls: Tls,
    said_to_be_pooled: Option<bool>,
}

/// If a link dies in the middle of a request, the server's process keeps that statement's locks
/// until TCP gives up, which by default takes two hours.
const GIVE_UP_ON_DEAD_LINK: &str = "\
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5; \
SET tcp_user_timeout = 10000";

/// A login at a primary that has not been replaced.
struct Visit {
    address: String,
    client: Client,
    backend: Backend,
    survey: Survey,
}

impl Dialer {
    pub fn new(settings: Settings, incoming: UnboundedSender<Incoming>) -> Result<Self, String> {
        let url = Url::parse(&settings.url)
            .map_err(|why| format!("the PostgreSQL URL is invalid: {why}"))?;
        let mut config = url.config.clone();
        // This overrides the URL's, which is ignored.
        config.connect_timeout(settings.request_timeout);
        if config.get_application_name().is_none() {
            config.application_name("lock-runtime");
        }
        Ok(Self {
            address: url.addresses().join(","),
            timeout: settings.request_timeout,
            table: Table::in_schema(url.schema.as_deref().unwrap_or("public")),
            servers: Servers::default(),
            exposure_warning: Once::new(),
            config,
            credentials: settings.credentials,
            tls: Tls::new(&url, settings.tls)?,
            said_to_be_pooled: url.pooled,
            hosts: url.hosts,
            incoming,
        })
    }

    /// Stays with the latest server if that answers, and follows a promotion at once.
    pub async fn dial(self: &Arc<Self>) -> Result<(Connection, Driver), StoreError> {
        self.dial_with(|visit| self.servers.is_latest_or_heir(visit.backend.server))
            .await
    }

    /// Hears every host, which brings all managers to one server should two take writes.
    pub async fn dial_afresh(self: &Arc<Self>) -> Result<(Connection, Driver), StoreError> {
        self.dial_with(|_| false).await
    }

    async fn dial_with(
        self: &Arc<Self>,
        is_enough: impl Fn(&Visit) -> bool,
    ) -> Result<(Connection, Driver), StoreError> {
        let deadline = Instant::now() + self.timeout;
        let dial = async {
            let config = self.config_with_credentials().await?;
            let visit = |host| self.visit(host, &config);
            let is_enough = |(visit, _): &_| is_enough(visit);
            let visits =
                hosts::visit_all(&self.hosts, deadline, self.timeout, visit, is_enough).await;
            // A host that answered later may have shown a higher timeline.
            let unless_replaced = |outcome: Result<(Visit, _), _>| {
                let (visit, driver) = outcome?;
                self.servers
                    .check_timeline(visit.backend.server, &visit.address)?;
                Ok((visit, driver))
            };
            let (visit, mut driver) =
                hosts::first_success(visits.into_iter().map(unless_replaced))?;
            let connection = driven(&mut driver, self.set_up(visit)).await?;
            Ok((connection, driver))
        };
        let dialled = tokio::time::timeout_at(deadline, Box::pin(dial)).await;
        let silence = |_| Err(fault::silence(&self.address, self.timeout));
        dialled.unwrap_or_else(silence).map_err(StoreError::unsent)
    }

    /// Ends a connection with a goodbye, so that the server logs no complaint.
    pub async fn hang_up(&self, connection: Connection, driver: Driver) {
        drop(connection);
        if !driver.is_terminated() {
            let _ = tokio::time::timeout(self.timeout, driver).await;
        }
    }

    async fn config_with_credentials(&self) -> Result<Config, StoreError> {
        let mut config = self.config.clone();
        if let Some(provider) = &self.credentials {
            let credentials = provider.fetch(self.timeout).await?;
            config.password(credentials.password);
            if !credentials.user.is_empty() {
                config.user(credentials.user);
            }
        }
        Ok(config)
    }

    async fn log_in(&self, host: &Host, config: &Config) -> Result<(Client, Driver), StoreError> {
        let (client, mut socket) = self.tls.connect(host, config).await.map_err(|error| {
            // The provider may have better credentials next time.
            let may_pass = self.credentials.is_some() && fault::is_refused_login(&error);
            let fault = fault::from_driver(&host.to_string(), error);
            match may_pass {
                true => StoreError::transient(fault.in_full()),
                false => fault,
            }
        })?;
        let incoming = self.incoming.clone();
        let driver = async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(notification) => {
                        let _ = incoming.send(Incoming::Payload(notification.payload().to_owned()));
                    }
                    // Hanging up keeps the success that follows from being taken for a grant.
                    AsyncMessage::Notice(warning) if fault::skipped_standby(&warning) => return,
                    _ => {}
                }
            }
        };
        Ok((client, driver.boxed().fuse()))
    }

    async fn visit(&self, host: &Host, config: &Config) -> Result<(Visit, Driver), StoreError> {
        let (client, mut driver) = self.log_in(host, config).await?;
        let address = host.to_string();
        let failed = |error| fault::from_driver(&address, error);
        let survey = driven(&mut driver, Survey::take(&client, &self.table)).await;
        let survey = survey.map_err(failed)?;
        if survey.is_read_only {
            return Err(StoreError::transient(format_args!(
                "{address} is a standby, or read-only; locks need the primary"
            )));
        }
        let server = self.servers.identify(&client, survey.server_started);
        let server = driven(&mut driver, server).await.map_err(failed)?;
        self.servers.check_timeline(server, &address)?;
        let backend = Backend {
            server,
            pid: survey.pid,
            seen_at: survey.now,
        };
        let visit = Visit {
            address,
            client,
            backend,
            survey,
        };
        Ok((visit, driver))
    }

    async fn set_up(self: &Arc<Self>, visit: Visit) -> Result<Connection, StoreError> {
        let Visit {
            address,
            client,
            backend,
            survey,
        } = visit;
        let seems_pooled = pooler::announced_pid(&client).await != Some(backend.pid);
        let mut connection = Connection {
            dialer: self.clone(),
            table_oid: self.ready_table(&client, &survey).await?,
            grace: self.servers.adopt(backend.server, &address)?,
            client,
            backend,
            role: survey.role,
            is_pooled: self.said_to_be_pooled.unwrap_or(seems_pooled),
            turns: Turns::default(),
            prepared: Vec::new(),
            retired: watch::Sender::new(false),
        };
        if !connection.is_pooled {
            self.prepare(&mut connection).await?;
        }
        Ok(connection)
    }

    /// The table is often empty when a plan is made, so the planner is told to use the index. A
    /// plain index scan also marks dead entries, which a bitmap scan would visit again and again.
    async fn prepare(&self, connection: &mut Connection) -> Result<(), StoreError> {
        let settings = format!(
            "SET default_transaction_isolation = 'read committed'; SET statement_timeout = {}; \
             SET plan_cache_mode = force_generic_plan; SET jit = off; \
             SET client_min_messages = warning; \
             SET enable_seqscan = off; SET enable_bitmapscan = off; {GIVE_UP_ON_DEAD_LINK}",
            self.timeout.as_millis().max(1)
        );
        let client = &connection.client;
        let prepare = async |query| {
            let text = self.table.text(query);
            client.prepare_typed(text, &query.parameter_types()).await
        };
        let statements = connection.in_time(try_join_all(Query::ALL.map(prepare)));
        let ((), prepared) = tokio::try_join!(connection.execute(&settings), statements)?;
        connection.prepared = prepared;
        Ok(())
    }
}

/// Awaits `work`, which uses the connection of `driver`. If that closes, `work` gets the error.
pub(super) async fn driven<T>(driver: &mut Driver, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        outcome = &mut work => outcome,
        () = driver => work.await,
    }
}
