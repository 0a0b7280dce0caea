//! How to reach a store, as the manager's builder was told.

use std::time::Duration;

use super::Provider;

/// PEM text, as the builder was given it.
#[derive(Default, Clone)]
pub(crate) struct TlsSettings {
    pub ca: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub url: String,
    /// What the manager puts before every key. Keys reach the store with it.
    pub prefix: String,
    pub request_timeout: Duration,
    pub replica_acks: u32,
    /// Whether a release now and then dissolves a line, so that other libraries can enter.
    pub pauses: bool,
    /// Replaces the URL's.
    pub schema: Option<String>,
    /// False for a manager that only looks at locks, and must leave a database as it finds it.
    pub may_set_up: bool,
    pub tls: TlsSettings,
    /// Replaces the URL's user and password.
    pub credentials: Option<Provider>,
}
