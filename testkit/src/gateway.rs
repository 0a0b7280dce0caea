//! Stand-ins for hosted services and proxies: an endpoint that reads commands, before real servers.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::{Port, Redis};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    /// Two servers. A command goes to that of its first key, and no other key is checked, as in
    /// Codis. `SCAN` and subscriptions cover both servers, and the rest goes to the first.
    RoutesByFirstKey,
    /// Routes by the first key, but has one server until [`Gateway::add_server`]. It closes the
    /// connection on `TIME` and `SUBSCRIBE`, which Codis lacks.
    GainsAServer,
    /// Two servers, which take new connections in turn, as behind a load balancer.
    Balances,
    /// Refuses a script with no key, as ElastiCache Serverless does.
    RefusesKeylessScripts,
    /// `TIME` in a script sent with `EVAL` has whole milliseconds, as on Dragonfly.
    CoarseClock,
    /// `INFO` has this line too. Scripts may be unable to call `INFO`, as on Redis Enterprise.
    Reports {
        line: &'static str,
        in_scripts: bool,
    },
    /// Other clients get in between a script's first command and its second.
    OverlapsScripts,
    /// Its Lua is 5.4, and without its transaction mode it overlaps scripts.
    Garnet { transaction_mode: bool },
}

/// Takes `LINE` and `IN_SCRIPTS`.
const REPORTS: &str = "local real = redis
local redis = setmetatable({ pcall = function(name, ...)
  if name ~= 'INFO' then return real.pcall(name, ...) end
  return IN_SCRIPTS and real.call(name, ...) .. LINE or { err = 'ERR not allowed from scripts' }
end }, { __index = real })
";

/// The first half of an overlapped script: it runs only the first command, and returns the reply.
const FIRST_COMMAND: [&str; 2] = [
    "local real, first = redis, {}
local function once(...)
  if first[1] ~= nil then error('paused') end
  first[1] = real.pcall(...)
  return first[1]
end
local redis = setmetatable({ call = once, pcall = once }, { __index = real })
pcall(function()
",
    "
end)
return cmsgpack.pack(first)",
];

/// The second half: the first command gets the reply that comes as the last argument.
const OTHER_COMMANDS: &str = "local real, first = redis, cmsgpack.unpack(table.remove(ARGV))
local function resumed(call)
  return function(...)
    if first[1] ~= nil then return table.remove(first) end
    return call(...)
  end
end
local redis = setmetatable({ call = resumed(real.call), pcall = resumed(real.pcall) }, { __index = real })
";

const COARSE_CLOCK: &str = "local real = redis
local function coarse(call)
  return function(name, ...)
    local reply = call(name, ...)
    if name == 'TIME' then reply[2] = tostring(reply[2] - reply[2] % 1000) end
    return reply
  end
end
local redis = setmetatable({ call = coarse(real.call), pcall = coarse(real.pcall) }, { __index = real })
";

pub struct Gateway {
    pub servers: Vec<Redis>,
    port: Port,
    stopped: Arc<AtomicBool>,
    /// How many of the servers get keys.
    shards: Arc<AtomicUsize>,
}

