//! The settings of a manager.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::LockManager;
use crate::engine::{Clock, Config};
use crate::error::LockError;
use crate::model::{MAX_LEASE, check_lease};
use crate::store::{
    Credentials, Identity, Provider, Settings, Source, Store, StoreError, TlsSettings,
};

const MAX_REQUEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// The settings of a manager, from [`LockManager::builder`].
///
/// ```no_run
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockManager};
/// # async fn example() -> Result<(), LockError> {
/// let locks = LockManager::builder("redis://127.0.0.1:6379")
///     .prefix("shop:")
///     .default_lease(Duration::from_secs(10))
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing is connected until `connect` is awaited or `connect_lazy` is called"]
pub struct LockManagerBuilder {
    pub(crate) source: Source,
    config: Config,
    default_lease: Option<Duration>,
    /// Its prefix and timeout are set from `config` as the store is opened.
    pub(crate) settings: Settings,
}

impl LockManager {
    /// Connects with the default settings.
    ///
    /// # Errors
    ///
    /// As for [`LockManagerBuilder::connect`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves nothing running.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts a manager with settings of its own.
    ///
    /// The URL begins with `redis://`, `rediss://`, `valkey://` or `unix://`, or is
    /// `redis+cluster://h1:p,h2:p` or `redis+sentinel://h1:p,h2:p/service`. With the feature
    /// `postgres` it may begin with `postgres://`, and with `mysql`, with `mysql://` or `mariadb://`.
    ///
    #[doc = include_str!("urls.md")]
    pub fn builder(url: impl AsRef<str>) -> LockManagerBuilder {
        let mut builder = LockManagerBuilder::new(Source::Url);
        url.as_ref().clone_into(&mut builder.settings.url);
        builder
    }

    /// Starts a manager that keeps its locks in [a store of your own](crate::backend).
    ///
    /// The backend makes its own connections. So `credentials`, `schema`, `replica_acks` and the TLS
    /// settings are refused.
    #[cfg(feature = "backend")]
    #[cfg_attr(docsrs, doc(cfg(feature = "backend")))]
    pub fn builder_for(backend: impl crate::backend::Backend) -> LockManagerBuilder {
        LockManagerBuilder::new(Source::Backend(Arc::new(backend)))
    }
}

impl LockManagerBuilder {
    fn new(source: Source) -> Self {
        let config = Config::default();
        let settings = Settings {
            url: String::new(),
            prefix: String::new(),
            request_timeout: config.request_timeout,
            replica_acks: 0,
            pauses: true,
            schema: None,
            may_set_up: true,
            tls: TlsSettings::default(),
            credentials: None,
        };
        Self {
            source,
            config,
            default_lease: None,
            settings,
        }
    }

