//! Lines of JSON over loopback, between the processes of a run.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// A caller that is dropped closes it.
pub struct Connection(BufReader<TcpStream>);

/// Serves each connection to a free port in a task of its own, until the runtime ends.
pub async fn listen<F>(serve: impl Fn(Connection) -> F + Send + 'static) -> Result<SocketAddr>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(connection) = Connection::new(stream) {
                tokio::spawn(serve(connection));
            }
        }
    });
    Ok(address)
}

impl Connection {
    pub async fn to(address: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect(address).await?)
    }

    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        Ok(self.0.write_all(line.as_bytes()).await?)
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        serde_json::from_str(&line).context("the connection has ended")
    }

    /// A caller sends nothing while it waits for its answer, so anything else is its end.
    pub async fn closed(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}
