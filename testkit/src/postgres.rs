//! One PostgreSQL server.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::process::signal;
use crate::{Port, Process, until};

/// A new, empty server that asks for no password.
pub struct Postgres {
    child: Child,
    programs: PathBuf,
    port: Port,
    directory: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (programs, port) = (find_programs(), Port::reserve());
        let directory = TempDir::new().expect("a temporary directory");
        let home = directory.path();
        let mut initdb = unprivileged(&programs.join("initdb"), home);
        initdb.args(["-D", "data", "-U", "postgres", "-A", "trust"]);
        stdout_of(initdb.args(["--no-sync", "--no-locale", "-E", "UTF8"]));

        let log = fs::File::create(home.join("server.log")).expect("a writable directory");
        let child = unprivileged(&programs.join("postgres"), home)
            .args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", ""])
            .args(["-p", &port.number().to_string()])
            .stdin(Stdio::null())
            .stderr(log)
            .spawn();
        let mut postgres = Self {
            child: child.expect("postgres runs"),
            programs,
            port,
            directory,
        };
        postgres.await_ready();
        postgres
    }

    fn await_ready(&mut self) {
        until("PostgreSQL answers", || {
            if let Ok(Some(status)) = self.child.try_wait() {
                let log = fs::read_to_string(self.directory.path().join("server.log"));
                panic!("PostgreSQL ended with {status}: {log:?}");
            }
            let reply = self.psql().args(["-c", "SELECT 1"]).output();
            reply.is_ok_and(|reply| reply.status.success())
        });
    }

    pub fn url(&self) -> String {
        let port = self.port.number();
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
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
        // Unlike SIGKILL, this also ends its other processes and frees its shared memory.
        if let Ok(None) = self.child.try_wait() {
            signal(&self.child, "QUIT");
            let _ = self.child.wait();
        }
    }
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

/// PostgreSQL refuses to run as root, so root's servers belong to `nobody`.
fn unprivileged(program: &Path, home: &Path) -> Command {
    let id = |arguments: &[&str]| -> u32 {
        let id = stdout_of(Command::new("id").args(arguments));
        id.parse().expect("a number")
    };
    let mut command = Command::new(program);
    command.current_dir(home);
    if id(&["-u"]) == 0 {
        let (user, group) = (id(&["-u", "nobody"]), id(&["-g", "nobody"]));
        chown(home, Some(user), Some(group)).expect("root can give a directory away");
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
