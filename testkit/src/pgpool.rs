//! Pgpool-II in front of a primary and its standby.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::postgres::unprivileged;
use crate::process::{find_program, signal};
use crate::{Port, Postgres, until};

/// A running Pgpool-II. It sends every read that it may to the standby.
pub struct Pgpool {
    child: Child,
    port: Port,
    _control_port: Port,
    directory: TempDir,
}

impl Pgpool {
    pub fn before(primary: &Postgres, standby: &Postgres) -> Self {
        let (port, control_port) = (Port::reserve(), Port::reserve());
        let directory = TempDir::new().expect("a temporary directory");
        let home = directory.path();
        let configuration = format!(
            "backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'
port = {}
pcp_listen_addresses = ''
pcp_port = {}
backend_hostname0 = '127.0.0.1'
backend_port0 = {}
backend_weight0 = 0
backend_hostname1 = '127.0.0.1'
backend_port1 = {}
backend_weight1 = 1
sr_check_user = 'postgres'
num_init_children = 16
pool_passwd = ''
socket_dir = '{home}'
unix_socket_directories = '{home}'
pcp_socket_dir = '{home}'
logdir = '{home}'
pid_file_name = '{home}/pgpool.pid'
",
            port.number(),
            control_port.number(),
            primary.port(),
            standby.port(),
            home = home.display()
        );
        fs::write(home.join("pgpool.conf"), configuration).expect("a writable directory");
        fs::write(home.join("pcp.conf"), "").expect("a writable directory");
        let log = fs::File::create(home.join("pgpool.log")).expect("a writable directory");
        let mut command = unprivileged(&find_program("pgpool"), home);
        command.args(["-n", "-f", "pgpool.conf", "-F", "pcp.conf"]);
        let child = command.stdin(Stdio::null()).stderr(log).spawn();
        let mut pgpool = Self {
            child: child.expect("pgpool runs"),
            port,
            _control_port: control_port,
            directory,
        };
        until("Pgpool-II listens", || {
            if let Ok(Some(status)) = pgpool.child.try_wait() {
                panic!("Pgpool-II ended with {status}: {}", pgpool.log());
            }
            pgpool.log().contains("successfully started")
                && TcpStream::connect((Ipv4Addr::LOCALHOST, pgpool.port.number())).is_ok()
        });
        pgpool
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port.number())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("pgpool.log")).expect("the log is text")
    }
}

impl Drop for Pgpool {
    fn drop(&mut self) {
        // Unlike SIGKILL, this also ends its other processes and frees its shared memory.
        if let Ok(None) = self.child.try_wait() {
            signal(&self.child, "QUIT");
            let _ = self.child.wait();
        }
    }
}
