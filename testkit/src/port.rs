//! Free loopback ports.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::TcpSocket;

/// A Cluster node also listens this far above its port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A TCP port that no other test takes, even while its server is down.
///
/// It lies below the range that the system gives to outgoing connections.
pub struct Port {
    number: u16,
    /// Other tests, in any process, pass over a number whose UDP twin is bound.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let try_one = |_| {
            let number = next_number();
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            (is_free(number) && is_free(number + CLUSTER_BUS_OFFSET))
                .then_some(Self { number, _claim })
        };
        (0..1000).find_map(try_one).expect("no free loopback port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

/// A manager can outlive its test and go on dialling, so no number comes again until all have had their turn.
fn next_number() -> u16 {
    static TURN: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..10_000).into());
    10_000 + (TURN.fetch_add(1, Ordering::Relaxed) % 10_000) as u16
}

/// It doesn't listen: a child that is being spawned has a copy of the socket for a moment, and a
/// listening one would keep the server from the port.
fn is_free(number: u16) -> bool {
    let bind = || -> io::Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, number).into())
    };
    bind().is_ok()
}
