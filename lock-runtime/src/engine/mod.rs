//! Drives the table: feeds it events under one lock, and carries out what it decides.

mod clock;
mod handle;
mod lane;
mod log;
mod repoll;
mod table;
mod watchdog;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

pub(crate) use self::clock::Clock;
pub(crate) use self::handle::{Config, Handle};
pub(crate) use self::table::ticket::{Failure, Ticket};
use self::table::{Effects, KeyState, Owners, Step, Table};
pub(crate) use self::table::{Looks, Nesting};
use crate::model::{BodyTimes, Holder, Moment, Standing, VoucherId};
use crate::store::{Answer, ClientId, Identity, Key, Lane, Notice, Owner, Request, Session, Store};

/// The most keys that are handled in one hold of the table's lock.
const CHUNK: usize = 256;

pub(crate) struct Engine {
    pub clock: Clock,
    pub store: Arc<dyn Store>,
    pub body_times: Arc<BodyTimes>,
    identity: Identity,
    state: Mutex<State>,
    lanes: Mutex<Lanes>,
    /// Rung when a timer comes before the watchdog's next waking, or the engine's work is done.
    alarm: Notify,
    has_watchdog_thread: Mutex<bool>,
    /// Rung when a shutdown begins.
    closing: Notify,
    next_ticket: AtomicU64,
    /// Detects a fork. Comparing process ids would cost a system call each time.
    forks: forkguard::Guard,
}

struct State {
    table: Table,
    watchdog_wakes_at: Option<Moment>,
    /// No manager refers to the engine any more.
    abandoned: bool,
}

#[derive(Default)]
struct Lanes {
    cleanup: Option<Arc<OpenLane>>,
    renewals: Option<Arc<OpenLane>>,
    callers: Vec<(runtime::Id, Arc<OpenLane>)>,
    closed: bool,
}

struct OpenLane {
    requests: UnboundedSender<Vec<Request>>,
    session: Arc<dyn Session>,
}

impl State {
    fn is_finished(&self) -> bool {
        (self.abandoned || self.table.is_shut_down()) && self.table.is_empty()
    }
}

impl Engine {
    /// On the system clock, follow this with [`Self::ensure_watchdog_thread`]. On tokio's, the
    /// watchdog's work is done on the callers' runtimes.
    pub fn new(
        store: Arc<dyn Store>,
        identity: Identity,
        clock: Clock,
        request_timeout: Duration,
    ) -> Arc<Self> {
        let pacer = store.clone();
        let table = Table::new(
            identity.clone(),
            request_timeout,
            Owners::new(),
            Box::new(move |key, unanswered| pacer.holds_back(key, unanswered)),
            clock.now(),
        );
        Arc::new(Self {
            clock,
            store,
            body_times: table.body_times(),
            identity,
            state: Mutex::new(State {
                table,
                watchdog_wakes_at: None,
                abandoned: false,
            }),
            lanes: Mutex::default(),
            alarm: Notify::new(),
            has_watchdog_thread: Mutex::new(false),
            closing: Notify::new(),
            next_ticket: AtomicU64::new(0),
            forks: forkguard::new(),
        })
    }

    pub fn next_ticket_id(&self) -> u64 {
        self.next_ticket.fetch_add(1, Ordering::Relaxed)
    }

    pub fn arrive(self: &Arc<Self>, ticket: &Arc<Ticket>, via: Lane) {
        self.ensure_watchdog();
        self.update(&ticket.key, via, |key_state, step| {
            key_state.arrive(ticket.clone(), step);
        });
    }

    pub fn watch(self: &Arc<Self>, key: &Key) -> Option<Looks> {
        self.ensure_watchdog();
        let mut looks = None;
        self.update(key, Lane::Cleanup, |key_state, step| {
            looks = Some(key_state.watch(step));
        });
        looks
    }

    /// Frees a key that was detached for `time`, or is about to be, with a voucher that no one will get.
    pub fn revoke(self: &Arc<Self>, key: &Key, voucher: VoucherId, time: Duration) {
        if !self.is_forked() {
            self.update_unless_stopped(key, |it, step| it.revoke(voucher, time, step));
        }
    }

    pub fn leave(self: &Arc<Self>, ticket: &Arc<Ticket>, via: Lane) {
        if ticket.is_open() && !self.is_forked() {
            self.update(&ticket.key, via, |key_state, step| {
                key_state.leave(ticket, step);
            });
        }
    }

    pub fn holder_of(&self, ticket: &Ticket, standing: Standing) -> Holder {
        let claim = ticket.claim(Owner::NONE);
        self.identity.holder(&claim, ticket.token(), standing)
    }

    pub fn client(&self) -> ClientId {
        self.identity.client
    }

    /// Whether this is a copy of the engine in a child process. It has no watchdog, its mutexes may
    /// be locked for ever, and its identity is the parent's, so it must do nothing.
    pub fn is_forked(&self) -> bool {
        self.forks.clone().detected_fork()
    }

    /// Keeps new waiters from asking for the key until then.
    pub fn pause(self: &Arc<Self>, key: &Key, until: Moment) {
        self.update(key, Lane::Cleanup, |key_state, _| key_state.pause(until));
    }

