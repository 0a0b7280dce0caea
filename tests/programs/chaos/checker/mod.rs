//! Judges a history. It knows nothing of the library.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::history::{Access, CALLS, Cancel, Event, Hold, JOB, JOB_MIN_HOLD, SHORT_LEASE};

#[derive(Default)]
struct History<'a> {
    /// For each key, in order of entry.
    holds: BTreeMap<&'a str, Vec<&'a Hold>>,
    valid_until: HashMap<u64, u64>,
    /// The bodies that were dropped under `on_cancel = "linger"` or `"expire"`.
    left_to_expire: HashSet<u64>,
    wipes: Vec<(u64, u64)>,
    /// When the server's clock stepped back, and how far it had got.
    steps_back: Vec<(u64, u64)>,
    violations: Vec<String>,
}

pub fn check(events: &[Event]) -> Result<()> {
    let violations = [violations(events), stalls(events)].concat();
    let mut counts = BTreeMap::<_, usize>::new();
    for event in events {
        let name = match event {
            Event::Entered(hold) => {
                format!(
                    "{:?}: holds of {} as {:?}",
                    hold.version, hold.key, hold.access
                )
            }
            Event::Dropped { cancel, .. } => format!("bodies dropped under {cancel:?}"),
            Event::FinishedAlone => "bodies finished after their caller left".into(),
            Event::Lost => "holds lost".into(),
            Event::Wrote { .. } => "writes accepted".into(),
            Event::Fenced => "stale accesses refused".into(),
            Event::Fault(fault) => format!("times {fault}"),
            Event::Started(_) | Event::Valid { .. } => continue,
            Event::Wiped { .. } | Event::SteppedBack { .. } => continue,
        };
        *counts.entry(name).or_default() += 1;
    }
    counts
        .iter()
        .for_each(|(name, count)| println!("{count:>8} {name}"));
    violations
        .iter()
        .take(10)
        .for_each(|violation| println!("{violation}"));
    ensure!(violations.is_empty(), "{} violations", violations.len());
    ensure!(counts.contains_key("writes accepted"), "nothing happened");
    println!("no violation");
    Ok(())
}

/// Each version must have made each kind of call, and taken the hot key straight from each other.
pub fn stalls(events: &[Event]) -> Vec<String> {
    let (mut versions, mut holds) = (BTreeSet::new(), Vec::new());
    for event in events {
        match event {
            Event::Started(version) => drop(versions.insert(*version)),
            Event::Entered(hold) => holds.push(hold),
            _ => {}
        }
    }
    let made: BTreeSet<_> = holds.iter().map(|hold| (hold.version, hold.call)).collect();
    holds.retain(|hold| hold.key == "a");
    holds.sort_by_key(|hold| hold.entered);
    let waited = holds
        .windows(2)
        .filter(|pair| pair[1].called < pair[0].entered);
    let followed: BTreeSet<_> = waited
        .map(|pair| (pair[0].version, pair[1].version))
        .collect();

    let mut stalls = Vec::new();
    for &version in &versions {
        for (call, kind) in CALLS.iter().enumerate() {
            // One process gets the job each time, so a short run may see only one version get it.
            let is_made = |by| made.contains(&(by, call));
            let anyone_will_do = kind.0 == [JOB] && versions.iter().copied().any(is_made);
            if !is_made(version) && !anyone_will_do {
                stalls.push(format!("no progress: {version:?} never got {kind:?}"));
            }
        }
        for &earlier in &versions {
            if !followed.contains(&(earlier, version)) {
                stalls.push(format!(
                    "no progress: {version:?} never waited out {earlier:?}"
                ));
            }
        }
    }
    stalls
}

