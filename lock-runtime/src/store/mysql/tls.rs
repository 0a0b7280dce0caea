//! The client's TLS settings, by the meaning that MySQL's own client gives to `ssl-mode`.

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};

use super::url::{SslMode, Url};
use crate::store::TlsSettings;
use crate::store::tls::{self, Checks, pem};

pub(super) struct Tls {
    options: Option<SslOpts>,
    /// Whether plain text will do for a server that offers no TLS.
    pub is_optional: bool,
}

impl Tls {
    pub fn new(url: &Url, mut given: TlsSettings) -> Result<Self, String> {
        let in_builder = given.ca.is_some() || given.identity.is_some();
        let mode = url
            .ssl_mode
            .unwrap_or(match in_builder || url.files.ca.is_some() {
                true => SslMode::Verified,
                false => SslMode::Preferred,
            });
        if in_builder && mode == SslMode::Disabled {
            return Err("certificates are given, but the URL says ssl-mode=DISABLED".into());
        }
        let is_optional = mode == SslMode::Preferred;
        // A Unix socket is never encrypted.
        if mode == SslMode::Disabled || url.is_socket {
            let options = None;
            return Ok(Self {
                options,
                is_optional,
            });
        }
        (url.files).read_into(&mut given, ["ssl-ca", "ssl-cert", "ssl-key"])?;
        // The client would find a fault in these only as it dials, and would not say which.
        tls::client_config(&given, tls::verifier(&given, Checks::Issuer, &[])?)?;

        let is_verified = mode == SslMode::Verified || given.ca.is_some();
        let roots = match &given.ca {
            Some(ca) => pem::certificates(ca)?,
            None if is_verified => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        let tidied = |text: &[u8]| pem::tidied(text).map(|it| it.into_bytes().into());
        let identity = match &given.identity {
            Some((chain, key)) => Some(ClientIdentity::new(tidied(chain)?, tidied(key)?)),
            None => None,
        };
        let options = SslOpts::default()
            .with_root_certs(roots.iter().map(|it| it.to_vec().into()).collect())
            .with_disable_built_in_roots(is_verified)
            .with_danger_accept_invalid_certs(!is_verified)
            .with_client_identity(identity);
        let options = Some(options);
        Ok(Self {
            options,
            is_optional,
        })
    }

    pub fn added_to(&self, options: OptsBuilder) -> OptsBuilder {
        if self.options.is_some() {
            // The client takes the process's provider, and panics if there is none and two are built in.
            let _ = (*tls::crypto_provider()).clone().install_default();
        }
        // A token of IAM or Entra is sent as it is, so only where TLS is required.
        let allows_tokens = self.options.is_some() && !self.is_optional;
        (options.ssl_opts(self.options.clone())).enable_cleartext_plugin(allows_tokens)
    }
}
