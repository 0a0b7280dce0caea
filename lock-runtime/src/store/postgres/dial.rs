//! Making a connection, and checking that locks can be kept at its far end.

use std::future::poll_fn;
use std::sync::{Arc, Once};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, try_join_all};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::{AsyncMessage, Client, Config};

use super::cancel::Canceller;
use super::connection::{Connection, Database};
use super::fault;
use super::hosts::{self, Host};
use super::server::{Server, Servers};
use super::survey::Survey;
use super::table::{Query, Table};
use super::tls::Tls;
use super::url::Url;
use crate::store::{Provider, Settings, StoreError};

/// Does a connection's reading and writing while it is polled, and ends with the connection.
pub(super) type Traffic = Fuse<BoxFuture<'static, ()>>;
/// Takes the notifications that arrive on a connection.
type Heard = UnboundedSender<String>;

pub(super) struct Dialer {
    pub database: Arc<Database>,
    servers: Servers,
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
    canceller: Canceller,
    server: Server,
    survey: Survey,
}

impl Dialer {
    pub fn new(settings: Settings) -> Result<Self, String> {
        let url = Url::parse(&settings.url)
            .map_err(|why| format!("the PostgreSQL URL is invalid: {why}"))?;
        let mut config = url.config.clone();
        let schema = settings.schema.as_ref().or(url.schema.as_ref());
        let schema = schema.map_or("public", String::as_str);
        if config.get_application_name().is_none() {
            config.application_name("lock-runtime");
        }
        let database = Database {
            address: url.addresses().join(","),
            timeout: settings.request_timeout,
            table: Table::in_schema(schema)?,
            exposure_warning: Once::new(),
            may_set_up: settings.may_set_up,
            rows_written: Default::default(),
            vacuum_is_due: Default::default(),
        };
        Ok(Self {
            database: Arc::new(database),
            servers: Servers::default(),
            config,
            credentials: settings.credentials,
            tls: Tls::new(&url, settings.tls, settings.request_timeout)?,
            said_to_be_pooled: url.pooled,
            hosts: url.hosts,
        })
    }

    /// It takes the latest server, or a standby of that which was promoted, as soon as it answers.
    /// One that `is_a_check` compares them all, and prepares nothing. If two take writes, that
    /// brings every manager to the same.
    pub async fn dial(
        &self,
        is_a_check: bool,
        heard: Heard,
        deadline: Instant,
    ) -> Result<(Connection, Traffic), StoreError> {
        let config = self.config_with_credentials().await?;
        let visit = |host| self.visit(host, &config, heard.clone());
        let is_enough =
            |(visit, ..): &(Visit, _)| !is_a_check && self.servers.is_latest_or_heir(visit.server);
        let visits = hosts::visit_all(
            &self.hosts,
            deadline,
            self.database.timeout,
            visit,
            is_enough,
        )
        .await;
        // A host that answered later may have shown a higher timeline.
        let unless_replaced = |outcome: Result<(Visit, _), _>| {
            let visited = outcome?;
            (self.servers).check_timeline(visited.0.server, &visited.0.address)?;
            Ok(visited)
        };
        let (visit, mut traffic) = hosts::first_success(visits.into_iter().map(unless_replaced))?;
        let connection = driven(&mut traffic, self.set_up(visit, is_a_check)).await?;
        Ok((connection, traffic))
    }

    /// Does `work` on a connection of its own, and then says goodbye to the server.
    pub async fn briefly<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, StoreError> {
        let (address, time) = (&self.database.address, self.database.timeout);
        let deadline = Instant::now() + time;
        let (unheard, _) = unbounded_channel();
        let dialled = timeout_at(deadline, self.dial(false, unheard, deadline)).await;
        let (connection, mut traffic) =
            dialled.map_err(|_| StoreError::timed_out(address, time))??;
        let outcome = driven(&mut traffic, work(connection)).await;
        let _ = timeout(time, finish(traffic)).await;
        outcome
    }

