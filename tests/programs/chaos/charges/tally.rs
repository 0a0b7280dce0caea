//! What the bank and the customers saw, and the judgement of it. It knows nothing of the library.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::messages::{Attempt, Receipt, Refusal};

pub const CASHIERS: usize = 3;
pub const SENDS: usize = 5;
/// Of each thing that should happen all the time.
const FEWEST: u64 = 10;

#[derive(Default)]
struct Page {
    /// Each time that the bank took the money.
    payments: Vec<(Attempt, Receipt)>,
    body_ended: Option<Instant>,
    answers: Vec<Receipt>,
}

#[derive(Default)]
pub struct Tally {
    pages: BTreeMap<usize, Page>,
    declined: BTreeSet<Attempt>,
    hung_up: BTreeSet<Attempt>,
    refusals: BTreeMap<Refusal, u64>,
    errors: Vec<String>,
    pub payments_by_cashier: [u64; CASHIERS],
    orphans: u64,
    answers_awaited: u64,
    answers_replayed: u64,
}

impl Tally {
    pub fn open(&mut self, charge: usize) {
        self.page(charge);
    }

    pub fn decline(&mut self, attempt: Attempt) {
        self.declined.insert(attempt);
    }

    pub fn take_money(&mut self, attempt: Attempt, receipt: &str) {
        self.payments_by_cashier[attempt.cashier] += 1;
        (self.page(attempt.charge).payments).push((attempt, receipt.to_owned()));
    }

    pub fn give_receipt(&mut self, attempt: Attempt) {
        self.orphans += u64::from(self.hung_up.contains(&attempt));
        self.page(attempt.charge).body_ended = Some(Instant::now());
    }

    pub fn hang_up(&mut self, attempt: Attempt) {
        self.hung_up.insert(attempt);
    }

    pub fn answer(&mut self, attempt: Attempt, sent: Instant, receipt: Receipt) {
        let page = self.page(attempt.charge);
        page.answers.push(receipt);
        let is_from_afar = (page.payments.iter()).all(|(paid, _)| paid.cashier != attempt.cashier);
        match page.body_ended {
            Some(ended) if is_from_afar && sent < ended => self.answers_awaited += 1,
            Some(_) if is_from_afar => self.answers_replayed += 1,
            _ => {}
        }
    }

    pub fn refuse(&mut self, attempt: Attempt, why: Refusal) {
        *self.refusals.entry(why).or_default() += 1;
        // After a decline, an unanswered copy of the release may have freed the key first.
        if why == Refusal::Lost && !self.declined.contains(&attempt) {
            self.fail(attempt, "the lock was lost");
        }
    }

    pub fn fail(&mut self, attempt: Attempt, error: &str) {
        self.errors.push(format!("{attempt:?}: {error}"));
    }

    fn page(&mut self, charge: usize) -> &mut Page {
        self.pages.entry(charge).or_default()
    }

    /// What must have happened often for a clean audit to mean something.
    fn counts(&self) -> Vec<(u64, String)> {
        let counts = [
            (self.declined.len() as u64, "tries were declined"),
            (self.hung_up.len() as u64, "callers hung up"),
            (self.orphans, "payments outlived their caller"),
            (
                self.answers_awaited,
                "sends waited for another process's body",
            ),
            (
                self.answers_replayed,
                "sends came after another process's body",
            ),
        ];
        let by_cashier = (self.payments_by_cashier.iter().enumerate())
            .map(|(cashier, count)| (*count, format!("payments by cashier {cashier}")));
        let counts = counts.map(|(count, what)| (count, what.to_owned()));
        counts.into_iter().chain(by_cashier).collect()
    }

    pub fn gaps(&self) -> Vec<String> {
        let rare = self.counts().into_iter().filter(|(n, _)| *n < FEWEST);
        rare.map(|(n, what)| format!("only {n} {what}")).collect()
    }

    /// Prints the counts, and fails unless each charge has one payment, whose receipt every send got.
    pub fn audit(&self) -> Result<()> {
        let answers: usize = self.pages.values().map(|page| page.answers.len()).sum();
        println!("{:>8} charges, with {answers} answers", self.pages.len());
        for (count, what) in self.counts() {
            println!("{count:>8} {what}");
        }
        for (why, count) in &self.refusals {
            println!("{count:>8} tries ended as {why:?}");
        }
        let wrong = self.pages.iter().filter(|(_, page)| !page.is_right());
        let wrong = Vec::from_iter(wrong.map(|(charge, page)| {
            let (payments, answers) = (&page.payments, &page.answers);
            format!("charge {charge} was paid as {payments:?}, and answered with {answers:?}")
        }));
        for line in wrong.iter().take(10).chain(self.errors.iter().take(10)) {
            println!("{line}");
        }
        let (wrong, errors) = (wrong.len(), self.errors.len());
        ensure!(
            wrong + errors == 0,
            "{wrong} charges are wrong, and {errors} tries failed"
        );
        Ok(())
    }
}

impl Page {
    fn is_right(&self) -> bool {
        matches!(&self.payments[..], [(_, receipt)] if self.answers == [receipt.as_str(); SENDS])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ATTEMPT: Attempt = Attempt {
        charge: 0,
        cashier: 0,
        id: 0,
    };

    /// Each letter is a receipt.
    fn after(payments: &str, answers: &str) -> Tally {
        let mut tally = Tally::default();
        tally.open(ATTEMPT.charge);
        for receipt in payments.chars() {
            tally.take_money(ATTEMPT, &receipt.to_string());
        }
        for receipt in answers.chars() {
            tally.answer(ATTEMPT, Instant::now(), receipt.to_string());
        }
        tally
    }

    #[test]
    fn a_charge_needs_one_payment_and_its_receipt_for_every_send() {
        assert!(after("a", "aaaaa").audit().is_ok());
        for (payments, answers) in [("ab", "aaaaa"), ("a", "aaaab"), ("a", "aaaa"), ("", "")] {
            let audit = after(payments, answers).audit();
            assert!(audit.is_err(), "{payments:?}, {answers:?}");
        }
    }

    #[test]
    fn only_a_declined_try_may_lose_its_lock() {
        for is_declined in [false, true] {
            let mut tally = after("a", "aaaaa");
            if is_declined {
                tally.decline(ATTEMPT);
            }
            tally.refuse(ATTEMPT, Refusal::Lost);
            assert_eq!(tally.audit().is_ok(), is_declined);
        }
    }
}
