//! Reads the first line of a program's file, to tell what the kernel makes of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Linux reads no more than this of a `#!` line.
const LONGEST_LINE: u64 = 256;

/// The kernel also refuses a program for another machine, which a shell must not read as commands.
/// As in a shell, only the first line counts, since a script may carry an archive.
pub(super) fn is_text(file: &Path) -> io::Result<bool> {
    Ok(!first_line(file)?.contains(&0))
}

/// Blames a `#!` line that ends in a carriage return, which becomes part of the line's last word.
pub(super) fn blame_line_end(file: &Path) -> Option<String> {
    let line = first_line(file).ok()?;
    (line.starts_with(b"#!") && line.ends_with(b"\r")).then(|| {
        let line = OsStr::from_bytes(&line);
        format!(
            "its #! line, {line:?}, ends in a carriage return; change its line ends from CRLF to LF"
        )
    })
}

/// Explains the `error` from starting a `file` that exists and may be executed.
pub(super) fn blame_interpreter(file: &Path, error: &io::Error) -> Option<String> {
    let line = first_line(file).ok()?;
    let Some(words) = line.strip_prefix(b"#!") else {
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        return is_missing.then(|| "the file exists, but its dynamic loader does not".into());
    };
    let mut words = words.split(|byte| b" \t".contains(byte));
    let interpreter = OsStr::from_bytes(words.find(|word| !word.is_empty())?);
    Some(match interpreter.as_bytes().ends_with(b"\r") {
        true => blame_line_end(file)?,
        false => format!("its #! line names {interpreter:?}: {error}"),
    })
}

fn first_line(file: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(file)?
        .take(LONGEST_LINE)
        .read_to_end(&mut start)?;
    Ok(start
        .into_iter()
        .take_while(|byte| *byte != b'\n')
        .collect())
}
