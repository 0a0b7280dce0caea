//! Whether a backend's write did what `Change::apply` does, or something else that it may.

use std::ops::RangeInclusive;

use lock_runtime::backend::{Change, Row, Written};

/// A write that kept the contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Made,
    /// A condition failed.
    Refused,
    /// It could have been made, and is of a kind that a backend never has to make.
    Declined,
    /// It was left for another try, as when a row is locked.
    Deferred,
}

/// All that was seen of one write.
#[derive(Debug)]
pub struct Observation<'a> {
    pub change: &'a Change,
    pub before: Option<Row>,
    pub answer: Written,
    pub after: Option<Row>,
    /// The store's time during the write lies in here.
    pub times: RangeInclusive<u64>,
    /// The case began at this time. Each of its rows expires long before or long after.
    pub began: u64,
}

impl Observation<'_> {
    /// Panics if the write broke the contract.
    pub fn verdict(&self) -> Verdict {
        // The managers of other cases may sweep an expired row at any time.
        let if_swept = || {
            self.verdict_from(&None)
                .filter(|_| self.has_expired(&self.before))
        };
        self.verdict_from(&self.before)
            .or_else(if_swept)
            .unwrap_or_else(|| {
                let mut row = self.before.clone();
                let answer = self.change.apply(&mut row, self.time());
                panic!(
                    "a write differs from `apply`, which gives {answer:?} and {row:#?}\n{self:#?}"
                )
            })
    }

    fn verdict_from(&self, start: &Option<Row>) -> Option<Verdict> {
        let mut expected = start.clone();
        let expected_answer = self.change.apply(&mut expected, self.time());
        if matches!(self.answer, Written::No | Written::Blocked) {
            return self.verdict_on_unmade(start, expected_answer);
        }
        let changes_owners = version(&expected) != version(start);
        let is_right_answer = match (expected_answer, self.answer) {
            (Written::Created { .. }, Written::Created { token }) => self.times.contains(&token),
            (Written::Yes | Written::OnChangedRow, Written::OnChangedRow) => true,
            (Written::Yes, Written::Yes) => true,
            // A manager looks again only after an edit that changes the owners.
            (Written::OnChangedRow, Written::Yes) => !changes_owners,
            _ => false,
        };
        let has_right_version = !changes_owners || version(&self.after) != version(start);
        let is_right_row = content(&self.after) == content(&expected) && has_right_version;
        (is_right_answer && (is_right_row || self.was_swept(&expected))).then_some(Verdict::Made)
    }

    fn verdict_on_unmade(&self, start: &Option<Row>, expected_answer: Written) -> Option<Verdict> {
        let is_creation = matches!(self.change, Change::Create(_));
        if let Some(row) = self
            .after
            .as_ref()
            .filter(|_| is_creation && start.is_none())
        {
            // With a constant there, a stale grant would find its `seen_token` in a later row.
            let is_dated = self.times.contains(&(row.last_token as u64));
            return (row.entries.is_empty() && is_dated).then_some(Verdict::Declined);
        }
        let is_unchanged =
            content(&self.after) == content(start) && version(&self.after) == version(start);
        let verdict = match (self.answer, expected_answer, self.change) {
            (Written::Blocked, ..) => Verdict::Deferred,
            (_, Written::No, _) => Verdict::Refused,
            (.., Change::Create(_) | Change::Edit(_)) => Verdict::Deferred,
            _ => Verdict::Declined,
        };
        (is_unchanged || self.was_swept(start)).then_some(verdict)
    }

    /// The time for `apply`: the store's own, where it shows in what was written.
    fn time(&self) -> u64 {
        let is_new = |entry: &&String| !(self.before.iter()).any(|row| row.entries.contains(entry));
        let new_entry = self.after.iter().flat_map(|row| &row.entries).find(is_new);
        let date = new_entry.and_then(|entry| entry.split(' ').next()?.parse().ok());
        match self.answer {
            Written::Created { token } => token,
            _ => date
                .filter(|it| self.times.contains(it))
                .unwrap_or(self.began),
        }
    }

    fn has_expired(&self, row: &Option<Row>) -> bool {
        row.as_ref().is_some_and(|row| row.expires() < self.began)
    }

    fn was_swept(&self, row: &Option<Row>) -> bool {
        self.after.is_none() && self.has_expired(row)
    }
}

fn version(row: &Option<Row>) -> Option<i64> {
    row.as_ref().map(|row| row.version)
}

/// The row without what a backend may choose: its version, and the order of its entries.
fn content(row: &Option<Row>) -> Option<Row> {
    let mut row = row.clone()?;
    row.entries.sort();
    Some(Row { version: 0, ..row })
}
