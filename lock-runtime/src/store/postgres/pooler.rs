//! Whether a connection ends at the server itself, or at a pooler.
//!
//! At login the far end gives a process id for cancelling queries. The server gives that of its
//! own process. A pooler has to invent one, as the process changes between transactions.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// tokio-postgres keeps that id private, but writes it into a cancel request, which goes to memory here.
pub(super) async fn announced_pid(client: &Client) -> Option<i32> {
    let recorder = Recorder::default();
    let cancel = client.cancel_token();
    let recorded = cancel.cancel_query_raw(recorder.clone(), recorder.clone());
    recorded.await.ok()?;
    // The request ends with the process id and a secret, of four bytes each.
    let [a, b, c, d, _, _, _, _] = *recorder.0.lock().last_chunk()?;
    Some(i32::from_be_bytes([a, b, c, d]))
}

/// A stream that keeps what is written, and agrees to a request for TLS without encrypting.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl AsyncRead for Recorder {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsConnect<Self> for Recorder {
    type Stream = Self;
    type Error = io::Error;
    type Future = Ready<io::Result<Self>>;

    fn connect(self, stream: Self) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}
