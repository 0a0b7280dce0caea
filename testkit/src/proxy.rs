//! A TCP proxy that delays, cuts and silently drops traffic.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::{Intercept, Port};

/// It has a thread of its own, so a test may block.
pub struct Proxy {
    port: Port,
    state: Arc<Mutex<State>>,
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct State {
    upstream: u16,
    requests: Direction,
    replies: Direction,
    refusing: bool,
    accepted: u64,
    forgets_after: Option<Duration>,
    forgotten: usize,
    connections: Vec<AbortHandle>,
    /// Catches the next request that has these bytes.
    trap: Option<(Vec<u8>, Intercept)>,
}

#[derive(Default)]
struct Direction {
    delay: Duration,
    /// Connections numbered below this carry nothing any more.
    silent_below: u64,
    /// How many pieces of traffic came for such connections.
    dropped: u64,
}

impl Proxy {
    /// Forwards to a loopback port.
    pub fn to(upstream: u16) -> Self {
        let port = Port::reserve();
        let state = Arc::new(Mutex::new(State {
            upstream,
            ..State::default()
        }));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).unwrap();
        runtime.spawn(accept(listener, state.clone()));
        let runtime = Some(runtime);
        Self {
            port,
            state,
            runtime,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn delay_requests(&self, delay: Duration) {
        self.state().requests.delay = delay;
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.state().replies.delay = delay;
    }

    /// Holds back the next request that contains `bytes`, until the test lets it run. The request
    /// must be small enough to arrive in one piece.
    pub fn intercept(&self, bytes: &[u8]) -> Intercept {
        let intercept = Intercept::new();
        self.state().trap = Some((bytes.to_vec(), intercept.clone()));
        intercept
    }

    /// Closes every connection, and each new one until [`heal`](Self::heal).
    pub fn cut(&self) {
        let mut state = self.state();
        state.refusing = true;
        state.connections.drain(..).for_each(|task| task.abort());
    }

    /// Closes each new connection until [`heal`](Self::heal). The open ones stay.
    pub fn refuse_new(&self) {
        self.state().refusing = true;
    }

    /// Drops all traffic on a connection that has once been idle this long, as a NAT does.
    pub fn forget_idle_after(&self, idle: Duration) {
        self.state().forgets_after = Some(idle);
    }

    /// How many pieces of traffic came for a connection that was forgotten.
    pub fn forgotten(&self) -> usize {
        self.state().forgotten
    }

    /// How many connections it has let through.
    pub fn accepted(&self) -> u64 {
        self.state().accepted
    }

    /// Drops all traffic, but accepts connections and keeps them open.
    pub fn silence(&self) {
        self.swallow_replies();
        self.state().requests.silent_below = u64::MAX;
    }

    /// Lets requests through, and drops their replies.
    pub fn swallow_replies(&self) {
        self.state().replies.silent_below = u64::MAX;
    }

    /// How many pieces of the server's traffic it has swallowed.
    pub fn swallowed(&self) -> u64 {
        self.state().replies.dropped
    }

    /// Lets new connections work. Those that went silent stay half-open.
    pub fn heal(&self) {
        let state = &mut *self.state();
        state.refusing = false;
        for direction in [&mut state.requests, &mut state.replies] {
            direction.delay = Duration::ZERO;
            direction.silent_below = direction.silent_below.min(state.accepted);
        }
    }

    /// Sends new connections elsewhere, as a changed DNS name does.
    pub fn repoint(&self, upstream: u16) {
        self.state().upstream = upstream;
    }

    pub fn open_connections(&self) -> usize {
        let state = self.state();
        state
            .connections
            .iter()
            .filter(|task| !task.is_finished())
            .count()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn accept(listener: std::net::TcpListener, shared: Arc<Mutex<State>>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = listener.accept().await?;
        let mut state = shared.lock().unwrap();
        if !state.refusing {
            let task = tokio::spawn(serve(
                client,
                state.upstream,
                state.accepted,
                shared.clone(),
            ));
            state.accepted += 1;
            state.connections.retain(|task| !task.is_finished());
            state.connections.push(task.abort_handle());
        }
    }
}

async fn serve(
    client: TcpStream,
    upstream: u16,
    number: u64,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, mut to_client) = client.into_split();
    let (from_server, mut to_server) = server.into_split();
    let last_traffic = Mutex::new(Instant::now());
    let delay = |pick: fn(&mut State) -> &mut Direction| {
        let (mut state, mut last_traffic) = (state.lock().unwrap(), last_traffic.lock().unwrap());
        if (state.forgets_after).is_some_and(|idle| last_traffic.elapsed() >= idle) {
            state.forgotten += 1;
            return None;
        }
        *last_traffic = Instant::now();
        let direction = pick(&mut state);
        let is_silent = number < direction.silent_below;
        direction.dropped += u64::from(is_silent);
        (!is_silent).then_some(direction.delay)
    };
    let caught = Mutex::new(None);
    let requests = async {
        let (read, mut pieces) = delayed(from_client, || delay(|state| &mut state.requests));
        let write = async {
            while let Some(piece) = pieces.next().await {
                let trap = state.lock().unwrap().spring_trap(&piece);
                let deliver = async { drop(to_server.write_all(&piece).await) };
                match trap {
                    Some(intercept) => {
                        *caught.lock().unwrap() = Some(intercept.clone());
                        intercept.hold_request(deliver).await;
                    }
                    None => deliver.await,
                }
            }
        };
        tokio::join!(read, write);
    };
    let replies = async {
        let (read, mut pieces) = delayed(from_server, || delay(|state| &mut state.replies));
        let write = async {
            while let Some(piece) = pieces.next().await {
                let deliver = async { drop(to_client.write_all(&piece).await) };
                let caught = caught.lock().unwrap().clone();
                match caught.filter(Intercept::awaits_answer) {
                    Some(intercept) => intercept.hold_answer(deliver).await,
                    None => deliver.await,
                }
            }
        };
        tokio::join!(read, write);
    };
    tokio::select! {
        () = requests => {}
        () = replies => {}
    }
    Ok(())
}

impl State {
    fn spring_trap(&mut self, piece: &[u8]) -> Option<Intercept> {
        let has = |bytes: &[u8]| piece.windows(bytes.len()).any(|part| part == bytes);
        let (_, intercept) = self.trap.take_if(|(bytes, _)| has(bytes))?;
        Some(intercept)
    }
}

/// Pieces of traffic, each with the time at which it is due.
struct Pieces(mpsc::UnboundedReceiver<(Option<Instant>, Vec<u8>)>);

impl Pieces {
    async fn next(&mut self) -> Option<Vec<u8>> {
        let (due, piece) = self.0.recv().await?;
        if let Some(due) = due {
            tokio::time::sleep_until(due).await;
        }
        Some(piece)
    }
}

/// The future reads pieces. Each is due after `delay()`, or is dropped if that is `None`.
fn delayed(
    mut from: OwnedReadHalf,
    delay: impl Fn() -> Option<Duration>,
) -> (impl Future<Output = ()>, Pieces) {
    let (sender, pieces) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if let Some(delay) = delay() {
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                let _ = sender.send((due, buffer[..length].to_vec()));
            }
        }
    };
    (read, Pieces(pieces))
}
