//! TLS, with libpq's meaning of `sslmode`.

use std::sync::Once;

use tokio_postgres::config::SslMode as WireMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect as Connector;

use super::hosts::Host;
use super::url::{SslMode, Url};
use crate::store::TlsSettings;
use crate::store::tls::{self, Checks};

type Connected = (
    Client,
    Connection<Socket, <Connector as MakeTlsConnect<Socket>>::Stream>,
);

pub(super) struct Tls {
    connector: Connector,
    first_try: WireMode,
    /// For a server that turns the first try away.
    second_try: Option<WireMode>,
    /// A manager dials every few seconds, and would fill the log.
    warning: Once,
}

impl Tls {
    pub fn new(url: &Url, given: TlsSettings) -> Result<Self, String> {
        let in_builder = given.ca.is_some() || given.identity.is_some();
        let trusts_system = url.ca_file.as_deref() == Some("system");
        let mode = url.ssl_mode.unwrap_or(match in_builder || trusts_system {
            true => SslMode::VerifyFull,
            false => SslMode::Prefer,
        });
        if in_builder && mode == SslMode::Disable {
            return Err("certificates are given, but the URL says sslmode=disable".into());
        }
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
            connector: connector(url, mode, given)?,
            first_try,
            second_try,
            warning: Once::new(),
        })
    }

    pub async fn connect(&self, host: &Host, settings: &Config) -> Result<Connected, Error> {
        let mut config = host.added_to(settings);
        // No server offers TLS on a Unix socket, so libpq ignores the mode there.
        let (first_try, second_try) = match host.is_socket() {
            true => (WireMode::Disable, None),
            false => (self.first_try, self.second_try),
        };
        config.ssl_mode(first_try);
        let (error, mode) = match (config.connect(self.connector.clone()).await, second_try) {
            (Err(error), Some(mode)) if may_concern_tls(&error) => (error, mode),
            (first, _) => return first,
        };
        config.ssl_mode(mode);
        let Ok(connected) = config.connect(self.connector.clone()).await else {
            return Err(error);
        };
        if mode == WireMode::Disable {
            let error = std::error::Error::source(&error).unwrap_or(&error);
            self.warning.call_once(|| {
                tracing::warn!(%host, %error, "TLS failed, so sslmode=prefer uses plain text");
            });
        }
        Ok(connected)
    }
}

/// Whether the handshake failed, or `pg_hba.conf` has no rule for this kind of connection.
fn may_concern_tls(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || cause.is_some_and(|io: &std::io::Error| io.kind() == std::io::ErrorKind::InvalidData)
}

/// The builder's certificates come before the files that the URL names.
fn connector(url: &Url, mode: SslMode, mut settings: TlsSettings) -> Result<Connector, String> {
    let read = |parameter: &str, path: &str| {
        std::fs::read(path).map_err(|error| format!("{parameter}: can't read {path:?}: {error}"))
    };
    if mode != SslMode::Disable {
        let ca_file = url.ca_file.as_deref().filter(|path| *path != "system");
        if let (None, Some(path)) = (&settings.ca, ca_file) {
            settings.ca = Some(read("sslrootcert", path)?);
        }
        match (&settings.identity, &url.certificate_file, &url.key_file) {
            (Some(_), ..) | (None, None, None) => {}
            (None, Some(certificate), Some(key)) => {
                settings.identity = Some((read("sslcert", certificate)?, read("sslkey", key)?));
            }
            (None, ..) => return Err("sslcert and sslkey must be given together".into()),
        }
    }
    // Anyone can get a certificate from a public authority, so the name must be checked then.
    if mode == SslMode::VerifyCa && settings.ca.is_none() {
        return Err("sslmode=verify-ca needs sslrootcert or tls_ca".into());
    }
    let checks = match (mode, &settings.ca) {
        (SslMode::VerifyFull, _) => Checks::IssuerAndName,
        (_, Some(_)) => Checks::Issuer,
        (_, None) => Checks::Nothing,
    };
    let mut config = tls::client_config(&settings, tls::verifier(&settings, checks, &[])?)?;
    // `sslnegotiation=direct` requires it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Connector::new(config))
}
