//! `list --watch`: the keys with the most waiters and the oldest holds, again and again.

mod frame;
mod screen;
mod survey;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;

use frame::View;
use futures_util::{Stream, StreamExt};
use nix::sys::signal::Signal;
use screen::Screen;
use survey::Round;

use crate::args::Connection;
use crate::signals::{Signals, catch};
use crate::{Failure, print};

/// How many keys of each kind are printed where there is no screen to fill.
const PRINTED: usize = 10;

pub(super) async fn watch(
    connection: &Connection,
    starts_with: &str,
    json: bool,
) -> Result<ExitCode, Failure> {
    // It is made once, since a TLS file may be a pipe.
    let builder = connection.builder()?;
    let surveys = survey::repeatedly(&builder, starts_with);
    let view = View::new(&connection.prefix, starts_with);
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if json || is_dumb || !io::stdout().is_terminal() {
        return print_each(surveys, view, json).await;
    }
    let mut signals = Signals::catch()?;
    let outcome = show(surveys, view, &mut signals).await;
    Ok(signals.end(outcome))
}

async fn show(
    surveys: impl Stream<Item = Round>,
    mut view: View,
    signals: &mut Signals,
) -> Result<ExitCode, Failure> {
    let mut surveys = pin!(surveys);
    let (mut resized, mut suspended) = (catch(Signal::SIGWINCH)?, catch(Signal::SIGTSTP)?);
    let mut taken = None;
    while signals.stop().is_none() {
        if taken.is_none() && screen::is_free() {
            taken = Some(Screen::enter()?);
        }
        if let Some(screen) = &mut taken {
            let (rows, columns) = screen::size();
            screen.draw(&view.fitted(rows, columns), (rows, columns))?;
        }
        tokio::select! {
            Some(round) = surveys.next() => view.update(round?),
            _ = suspended.recv() => {
                taken = None;
                signal_hook::low_level::emulate_default_handler(Signal::SIGTSTP as i32)?;
            }
            _ = resized.recv() => {}
            _ = signals.next() => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn print_each(
    surveys: impl Stream<Item = Round>,
    mut view: View,
    json: bool,
) -> Result<ExitCode, Failure> {
    let mut surveys = pin!(surveys);
    while let Some(round) = surveys.next().await {
        let text = match round? {
            Err(error) => {
                print::remark(error);
                continue;
            }
            Ok(survey) if json => print::safe_json(&survey.json(PRINTED).to_string()),
            Ok(survey) => {
                view.update(Ok(survey));
                view.plain(PRINTED).join("\n") + "\n"
            }
        };
        match writeln!(io::stdout(), "{text}") {
            // The reader has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
