//! A connection pooler in front of a PostgreSQL server.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::postgres::unprivileged;
use crate::process::{find_program, kill};
use crate::{Port, Postgres, until};

/// A running PgBouncer.
pub struct PgBouncer {
    child: Child,
    port: Port,
    _directory: TempDir,
}

impl PgBouncer {
    /// In transaction mode. Its clients share four connections to the server.
    pub fn before(postgres: &Postgres) -> Self {
        Self::before_port(postgres.port())
    }

    /// The same, by way of another port, such as a [`Proxy`](crate::Proxy)'s.
    pub fn before_port(upstream: u16) -> Self {
        Self::launch(upstream, "transaction", 4)
    }

    /// A client keeps its connection to the server until it leaves, and the next client gets it.
    pub fn in_session_mode(postgres: &Postgres) -> Self {
        Self::launch(postgres.port(), "session", 20)
    }

    fn launch(upstream: u16, mode: &str, pool_size: usize) -> Self {
        let port = Port::reserve();
        let directory = TempDir::new().expect("a temporary directory");
        let home = directory.path();
        // With round robin, a client's next transaction is likely to get another connection.
        let configuration = format!(
            "[databases]
postgres = host=127.0.0.1 port={upstream} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
default_pool_size = {pool_size}
server_round_robin = 1
server_login_retry = 1
max_client_conn = 900
",
            port.number()
        );
        fs::write(home.join("pgbouncer.ini"), configuration).expect("a writable directory");
        let log = fs::File::create(home.join("pgbouncer.log")).expect("a writable directory");
        let mut command = unprivileged(&find_program("pgbouncer"), home);
        command.arg("pgbouncer.ini").stdin(Stdio::null());
        let mut child = command.stderr(log).spawn().expect("pgbouncer runs");
        until("PgBouncer listens", || {
            if let Ok(Some(status)) = child.try_wait() {
                let log = fs::read_to_string(home.join("pgbouncer.log"));
                panic!("PgBouncer ended with {status}: {log:?}");
            }
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).is_ok()
        });
        Self {
            child,
            port,
            _directory: directory,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port())
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        kill(&mut self.child);
    }
}
