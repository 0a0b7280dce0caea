//! One MySQL or MariaDB server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use tempfile::TempDir;

use crate::process::{find_program, kill, pause, signal};
use crate::snapshot::Snapshot;
use crate::{Clock, Port, Process, until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    MariaDb,
    MySql,
}

/// A new server with the empty database `test`. `root` needs no password.
pub struct MySql {
    child: Child,
    flavour: Flavour,
    settings: Vec<String>,
    environment: Vec<(&'static str, PathBuf)>,
    /// Tests poll, and a new client for each question would take most of a core.
    session: Mutex<Option<Process>>,
    port: Port,
    directory: TempDir,
}

/// Commits outlive a crash of the server, but don't wait for the disk.
const QUICK: [&str; 2] = ["--innodb-flush-log-at-trx-commit=2", "--skip-log-bin"];

impl Flavour {
    /// MariaDB, which starts faster, unless `MYSQL_FLAVOUR=mysql` is set.
    pub fn chosen() -> Self {
        match std::env::var("MYSQL_FLAVOUR").as_deref() {
            Ok("mysql") => Self::MySql,
            Ok("mariadb") | Err(_) => Self::MariaDb,
            Ok(other) => panic!("MYSQL_FLAVOUR must be mysql or mariadb, not {other}"),
        }
    }

    fn server(self, data: &Path) -> Command {
        let (program, small): (_, &[&str]) = match self {
            Self::MariaDb => (find_program("mariadbd"), &["--innodb-log-file-size=8M"]),
            // Debian's `mysqld` is MariaDB, so the scripts say which is meant.
            Self::MySql => (
                std::env::var_os("MYSQLD").map_or_else(|| find_program("mysqld"), PathBuf::from),
                &["--innodb-redo-log-capacity=16M", "--mysqlx=OFF"],
            ),
        };
        let mut server = Command::new(program);
        server.args(["--no-defaults", "--user=root"]).args(small);
        server.args(["--performance-schema=OFF", "--innodb-doublewrite=0"]);
        server.args(["--innodb-use-native-aio=0", "--innodb-buffer-pool-size=64M"]);
        server.args(directories(data));
        server
    }

    /// What a new installation has. Writing it out again takes a fraction of the time.
    fn empty_data(self) -> &'static Snapshot {
        static DATA: [OnceLock<Snapshot>; 2] = [OnceLock::new(), OnceLock::new()];
        DATA[self as usize].get_or_init(|| {
            let home = TempDir::new().expect("a temporary directory");
            let data = home.path().join("data");
            let installed = match self {
                Self::MySql => self.server(&data).arg("--initialize-insecure").output(),
                Self::MariaDb => Command::new(find_program("mariadb-install-db"))
                    .args([
                        "--no-defaults",
                        "--skip-test-db",
                        "--innodb-log-file-size=8M",
                    ])
                    .arg("--auth-root-authentication-method=normal")
                    .args(directories(&data))
                    .output(),
            };
            let succeeded = installed.as_ref().is_ok_and(|it| it.status.success());
            assert!(succeeded, "can't set {self:?} up: {installed:?}");
            Snapshot::of(&data)
        })
    }
}

/// A server that starts deletes the temporary tables in its `tmpdir`, so no two may share one.
fn directories(data: &Path) -> [String; 2] {
    let home = data
        .parent()
        .expect("the data is in a directory of its own");
    [("datadir", data), ("tmpdir", home)].map(|(name, it)| format!("--{name}={}", it.display()))
}

impl MySql {
    /// It is of the [chosen](Flavour::chosen) flavour, and offers no TLS.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// How a manager writes `text` in its requests.
    pub fn in_hex(text: &str) -> Vec<u8> {
        String::from_iter(text.bytes().map(|byte| format!("{byte:02x}"))).into()
    }

