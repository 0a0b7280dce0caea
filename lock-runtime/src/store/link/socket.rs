//! Opens a socket to a name that may have several addresses, and aborts it if it is given up.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};
use tokio::time::timeout;

/// The most that an address is tried alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// The system goes on sending what was written to a socket that is closed. An acquire could then
/// arrive long after its release. So a socket that is dropped while it awaits a reply is reset.
pub(crate) struct Socket {
    tcp: TcpStream,
    awaits_reply: bool,
}

impl Socket {
    /// The name's addresses share `time`, so that one which is silent can't use it all.
    pub async fn open(name: impl ToSocketAddrs, time: Duration) -> io::Result<Self> {
        let addresses: Vec<SocketAddr> = lookup_host(name).await?.collect();
        let head_start = HEAD_START.min(time / (addresses.len() as u32 + 1));
        let (mut untried, mut tries) = (addresses.into_iter(), FuturesUnordered::new());
        let mut error = io::Error::other("the name has no address");
        loop {
            tries.extend(untried.next().map(TcpStream::connect));
            match timeout(head_start, tries.next()).await {
                Ok(Some(Ok(tcp))) => {
                    tcp.set_nodelay(true)?;
                    let awaits_reply = false;
                    return Ok(Self { tcp, awaits_reply });
                }
                Ok(Some(Err(refusal))) => error = refusal,
                Ok(None) => return Err(error),
                Err(_still_silent) => {}
            }
        }
    }

    pub fn peer(&self) -> io::Result<SocketAddr> {
        self.tcp.peer_addr()
    }
}

#[cfg(unix)]
pub(crate) type UnixSocket = tokio::net::UnixStream;
#[cfg(not(unix))]
pub(crate) type UnixSocket = Socket;

#[cfg(unix)]
pub(crate) async fn open_unix_socket(path: &str) -> io::Result<UnixSocket> {
    UnixSocket::connect(path).await
}

#[cfg(not(unix))]
pub(crate) async fn open_unix_socket(_: &str) -> io::Result<UnixSocket> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.awaits_reply {
            let _ = self.tcp.set_zero_linger();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.tcp).poll_read(cx, buffer));
        self.awaits_reply = false;
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.awaits_reply = true;
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.awaits_reply = false;
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    const TIME: Duration = Duration::from_secs(20);

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_silent_address_leaves_time_for_the_next() {
        // Linux drops the packets for a listener whose queue is full.
        let silent = TcpSocket::new_v4().unwrap();
        silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let silent = silent.listen(0).unwrap();
        let working = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [&silent, &working].map(|it| it.local_addr().unwrap());
        let _fills_the_queue = TcpStream::connect(addresses[0]).await.unwrap();

        let socket = timeout(TIME, Socket::open(&addresses[..], TIME)).await;
        assert_eq!(
            socket.unwrap().unwrap().tcp.peer_addr().unwrap(),
            addresses[1]
        );
    }

    #[tokio::test]
    async fn only_a_socket_that_awaits_a_reply_is_reset() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for is_answered in [true, false] {
            let client = Socket::open(server.local_addr().unwrap(), TIME).await;
            let (mut client, (mut far_end, _)) = (client.unwrap(), server.accept().await.unwrap());
            client.write_u8(1).await.unwrap();
            far_end.read_u8().await.unwrap();
            if is_answered {
                far_end.write_u8(2).await.unwrap();
                client.read_u8().await.unwrap();
            }
            drop(client);
            assert_eq!(far_end.read(&mut [0]).await.is_ok(), is_answered);
        }
    }
}