    /// Ends this process's holds of a key that it freed by force, with a request sent at `sent`.
    pub fn forced(self: &Arc<Self>, key: &Key, sent: Moment) {
        self.update(key, Lane::Cleanup, |key_state, step| {
            key_state.forced(sent, step)
        });
    }

    fn take_answers(self: &Arc<Self>, answers: Vec<Answer>, mut via: Lane) {
        // A caller's connection has fallen silent. Sending the releases there would cost a dial.
        let has_timed_out =
            |(_, answer): &Answer| answer.as_ref().is_err_and(|it| it.may_run_yet());
        if via == Lane::Caller && answers.iter().any(has_timed_out) {
            via = Lane::Cleanup;
        }
        self.change(via, |state, now, effects| {
            // Answers are ignored after the stop, since nothing could retry the releases that they cause.
            if state.is_finished() {
                return;
            }
            for (request, answer) in answers {
                state
                    .table
                    .update(&request.key, now, effects, |key_state, step| {
                        key_state.take_answer(&request, answer, step);
                    });
            }
        });
    }

    fn take_notice(self: &Arc<Self>, notice: Notice) {
        match notice {
            Notice::Key(key, hint) => {
                self.update_unless_stopped(&key, |it, step| it.take_hint(hint, step))
            }
            Notice::Reconnected => self.update_all(KeyState::reconnected),
            Notice::Answering => self.update_all(KeyState::answering),
        }
    }

    /// Refuses all callers but those in a running body, and returns when nothing is held or owed any more.
    pub async fn shut_down(self: &Arc<Self>, grace: Duration) {
        if self.is_forked() {
            return;
        }
        self.ensure_watchdog();
        self.change(Lane::Cleanup, |state, now, _| {
            state.table.shut_down(now + grace);
        });
        self.closing.notify_waiters();
        self.update_all(KeyState::shut_down);
        loop {
            let alarm = pin!(self.alarm.notified());
            if self.state.lock().is_finished() {
                return;
            }
            alarm.await;
        }
    }

    /// Waits until a shutdown has begun.
    pub async fn shutdown_begun(&self) {
        let closing = pin!(self.closing.notified());
        if !self.state.lock().table.is_shut_down() {
            closing.await;
        }
    }

    #[cfg(test)]
    pub fn keys_in_use(&self) -> Vec<Key> {
        self.state.lock().table.keys()
    }

    /// Lets the watchdog stop once the last release is done.
    pub fn abandon(self: &Arc<Self>) {
        if !self.is_forked() {
            self.change(Lane::Cleanup, |state, _, _| state.abandoned = true);
        }
    }

    fn update(
        self: &Arc<Self>,
        key: &Key,
        via: Lane,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>),
    ) {
        self.change(via, |state, now, effects| {
            state.table.update(key, now, effects, event);
        });
    }

    /// For an event that may cause a release, which nothing could send or retry after the stop.
    fn update_unless_stopped(
        self: &Arc<Self>,
        key: &Key,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>),
    ) {
        self.change(Lane::Cleanup, |state, now, effects| {
            if !state.is_finished() {
                state.table.update(key, now, effects, event);
            }
        });
    }

    fn update_all(self: &Arc<Self>, event: fn(&mut KeyState, &mut Step<'_>)) {
        let keys = self.state.lock().table.keys();
        for keys in keys.chunks(CHUNK) {
            self.change(Lane::Cleanup, |state, now, effects| {
                for key in keys {
                    state.table.update(key, now, effects, event);
                }
            });
        }
    }

    /// The one way in which the table changes. Wakers and loggers run after its lock is
    /// released, as they are other people's code.
    fn change<T>(
        self: &Arc<Self>,
        via: Lane,
        change: impl FnOnce(&mut State, Moment, &mut Effects) -> T,
    ) -> T {
        let mut effects = Effects::default();
        let mut state = self.state.lock();
        let held_locks = state.table.holds_locks();
        let result = change(&mut state, self.clock.now(), &mut effects);
        if state.table.holds_locks() != held_locks {
            self.store.note_holds(!held_locks);
        }
        for (key, follows) in &effects.follows {
            self.store.follow_foreign(key, *follows);
        }
        let sooner = state
            .table
            .next_due()
            .filter(|due| state.watchdog_wakes_at.is_none_or(|wakes| *due < wakes));
        state.watchdog_wakes_at = sooner.or(state.watchdog_wakes_at);
        let ring = sooner.is_some() || state.is_finished();
        drop(state);

        if ring {
            self.alarm.notify_waiters();
        }
        self.send(effects.requests, via);
        for ticket in effects.wakes {
            self.roll_back_for(&ticket);
            ticket.wake();
        }
        effects.reports.into_iter().for_each(|it| it.deliver());
        for (key, trouble) in effects.troubles {
            crate::log::write(move || log::trouble(&key, &trouble));
        }
        result
    }

    /// Frees the other keys of a call that has failed, which may never be polled again.
    fn roll_back_for(self: &Arc<Self>, ticket: &Ticket) {
        let mut earlier = ticket
            .earlier
            .as_ref()
            .filter(|_| ticket.has_failed_its_call());
        while let Some(ticket) = earlier {
            self.leave(ticket, Lane::Cleanup);
            earlier = ticket.earlier.as_ref();
        }
    }
}