impl Gateway {
    pub fn start(quirk: Quirk) -> Self {
        let two = matches!(
            quirk,
            Quirk::RoutesByFirstKey | Quirk::GainsAServer | Quirk::Balances
        );
        let servers: Vec<_> = (0..=usize::from(two)).map(|_| Redis::start()).collect();
        let ports: Vec<_> = servers.iter().map(Redis::port).collect();
        let port = Port::reserve();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).unwrap();
        let stopped = Arc::new(AtomicBool::new(false));
        let is_stopped = stopped.clone();
        let shards = 1 + usize::from(quirk == Quirk::RoutesByFirstKey);
        let shards = Arc::new(AtomicUsize::new(shards));
        let current_shards = shards.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            let clients = clients.take_while(|_| !is_stopped.load(Ordering::SeqCst));
            for (number, client) in clients.enumerate() {
                let ports = match quirk {
                    Quirk::Balances => vec![ports[number % ports.len()]],
                    _ => ports.clone(),
                };
                let shards = current_shards.clone();
                thread::spawn(move || serve(quirk, client, &ports, &shards));
            }
        });
        Self {
            servers,
            port,
            stopped,
            shards,
        }
    }

    /// For [`Quirk::GainsAServer`]. Open connections stay, and no key is moved.
    pub fn add_server(&self) {
        self.shards.store(self.servers.len(), Ordering::SeqCst);
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn keys(&self) -> Vec<String> {
        self.servers.iter().flat_map(Redis::keys).collect()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _wakes_the_listener = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

type Peer = BufReader<TcpStream>;
type Words = Vec<Vec<u8>>;

fn peer(stream: TcpStream) -> io::Result<Peer> {
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}

/// Where the reply to a command comes from.
enum Source {
    Server(usize),
    Scan(usize),
    Refusal(&'static str),
}

/// Commands that arrive together are passed on together, which keeps it quick on a busy machine.
fn serve(quirk: Quirk, client: TcpStream, ports: &[u16], shards: &AtomicUsize) -> io::Result<()> {
    let mut client = peer(client)?;
    let connect = |port: &u16| peer(TcpStream::connect((Ipv4Addr::LOCALHOST, *port))?);
    let mut servers = ports.iter().map(connect).collect::<io::Result<Vec<_>>>()?;
    loop {
        let (mut sources, mut outgoing) = (Vec::new(), vec![Vec::new(); ports.len()]);
        while sources.is_empty() || !client.buffer().is_empty() {
            let mut words = read_command(&mut client)?;
            let is = |name: &str| words[0].eq_ignore_ascii_case(name.as_bytes());
            if quirk == Quirk::GainsAServer && (is("TIME") || is("SUBSCRIBE")) {
                return Ok(());
            }
            if is("SUBSCRIBE") {
                return relay_subscriptions(client, servers, words);
            }
            let source = route(quirk, &mut words, shards.load(Ordering::SeqCst));
            if quirk.overlaps_scripts() && words[0] == b"EVAL" {
                run_first_command(&mut words, &mut servers[0])?;
            }
            if let Source::Server(index) | Source::Scan(index) = source {
                outgoing[index].extend(packed(&words));
            }
            sources.push(source);
            if quirk.overlaps_scripts() {
                break;
            }
        }
        for (server, commands) in servers.iter_mut().zip(outgoing) {
            server.get_mut().write_all(&commands)?;
        }
        let mut replies = Vec::new();
        for source in sources {
            replies.extend(match source {
                Source::Server(index) => read_frame(&mut servers[index])?,
                Source::Scan(index) => scanned(
                    read_frame(&mut servers[index])?,
                    index,
                    shards.load(Ordering::SeqCst),
                ),
                Source::Refusal(text) => format!("-ERR {text}\r\n").into_bytes(),
            });
        }
        client.get_mut().write_all(&replies)?;
    }
}

impl Quirk {
    fn overlaps_scripts(self) -> bool {
        let transaction_mode = false;
        self == Self::OverlapsScripts || self == Self::Garnet { transaction_mode }
    }
}

/// Runs a script's first command, pauses, and leaves in `words` a script that does the rest.
fn run_first_command(words: &mut Words, server: &mut Peer) -> io::Result<()> {
    let [before, after] = FIRST_COMMAND.map(str::as_bytes);
    let mut first = words.clone();
    first[1] = [before, &words[1], after].concat();
    server.get_mut().write_all(&packed(&first))?;
    let reply = redis::parse_redis_value(&read_frame(server)?).map_err(io::Error::other)?;
    words.push(redis::from_redis_value(reply).map_err(io::Error::other)?);
    words[1].splice(..0, OTHER_COMMANDS.bytes());
    thread::sleep(Duration::from_millis(20));
    Ok(())
}

fn route(quirk: Quirk, words: &mut Words, servers: usize) -> Source {
    let name = String::from_utf8_lossy(&words[0]).to_uppercase();
    let mut prepend = |lua: &str| drop(words[1].splice(..0, lua.bytes()));
    match (&*name, quirk) {
        ("EVAL", Quirk::CoarseClock) => prepend(COARSE_CLOCK),
        ("EVAL", Quirk::Garnet { .. }) => prepend("local _VERSION = 'Lua 5.4'\n"),
        ("EVAL", Quirk::Reports { line, in_scripts }) => {
            prepend(&format!(
                "local LINE, IN_SCRIPTS = '{line}', {in_scripts}\n{REPORTS}"
            ));
        }
        ("INFO", Quirk::Reports { line, .. }) => {
            let script = format!("return redis.call('INFO', unpack(ARGV)) .. '{line}'");
            words.splice(..1, ["EVAL", &script, "0"].map(Vec::from));
            return Source::Server(0);
        }
        // No script has this hash, so the client sends the text.
        ("EVALSHA", _) if quirk.overlaps_scripts() => words[1] = vec![b'0'; 40],
        _ => {}
    }
    let key = match &*name {
        "EVAL" | "EVALSHA" if words[2] != b"0" => words.get(3),
        "EVAL" | "EVALSHA" if quirk == Quirk::RefusesKeylessScripts => {
            return Source::Refusal("Lua scripts without any input keys are not supported");
        }
        "SCAN" => {
            let cursor = number(&words[1]);
            words[1] = (cursor / servers).to_string().into_bytes();
            return Source::Scan(cursor % servers);
        }
        "AUTH" | "CONFIG" | "EVAL" | "EVALSHA" | "INFO" | "PUBLISH" | "PUBSUB" | "WAIT" => None,
        _ => words.get(1),
    };
    Source::Server(key.map_or(0, |key| shard(key, servers)))
}

/// Like a Cluster, it hashes only what is in the key's first braces, if it has any.
fn shard(key: &[u8], shards: usize) -> usize {
    let key = String::from_utf8_lossy(key);
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag.map_or(&*key, |(tag, _)| tag);
    hashed.bytes().map(usize::from).sum::<usize>() % shards
}

/// The client's cursor is a server's cursor times the number of servers, plus that server's index.
fn scanned(reply: Vec<u8>, index: usize, count: usize) -> Vec<u8> {
    let [_, _, next, keys] = reply.splitn(4, |byte| *byte == b'\n').collect::<Vec<_>>()[..] else {
        return reply;
    };
    let next = match number(next) {
        0 => (index + 1) % count,
        next => next * count + index,
    };
    let next = next.to_string();
    [
        format!("*2\r\n${}\r\n{next}\r\n", next.len()).as_bytes(),
        keys,
    ]
    .concat()
}

fn number(text: &[u8]) -> usize {
    String::from_utf8_lossy(text).trim().parse().unwrap()
}

/// Sends every command to every server. Only the first server's confirmations are passed back.
fn relay_subscriptions(mut client: Peer, servers: Vec<Peer>, mut words: Words) -> io::Result<()> {
    let to_client = Arc::new(Mutex::new(client.get_ref().try_clone()?));
    let mut to_servers = Vec::new();
    for (index, mut server) in servers.into_iter().enumerate() {
        to_servers.push(server.get_ref().try_clone()?);
        let to_client = to_client.clone();
        thread::spawn(move || {
            while let Ok(frame) = read_frame(&mut server) {
                if index == 0 || frame.starts_with(b"*3\r\n$7\r\nmessage") {
                    let _ = to_client.lock().unwrap().write_all(&frame);
                }
            }
            to_client.lock().unwrap().shutdown(Shutdown::Both)
        });
    }
    let mut relay = || -> io::Result<()> {
        loop {
            for server in to_servers.iter_mut().rev() {
                server.write_all(&packed(&words))?;
            }
            words = read_command(&mut client)?;
        }
    };
    let _ended = relay();
    (to_servers.iter()).try_for_each(|server| server.shutdown(Shutdown::Both))
}

fn packed(words: &Words) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    words.iter().for_each(|word| _ = command.arg(&word[..]));
    command.get_packed_command()
}

fn read_command(client: &mut Peer) -> io::Result<Words> {
    let command = redis::parse_redis_value(&read_frame(client)?).map_err(io::Error::other)?;
    redis::from_redis_value(command).map_err(io::Error::other)
}

/// The bytes of one RESP2 value.
fn read_frame(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut frame, mut missing) = (Vec::new(), 1);
    while missing > 0 {
        let start = frame.len();
        if from.read_until(b'\n', &mut frame)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let length = String::from_utf8_lossy(&frame[start + 1..])
            .trim()
            .parse::<usize>();
        match (frame[start], length) {
            (b'*', Ok(items)) => missing += items,
            (b'$', Ok(bytes)) => {
                let end = frame.len();
                frame.resize(end + bytes + 2, 0);
                from.read_exact(&mut frame[end..])?;
            }
            _ => {}
        }
        missing -= 1;
    }
    Ok(frame)
}