fn violations(events: &[Event]) -> Vec<String> {
    let mut history = History::default();
    for event in events {
        match event {
            Event::Entered(hold) => history.holds.entry(&hold.key).or_default().push(hold),
            Event::Valid { body, at } => drop(history.valid_until.insert(*body, *at)),
            Event::Wiped { from, to } => history.wipes.push((*from, *to)),
            Event::SteppedBack { at, reached } => history.steps_back.push((*at, *reached)),
            Event::Dropped { body, cancel } => match cancel {
                Cancel::Release => {}
                Cancel::Linger | Cancel::Expire => drop(history.left_to_expire.insert(*body)),
                Cancel::Finish => history.violations.push(format!("unfinished: {event:?}")),
            },
            // A stale write that got through repeats or undoes an increment.
            Event::Wrote { number, value, .. } if number != value => {
                history.violations.push(format!("stale write: {event:?}"));
            }
            _ => {}
        }
    }
    for mut holds in std::mem::take(&mut history.holds).into_values() {
        holds.sort_by_key(|hold| hold.entered);
        history.check_exclusion(&holds);
        holds.retain(|hold| hold.access == Access::Write && !history.repeats_time(hold));
        holds.sort_by_key(|hold| hold.token);
        history.check_tokens(&holds);
    }
    history.violations
}

impl History<'_> {
    fn data_kept_between(&self, a: &Hold, b: &Hold) -> bool {
        let (start, end) = (a.called.min(b.called), a.entered.max(b.entered));
        !self
            .wipes
            .iter()
            .any(|(from, to)| start <= *to && *from <= end)
    }

    /// Whether the hold's token is from a stretch of time that the server's clock showed twice.
    fn repeats_time(&self, hold: &Hold) -> bool {
        let mut steps = self.steps_back.iter();
        steps.any(|(at, reached)| hold.entered >= *at && hold.token <= *reached)
    }

    /// Then more time has passed between the two holds than their tokens show.
    fn stepped_back_between(&self, earlier: &Hold, later: &Hold) -> bool {
        let mut steps = self.steps_back.iter();
        steps.any(|(at, _)| (earlier.called..=later.entered).contains(at))
    }

    fn check_exclusion(&mut self, by_entry: &[&Hold]) {
        let mut running: Vec<&Hold> = Vec::new();
        for hold in by_entry {
            let is_valid = |other: &Hold| self.valid_until.get(&other.body) > Some(&hold.entered);
            if !is_valid(hold) {
                continue;
            }
            running.retain(|other| is_valid(other));
            let others = running
                .iter()
                .filter(|other| self.data_kept_between(other, hold));
            let others: Vec<_> = others.collect();
            let room = match hold.access {
                Access::Write => 1,
                Access::Read => usize::MAX,
                Access::Permit(permits) => permits as usize,
            };
            if others.len() >= room || others.iter().any(|other| other.access != hold.access) {
                self.violations
                    .push(format!("overlap: {hold:?} entered beside {others:?}"));
            }
            running.push(hold);
        }
    }

    fn check_tokens(&mut self, by_token: &[&Hold]) {
        let mut latest_call = 0;
        for pair in by_token.windows(2) {
            let (lower, higher) = (pair[0], pair[1]);
            latest_call = latest_call.max(lower.called);
            if lower.token == higher.token || higher.entered < latest_call {
                self.violations.push(format!(
                    "a later holder has no greater token than {higher:?}"
                ));
            }
            // A token is the server's time of the grant. Expiry is in whole milliseconds, and
            // passes within a process add up to one more to the token.
            let apart = Duration::from_micros(higher.token - lower.token + 3000);
            if !self.data_kept_between(lower, higher) || self.stepped_back_between(lower, higher) {
                continue;
            }
            if higher.key == JOB && apart < JOB_MIN_HOLD {
                self.violations
                    .push(format!("the job ran twice: {lower:?} and {higher:?}"));
            }
            if self.left_to_expire.contains(&lower.body) && apart < SHORT_LEASE {
                self.violations.push(format!(
                    "freed before its expiry: {lower:?}, for {higher:?}"
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests;
