//! A relay that loses, delays and repeats the server's notices, and lets all else through at once.
//!
//! A faulty link can't do that: it holds up the answers together with the notices.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::history::{Event, Recorder};
use crate::server::Store;

/// Each fate comes at least once among this many notices.
const ROUND: usize = 64;
/// Longer than a waiter's entry lasts, so a late notice can find its waiter gone.
const LONGEST_DELAY_MS: u64 = 3000;

pub struct NoticeRelay {
    port: u16,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    store: Store,
    upstream: u16,
    history: Recorder,
    notices: AtomicUsize,
}

#[derive(Debug, Clone, Copy)]
enum Fate {
    Lost,
    Late,
    Repeated,
}

impl Fate {
    /// A lost or late notice stops its key until the next heartbeat, so those are rarer.
    fn of_notice(number: usize) -> Option<Self> {
        match number % ROUND {
            10 => Some(Self::Lost),
            42 => Some(Self::Late),
            other => (other % 4 == 1).then_some(Self::Repeated),
        }
    }
}

impl NoticeRelay {
    pub fn to(store: Store, upstream: u16, history: Recorder) -> Result<Self> {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let port = listener.local_addr()?.port();
        let shared = Arc::new(Shared {
            store,
            upstream,
            history,
            notices: AtomicUsize::new(0),
        });
        let relay = shared.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay.clone().serve(client));
            }
        });
        Ok(Self {
            port,
            shared,
            _runtime: runtime,
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn has_met_each_fate(&self) -> bool {
        self.shared.notices.load(Relaxed) >= ROUND
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, client: TcpStream) -> Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut from_client, mut to_client) = client.into_split();
        let (from_server, mut to_server) = server.into_split();
        let (outbox, mut messages) = mpsc::unbounded_channel::<Vec<u8>>();
        let deliver = async {
            while let Some(message) = messages.recv().await {
                to_client.write_all(&message).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            delivered = deliver => delivered,
            sorted = self.sort(BufReader::new(from_server), outbox) => sorted,
            copied = io::copy(&mut from_client, &mut to_server) => Ok(copied.map(drop)?),
        }
    }

    /// Passes on each of the server's messages as its fate allows, until the connection ends.
    async fn sort(&self, mut server: Reader, outbox: UnboundedSender<Vec<u8>>) -> Result<()> {
        // PostgreSQL declines TLS with a single byte.
        if self.store == Store::Postgres && server.fill_buf().await?.starts_with(b"N") {
            outbox.send(vec![server.read_u8().await?])?;
        }
        loop {
            let (message, notice_start): (_, &[u8]) = match self.store {
                Store::Redis => (
                    redis_message(&mut server).await?,
                    b"*3\r\n$7\r\nmessage\r\n",
                ),
                Store::Postgres => (postgres_message(&mut server).await?, b"A"),
                Store::MySql => bail!("MySQL has no notices"),
            };
            let is_notice = message.starts_with(notice_start);
            let number = is_notice.then(|| self.notices.fetch_add(1, Relaxed));
            let Some(fate) = number.and_then(Fate::of_notice) else {
                outbox.send(message)?;
                continue;
            };
            self.history
                .record(&Event::Fault(format!("Notice{fate:?}")))?;
            match fate {
                Fate::Lost => {}
                Fate::Late => send_later(outbox.clone(), message),
                Fate::Repeated => {
                    outbox.send(message.clone())?;
                    send_later(outbox.clone(), message);
                }
            }
        }
    }
}

fn send_later(outbox: UnboundedSender<Vec<u8>>, message: Vec<u8>) {
    // Short delays often, since most waits are short.
    let longest = [30, LONGEST_DELAY_MS][fastrand::usize(..2)];
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest))).await;
        outbox.send(message)
    });
}

type Reader = BufReader<OwnedReadHalf>;

/// One value in RESP2, with all that it contains.
async fn redis_message(server: &mut Reader) -> Result<Vec<u8>> {
    let (mut message, mut missing_values) = (Vec::new(), 1);
    while missing_values > 0 {
        let mut line = String::new();
        ensure!(server.read_line(&mut line).await? > 0, "it closed");
        message.extend(line.as_bytes());
        missing_values -= 1;
        let (kind, size) = line.trim_end().split_at_checked(1).unwrap_or_default();
        match (kind, size.parse::<usize>()) {
            ("*", Ok(values)) => missing_values += values,
            ("$", Ok(bytes)) => append(server, bytes + "\r\n".len(), &mut message).await?,
            _ => {}
        }
    }
    Ok(message)
}

/// A letter for its kind, a length that counts its own four bytes, and the content.
async fn postgres_message(server: &mut Reader) -> Result<Vec<u8>> {
    let (kind, length) = (server.read_u8().await?, server.read_u32().await?);
    let mut message = [&[kind][..], &length.to_be_bytes()].concat();
    append(server, length as usize - 4, &mut message).await?;
    Ok(message)
}

async fn append(server: &mut Reader, bytes: usize, message: &mut Vec<u8>) -> Result<()> {
    let start = message.len();
    message.resize(start + bytes, 0);
    server.read_exact(&mut message[start..]).await?;
    Ok(())
}
