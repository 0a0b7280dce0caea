//! Starts programs: the command's first process as `execvp` would, and a second `lockctl`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use crate::Failure;

// The exit codes of a shell.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Starts `program`, with the arguments and settings that `prepare` adds.
pub(super) fn spawn(program: &OsStr, prepare: impl Fn(&mut Command)) -> Result<Child, Failure> {
    let start = |command: &mut Command| {
        prepare(command);
        command.spawn()
    };
    let spawned = start(&mut Command::new(program)).or_else(|error| {
        // The kernel refuses a script with no `#!` line, which by custom is the shell's.
        let is_unknown_format = error.raw_os_error() == Some(Errno::ENOEXEC as i32);
        match is_unknown_format.then(|| locate(program)).flatten() {
            Some(file) if is_text(&file)? => start(Command::new("/bin/sh").arg("--").arg(file)),
            _ => Err(error),
        }
    });
    spawned.map_err(|error| {
        let code = match error.kind() {
            ErrorKind::NotFound => NOT_FOUND,
            _ => NOT_EXECUTABLE,
        };
        let program = program.display();
        Failure::new(code, format_args!("can't run {program}: {error}"))
    })
}

pub(super) fn spawn_lockctl(prepare: impl FnOnce(&mut Command)) -> Result<Child, Failure> {
    // An upgrade may have replaced or removed our file. Linux keeps the running one under this name.
    let own_program = match cfg!(target_os = "linux") {
        true => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    };
    let spawned = own_program.and_then(|lockctl| {
        let mut command = Command::new(lockctl);
        prepare(command.arg0("lockctl"));
        command.spawn()
    });
    spawned.map_err(|error| Failure::other(format_args!("can't start a second lockctl: {error}")))
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    // An empty entry is the current directory.
    std::env::split_paths(&path)
        .map(|directory| Path::new(".").join(directory).join(program))
        .find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

/// The kernel also refuses a program for another machine, which a shell must not read as commands.
/// As in a shell, only the first line counts, since a script may carry an archive.
fn is_text(file: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(file)?.take(128).read_to_end(&mut start)?;
    let mut first_line = start.iter().take_while(|byte| **byte != b'\n');
    Ok(first_line.all(|byte| *byte != 0))
}
