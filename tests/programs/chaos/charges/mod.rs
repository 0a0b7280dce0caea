//! Judges `remember`: a charge that is sent five times is paid once, and has one answer.
//!
//! Cashiers are processes that charge under the attribute. Their customers, the bank and the tally
//! are in this one. The faults come one at a time, each between a payment and its record.

mod bank;
pub mod cashier;
mod customers;
mod messages;
mod shop;
mod tally;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use self::shop::{Fault, Shop};
use self::tally::CASHIERS;
use crate::server::Store;

const LONGEST_OVERTIME: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Plan {
    /// It goes on for longer until it has met each fault, and made 1,000 charges.
    #[arg(long, default_value = "1m")]
    time: humantime::Duration,
    /// Picks the faults and the calls. Timing still differs from run to run.
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    seed: u64,
    #[arg(long, value_enum, default_value = "redis")]
    store: Store,
}

pub fn run(plan: &Plan) -> Result<()> {
    println!("charges on {:?}, seed {}", plan.store, plan.seed);
    let mut random = Rng::with_seed(plan.seed);
    let mut shop = Shop::open(plan.store, random.fork())?;
    let (start, mut met) = (Instant::now(), BTreeMap::<Fault, u64>::new());
    let unmet = |met: &BTreeMap<_, _>| {
        Vec::from_iter(Fault::ALL.into_iter().filter(|it| !met.contains_key(it)))
    };
    // Dealt like cards. In overtime the deck has only the faults that are still to be met.
    let mut deck = Vec::new();
    loop {
        match start.elapsed().checked_sub(*plan.time) {
            Some(overtime) if overtime > LONGEST_OVERTIME => break,
            Some(_) => deck = unmet(&met),
            None if deck.is_empty() => deck = Fault::ALL.to_vec(),
            None => {}
        }
        random.shuffle(&mut deck);
        let Some(fault) = deck.pop() else { break };
        if shop.inflict(fault, random.usize(..CASHIERS))? {
            *met.entry(fault).or_default() += 1;
        }
    }

    let tally = shop.close()?;
    for (fault, count) in &met {
        println!("{count:>8} times {fault:?}");
    }
    tally.audit()?;
    let mut gaps = tally.gaps();
    gaps.extend(unmet(&met).iter().map(|it| format!("no {it:?} was met")));
    ensure!(gaps.is_empty(), "too little happened: {}", gaps.join("; "));
    println!("each charge was paid once, and has one answer");
    Ok(())
}
