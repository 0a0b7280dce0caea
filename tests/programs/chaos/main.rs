//! Worker processes take locks under random faults and record a history; a checker reads it.
//! Others keep a ledger under the plain attribute, and its books must be exact. Others again make
//! idempotent charges, and each must be made once.

mod charges;
mod checker;
mod connection;
mod history;
mod kept_keys;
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
    /// Sends each charge five times under hang-ups, lost replies, stalls and a rolling restart.
    Charges(charges::Plan),
    /// Has an earlier release call on finished and detached keys.
    KeptKeys(kept_keys::Plan),
    #[command(hide = true)]
    Cashier(charges::cashier::Orders),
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
        Command::Charges(plan) => charges::run(&plan),
        Command::KeptKeys(plan) => kept_keys::run(&plan),
        Command::Cashier(orders) => charges::cashier::run(&orders),
        Command::Teller(orders) => ledger::teller::run(&orders),
        Command::Work(orders) => worker::run(&orders),
    }
}
