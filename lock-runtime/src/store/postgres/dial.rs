//! Making a connection, and checking that locks can be kept at its far end.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, try_join_all};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config, Row};

use super::connection::{Backend, Connection, ServerId};
use super::hosts::{Host, Hosts, Order};
use super::notices::Incoming;
use super::table::{Query, Table, quoted};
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
    /// Where the newest connection led. Connections to any other server are given up.
    pub latest_server: watch::Sender<Option<ServerId>>,
    /// Takes the notifications of every connection.
    pub incoming: UnboundedSender<Incoming>,
    hosts: Hosts,
    /// Names no host.
    config: Config,
    credentials: Option<Provider>,
    tls: Tls,
    said_to_be_pooled: Option<bool>,
}

/// It reads the catalog, which needs no grant, and so can say what is missing.
const SURVEY: &str = "\
SELECT pg_postmaster_start_time(), pg_backend_pid(), now(), current_user::text, \
  current_setting('transaction_read_only')::bool, \
  EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::name), \
  (SELECT has_schema_privilege(relnamespace, 'USAGE') \
      AND has_table_privilege(t.oid, 'SELECT') AND has_table_privilege(t.oid, 'INSERT') \
      AND has_table_privilege(t.oid, 'UPDATE') AND has_table_privilege(t.oid, 'DELETE') \
   FROM pg_class AS t JOIN pg_namespace AS schema ON schema.oid = relnamespace \
   WHERE nspname = $1::name AND relname = $2::name)";

/// If a link dies in the middle of a request, the server's process keeps that statement's locks
/// until TCP gives up, which by default takes two hours.
const GIVE_UP_ON_DEAD_LINK: &str = "\
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5; \
SET tcp_user_timeout = 10000";

struct Survey {
    backend: Backend,
    role: String,
    is_read_only: bool,
    has_schema: bool,
    /// `None` if there is no table.
    may_use_table: Option<bool>,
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
            latest_server: watch::Sender::new(None),
            config,
            credentials: settings.credentials,
            tls: Tls::new(&url, settings.tls)?,
            said_to_be_pooled: url.pooled,
            hosts: Hosts::new(url.hosts),
            incoming,
        })
    }

    pub async fn dial(self: &Arc<Self>) -> Result<(Connection, Driver), StoreError> {
        self.dial_in(Order::FavouriteFirst).await
    }

    pub async fn dial_in(
        self: &Arc<Self>,
        order: Order,
    ) -> Result<(Connection, Driver), StoreError> {
        let deadline = Instant::now() + self.timeout;
        let dial = async {
            let config = self.config_with_credentials().await?;
            let log_in = |host| self.log_in(host, &config);
            let (client, mut driver) = self.hosts.first_to_accept(order, deadline, log_in).await?;
            let connection = driven(&mut driver, self.set_up(client)).await?;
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
            let fault = fault::from_driver(&self.address, error);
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

    async fn set_up(self: &Arc<Self>, client: Client) -> Result<Connection, StoreError> {
        let mut survey = self.survey(&client).await?;
        if survey.is_read_only {
            let address = &self.address;
            return Err(StoreError::transient(format_args!(
                "{address} is a standby, or read-only; locks need the primary"
            )));
        }
        if survey.may_use_table.is_none() {
            self.create_table(&client, &survey).await?;
            survey = self.survey(&client).await?;
        }
        if survey.may_use_table != Some(true) {
            let (role, table) = (&survey.role, &self.table);
            return Err(StoreError::rejected(format_args!(
                "the role {role:?} may not use {}. Run: {}",
                table.name,
                table.grants(role)
            )));
        }

        let seems_pooled = !survey.backend.is_ours_alone;
        let mut connection = Connection {
            dialer: self.clone(),
            client,
            backend: survey.backend,
            role: survey.role,
            is_pooled: self.said_to_be_pooled.unwrap_or(seems_pooled),
            turns: Turns::default(),
            prepared: Vec::new(),
            retired: watch::Sender::new(false),
        };
        if !connection.is_pooled {
            self.prepare(&mut connection).await?;
        }
        let server = Some(survey.backend.server);
        (self.latest_server).send_if_modified(|latest| std::mem::replace(latest, server) != server);
        Ok(connection)
    }

    async fn survey(&self, client: &Client) -> Result<Survey, StoreError> {
        let announced_pid = pooler::announced_pid(client).await;
        let read = |row: Row| {
            let pid = row.try_get(1)?;
            Ok(Survey {
                backend: Backend {
                    server: ServerId(row.try_get(0)?),
                    pid,
                    seen_at: row.try_get(2)?,
                    is_ours_alone: announced_pid == Some(pid),
                },
                role: row.try_get(3)?,
                is_read_only: row.try_get(4)?,
                has_schema: row.try_get(5)?,
                may_use_table: row.try_get(6)?,
            })
        };
        let (schema, table) = (&self.table.schema, &Table::UNQUALIFIED);
        let row = client
            .query_typed_one(SURVEY, &[(schema, Type::TEXT), (table, Type::TEXT)])
            .await;
        (row.and_then(read)).map_err(|error| fault::from_driver(&self.address, error))
    }

    async fn create_table(&self, client: &Client, survey: &Survey) -> Result<(), StoreError> {
        let table = &self.table;
        let Err(error) = client.batch_execute(&table.creation()).await else {
            return Ok(());
        };
        // A migration takes no advisory lock, and may have created the table just now.
        if let Some(&SqlState::DUPLICATE_TABLE | &SqlState::UNIQUE_VIOLATION) = error.code() {
            return Ok(());
        }
        let fault = fault::from_driver(&self.address, error);
        if fault.is_transient() {
            return Err(fault);
        }
        let schema = match survey.has_schema {
            true => String::new(),
            false => format!("CREATE SCHEMA {}; ", quoted(&table.schema)),
        };
        Err(StoreError::rejected(format_args!(
            "the table {} is missing, and could not be created: {fault}. Run: {schema}{}; {}",
            table.name,
            table.definition(),
            table.grants(&survey.role)
        )))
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
        let prepare = |query| client.prepare_typed(self.table.text(query), query.parameter_types());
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
