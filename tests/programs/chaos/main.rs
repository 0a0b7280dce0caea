//! Worker processes take locks under random faults and record a history; a checker reads it.
//! Others keep a ledger under the plain attribute, and its books must be exact.

mod checker;
mod history;
mod ledger;
mod mixed_lines;
mod notices;
mod server;
mod storm;
mod version;
mod worker;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Runs workers under faults, and writes their history into a new or empty directory.
    Run(storm::Plan),
    /// Checks a recorded history.
    Check { history: PathBuf },
    /// Reads and writes accounts under hang-ups, stalls and failovers, and counts lost updates.
    Ledger(ledger::Plan),
    /// Measures a hot key on Redis under twice the load that it can carry.
    HotKey(ledger::hot_key::Plan),
    #[command(hide = true)]
    Teller(ledger::teller::Orders),
    #[command(hide = true)]
    Work(worker::Orders),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run(plan) => storm::run(&plan),
        Command::Check { history } => checker::check(&history::read(&history)?),
        Command::Ledger(plan) => ledger::run(&plan),
        Command::HotKey(plan) => ledger::hot_key::run(&plan),
        Command::Teller(orders) => ledger::teller::run(&orders),
        Command::Work(orders) => worker::run(&orders),
    }
}
