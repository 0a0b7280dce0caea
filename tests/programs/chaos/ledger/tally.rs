//! The balances, and the judgement of them. It knows nothing of the library.
//!
//! Each body adds one to the balance that it read. So a balance must equal its count of writes.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::accounts::Account;

/// A write, as it reaches the books.
#[derive(Clone, Copy)]
pub struct Landing {
    pub account: Account,
    pub teller: usize,
    pub balance: u64,
    pub read: Instant,
    pub sent: Instant,
    pub caller_left: Option<Instant>,
    /// It was held up for as long as its host stalled.
    pub was_trapped: bool,
}

#[derive(Default)]
struct Page {
    writes: u64,
    latest: Option<(Landing, Instant)>,
    changes_of_teller: u64,
}

#[derive(Default)]
pub struct Tally {
    pages: BTreeMap<Account, Page>,
    /// Describes each write that was made from a balance that had changed since.
    stale_writes: Vec<String>,
    /// What the coordinator did last, and when, to explain a stale write.
    pub latest_fault: Option<(String, Instant)>,
    pub writes_on_their_way: u64,
    pub writes_awaited: u64,
    pub writes_after_a_hang_up: u64,
    pub writes_through_a_stall: u64,
}

impl Tally {
    pub fn balance(&self, account: Account) -> u64 {
        let latest = self.pages.get(&account).and_then(|page| page.latest);
        latest.map_or(0, |(write, _)| write.balance)
    }

    pub fn latest_teller(&self, account: Account) -> Option<usize> {
        let (write, _) = self.pages.get(&account)?.latest?;
        Some(write.teller)
    }

    pub fn land(&mut self, write: Landing) {
        let is_stale = write.balance != self.balance(write.account) + 1;
        let (page, now) = (self.pages.entry(write.account).or_default(), Instant::now());
        page.writes += 1;
        if let Some((previous, landed)) = page.latest.replace((write, now)) {
            page.changes_of_teller += u64::from(previous.teller != write.teller);
            if is_stale {
                let fault = self.latest_fault.as_ref();
                let fault = fault.map(|(name, at)| format!("; {name} began {:.0?} ago", now - *at));
                self.stale_writes.push(format!(
                    "{:?} {}: {}, over {}{}",
                    write.account.kind,
                    write.account.number,
                    write.describe(now),
                    previous.describe(landed),
                    fault.unwrap_or_default(),
                ));
            }
        }
        self.writes_on_their_way -= 1;
        match write.caller_left {
            Some(_) => self.writes_after_a_hang_up += 1,
            None => self.writes_awaited += 1,
        }
        self.writes_through_a_stall += u64::from(write.was_trapped && write.caller_left.is_none());
    }

    pub fn has_changed_hands(&self, account: Account) -> bool {
        let page = self.pages.get(&account);
        page.is_some_and(|page| page.changes_of_teller > 0)
    }

    pub fn lost_updates(&self) -> u64 {
        let lost =
            |(account, page): (&Account, &Page)| page.writes.abs_diff(self.balance(*account));
        self.pages.iter().map(lost).sum()
    }

    /// Prints the counts, and fails unless the books are exact.
    pub fn audit(&self) -> Result<()> {
        let (stale, lost) = (self.stale_writes.len(), self.lost_updates());
        let mut by_kind = BTreeMap::<_, (u64, u64)>::new();
        for (account, page) in &self.pages {
            let (writes, balances) = by_kind.entry(account.kind).or_default();
            *writes += page.writes;
            *balances += self.balance(*account);
        }
        for (kind, (writes, balances)) in by_kind {
            println!(
                "{writes:>8} writes to {kind:?} accounts, whose balances add up to {balances}"
            );
        }
        println!(
            "{:>8} landed after their caller left",
            self.writes_after_a_hang_up
        );
        println!("{lost:>8} updates lost, by {stale} stale writes");
        for write in self.stale_writes.iter().take(10) {
            println!("{write}");
        }
        ensure!(lost == 0 && stale == 0, "the books are wrong");
        Ok(())
    }
}

impl Landing {
    fn describe(&self, landed: Instant) -> String {
        let left =
            (self.caller_left).map(|at| format!(", left {:.0?} before it landed", landed - at));
        format!(
            "teller {} wrote {} (read {:.0?} ago, took {:.0?}{})",
            self.teller,
            self.balance,
            self.read.elapsed(),
            landed - self.sent,
            left.unwrap_or_default(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_writing(balances: &[u64]) -> Tally {
        let mut tally = Tally::default();
        for (teller, &balance) in balances.iter().enumerate() {
            tally.writes_on_their_way += 1;
            tally.land(Landing {
                account: Account::all().next().unwrap(),
                teller,
                balance,
                read: Instant::now(),
                sent: Instant::now(),
                caller_left: None,
                was_trapped: false,
            });
        }
        tally
    }

    #[test]
    fn a_stale_write_loses_every_update_since_its_read() {
        assert!(after_writing(&[1, 2, 3]).audit().is_ok());
        for (balances, lost) in [(&[1, 1, 2][..], 1), (&[1, 2, 3, 4, 2], 3)] {
            let tally = after_writing(balances);
            assert_eq!(tally.lost_updates(), lost);
            assert!(tally.audit().is_err());
        }
    }
}
