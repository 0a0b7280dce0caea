//! A proxy that lengthens every round trip to Redis.
//!
//! It holds back only what Redis sends. To the clients that looks the same as half the delay in
//! each direction, at half the timer error. It uses threads, as tokio's timer counts whole
//! milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

struct Parcel {
    read_at: Instant,
    to: Arc<TcpStream>,
    bytes: Vec<u8>,
}

/// Listens until the process ends. Returns its port.
pub fn start(redis_port: u16, delay: Duration) -> io::Result<u16> {
    let (post, parcels) = mpsc::channel::<Parcel>();
    thread::spawn(move || {
        for parcel in parcels {
            thread::sleep(delay.saturating_sub(parcel.read_at.elapsed()));
            let _ = parcel.to.as_ref().write_all(&parcel.bytes);
        }
    });
    listen(redis_port, move |client, redis| {
        let (from, to, post) = (client.clone(), redis.clone(), post.clone());
        thread::spawn(move || {
            pump(&from, |bytes| to.as_ref().write_all(bytes).is_ok());
            let _ = to.shutdown(Shutdown::Both);
        });
        thread::spawn(move || {
            pump(&redis, |bytes| {
                let parcel = Parcel {
                    read_at: Instant::now(),
                    to: client.clone(),
                    bytes: bytes.to_vec(),
                };
                post.send(parcel).is_ok()
            });
            let _ = client.shutdown(Shutdown::Both);
        });
    })
}

/// Gives `link` each new client, and a connection to the server for it. Returns the port.
pub fn listen(
    server_port: u16,
    link: impl Fn(Arc<TcpStream>, Arc<TcpStream>) + Send + 'static,
) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let connect = move |client: TcpStream| {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        link(Arc::new(client), Arc::new(server));
        Ok(())
    };
    thread::spawn(move || {
        for client in listener.incoming() {
            if let Err(error) = client.and_then(&connect) {
                eprintln!("the proxy dropped a connection: {error}");
            }
        }
    });
    Ok(port)
}

pub fn pump(mut from: &TcpStream, mut pass_on: impl FnMut(&[u8]) -> bool) {
    let mut buffer = [0; 16 * 1024];
    while let Ok(size @ 1..) = from.read(&mut buffer)
        && pass_on(&buffer[..size])
    {}
}