    /// Text put before every key in the store. Errors and listings give keys without it.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.config.prefix = prefix.into();
        self
    }

    /// The lease of calls that give none. The default is 30 s, or `max_lease` if that is less.
    pub fn default_lease(mut self, lease: Duration) -> Self {
        self.default_lease = Some(lease);
        self
    }

    /// Refuses calls with a longer lease, which bounds how long a dead holder can block a key.
    pub fn max_lease(mut self, lease: Duration) -> Self {
        self.config.max_lease = lease;
        self
    }

    /// How long to wait for the store to connect or answer. The default is 2 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_timeout = timeout;
        self
    }

    /// Grants or extends a hold only once this many replicas have acknowledged it.
    /// That narrows the window in which a failover loses a lock, but does not close it.
    pub fn replica_acks(mut self, replicas: u32) -> Self {
        self.settings.replica_acks = replicas;
        self
    }

    /// With `false`, this manager's releases on Redis never dissolve a line of waiters.
    ///
    /// By default that happens for 5 ms in every 2 s of hand-overs, because Redisson and other
    /// libraries can enter only when the key vanishes. Turn it off if no such library locks these
    /// keys. It has no effect on a database.
    pub fn pause_for_other_libraries(mut self, pauses: bool) -> Self {
        self.settings.pauses = pauses;
        self
    }

    /// The PostgreSQL schema that has the table of locks, in place of the URL's or `public`. It is
    /// created if it is missing. On MySQL it replaces the URL's database, and must exist. It has no
    /// effect on Redis.
    ///
    /// Processes exclude each other only if they use the same schema.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    #[cfg_attr(docsrs, doc(cfg(any(feature = "mysql", feature = "postgres"))))]
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.settings.schema = Some(schema.into());
        self
    }

    /// Asks `provider` for the user and password before each new connection, in place of the
    /// URL's. It is for tokens that expire, such as those of IAM and Entra.
    ///
    /// A connection is made every 20 s or so, to check the address, so keep a token until it is
    /// about to expire. A provider that fails, or takes the request timeout, fails that connection
    /// with its error as the cause. Connections that are open never wait for it. Sentinels keep the
    /// URL's `sentinel_password`.
    ///
    /// ```no_run
    /// # use lock_runtime::{Credentials, LockError, LockManager};
    /// let locks = LockManager::builder("redis://127.0.0.1:6379")
    ///     .credentials(|| async {
    ///         let token = std::fs::read_to_string("/run/secrets/redis-token")?;
    ///         Ok::<_, std::io::Error>(Credentials::new("app", token.trim()))
    ///     })
    ///     .connect_lazy()?;
    /// # Ok::<(), LockError>(())
    /// ```
    pub fn credentials<P, F, E>(mut self, provider: P) -> Self
    where
        P: Fn() -> F + Send + Sync + 'static,
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        self.settings.credentials = Some(Provider::new(provider));
        self
    }

    /// Trusts the certificates in this PEM text, in place of the system's.
    ///
    /// On Redis it may be the server's own certificate, which is then trusted as exactly that. Its
    /// dates are checked, and so are its names if it has any.
    ///
    /// TLS uses the program's default rustls provider, or else ring, which has no post-quantum key
    /// exchange. Only a MySQL manager installs ring as the default.
    #[cfg(feature = "tls")]
    #[cfg_attr(docsrs, doc(cfg(feature = "tls")))]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.tls.ca = Some(pem.into());
        self
    }

    /// Presents this certificate chain and private key, both PEM text, to a server that asks.
    #[cfg(feature = "tls")]
    #[cfg_attr(docsrs, doc(cfg(feature = "tls")))]
    pub fn tls_identity(
        mut self,
        certificate_pem: impl Into<Vec<u8>>,
        key_pem: impl Into<Vec<u8>>,
    ) -> Self {
        self.settings.tls.identity = Some((certificate_pem.into(), key_pem.into()));
        self
    }

    /// Checks the settings, reaches the server and starts the watchdog thread.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] for a bad URL or setting, and [`LockError::Unavailable`] if the
    /// server can't be reached or refuses the credentials.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves nothing running.
    pub async fn connect(self) -> Result<LockManager, LockError> {
        let (manager, store) = self.open()?;
        let connected = store.connect().await;
        connected.map_err(|fault| manager.0.unavailable(None, fault))?;
        start_watchdog(manager)
    }

    /// Checks the settings and starts the watchdog thread, which connects in the background.
    /// It needs no runtime, and lets a service start while the store is down.
    ///
    /// Until the store is reached, calls behave as in any outage: they retry within their `wait`,
    /// and are unavailable after it. A call with no `wait` awaits a dial for one request timeout.
    /// [`LockManager::ready`] tells when locks can be taken.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] for a bad URL or setting.
    pub fn connect_lazy(self) -> Result<LockManager, LockError> {
        start_watchdog(self.open()?.0)
    }

    /// A manager that has no connection and no thread yet, and its store.
    fn open(self) -> Result<(LockManager, Arc<dyn Store>), LockError> {
        let config = self.checked_config().map_err(LockError::config)?;
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(cannot_start)?;
        let identity = Identity::new(u128::from_le_bytes(id));

        let settings = Settings {
            prefix: config.prefix.clone(),
            request_timeout: config.request_timeout,
            ..self.settings
        };
        let store = (self.source.open(settings, identity.clone())).map_err(LockError::config)?;
        let manager = LockManager::new(store.clone(), identity, Clock::System, config);
        Ok((manager, store))
    }

    fn checked_config(&self) -> Result<Config, String> {
        let mut config = self.config.clone();
        config.max_lease = config.max_lease.min(MAX_LEASE);
        check_lease(config.max_lease, MAX_LEASE).map_err(|why| format!("max_lease: {why}"))?;
        let usual_lease = config.default_lease.min(config.max_lease);
        config.default_lease = self.default_lease.unwrap_or(usual_lease);
        check_lease(config.default_lease, config.max_lease)
            .map_err(|why| format!("default_lease: {why}"))?;
        if config.request_timeout.is_zero() || config.request_timeout > MAX_REQUEST_TIMEOUT {
            return Err("request_timeout must be more than zero and at most an hour".into());
        }
        Ok(config)
    }
}

fn start_watchdog(manager: LockManager) -> Result<LockManager, LockError> {
    let started = manager.0.engine().ensure_watchdog_thread();
    started.map_err(cannot_start)?;
    Ok(manager)
}

fn cannot_start(error: impl fmt::Display) -> LockError {
    let cause = StoreError::rejected(format_args!("the manager can't start: {error}"));
    LockError::unavailable(None, cause)
}

impl fmt::Debug for LockManagerBuilder {
    // Leaves out the URL, which may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockManagerBuilder")
            .field("prefix", &self.config.prefix)
            .field("default_lease", &self.default_lease)
            .field("max_lease", &self.config.max_lease)
            .field("request_timeout", &self.config.request_timeout)
            .field("replica_acks", &self.settings.replica_acks)
            .finish_non_exhaustive()
    }
}
