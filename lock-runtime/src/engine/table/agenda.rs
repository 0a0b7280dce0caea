//! A key's grants or releases, by owner, each with the time at which it next needs attention.

use smallvec::SmallVec;

use crate::model::Moment;
use crate::store::Owner;

/// An event on one item costs about the same however many there are, as a key may have thousands of
/// permits in use. Only when one is due are the times of all read.
pub(super) struct Agenda<T> {
    /// Sorted by owner. Most keys only ever have one.
    items: SmallVec<[(Owner, Moment, Box<T>); 1]>,
    /// No item is due before this.
    earliest: Option<Moment>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            items: SmallVec::new(),
            earliest: None,
        }
    }
}

impl<T> Agenda<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn insert(&mut self, owner: Owner, item: T, due: Moment) {
        let index = self.items.partition_point(|item| item.0 < owner);
        self.items.insert(index, (owner, due, Box::new(item)));
        self.note(due);
    }

    pub fn get(&self, owner: Owner) -> Option<&T> {
        Some(&self.items[self.position(owner)?].2)
    }

    pub fn get_mut(&mut self, owner: Owner) -> Option<&mut T> {
        let index = self.position(owner)?;
        Some(&mut self.items[index].2)
    }

    pub fn remove(&mut self, owner: Owner) -> Option<Box<T>> {
        let (.., item) = self.items.remove(self.position(owner)?);
        if self.items.is_empty() {
            *self = Self::default();
        }
        Some(item)
    }

    pub fn reschedule(&mut self, owner: Owner, due: Moment) {
        if let Some(index) = self.position(owner) {
            self.items[index].1 = due;
            self.note(due);
        }
    }

    /// Oldest first.
    pub fn owners(&self) -> impl DoubleEndedIterator<Item = Owner> {
        self.items.iter().map(|item| item.0)
    }

    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|item| &*item.2)
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.earliest
    }

    /// The owners whose time has come. Each must be rescheduled or removed.
    pub fn take_due(&mut self, now: Moment) -> Vec<Owner> {
        if self.earliest.is_none_or(|earliest| now < earliest) {
            return Vec::new();
        }
        let times = self.items.iter().map(|item| item.1);
        self.earliest = times.filter(|due| now < *due).min();
        let due = self.items.iter().filter(|item| item.1 <= now);
        due.map(|item| item.0).collect()
    }

    fn position(&self, owner: Owner) -> Option<usize> {
        self.items.binary_search_by_key(&owner, |item| item.0).ok()
    }

    fn note(&mut self, due: Moment) {
        let others = self.earliest.filter(|_| self.items.len() > 1);
        self.earliest = Some(others.map_or(due, |earliest| earliest.min(due)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    #[test]
    fn no_item_is_missed_or_reported_early() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut agenda, mut expected) = (Agenda::default(), BTreeMap::new());
        let mut now = Moment::now();
        for _ in 0..5000 {
            let owner = Owner(random.u64(..6));
            let due = now + Duration::from_millis(random.u64(1..20));
            match expected.insert(owner, due) {
                None => agenda.insert(owner, (), due),
                Some(_) => agenda.reschedule(owner, due),
            }
            assert!(agenda.next_due() <= expected.values().min().copied());

            now = now + Duration::from_millis(random.u64(..4));
            let overdue = expected.iter().filter(|(_, due)| **due <= now);
            let overdue: Vec<_> = overdue.map(|(owner, _)| *owner).collect();
            assert_eq!(agenda.take_due(now), overdue);
            for owner in overdue {
                expected.remove(&owner);
                assert!(agenda.remove(owner).is_some());
            }
        }
    }
}
