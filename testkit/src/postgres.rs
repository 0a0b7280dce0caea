//! One PostgreSQL server.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::process::{pause, signal};
use crate::snapshot::Snapshot;
use crate::{Clock, Port, Process, until};

/// A new, empty server that asks for no password, except of the role `guarded`.
pub struct Postgres {
    child: Child,
    programs: PathBuf,
    environment: Environment,
    port: Port,
    directory: TempDir,
}

type Environment = Vec<(&'static str, PathBuf)>;

const ACCESS_RULES: &str = "\
local all all trust
host all guarded 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
host replication all 127.0.0.1/32 trust
";

/// What `initdb` makes. Writing it out again takes a fraction of the time.
static EMPTY_DATA: LazyLock<Snapshot> = LazyLock::new(|| {
    let home = TempDir::new().expect("a temporary directory");
    Postgres::initialize(&find_programs(), home.path());
    Snapshot::of(&home.path().join("data"))
});

impl Postgres {
    /// Its commits outlive a crash of the server, but don't wait for the disk.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Its commits wait for the disk, as in production.
    pub fn start_durable() -> Self {
        Self::start_with(&["fsync = on"])
    }

    /// Takes lines of `postgresql.conf`.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::launch(settings, Vec::new(), Self::initialize)
    }

    /// Like [`start_with`](Self::start_with), but much cheaper. All such servers have one system
    /// identifier and timeline, so a manager that moves between two gives no grace period.
    pub fn start_copy(settings: &[&str]) -> Self {
        Self::launch(settings, Vec::new(), |_, home| {
            give_away(home);
            EMPTY_DATA.write_to(&home.join("data"));
        })
    }

    /// It reads the time from `clock`, which must outlive it.
    pub fn start_on(clock: &Clock) -> Self {
        Self::launch(&[], clock.environment(), Self::initialize)
    }

    /// Offers TLS, with this certificate and key in PEM.
    pub fn start_tls(certificate: &str, key: &str) -> Self {
        Self::launch(&["ssl = on"], Vec::new(), |programs, home| {
            Self::initialize(programs, home);
            write_private(home, "server.crt", certificate);
            write_private(home, "server.key", key);
        })
    }

    /// A read-only copy that follows this server.
    pub fn start_standby(&self) -> Self {
        self.start_standby_in(&[], Vec::new())
    }

    /// A standby that reads the time from `clock`, which must outlive it.
    pub fn start_standby_on(&self, clock: &Clock, settings: &[&str]) -> Self {
        self.start_standby_in(settings, clock.environment())
    }

    fn start_standby_in(&self, settings: &[&str], environment: Environment) -> Self {
        Self::launch(settings, environment, |programs, home| {
            let mut copy = unprivileged(&programs.join("pg_basebackup"), home);
            copy.args(["-D", "data", "--write-recovery-conf", "--no-sync"]);
            stdout_of(copy.args(["--checkpoint=fast", "-d", &self.url()]));
        })
    }

    fn initialize(programs: &Path, home: &Path) {
        let mut initdb = unprivileged(&programs.join("initdb"), home);
        initdb.args(["-D", "data", "-U", "postgres", "-A", "trust"]);
        stdout_of(initdb.args(["--no-sync", "--no-locale", "-E", "UTF8"]));
        fs::write(home.join("data/pg_hba.conf"), ACCESS_RULES).expect("a writable directory");
    }

    fn launch(
        settings: &[&str],
        environment: Environment,
        create_data: impl FnOnce(&Path, &Path),
    ) -> Self {
        let (programs, port) = (find_programs(), Port::reserve());
        let directory = TempDir::new().expect("a temporary directory");
        let home = directory.path();
        create_data(&programs, home);
        let configuration = format!("fsync = off\n{}\n", settings.join("\n"));
        fs::write(home.join("data/postgresql.conf"), configuration).expect("a writable directory");
        let mut postgres = Self {
            child: spawn(&programs, home, &port, &environment),
            programs,
            environment,
            port,
            directory,
        };
        postgres.await_ready();
        postgres
    }

    /// Stops at once, with no checkpoint. What was only in its memory is lost.
    pub fn crash(&mut self) {
        // Unlike SIGKILL, this also ends its other processes and frees its shared memory.
        if let Ok(None) = self.child.try_wait() {
            signal(&self.child, "QUIT");
            let _ = self.child.wait();
        }
    }

    /// Crashes if it still runs, then recovers on the same port.
    pub fn restart(&mut self) {
        self.crash();
        self.child = spawn(
            &self.programs,
            self.directory.path(),
            &self.port,
            &self.environment,
        );
        self.await_ready();
    }

    /// Restarts with its data on a new timeline, as a promoted standby has.
    pub fn restart_on_a_new_timeline(&mut self) {
        self.crash();
        // Recovery from an archive, even an empty one, ends by starting a timeline.
        self.write_file("recovery.signal", "");
        let settings = "restore_command = 'false'\nhot_standby = off\n";
        self.write_file("postgresql.auto.conf", settings);
        self.restart();
    }

    /// Crashes, and replaces its data by that of a new [copy](Self::start_copy).
    pub fn wipe(&mut self) {
        self.crash();
        let data = self.directory.path().join("data");
        let settings = fs::read_to_string(data.join("postgresql.conf")).expect("our file");
        fs::remove_dir_all(&data).expect("our directory");
        EMPTY_DATA.write_to(&data);
        self.write_file("postgresql.conf", &settings);
    }

    /// Freezes it and all of its processes. It needs Linux.
    pub fn pause(&self) {
        pause(&self.child);
        self.signal_children("STOP");
    }

    pub fn resume(&self) {
        self.signal_children("CONT");
        signal(&self.child, "CONT");
    }

    /// Each child leads a process group of its own. While their parent is stopped, none is added,
    /// and the id of one that ends is not reused.
    fn signal_children(&self, name: &str) {
        let pid = self.child.id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let mut kill = Command::new("sh");
        kill.args(["-c", r#"kill -s "$0" "$@""#, name]);
        stdout_of(kill.args(children.expect("Linux's /proc").split_whitespace()));
    }

    fn await_ready(&mut self) {
        until("PostgreSQL answers", || {
            if let Ok(Some(status)) = self.child.try_wait() {
                panic!("PostgreSQL ended with {status}: {}", self.log());
            }
            let reply = self.psql().args(["-c", "SELECT 1"]).output();
            reply.is_ok_and(|reply| reply.status.success())
        });
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("server.log")).expect("the log is text")
    }

    /// Writes a file of its data directory, such as `pg_hba.conf`, for its next start.
    pub fn write_file(&self, name: &str, text: &str) {
        write_private(self.directory.path(), name, text);
    }

    /// Where its Unix socket is.
    pub fn socket_directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// The URL by way of another port, such as a [`Proxy`](crate::Proxy)'s.
    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }

    /// The keys that have a row in the table of locks, but for expired entries that await a sweep.
    pub fn keys(&self) -> Vec<String> {
        let keys = self.query(
            r"SELECT replace(encode(key, 'escape'), E'\n', '\n') FROM lock_records
              WHERE expires_at > now() OR entries = '{}'",
        );
        keys.lines().map(str::to_owned).collect()
    }

    /// Runs `sql`, and returns its rows as lines, with `|` between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        stdout_of(self.psql().args(["-c", sql]))
    }

    /// A connection that stays open: it runs the lines that it is sent, and prints their rows.
    pub fn session(&self) -> Process {
        Process::spawn(&mut self.psql())
    }

    fn psql(&self) -> Command {
        let mut command = Command::new(self.programs.join("psql"));
        command.args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", &self.url()]);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// The server refuses a key that others may read.
fn write_private(home: &Path, name: &str, text: &str) {
    let owner = fs::metadata(home).expect("the directory exists");
    let path = home.join("data").join(name);
    fs::write(&path, text).expect("a writable directory");
    fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("our file");
    chown(&path, Some(owner.uid()), Some(owner.gid())).expect("our file");
}

fn spawn(programs: &Path, home: &Path, port: &Port, environment: &Environment) -> Child {
    let log = fs::File::create(home.join("server.log")).expect("a writable directory");
    let child = unprivileged(&programs.join("postgres"), home)
        .args(["-D", "data", "-h", "127.0.0.1", "-k"])
        .arg(home)
        .args(["-p", &port.number().to_string()])
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        // A process that is ended while it waits for a standby prints a prompt there.
        .stdout(Stdio::null())
        .stderr(log)
        .spawn();
    child.expect("postgres runs")
}

/// Debian keeps the server's programs off the `PATH`.
fn find_programs() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let is_complete = |directory: &PathBuf| {
        let needed = ["initdb", "postgres", "psql"];
        needed.iter().all(|name| directory.join(name).is_file())
    };
    std::env::split_paths(&path)
        .chain(versions.flatten().map(|version| version.path().join("bin")))
        .find(is_complete)
        .expect("PostgreSQL is not on the PATH or in /usr/lib/postgresql; scripts/test installs it")
}

/// PostgreSQL and PgBouncer refuse to run as root, so root's servers belong to `nobody`.
static NOBODY: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id = |arguments: &[&str]| -> u32 {
        let id = stdout_of(Command::new("id").args(arguments));
        id.parse().expect("a number")
    };
    (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])))
});

/// Makes `home` belong to the user that servers run as.
fn give_away(home: &Path) {
    if let Some((user, group)) = *NOBODY {
        chown(home, Some(user), Some(group)).expect("root can give a directory away");
    }
}

pub(crate) fn unprivileged(program: &Path, home: &Path) -> Command {
    give_away(home);
    let mut command = Command::new(program);
    command.current_dir(home);
    if let Some((user, group)) = *NOBODY {
        command.uid(user).gid(group);
    }
    command
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    match command.output() {
        Ok(output) if output.status.success() => {
            String::from_utf8_lossy(&output.stdout).trim().to_owned()
        }
        failure => panic!("{command:?} failed: {failure:?}"),
    }
}
