//! TLS, where the `tls` feature provides it.

#[cfg(feature = "tls")]
mod config;
#[cfg(feature = "tls")]
pub(crate) mod pem;
#[cfg(feature = "tls")]
mod verifier;

use std::io;

#[cfg(feature = "tls")]
pub(crate) use self::{
    config::client_config, config::crypto_provider, verifier::Checks, verifier::verifier,
};
use super::TlsSettings;
use super::link::Socket;

#[cfg(feature = "tls")]
pub(crate) struct Tls(tokio_rustls::TlsConnector);

#[cfg(feature = "tls")]
impl Tls {
    /// A certificate must be for the host that is dialled, or for one of `url_hosts`.
    pub fn new(
        wanted: bool,
        settings: &TlsSettings,
        url_hosts: &[&str],
    ) -> Result<Option<Self>, String> {
        if wanted {
            let config = client_config(
                settings,
                verifier(settings, Checks::IssuerAndName, url_hosts)?,
            )?;
            return Ok(Some(Self(std::sync::Arc::new(config).into())));
        }
        if settings.ca.is_some() || settings.identity.is_some() {
            let advice = "certificates are given, but the URL means plain text; write rediss://";
            return Err(advice.into());
        }
        Ok(None)
    }

    pub async fn secure(
        &self,
        host: &str,
        tcp: Socket,
    ) -> io::Result<tokio_rustls::client::TlsStream<Socket>> {
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        self.0.connect(name, tcp).await
    }

    /// Whether a handshake failed over the server's certificate, which shows that it speaks TLS.
    pub fn distrusts_certificate(error: &io::Error) -> bool {
        use tokio_rustls::rustls::Error;
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        matches!(cause, Some(Error::InvalidCertificate(_)))
    }
}

#[cfg(not(feature = "tls"))]
pub(crate) enum Tls {}

#[cfg(not(feature = "tls"))]
impl Tls {
    pub fn new(wanted: bool, _: &TlsSettings, _: &[&str]) -> Result<Option<Self>, String> {
        if wanted {
            return Err("rediss:// needs the `tls` feature of lock-runtime".into());
        }
        Ok(None)
    }

    pub async fn secure(&self, _: &str, _: Socket) -> io::Result<Socket> {
        match *self {}
    }

    pub fn distrusts_certificate(_: &io::Error) -> bool {
        false
    }
}
