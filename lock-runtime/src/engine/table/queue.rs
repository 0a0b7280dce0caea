//! The callers that wait for one key, in order of arrival, except after a linger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ticket::Ticket;
use crate::model::timing::NEWEST_FIRST;
use crate::model::{Moment, Terms};

#[derive(Default)]
pub(super) struct Queue {
    callers: Callers,
    newest_first_until: Option<Moment>,
}

#[derive(Default)]
enum Callers {
    #[default]
    Empty,
    /// Most keys never have more.
    One(Arc<Ticket>),
    /// It is never empty.
    Many(Box<Many>),
}

#[derive(Default)]
struct Many {
    by_arrival: BTreeMap<u64, Arc<Ticket>>,
    by_deadline: BTreeSet<(Moment, u64)>,
}

impl Many {
    fn with(mut self: Box<Self>, ticket: Arc<Ticket>) -> Box<Self> {
        self.by_deadline.insert((ticket.wait_until, ticket.id));
        self.by_arrival.insert(ticket.id, ticket);
        self
    }

    fn remove(&mut self, id: u64) -> Option<Arc<Ticket>> {
        let ticket = self.by_arrival.remove(&id)?;
        self.by_deadline.remove(&(ticket.wait_until, id));
        Some(ticket)
    }
}

impl Queue {
    pub fn push(&mut self, ticket: Arc<Ticket>) {
        self.callers = match std::mem::take(&mut self.callers) {
            Callers::Empty => Callers::One(ticket),
            Callers::One(first) => Callers::Many(Box::<Many>::default().with(first).with(ticket)),
            Callers::Many(many) => Callers::Many(many.with(ticket)),
        };
    }

    pub fn remove(&mut self, id: u64) -> Option<Arc<Ticket>> {
        let ticket = match &mut self.callers {
            Callers::Many(many) if many.by_arrival.len() > 1 => return many.remove(id),
            _ => self.head().filter(|only| only.id == id)?.clone(),
        };
        *self = Self::default();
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
        match &self.callers {
            Callers::Empty => 0,
            Callers::One(_) => 1,
            Callers::Many(many) => many.by_arrival.len(),
        }
    }

    pub fn head(&self) -> Option<&Arc<Ticket>> {
        match &self.callers {
            Callers::Empty => None,
            Callers::One(ticket) => Some(ticket),
            Callers::Many(many) => match self.newest_first_until {
                Some(_) => many.by_arrival.values().next_back(),
                None => many.by_arrival.values().next(),
            },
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
        match &self.callers {
            Callers::Many(many) if self.newest_first_until.is_some() => {
                let id = many.by_arrival.values().rfind(|it| is_wanted(it))?.id;
                self.remove(id)
            }
            _ => self.pop_if(is_wanted),
        }
    }

    pub fn first_deadline(&self) -> Option<Moment> {
        self.first_by_deadline().map(|(deadline, _)| deadline)
    }

    pub fn pop_first_deadline(&mut self) -> Option<Arc<Ticket>> {
        self.remove(self.first_by_deadline()?.1)
    }

    fn first_by_deadline(&self) -> Option<(Moment, u64)> {
        match &self.callers {
            Callers::Empty => None,
            Callers::One(ticket) => Some((ticket.wait_until, ticket.id)),
            Callers::Many(many) => many.by_deadline.first().copied(),
        }
    }

    /// Whether anyone would go on waiting if the lock were busy now.
    pub fn is_patient(&self, now: Moment) -> bool {
        match &self.callers {
            Callers::Empty => false,
            Callers::One(ticket) => ticket.wait_until > now,
            Callers::Many(many) => many.by_deadline.last().is_some_and(|last| last.0 > now),
        }
    }
}
