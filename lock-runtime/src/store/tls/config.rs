//! From PEM text to rustls's configuration.

use std::error::Error;
use std::sync::Arc;

use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::store::TlsSettings;

pub(crate) fn client_config(
    settings: &TlsSettings,
    verifier: Arc<dyn ServerCertVerifier>,
) -> Result<ClientConfig, String> {
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(|why| format!("the installed crypto provider is unusable: {why}"))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some((chain, key)) = &settings.identity else {
        return Ok(config.with_no_client_auth());
    };
    // The parser's own message may quote the key.
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "no private key in PEM".into());
    key.and_then(|key| Ok(config.with_client_auth_cert(certificates(chain)?, key)?))
        .map_err(|why: Box<dyn Error>| format!("tls_identity: {why}"))
}

/// Naming the provider avoids the panic that rustls has for none or two, and leaves the choice
/// of the process's default to the program.
pub(super) fn crypto_provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    // ring has no post-quantum key exchange, but builds in seconds and everywhere.
    #[allow(deprecated)]
    installed.unwrap_or_else(|| Arc::new(ring::default_provider()))
}

pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Box<dyn Error>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    Ok(found.ok_or("no certificate in PEM; give the file's contents, not its path")?)
}
