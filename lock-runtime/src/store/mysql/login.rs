//! Logging in, with or without TLS.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mysql_async::DriverError::NoClientSslFlagFromServer as NoTls;
use mysql_async::{ClientIdentity, Conn, Error, OptsBuilder, SslOpts};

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
    /// Whether the last dial found no TLS. A server blocks a host that breaks off many logins.
    lacks_tls: AtomicBool,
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
            lacks_tls: AtomicBool::new(false),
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
        let mut outcome = Err(NoTls.into());
        if !self.lacks_tls.load(Relaxed) {
            outcome = Conn::new(plain.clone().ssl_opts(self.tls.clone())).await;
        }
        if self.tls_is_optional && matches!(outcome, Err(Error::Driver(NoTls))) {
            outcome = Conn::new(plain).await;
            self.lacks_tls.store(outcome.is_ok(), Relaxed);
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
    let roots = match &given.ca {
        Some(ca) => pem::certificates(ca)?,
        None if is_verified => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let tidied = |text: &[u8]| pem::tidied(text).unwrap_or_default().into_bytes().into();
    let identity =
        |(chain, key): &(Vec<_>, Vec<_>)| ClientIdentity::new(tidied(chain), tidied(key));
    Ok(SslOpts::default()
        .with_root_certs(roots.iter().map(|it| it.to_vec().into()).collect())
        .with_disable_built_in_roots(is_verified)
        .with_danger_accept_invalid_certs(!is_verified)
        .with_client_identity(given.identity.as_ref().map(identity)))
}
