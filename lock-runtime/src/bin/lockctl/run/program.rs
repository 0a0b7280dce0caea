//! Starts programs: the command's first process as `execvp` would, and a second `lockctl`.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::script;
use crate::{Failure, print};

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
            Some(file) if script::is_text(&file)? => {
                start(Command::new("/bin/sh").arg("--").arg(file))
            }
            _ => Err(error),
        }
    });
    spawned.map_err(|error| {
        let code = match error.kind() {
            ErrorKind::NotFound => NOT_FOUND,
            _ => NOT_EXECUTABLE,
        };
        // The kernel gives these errors for an interpreter as if they were the program's.
        let may_be_interpreter = matches!(
            error.kind(),
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
        );
        let file = locate(program).filter(|_| may_be_interpreter);
        let reason = file.and_then(|file| script::blame_interpreter(&file, &error));
        let (program, reason) = (program.display(), reason.unwrap_or(error.to_string()));
        Failure::new(code, format_args!("can't run {program}: {reason}"))
    })
}

/// A script with CRLF line ends does start under `#!/usr/bin/env sh`, and `env` then fails.
pub(super) fn explain_failure(program: &OsStr) {
    if let Some(reason) = locate(program).and_then(|file| script::blame_line_end(&file)) {
        print::remark(format_args!("{} failed, and {reason}", program.display()));
    }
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
    let is_executable = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_executable);
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    // An empty entry is the current directory.
    std::env::split_paths(&path)
        .map(|directory| Path::new(".").join(directory).join(program))
        .find(is_executable)
}