    async fn config_with_credentials(&self) -> Result<Config, StoreError> {
        let mut config = self.config.clone();
        if let Some(provider) = &self.credentials {
            let credentials = provider.fetch(self.database.timeout).await?;
            config.password(credentials.password);
            if !credentials.user.is_empty() {
                config.user(credentials.user);
            }
        }
        Ok(config)
    }

    async fn log_in(
        &self,
        host: &Host,
        config: &Config,
        heard: Heard,
    ) -> Result<(Client, Canceller, Traffic), StoreError> {
        let explain = |error| {
            // The provider may have better credentials next time.
            let may_pass = self.credentials.is_some() && fault::is_refused_login(&error);
            let fault = fault::from_client(&host.to_string(), error);
            match may_pass {
                true => StoreError::transient(fault.in_full()),
                false => fault,
            }
        };
        let (client, mut socket, canceller) = self.tls.connect(host, config, explain).await?;
        let traffic = async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(it) => drop(heard.send(it.payload().into())),
                    // The statement's success comes next, though no standby has it. Hang up, so
                    // that it isn't taken for a grant.
                    AsyncMessage::Notice(warning) if fault::skipped_standby(&warning) => return,
                    _ => {}
                }
            }
        };
        Ok((client, canceller, traffic.boxed().fuse()))
    }

    async fn visit(
        &self,
        host: &Host,
        config: &Config,
        heard: Heard,
    ) -> Result<(Visit, Traffic), StoreError> {
        let (client, canceller, mut traffic) = self.log_in(host, config, heard).await?;
        let address = host.to_string();
        let failed = |error| fault::from_client(&address, error);
        let survey = driven(&mut traffic, Survey::take(&client, &self.database.table)).await;
        let survey = survey.map_err(failed)?;
        if survey.is_read_only {
            return Err(StoreError::transient(format_args!(
                "{address} is a standby, or read-only; locks need the primary"
            )));
        }
        let server = self.servers.identify(&client, survey.server_started);
        let server = driven(&mut traffic, server).await.map_err(failed)?;
        self.servers.check_timeline(server, &address)?;
        let visit = Visit {
            address,
            client,
            canceller,
            server,
            survey,
        };
        Ok((visit, traffic))
    }

    async fn set_up(&self, visit: Visit, is_a_check: bool) -> Result<Connection, StoreError> {
        let (client, server, survey) = (visit.client, visit.server, visit.survey);
        let seems_pooled = visit.canceller.request.announced_pid() != survey.pid;
        let mut connection = Connection {
            database: self.database.clone(),
            table_oid: self.database.ready_table(&client, &survey).await?,
            client,
            server,
            progress: Default::default(),
            canceller: Arc::new(visit.canceller),
            role: survey.role,
            is_pooled: self.said_to_be_pooled.unwrap_or(seems_pooled),
            has_middleman: seems_pooled,
            one_at_a_time: Default::default(),
            prepared: Vec::new(),
        };
        if !connection.is_pooled && !is_a_check {
            self.prepare(&mut connection).await?;
        }
        // Another dial may have found a higher timeline since this one chose its host.
        self.servers.check_timeline(server, &visit.address)?;
        *self.servers.latest.lock() = Some(server);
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
            self.database.timeout.as_millis().max(1)
        );
        let client = &connection.client;
        let prepare = async |query| {
            let text = self.database.table.text(query);
            client.prepare_typed(text, &query.parameter_types()).await
        };
        let statements = try_join_all(Query::ALL.into_iter().take(Query::PREPARED).map(prepare));
        let statements = async { statements.await.map_err(|error| connection.explain(error)) };
        let ((), prepared) = tokio::try_join!(connection.execute(&settings), statements)?;
        connection.prepared = prepared;
        Ok(())
    }
}

/// Awaits `work`, which uses the connection of `traffic`. If that closes, `work` gets the error.
pub(super) async fn driven<T>(traffic: &mut Traffic, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        outcome = &mut work => outcome,
        () = traffic => work.await,
    }
}

/// Polls `traffic` to its end, which it may have reached already.
pub(super) async fn finish(traffic: Traffic) {
    if !traffic.is_terminated() {
        traffic.await;
    }
}
