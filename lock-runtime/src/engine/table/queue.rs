//! The callers that wait for one key, in order of arrival, except after a linger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use either::Either;

use super::ticket::Ticket;
use crate::model::timing::NEWEST_FIRST;
use crate::model::{Moment, Terms};

#[derive(Default)]
pub(super) struct Queue {
    callers: Callers,
    newest_first_until: Option<Moment>,
    /// The nested callers, by when their wait will look like a deadlock, until that is reported.
    nested: BTreeSet<(Moment, u64)>,
}

/// Most keys have one caller at most, which needs no allocation.
#[derive(Default)]
enum Callers {
    #[default]
    None,
    One(Arc<Ticket>),
    /// Never empty.
    Many(Box<Sorted>),
}

#[derive(Default)]
struct Sorted {
    by_arrival: BTreeMap<u64, Arc<Ticket>>,
    by_deadline: BTreeSet<(Moment, u64)>,
}

impl Sorted {
    fn push(&mut self, ticket: Arc<Ticket>) {
        self.by_deadline.insert((ticket.wait_until, ticket.id));
        self.by_arrival.insert(ticket.id, ticket);
    }
}

impl Queue {
    pub fn push(&mut self, ticket: Arc<Ticket>) {
        if let Some(nesting) = &ticket.nesting {
            self.nested.insert((nesting.suspect_at, ticket.id));
        }
        match &mut self.callers {
            Callers::None => self.callers = Callers::One(ticket),
            Callers::One(first) => {
                let mut many = Box::<Sorted>::default();
                many.push(first.clone());
                many.push(ticket);
                self.callers = Callers::Many(many);
            }
            Callers::Many(many) => many.push(ticket),
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<Arc<Ticket>> {
        let (ticket, was_last) = match &mut self.callers {
            Callers::One(only) if only.id == id => (only.clone(), true),
            Callers::None | Callers::One(_) => return None,
            Callers::Many(many) => {
                let ticket = many.by_arrival.remove(&id)?;
                many.by_deadline.remove(&(ticket.wait_until, id));
                (ticket, many.by_arrival.is_empty())
            }
        };
        if was_last {
            *self = Self::default();
        } else if let Some(nesting) = &ticket.nesting {
            self.nested.remove(&(nesting.suspect_at, id));
        }
        Some(ticket)
    }

    fn by_arrival(&self) -> impl DoubleEndedIterator<Item = &Arc<Ticket>> {
        match &self.callers {
            Callers::None => Either::Left(None.into_iter()),
            Callers::One(only) => Either::Left(Some(only).into_iter()),
            Callers::Many(many) => Either::Right(many.by_arrival.values()),
        }
    }

    fn by_deadline(&self) -> impl DoubleEndedIterator<Item = (Moment, u64)> {
        match &self.callers {
            Callers::None => Either::Left(None.into_iter()),
            Callers::One(only) => Either::Left(Some((only.wait_until, only.id)).into_iter()),
            Callers::Many(many) => Either::Right(many.by_deadline.iter().copied()),
        }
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
            Callers::None => 0,
            Callers::One(_) => 1,
            Callers::Many(many) => many.by_arrival.len(),
        }
    }

    pub fn head(&self) -> Option<&Arc<Ticket>> {
        match self.newest_first_until {
            Some(_) => self.by_arrival().next_back(),
            None => self.by_arrival().next(),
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
        let id = self.by_arrival().rfind(|it| is_wanted(it))?.id;
        self.remove(id)
    }

    pub fn take_all(&mut self, wanted: impl Fn(&Ticket) -> bool) -> Vec<Arc<Ticket>> {
        let taken = Vec::from_iter(self.by_arrival().filter(|it| wanted(it)).cloned());
        taken.iter().for_each(|ticket| drop(self.remove(ticket.id)));
        taken
    }

    /// When the next nested caller's wait will look like a deadlock.
    pub fn next_suspect_at(&self) -> Option<Moment> {
        self.nested.first().map(|(at, _)| *at)
    }

    /// Gives each nested caller once, when its wait looks like a deadlock. It stays queued.
    pub fn next_suspect(&mut self, now: Moment) -> Option<&Arc<Ticket>> {
        self.next_suspect_at().filter(|at| *at <= now)?;
        let (_, id) = self.nested.pop_first()?;
        match &self.callers {
            Callers::None => None,
            Callers::One(only) => Some(only),
            Callers::Many(many) => many.by_arrival.get(&id),
        }
    }

    pub fn first_deadline(&self) -> Option<Moment> {
        self.by_deadline().next().map(|(deadline, _)| deadline)
    }

    pub fn pop_first_deadline(&mut self) -> Option<Arc<Ticket>> {
        let (_, id) = self.by_deadline().next()?;
        self.remove(id)
    }

    /// Whether anyone would go on waiting if the lock were busy now.
    pub fn has_time_to_wait(&self, now: Moment) -> bool {
        self.by_deadline()
            .next_back()
            .is_some_and(|last| last.0 > now)
    }
}
