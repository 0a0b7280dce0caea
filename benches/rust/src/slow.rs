//! A proxy that makes a server slow, as if it had one weak core.
//!
//! All connections share one queue. Each script or statement takes the same time at its head, and
//! whatever else is sent only waits its turn. A request is served even if its client has hung up.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::delay::{listen, pump};

/// The start of a Redis script call, and the end of a PostgreSQL statement.
const COSTLY: [&[u8]; 2] = [b"\r\nEVAL", b"S\0\0\0\x04"];

enum Job {
    Send(Arc<TcpStream>, Vec<u8>),
    Close(Arc<TcpStream>),
    Stall(Duration),
}

/// Listens until the process ends.
pub struct SlowServer {
    pub port: u16,
    pub clock: Arc<Clock>,
    jobs: mpsc::Sender<Job>,
}

#[derive(Default)]
pub struct Clock {
    pub micros_each: AtomicU64,
    pub busy_micros: AtomicU64,
}

impl SlowServer {
    pub fn start(server_port: u16) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let clock = Arc::new(Clock::default());
        let (workers_clock, new_jobs) = (clock.clone(), jobs.clone());
        thread::spawn(move || queue.iter().for_each(|job| workers_clock.serve(job)));
        let port = listen(server_port, move |client, server| {
            link(client, server, new_jobs.clone())
        })?;
        Ok(Self { port, clock, jobs })
    }

    pub fn stall(&self, time: Duration) {
        let _ = self.jobs.send(Job::Stall(time));
    }
}

impl Clock {
    fn serve(&self, job: Job) {
        match job {
            Job::Send(server, bytes) => {
                let count =
                    |mark: &[u8]| bytes.windows(mark.len()).filter(|it| *it == mark).count();
                let requests = COSTLY.into_iter().map(count).sum::<usize>() as u64;
                let began = Instant::now();
                thread::sleep(Duration::from_micros(
                    requests * self.micros_each.load(SeqCst),
                ));
                (self.busy_micros).fetch_add(began.elapsed().as_micros() as u64, SeqCst);
                let _ = server.as_ref().write_all(&bytes);
            }
            Job::Close(server) => drop(server.shutdown(Shutdown::Write)),
            Job::Stall(time) => thread::sleep(time),
        }
    }
}

fn link(client: Arc<TcpStream>, server: Arc<TcpStream>, jobs: mpsc::Sender<Job>) {
    let (from, to) = (client.clone(), server.clone());
    thread::spawn(move || {
        pump(&from, |bytes| {
            jobs.send(Job::Send(to.clone(), bytes.to_vec())).is_ok()
        });
        let _ = jobs.send(Job::Close(to));
    });
    thread::spawn(move || {
        pump(&server, |bytes| client.as_ref().write_all(bytes).is_ok());
        let _ = client.shutdown(Shutdown::Both);
    });
}
