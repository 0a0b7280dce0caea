//! The callers that wait for one key, in order of arrival, except after a linger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ticket::Ticket;
use crate::model::timing::NEWEST_FIRST;
use crate::model::{Moment, Terms};

#[derive(Default)]
pub(super) struct Queue {
    by_arrival: BTreeMap<u64, Arc<Ticket>>,
    by_deadline: BTreeSet<(Moment, u64)>,
    newest_first_until: Option<Moment>,
}

impl Queue {
    pub fn push(&mut self, ticket: Arc<Ticket>) {
        self.by_deadline.insert((ticket.wait_until, ticket.id));
        self.by_arrival.insert(ticket.id, ticket);
    }

    pub fn remove(&mut self, id: u64) -> Option<Arc<Ticket>> {
        let ticket = self.by_arrival.remove(&id)?;
        self.by_deadline.remove(&(ticket.wait_until, id));
        if self.by_arrival.is_empty() {
            // This also frees the maps' memory, which a held key would otherwise keep.
            *self = Self::default();
        }
        Some(ticket)
    }

    /// In a backlog the oldest caller is the next to hang up, and would make the key linger again.
    /// So the newest is the head for a while, or until the queue is empty. A further linger doesn't
    /// prolong that, or frequent ones would keep the oldest caller out for ever.
    pub fn met_linger(&mut self, now: Moment) {
        if self.len() > 0 {
            self.newest_first_until.get_or_insert(now + NEWEST_FIRST);
        }
    }

    pub fn advance(&mut self, now: Moment) {
        self.newest_first_until.take_if(|until| *until <= now);
    }

    pub fn len(&self) -> usize {
        self.by_arrival.len()
    }

    pub fn head(&self) -> Option<&Arc<Ticket>> {
        match self.newest_first_until {
            Some(_) => self.by_arrival.values().next_back(),
            None => self.by_arrival.values().next(),
        }
    }

    pub fn pop_if(&mut self, wanted: impl FnOnce(&Ticket) -> bool) -> Option<Arc<Ticket>> {
        let id = self.head().filter(|head| wanted(head))?.id;
        self.remove(id)
    }

    /// The head, if it has these terms. While the newest is the head, every arrival changes it, so
    /// the caller for whom a grant was asked may be further back.
    pub fn pop_with(&mut self, terms: &Terms) -> Option<Arc<Ticket>> {
        let is_wanted = |ticket: &Ticket| ticket.terms == *terms;
        if self.newest_first_until.is_none() {
            return self.pop_if(is_wanted);
        }
        self.remove(self.by_arrival.values().rfind(|it| is_wanted(it))?.id)
    }

    pub fn first_deadline(&self) -> Option<Moment> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_first_deadline(&mut self) -> Option<Arc<Ticket>> {
        self.remove(self.by_deadline.first()?.1)
    }

    /// Whether anyone would go on waiting if the lock were busy now.
    pub fn has_time_to_wait(&self, now: Moment) -> bool {
        self.by_deadline.last().is_some_and(|last| last.0 > now)
    }
}
