//! Logging in, with or without TLS.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use mysql_async::DriverError::NoClientSslFlagFromServer as NoTls;
use mysql_async::{ClientIdentity, Conn, Error, IoError, OptsBuilder, SslOpts};
use tokio_rustls::rustls::RootCertStore;

use super::script::{REFUSED_LOGIN, code, fault};
use super::url::Url;
use crate::store::database_url::SslMode;
use crate::store::tls::{self, Checks, pem};
use crate::store::{Settings, StoreError, TlsSettings};

pub(super) struct Login {
    pub address: String,
    plain: OptsBuilder,
    tls: Option<SslOpts>,
    tls_is_optional: bool,
    /// A server blocks a host that breaks off many logins. So one that has no TLS is seldom asked again.
    plain_dials_left: AtomicI64,
}

impl Login {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let url = Url::parse(&settings.url, settings.schema.clone())
            .map_err(|why| format!("the MySQL URL is invalid: {why}"))?;
        let names = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"];
        let (mode, given) = url.tls.merged_with(settings.tls.clone(), names)?;
        let is_verified = mode >= SslMode::VerifyCa || given.ca.is_some();
        let tls = (mode != SslMode::Disable).then(|| tls_options(&given, is_verified));
        Ok(Self {
            address: url.address,
            // A token of IAM or Entra is sent as it is, so only where TLS is required.
            plain: (url.options).enable_cleartext_plugin(mode >= SslMode::Require),
            tls: tls.transpose()?,
            tls_is_optional: mode == SslMode::Prefer,
            plain_dials_left: AtomicI64::new(0),
        })
    }

    pub async fn connect(&self, settings: &Settings) -> Result<Conn, StoreError> {
        let mut plain = self.plain.clone();
        if let Some(provider) = &settings.credentials {
            let credentials = provider.fetch(settings.request_timeout).await?;
            plain = plain.pass(Some(credentials.password));
            if !credentials.user.is_empty() {
                plain = plain.user(Some(credentials.user));
            }
        }
        if self.plain_dials_left.fetch_sub(1, Relaxed) > 0
            && let Ok(link) = Conn::new(plain.clone()).await
        {
            return Ok(link);
        }
        let mut outcome = Conn::new(plain.clone().ssl_opts(self.tls.clone())).await;
        // rustls reports a handshake that it refuses as invalid data.
        let has_no_tls = match &outcome {
            Err(Error::Io(IoError::Io(error))) => error.kind() == ErrorKind::InvalidData,
            other => matches!(other, Err(Error::Driver(NoTls))),
        };
        if self.tls_is_optional && has_no_tls {
            outcome = Conn::new(plain).await;
            self.plain_dials_left.store(8, Relaxed);
        }
        // A provider may have better credentials next time.
        let may_pass = |it: &_| settings.credentials.is_some() && code(it) == REFUSED_LOGIN;
        outcome.map_err(|error| match fault(error) {
            fault if may_pass(&fault) => StoreError::transient(fault.in_full()),
            fault => fault,
        })
    }
}

fn tls_options(given: &TlsSettings, is_verified: bool) -> Result<SslOpts, String> {
    // The client would find a fault in these only as it dials, and would not say which.
    tls::client_config(given, tls::verifier(given, Checks::Issuer, &[])?)?;
    // It takes the process's provider, and panics if there is none and two are built in.
    let _ = (*tls::crypto_provider()).clone().install_default();
    let mut roots = match &given.ca {
        Some(ca) => pem::certificates(ca)?,
        None if is_verified => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    // It would also fail on one of the system's that it can't read.
    roots.retain(|it| RootCertStore::empty().add(it.clone()).is_ok());
    let tidied = |text: &[u8]| pem::tidied(text).unwrap_or_default().into_bytes().into();
    let identity =
        |(chain, key): &(Vec<_>, Vec<_>)| ClientIdentity::new(tidied(chain), tidied(key));
    Ok(SslOpts::default()
        .with_root_certs(roots.iter().map(|it| it.to_vec().into()).collect())
        .with_disable_built_in_roots(is_verified)
        .with_danger_accept_invalid_certs(!is_verified)
        .with_client_identity(given.identity.as_ref().map(identity)))
}
