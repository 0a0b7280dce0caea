//! Child processes to talk to, pause and kill.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::until;
use crate::wait::PATIENCE;

/// A child with piped standard input and output.
pub struct Process {
    child: Child,
    lines: Mutex<Receiver<String>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned
            .unwrap_or_else(|error| panic!("can't run {:?}: {error}", command.get_program()));
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        let lines = Mutex::new(lines);
        Self { child, lines }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("it is our child").is_none()
    }

    /// Reads up to a line that starts with `prefix`, and returns the rest of that line.
    #[track_caller]
    pub fn expect_line(&self, prefix: &str) -> String {
        let lines = self.lines.lock().unwrap();
        let mut skipped = Vec::new();
        loop {
            let line = match lines.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(error) => panic!("no line starts with {prefix:?} ({error}): {skipped:#?}"),
            };
            match line.strip_prefix(prefix) {
                Some(rest) => return rest.trim().to_owned(),
                None => skipped.push(line),
            }
        }
    }

    pub fn send_line(&self, line: &str) {
        let mut input = self.child.stdin.as_ref().expect("it is piped");
        writeln!(input, "{line}").expect("the process reads its input");
    }

    /// Sends a signal by name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    pub fn pause(&self) {
        pause(&self.child);
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        kill(&mut self.child);
    }

    pub fn wait(&mut self) -> ExitStatus {
        let mut status = None;
        until("the process exits", || {
            status = self.child.try_wait().expect("it is our child");
            status.is_some()
        });
        status.expect("it has exited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Uses the shell's own `kill`, since a small system may have no other.
pub(crate) fn signal(child: &Child, name: &str) {
    let pid = child.id().to_string();
    let status = Command::new("sh")
        .args(["-c", r#"kill -s "$0" "$1""#, name, &pid])
        .status();
    assert!(status.is_ok_and(|s| s.success()), "can't signal {pid}");
}

/// Returns once all its threads have stopped. On a busy machine they run on for many milliseconds
/// after the signal.
pub(crate) fn pause(child: &Child) {
    signal(child, "STOP");
    let stopped_or_gone = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let wait = || waitid(WaitId::Pid(Pid::from_child(child)), stopped_or_gone);
    rustix::io::retry_on_intr(wait).expect("it is our child");
}

pub(crate) fn kill(child: &mut Child) {
    // Either fails only if the child is gone already.
    let _ = child.kill();
    let _ = child.wait();
}

/// Debian puts servers in /usr/sbin, which only root has on the `PATH`.
pub(crate) fn find_program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join(name))
        .find(|program| program.is_file())
        .unwrap_or_else(|| {
            panic!("{name} is not on the PATH or in /usr/sbin; scripts/test installs it")
        })
}
