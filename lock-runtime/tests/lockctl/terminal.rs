//! A script on a pseudo-terminal, and the screen that a person would see.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::Child;
use std::sync::{Arc, Mutex};

use lock_testkit::until;
use pty_process::Size;
use pty_process::blocking::{Command, Pty};
use tempfile::TempDir;

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";
pub const CTRL_BACKSLASH: &str = "\x1c";

pub struct Terminal {
    pty: Arc<Pty>,
    shell: Child,
    emulator: Arc<Mutex<vt100::Parser>>,
    output: Arc<Mutex<Vec<u8>>>,
    pub directory: TempDir,
}

impl Terminal {
    /// Runs `script` in bash, with `lockctl` on the path and `command` in the variable `COMMAND`.
    pub fn run(url: &str, script: &str, command: &str) -> Self {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let program = std::path::Path::new(env!("CARGO_BIN_EXE_lockctl"));
        let path = std::env::var("PATH").unwrap();
        pty.resize(Size::new(24, 100)).unwrap();
        // Whoever runs the tests in the background leaves SIGINT ignored.
        let shell = Command::new("env")
            .args(["--default-signal", "bash", "-c", script])
            .env_clear()
            .env(
                "PATH",
                format!("{}:{path}", program.parent().unwrap().display()),
            )
            .envs([("REDIS_URL", url), ("COMMAND", command), ("TERM", "xterm")])
            .current_dir(&directory)
            .spawn(pts)
            .unwrap();
        let emulator = vt100::Parser::new(size(24), size(100), 0);
        let terminal = Self {
            pty: Arc::new(pty),
            shell,
            emulator: Arc::new(Mutex::new(emulator)),
            output: Arc::default(),
            directory,
        };
        let pty = Arc::clone(&terminal.pty);
        let (emulator, output) = (terminal.emulator.clone(), terminal.output.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = (&*pty).read(&mut bytes) {
                output.lock().unwrap().extend(&bytes[..count]);
                emulator.lock().unwrap().process(&bytes[..count]);
            }
        });
        terminal
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let mut emulator = self.emulator.lock().unwrap();
        emulator.screen_mut().set_size(size(rows), size(columns));
        self.pty.resize(Size::new(rows, columns)).unwrap();
    }

    pub fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// Every byte that was written to the terminal.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    /// Waits until the screen's text passes the test, and returns that text.
    #[track_caller]
    pub fn expect_that(&self, what: &str, test: impl Fn(&str) -> bool) -> String {
        let mut text = String::new();
        until(what, || {
            text = self.screen().contents();
            test(&text)
        });
        text
    }

    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        self.expect_that(text, |screen| screen.contains(text))
    }

    /// Waits for `[label value]`, and returns the value.
    #[track_caller]
    pub fn value(&self, label: &str) -> String {
        let find = |screen: &str| {
            let (_, rest) = screen.split_once(&format!("[{label} "))?;
            Some(rest.split_once(']')?.0.to_owned())
        };
        find(&self.expect_that(label, |screen| find(screen).is_some())).unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> std::process::ExitStatus {
        until("the script ends", || {
            self.shell.try_wait().unwrap().is_some()
        });
        self.shell.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The screen:\n{}", self.screen().contents());
        }
        // The end of a session's leader hangs up on the rest.
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

fn size(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).unwrap()
}

pub fn signal(name: &str, pid: &str) {
    let mut kill = std::process::Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" "$1""#, name, pid]);
    assert!(kill.status().unwrap().success());
}

/// The letter that `ps` shows, such as `T` for stopped, or `None` once the process is reaped.
pub fn state(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}
