//! How to reach a store, as the manager's builder was told.

use std::time::Duration;

use super::Provider;

/// PEM text, as the builder was given it.
#[derive(Default, Clone)]
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub(crate) struct TlsSettings {
    pub ca: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(crate) struct Settings {
    pub url: String,
    /// What the manager puts before every key. Keys reach the store with it.
    pub prefix: String,
    pub request_timeout: Duration,
    pub replica_acks: u32,
    pub tls: TlsSettings,
    /// Replaces the URL's user and password.
    pub credentials: Option<Provider>,
}
