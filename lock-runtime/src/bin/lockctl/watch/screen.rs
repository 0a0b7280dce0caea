//! Takes over the terminal, and gives it back as it was.

use std::io::{self, Write};

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use terminal_size::{Height, Width, terminal_size_of};
use unicode_width::UnicodeWidthStr;

/// Switches to the alternate screen, hides the cursor and turns wrapping off.
/// A terminal may draw a character wider than we reckon, and a wrapped line would scroll the rest.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const ERASE_REST_OF_LINE: &str = "\x1b[K";

pub(super) struct Screen {
    settings: Termios,
}

/// Rows and columns. A serial line may not know its size.
pub(super) fn size() -> (usize, usize) {
    let (Width(columns), Height(rows)) =
        terminal_size_of(io::stdout()).unwrap_or((Width(80), Height(24)));
    (rows.into(), columns.into())
}

/// A background job must leave the terminal to the shell.
pub(super) fn is_free() -> bool {
    tcgetpgrp(io::stdout()).map_or(true, |group| group == getpgrp())
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let settings = tcgetattr(io::stdout())?;
        // Echoed keys would spoil the picture. Ctrl-C and Ctrl-Z still send their signals.
        let mut silent = settings.clone();
        silent.local_flags.remove(LocalFlags::ECHO);
        tcsetattr(io::stdout(), SetArg::TCSANOW, &silent)?;
        let screen = Self { settings };
        write(ENTER)?;
        Ok(screen)
    }

    /// Writes over the old picture, because erasing it first would flicker.
    pub fn draw(&mut self, lines: &[String], (rows, columns): (usize, usize)) -> io::Result<()> {
        let mut picture = String::new();
        for row in 0..rows {
            let line = lines.get(row).map_or("", String::as_str);
            picture += &format!("\x1b[{}H{line}", row + 1);
            // After a full line the cursor is still on the last character.
            if line.width() < columns {
                picture += ERASE_REST_OF_LINE;
            }
        }
        write(&picture)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Both fail only if the terminal is gone. The flush keeps unseen typing from the shell.
        let _ = write(LEAVE);
        let _ = tcsetattr(io::stdout(), SetArg::TCSAFLUSH, &self.settings);
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
