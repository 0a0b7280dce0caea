//! `lockctl` as a process, against real servers.

mod connecting;
mod doctor;
#[cfg(feature = "serde")]
mod finished_and_detached;
mod group;
#[cfg(target_os = "linux")]
mod like_flock;
mod look;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(target_os = "linux")]
mod on_a_terminal;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(target_os = "linux")]
mod process_one;
mod release;
mod remember;
mod run;
mod stopping;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(feature = "tls")]
mod tls;
#[cfg(target_os = "linux")]
mod watch;

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use lock_runtime::{Lock, LockGuard, LockManager};
use tokio::runtime::Runtime;

/// Runs the managers that stand for services, while a test blocks on `lockctl`.
static SERVICES: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn service(url: &str) -> LockManager {
    SERVICES.block_on(LockManager::connect(url)).unwrap()
}

fn hold(lock: Lock) -> LockGuard {
    SERVICES.block_on(lock.acquire()).unwrap()
}

fn lockctl(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockctl"));
    command.env("REDIS_URL", url).env_remove("LOCK_PREFIX");
    command.env_remove("LOCK_URL").args(arguments);
    command
}

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command, input: &str) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.stderr(Stdio::piped()).spawn().unwrap();
        // It may have ended without reading.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn success(self) -> String {
        assert_eq!((self.code, &*self.stderr), (Some(0), ""), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, message: &str) {
        assert_eq!(self.code, Some(code), "{self:?}");
        assert!(self.stderr.contains(message), "no {message:?} in {self:?}");
    }
}

fn ask(url: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(&mut lockctl(url, arguments), "")
}

/// The exit code, or 128 plus the signal that ended the process.
fn as_in_a_shell(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// Blocks until `count` processes are in line for `key`.
fn await_waiters(locks: &LockManager, key: &str, count: usize) {
    lock_testkit::until("the waiters are in line", || {
        let info = SERVICES.block_on(locks.inspect(key)).unwrap();
        info.is_some_and(|info| info.waiters.len() == count)
    });
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
#[track_caller]
fn assert_verdict(report: &str, check: &str, mark: &str) {
    let has_verdict = |line: &str| line.split_whitespace().take(2).eq([mark, check]);
    assert!(report.lines().any(has_verdict), "{mark} {check}: {report}");
}

/// Returns the guard that lost its lock. While that lives, only `lockctl` can have freed the key.
#[cfg(any(feature = "mysql", feature = "postgres"))]
fn run_inspect_list_and_release(url: &str) -> LockGuard {
    let said = ask(url, &["run", "job", "--", "echo", "ran"]).success();
    assert_eq!(said, "ran\n");

    let guard = hold(service(url).lock("report"));
    let pid = std::process::id().to_string();
    assert!(ask(url, &["inspect", "report"]).success().contains(&pid));
    assert!(ask(url, &["list"]).success().contains("report"));
    ask(url, &["release", "report", "--yes"]).success();
    guard
}
