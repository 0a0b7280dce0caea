//! From PEM text to rustls's configuration.

use std::sync::Arc;

use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

use super::pem;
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
    let refuse = |why, pem| format!("tls_identity: {}", pem::with_advice(why, pem));
    let key = pem::private_key(key).map_err(|why| refuse(why, key))?;
    let chain = pem::certificates(chain).map_err(|why| refuse(why, chain))?;
    (config.with_client_auth_cert(chain, key)).map_err(|why| format!("tls_identity: {why}"))
}

/// Naming the provider avoids the panic that rustls has for none or two, and leaves the choice
/// of the process's default to the program.
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    // ring has no post-quantum key exchange, but builds in seconds and everywhere.
    #[allow(deprecated)]
    installed.unwrap_or_else(|| Arc::new(ring::default_provider()))
}
