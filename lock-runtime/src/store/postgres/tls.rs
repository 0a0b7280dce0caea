//! Logging in, with or without TLS, by libpq's meaning of `sslmode`.

use std::io;
use std::sync::Once;
use std::time::Duration;

use tokio_postgres::config::SslMode as WireMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Error};
use tokio_postgres_rustls::MakeRustlsConnect as Connector;

use super::cancel::Canceller;
use super::hosts::{Host, Stream};
use super::pooler::CancelRequest;
use super::url::Url;
use crate::log;
use crate::store::database_url::SslMode;
use crate::store::tls::{self, Checks};
use crate::store::{StoreError, TlsSettings};

type Connected = (
    Client,
    Connection<Stream, <Connector as MakeTlsConnect<Stream>>::Stream>,
    Canceller,
);

pub(super) struct Tls {
    connector: Connector,
    first_try: WireMode,
    /// For a server that turns the first try away.
    second_try: Option<WireMode>,
    /// A manager dials every few seconds, and would fill the log.
    warning: Once,
    /// For opening a socket.
    time: Duration,
}

impl Tls {
    pub fn new(url: &Url, given: TlsSettings, time: Duration) -> Result<Self, String> {
        let names = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
        let (mode, given) = url.tls.merged_with(given, names)?;
        let trusts_system = url.tls.ca.as_deref() == Some("system");
        if trusts_system && mode != SslMode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full".into());
        }
        let (first_try, second_try) = match mode {
            SslMode::Disable => (WireMode::Disable, None),
            SslMode::Allow => (WireMode::Disable, Some(WireMode::Require)),
            SslMode::Prefer => (WireMode::Prefer, Some(WireMode::Disable)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (WireMode::Require, None),
        };
        Ok(Self {
            connector: connector(mode, &given)?,
            first_try,
            second_try,
            warning: Once::new(),
            time,
        })
    }

    pub async fn connect(
        &self,
        host: &Host,
        config: &Config,
        explain: impl Fn(Error) -> StoreError,
    ) -> Result<Connected, StoreError> {
        // No server offers TLS on a Unix socket, so libpq ignores the mode there.
        let (first_try, second_try) = match host.is_socket() {
            true => (WireMode::Disable, None),
            false => (self.first_try, self.second_try),
        };
        let (first, mode) = match (self.try_in(first_try, host, config).await?, second_try) {
            (Err(error), Some(mode)) if may_concern_tls(&error) => (explain(error), mode),
            (first, _) => return first.map_err(explain),
        };
        let connected = match self.try_in(mode, host, config).await {
            Ok(Ok(connected)) => connected,
            // A wrong password shows only in the try that `pg_hba.conf` allows.
            Ok(Err(second)) if second.code() == Some(&SqlState::INVALID_PASSWORD) => {
                return Err(explain(second));
            }
            _ => return Err(first),
        };
        if mode == WireMode::Disable {
            self.warning.call_once(|| {
                log::write(move || {
                    tracing::warn!(error = %first.in_full(), "TLS failed, so sslmode=prefer uses plain text");
                });
            });
        }
        Ok(connected)
    }

    /// The outer error is the socket's, and the inner one the login's.
    async fn try_in(
        &self,
        mode: WireMode,
        host: &Host,
        config: &Config,
    ) -> Result<Result<Connected, Error>, StoreError> {
        let (stream, reached) = host.open(self.time).await.map_err(|error| {
            let message = format!("{host}: error connecting to server");
            StoreError::disconnected(message).caused_by(error)
        })?;
        let handshake = host.handshake(&self.connector);
        let connected = config
            .clone()
            .ssl_mode(mode)
            .connect_raw(stream, handshake)
            .await;
        let (client, connection) = match connected {
            Ok(connected) => connected,
            Err(error) => return Ok(Err(error)),
        };
        let canceller = Canceller {
            request: CancelRequest::of(&client).await,
            host: reached,
            tls: (mode == WireMode::Require)
                .then(|| (self.connector.clone(), config.get_ssl_negotiation())),
        };
        Ok(Ok((client, connection, canceller)))
    }
}

/// Whether the handshake failed, or `pg_hba.conf` has no rule for this kind of connection.
fn may_concern_tls(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || cause.is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::InvalidData)
}

fn connector(mode: SslMode, settings: &TlsSettings) -> Result<Connector, String> {
    // Anyone can get a certificate from a public authority, so the name must be checked then.
    if mode == SslMode::VerifyCa && settings.ca.is_none() {
        return Err("sslmode=verify-ca needs sslrootcert or tls_ca".into());
    }
    let checks = match (mode, &settings.ca) {
        (SslMode::VerifyFull, _) => Checks::IssuerAndName,
        (_, Some(_)) => Checks::Issuer,
        (_, None) => Checks::Nothing,
    };
    let mut config = tls::client_config(settings, tls::verifier(settings, checks, &[])?)?;
    // `sslnegotiation=direct` requires it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Connector::new(config))
}
