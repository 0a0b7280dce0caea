//! The servers that a URL names, and how they are tried.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres_rustls::MakeRustlsConnect as Connector;
use tokio_util::either::Either;

use crate::store::StoreError;
use crate::store::link::{Socket, UnixSocket, open_unix_socket};

pub(super) type Stream = Either<Socket, UnixSocket>;

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an address, or the directory of a Unix socket.
    pub name: String,
    /// Dialled in place of the name, which then serves only to check the certificate.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        cfg!(unix) && self.address.is_none() && self.name.starts_with('/')
    }

    /// Starts TLS on a stream to this host.
    pub fn handshake(
        &self,
        connector: &Connector,
    ) -> <Connector as MakeTlsConnect<Stream>>::TlsConnect {
        let Ok(handshake) =
            MakeTlsConnect::<Stream>::make_tls_connect(&mut connector.clone(), &self.name);
        handshake
    }

    /// A new stream, and this host with the address that it reached.
    pub async fn open(&self, time: Duration) -> io::Result<(Stream, Self)> {
        let Self { name, port, .. } = self;
        let socket = match self.address {
            Some(address) => Socket::open((address, *port), time).await?,
            None if self.is_socket() => {
                let socket = open_unix_socket(&format!("{name}/.s.PGSQL.{port}")).await?;
                return Ok((Either::Right(socket), self.clone()));
            }
            None => Socket::open((&**name, *port), time).await?,
        };
        let address = Some(socket.peer()?.ip());
        Ok((
            Either::Left(socket),
            Self {
                address,
                ..self.clone()
            },
        ))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        match name.contains(':') {
            true => write!(f, "[{name}]:{port}"),
            false => write!(f, "{name}:{port}"),
        }
    }
}

/// Visits all hosts at once, and returns what came of each, in their order. A visit that
/// `is_enough` is returned alone, at once.
///
/// Once one has succeeded, the others get only half of the `time` that ends at `deadline`.
/// The rest is for using it.
pub(super) async fn visit_all<'a, T, F: Future<Output = Result<T, StoreError>>>(
    hosts: &'a [Host],
    deadline: Instant,
    time: Duration,
    visit: impl Fn(&'a Host) -> F,
    is_enough: impl Fn(&T) -> bool,
) -> Vec<Result<T, StoreError>> {
    let numbered = |(index, host)| visit(host).map(move |outcome| (index, outcome));
    let mut visits: FuturesUnordered<_> = hosts.iter().enumerate().map(numbered).collect();
    let silence = |host: &Host| Err(StoreError::timed_out(host, time));
    let mut outcomes: Vec<_> = hosts.iter().map(silence).collect();
    let mut until = deadline;
    while let Ok(Some((index, outcome))) = timeout_at(until, visits.next()).await {
        match &outcome {
            Ok(visit) if is_enough(visit) => return vec![outcome],
            Ok(_) => until = deadline - time / 2,
            Err(_) => {}
        }
        outcomes[index] = outcome;
    }
    outcomes
}

/// The first success. If there is none, it fails as the last host did, and gives every cause.
pub(super) fn first_success<T>(
    outcomes: impl Iterator<Item = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let mut faults: Option<StoreError> = None;
    for outcome in outcomes {
        faults = Some(match (outcome, faults) {
            (Ok(success), _) => return Ok(success),
            (Err(fault), None) => fault,
            (Err(fault), Some(earlier)) => {
                fault.context(format_args!("{}; also", earlier.in_full()))
            }
        });
    }
    Err(faults.unwrap_or_else(|| StoreError::rejected("the URL names no host")))
}
