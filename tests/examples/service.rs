//! An instance of the HTTP service, and a client for it.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::time::Duration;

use lock_testkit::{Postgres, Process, Redis, until};

use crate::example;

pub struct Instance {
    pub process: Process,
    pub address: String,
}

impl Instance {
    pub fn start(mut command: Command, flags: &[&str]) -> Self {
        let process = Process::spawn(command.args(["--listen", "127.0.0.1:0"]).args(flags));
        let address = process.expect_line("listening on");
        Self { process, address }
    }

    pub fn on(redis: &Redis, postgres: &Postgres, flags: &[&str]) -> Self {
        let mut command = example("coupon_service", Some(&redis.url()));
        command.env("DATABASE_URL", postgres.url());
        Self::start(command, flags)
    }

    /// The service connects in the background, and a claim with no wait may not outlast that.
    pub fn await_ready(&self) {
        until("it is ready", || {
            self.send("GET /ready", "").reply().starts_with("200")
        });
    }

    pub fn send(&self, request: &str, body: &str) -> Pending {
        self.send_with(request, "", body)
    }

    /// Each line of `headers` ends with CRLF.
    pub fn send_with(&self, request: &str, headers: &str, body: &str) -> Pending {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let headers = format!(
            "{headers}content-type: application/json\r\ncontent-length: {}",
            body.len()
        );
        let message = format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(message.as_bytes()).unwrap();
        Pending(stream)
    }

    pub fn create(&self, stock: u32) -> String {
        self.send("PUT /coupons/1", &format!(r#"{{"stock":{stock}}}"#))
            .reply()
    }

    pub fn claim(&self, user: u32) -> Pending {
        self.send(&format!("POST /coupons/1/claims/{user}"), "")
    }
}

pub struct Pending(TcpStream);

impl Pending {
    /// The status and the body.
    pub fn reply(self) -> String {
        self.reply_and_header("").0
    }

    /// As [`reply`](Self::reply), with the value of the header `name`, which is in lower case.
    pub fn reply_and_header(self, name: &str) -> (String, Option<String>) {
        let reply = std::io::read_to_string(self.0).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").expect("a whole reply");
        let mut headers = head.lines().filter_map(|line| line.split_once(": "));
        let value = headers.find(|header| header.0 == name);
        let reply = format!("{} {body}", head.split(' ').nth(1).unwrap());
        (reply, value.map(|header| header.1.to_owned()))
    }

    /// Returns once the service has dropped the request's handler, and closed the connection.
    pub fn hang_up(self) {
        self.0.shutdown(Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(self.0).unwrap(), "");
    }
}

/// Starts a claim and stalls it after it has read the stock, until the session is dropped.
pub fn stalled_claim(postgres: &Postgres, instance: &Instance, user: u32) -> (Pending, Process) {
    stalled(postgres, || instance.claim(user))
}

/// As [`stalled_claim`], for the claim that `send` starts.
pub fn stalled(postgres: &Postgres, send: impl FnOnce() -> Pending) -> (Pending, Process) {
    let session = postgres.session();
    session.send_line("BEGIN; LOCK TABLE claims; SELECT 'locked';");
    session.expect_line("locked");
    let claim = send();
    until("the claim is stalled", || {
        postgres.query("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
    });
    (claim, session)
}

/// Claims issued, users served, and stock left.
pub fn books(postgres: &Postgres) -> String {
    postgres
        .query("SELECT count(*), count(DISTINCT user_id), (SELECT stock FROM coupons) FROM claims")
}