    /// Takes options of the server's command line.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::start_on_clock(settings, None)
    }

    /// It reads the time from `clock`, which must outlive it.
    pub fn start_on_clock(settings: &[&str], clock: Option<&Clock>) -> Self {
        let flavour = Flavour::chosen();
        let plain_text: &[&str] = match flavour {
            Flavour::MariaDb => &["--skip-ssl"],
            Flavour::MySql => &["--tls-version="],
        };
        let environment = clock.map(Clock::environment).unwrap_or_default();
        Self::launch(
            flavour,
            &[&QUICK, plain_text, settings].concat(),
            environment,
        )
    }

    /// Its TLS is as it comes, which on MySQL means a certificate of its own making.
    pub fn start_as(flavour: Flavour, settings: &[&str]) -> Self {
        Self::launch(flavour, &[&QUICK, settings].concat(), Vec::new())
    }

    /// Its commits wait for the disk, as in production.
    pub fn start_durable() -> Self {
        Self::launch(Flavour::chosen(), &[], Vec::new())
    }

    fn launch(
        flavour: Flavour,
        settings: &[&str],
        environment: Vec<(&'static str, PathBuf)>,
    ) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        flavour
            .empty_data()
            .write_to(&directory.path().join("data"));
        let (settings, port) = (settings.iter().map(|it| it.to_string()), Port::reserve());
        let settings = Vec::from_iter(settings);
        let mut server = Self {
            child: spawn(flavour, directory.path(), &port, &settings, &environment),
            flavour,
            settings,
            environment,
            session: Mutex::default(),
            port,
            directory,
        };
        server.await_ready();
        server
    }

    fn await_ready(&mut self) {
        until("the MySQL server answers", || {
            let log = fs::read_to_string(self.path("server.log")).unwrap_or_default();
            if let Ok(Some(status)) = self.child.try_wait() {
                panic!("{:?} ended with {status}: {log}", self.flavour);
            }
            log.contains("ready for connections")
        });
    }

    /// Ends it with SIGKILL.
    pub fn crash(&mut self) {
        kill(&mut self.child);
        *self.session.get_mut().unwrap() = None;
    }

    /// Crashes if it still runs, then recovers on the same port.
    pub fn restart(&mut self) {
        self.crash();
        let (home, settings) = (self.directory.path(), &self.settings);
        self.child = spawn(self.flavour, home, &self.port, settings, &self.environment);
        self.await_ready();
    }

    /// Crashes, and replaces its data by that of a new installation.
    pub fn wipe(&mut self) {
        self.crash();
        fs::remove_dir_all(self.path("data")).expect("our directory");
        self.flavour.empty_data().write_to(&self.path("data"));
    }

    pub fn pause(&self) {
        pause(&self.child);
    }

    pub fn resume(&self) {
        signal(&self.child, "CONT");
    }

    /// A file of its own directory, such as `socket`. Relative paths in settings start at `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// The URL by way of another port, such as a [`Proxy`](crate::Proxy)'s.
    pub fn url_at(port: u16) -> String {
        format!("mysql://root@127.0.0.1:{port}/test")
    }

    /// The keys that have a row in the table of locks, but for expired entries that await a sweep.
    pub fn keys(&self) -> Vec<String> {
        let live = format!("expires_at > {} OR entries = ''", Self::NOW);
        let keys = self.query(&format!("SELECT lock_key FROM lock_records WHERE {live}"));
        keys.lines().map(str::to_owned).collect()
    }

    /// The server's time in microseconds, in SQL.
    pub const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

    /// Gives it the table of locks as `primary` has it now, like a replica that then stops following.
    pub fn copy_locks_from(&self, primary: &Self) {
        let table = primary.query("SHOW CREATE TABLE lock_records");
        self.query(&table["lock_records\t".len()..].replace("\\n", " "));
        let rows = primary.query(
            "SELECT CONCAT('(x''', HEX(key_hash), ''',x''', HEX(lock_key), ''',', format, ',', \
               version, ',', last_token, ',', expires_at, ',x''', HEX(entries), ''')') FROM lock_records",
        );
        for row in rows.lines() {
            self.query(&format!("INSERT INTO lock_records VALUES {row}"));
        }
    }

    /// Runs `sql`, and returns its rows as lines, with tabs between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let mut session = self.session.lock().unwrap();
        let session = session.get_or_insert_with(|| self.session());
        session.send_line(&format!(
            "{};\nSELECT 'end of reply';",
            sql.trim_end_matches(';')
        ));
        let lines = std::iter::repeat_with(|| session.expect_line(""));
        let lines: Vec<_> = lines.take_while(|line| line != "end of reply").collect();
        let has_failed = lines.iter().any(|line| line.starts_with("ERROR"));
        assert!(!has_failed, "{sql}: {lines:?}");
        lines.join("\n")
    }

    /// A connection that stays open: it runs the lines that it is sent, and prints their rows and
    /// their errors.
    pub fn session(&self) -> Process {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$@" 2>&1"#]);
        command.arg(find_program("mariadb")).arg("--no-defaults");
        command.arg(format!("--socket={}", self.path("socket").display()));
        command.args(["--user=root", "--skip-ssl", "--database=test", "--batch"]);
        Process::spawn(command.args(["--skip-column-names", "--force", "--unbuffered"]))
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        kill(&mut self.child);
    }
}

fn spawn(
    flavour: Flavour,
    home: &Path,
    port: &Port,
    settings: &[String],
    environment: &[(&str, PathBuf)],
) -> Child {
    let log = fs::File::create(home.join("server.log")).expect("a writable directory");
    let start_up = home.join("start.sql");
    fs::write(&start_up, "CREATE DATABASE IF NOT EXISTS test;\n").expect("a writable directory");
    let child = (flavour.server(&home.join("data")))
        .args(["--bind-address=127.0.0.1", "--max-connections=1000"])
        .arg(format!("--port={}", port.number()))
        .arg(format!("--socket={}/socket", home.display()))
        .arg(format!("--init-file={}", start_up.display()))
        .args(settings)
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        .stderr(log)
        .spawn();
    child.expect("the server runs")
}
