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

/// What cancels a connection's statement: a length, a code, that process id and a secret.
pub(super) struct CancelRequest(pub [u8; 16]);

impl CancelRequest {
    /// tokio-postgres keeps the id private, but writes this request, which goes to memory here.
    pub async fn of(client: &Client) -> Self {
        let recorder = Recorder::default();
        let token = client.cancel_token();
        // Writing to memory can't fail.
        let _ = token
            .cancel_query_raw(recorder.clone(), recorder.clone())
            .await;
        Self(recorder.0.lock().last_chunk().copied().unwrap_or_default())
    }

    pub fn announced_pid(&self) -> i32 {
        i32::from_be_bytes(std::array::from_fn(|index| self.0[8 + index]))
    }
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
