//! The protocol's request to cancel a statement, which takes a connection of its own.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres::tls::TlsConnect;
use tokio_postgres_rustls::MakeRustlsConnect as Connector;
use tokio_util::either::Either;

use super::hosts::Host;
use super::pooler::CancelRequest;

/// Asks the far end of one connection to cancel its statement.
pub(super) struct Canceller {
    pub request: CancelRequest,
    pub host: Host,
    /// Given if the URL allows no plain text.
    pub tls: Option<(Connector, SslNegotiation)>,
}

impl Canceller {
    /// Like libpq, it leaves hanging up to the far end. tokio-postgres hangs up at once, which makes
    /// PgBouncer 1.18 exit.
    pub async fn cancel(&self, time: Duration) -> io::Result<()> {
        const ASK_FOR_TLS: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
        let (mut stream, _) = self.host.open(time).await?;
        let mut stream = match &self.tls {
            None => Either::Left(stream),
            Some((connector, negotiation)) => {
                if *negotiation != SslNegotiation::Direct {
                    stream.write_all(&ASK_FOR_TLS).await?;
                    stream.read_u8().await?;
                }
                Either::Right(self.host.handshake(connector).connect(stream).await?)
            }
        };
        stream.write_all(&self.request.0).await?;
        stream.flush().await?;
        let _hung_up = stream.read_u8().await;
        Ok(())
    }
}
