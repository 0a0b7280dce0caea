//! Opens a stream to an address, and logs in.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::Value;
use tokio::time::{Instant, timeout_at};

use super::fault;
use super::greeting::{Greeting, Introduction, Question, Stream};
use super::unfit::{self, Unfit};
use crate::store::link::{Socket, open_unix_socket};
use crate::store::redis::config::url::{Address, Login};
use crate::store::tls::Tls;
use crate::store::{Provider, StoreError};

pub(crate) struct Dialer {
    pub login: Login,
    /// Replaces the user and password of `login`.
    pub credentials: Option<Provider>,
    pub tls: Option<Arc<Tls>>,
    /// For connecting, and for each request.
    pub timeout: Duration,
    /// A key for the scripts that examine a server. `None` for sentinels, which run no scripts.
    pub probe_key: Option<String>,
    /// Whether a replica is refused, as it must be where the sentinels named the address.
    pub needs_primary: bool,
}

/// What earlier dials of one address have shown.
#[derive(Default)]
pub(super) struct History {
    was_greeted: AtomicBool,
    probe_key_is_refused: AtomicBool,
}

pub(super) struct Dialed {
    pub stream: Box<dyn Stream>,
    pub server: Introduction,
    /// How long the server took to answer the greeting.
    pub took: Duration,
}

impl Dialer {
    pub(super) async fn dial(&self, to: &Address, history: &History) -> Result<Dialed, StoreError> {
        let deadline = Instant::now() + self.timeout;
        let login = self.login().await?;
        let mut stream = self.open(to, deadline).await?;

        let question = self.probe_key.as_deref().map(|key| Question {
            key,
            key_is_refused: &history.probe_key_is_refused,
        });
        let mut greeting = Greeting {
            stream: &mut stream,
            address: to,
        };
        let began = Instant::now();
        let server = timeout_at(deadline, greeting.run(&login, question)).await;
        let server = server.unwrap_or_else(|_| Err(StoreError::timed_out(to, self.timeout)));
        let mut server = server.map_err(|fault| self.explain(fault, to, history))?;
        history.was_greeted.store(true, Ordering::Relaxed);
        let took = began.elapsed();
        if server.has_foreign_lua && server.unfit.is_none() && !server.has_coarse_clock {
            let test = Box::pin(self.scripts_overlap(greeting, &login, deadline));
            let overlap = timeout_at(deadline, test).await;
            let overlap =
                overlap.unwrap_or_else(|_| Err(StoreError::timed_out(to, self.timeout)))?;
            server.unfit = overlap.then_some(Unfit::ScriptsOverlap);
        }
        Ok(Dialed {
            stream,
            server,
            took,
        })
    }

    /// No command tells whether Garnet runs scripts atomically, so a second stream races the first.
    async fn scripts_overlap(
        &self,
        mut first: Greeting<'_>,
        login: &Login,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let address = first.address;
        let stream = &mut self.open(address, deadline).await?;
        let mut second = Greeting { stream, address };
        second.run(login, None).await?;
        let [one, other] = unfit::overlap_test(self.probe_key.as_deref().unwrap_or_default());
        let replies = tokio::join!(first.ask(&one), second.ask(&other));
        let mut overlap = false;
        for reply in [replies.0, replies.1] {
            match reply {
                Ok(met) => overlap |= met == Value::Int(1),
                // A server that refuses the key or is full can't be tested, but may keep locks.
                Err(fault) if fault::reason(&fault).is_some() => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(overlap)
    }

    async fn login(&self) -> Result<Login, StoreError> {
        let Some(provider) = &self.credentials else {
            return Ok(self.login.clone());
        };
        let credentials = provider.fetch(self.timeout).await?;
        Ok(Login {
            username: Some(credentials.user.into_bytes()).filter(|user| !user.is_empty()),
            password: Some(credentials.password.into_bytes()),
            database: self.login.database,
        })
    }

    async fn open(&self, to: &Address, deadline: Instant) -> Result<Box<dyn Stream>, StoreError> {
        let cannot_connect = |error: io::Error| {
            StoreError::transient(format_args!("can't connect to {to}")).caused_by(error)
        };
        let timed_out = |_| StoreError::timed_out(to, self.timeout);
        let (host, port) = match to {
            Address::Tcp(host, port) => (&**host, *port),
            Address::Unix(path) => {
                let socket = timeout_at(deadline, open_unix_socket(path)).await;
                return Ok(Box::new(
                    socket.map_err(timed_out)?.map_err(cannot_connect)?,
                ));
            }
        };
        let tcp = timeout_at(deadline, Socket::open((host, port), self.timeout)).await;
        let tcp = tcp.map_err(timed_out)?.map_err(cannot_connect)?;
        let Some(tls) = &self.tls else {
            return Ok(Box::new(tcp));
        };

        let no_handshake = || {
            let advice = "if it takes plain text there, write redis://";
            StoreError::transient(format_args!("no TLS handshake with {to} ({advice})"))
        };
        match timeout_at(deadline, tls.secure(host, tcp)).await {
            Ok(Ok(secured)) => Ok(Box::new(secured)),
            Ok(Err(error)) if Tls::distrusts_certificate(&error) => {
                let advice = "it must name the host, and be signed by one in tls_ca or be there";
                let distrust = format!("the TLS certificate of {to} is not trusted ({advice})");
                Err(StoreError::transient(distrust).caused_by(error))
            }
            Ok(Err(error)) => Err(no_handshake().caused_by(error)),
            Err(elapsed) => Err(no_handshake().caused_by(timed_out(elapsed))),
        }
    }

    fn explain(&self, fault: StoreError, to: &Address, history: &History) -> StoreError {
        if self.credentials.is_some() && fault::reason(&fault) == Some(fault::Reason::BadLogin) {
            // The provider's next token may be a fresh one.
            return StoreError::transient("the provider's credentials failed").caused_by(fault);
        }
        let has_spoken =
            fault::reason(&fault).is_some() || history.was_greeted.load(Ordering::Relaxed);
        match (to, &self.tls) {
            _ if has_spoken => fault,
            (Address::Unix(_), _) => fault,
            (_, None) => fault.context("no greeting (if the port takes TLS, write rediss://)"),
            (_, Some(_)) => fault.context("no greeting (the server may want a tls_identity)"),
        }
    }
}

#[cfg(all(test, feature = "cli"))]
impl Dialer {
    /// With no login and no TLS.
    pub fn plain() -> Arc<Self> {
        Arc::new(Self {
            login: Login::default(),
            credentials: None,
            tls: None,
            timeout: Duration::from_secs(20),
            probe_key: Some("probe".into()),
            needs_primary: false,
        })
    }
}
