//! What becomes of a key whose body is cut short, and may have a write on its way.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::timing::{FIRST_LINGER, LINGER, LINGER_FACTOR, RECENT_BODIES, RECENT_TIME};
use super::{Mode, Moment, OnCancel, Options, Site};

/// How long the recent bodies of each function have taken, on one manager.
#[derive(Default)]
pub(crate) struct BodyTimes(Mutex<HashMap<Site, Recent>>);

/// The longest body in each of two windows. Each new window pushes the older one out.
#[derive(Debug)]
struct Recent {
    has_finished_one: bool,
    longest: Duration,
    longest_before: Duration,
    window_began: Moment,
    finished_in_window: u32,
}

/// A body that has its lock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StartedBody {
    began: Moment,
    if_cut: IfCut,
}

#[derive(Debug, Clone, Copy)]
enum IfCut {
    Release,
    Expire,
    Linger(Site),
    LingerBriefly,
}

/// How long a key must stay taken once its caller has left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Aftermath {
    pub lingers_until: Option<Moment>,
    pub rest_of_lease: bool,
}

impl StartedBody {
    pub fn new(site: Site, options: &Options, now: Moment) -> Self {
        let if_cut = match options.on_cancel.unwrap_or_default() {
            OnCancel::Release => IfCut::Release,
            OnCancel::Expire => IfCut::Expire,
            OnCancel::Linger if options.mode == Some(Mode::Read) => IfCut::Release,
            OnCancel::Linger if options.is_term => IfCut::LingerBriefly,
            OnCancel::Linger => IfCut::Linger(site),
        };
        Self { began: now, if_cut }
    }
}

impl BodyTimes {
    pub fn finish(&self, body: StartedBody, now: Moment) {
        if let IfCut::Linger(site) = body.if_cut {
            self.at(site, now).finished(now - body.began, now);
        }
    }

    /// What follows for a key with this lease if the body is cut short now.
    pub fn cut(
        &self,
        body: StartedBody,
        lease: Duration,
        is_nested: bool,
        now: Moment,
    ) -> Aftermath {
        let linger = match body.if_cut {
            IfCut::Release => None,
            // The outer call goes on renewing, so for a nested one the lease has no rest.
            IfCut::Expire => is_nested.then_some(lease),
            IfCut::Linger(site) => Some(self.at(site, now).linger_after(now - body.began)),
            IfCut::LingerBriefly => Some(LINGER[0]),
        };
        Aftermath {
            lingers_until: linger.map(|time| now + time.min(lease)),
            rest_of_lease: matches!(body.if_cut, IfCut::Expire),
        }
    }

    fn at(&self, site: Site, now: Moment) -> MappedMutexGuard<'_, Recent> {
        MutexGuard::map(self.0.lock(), |sites| {
            sites.entry(site).or_insert_with(|| Recent::new(now))
        })
    }
}

impl Recent {
    fn new(now: Moment) -> Self {
        Self {
            has_finished_one: false,
            longest: Duration::ZERO,
            longest_before: Duration::ZERO,
            window_began: now,
            finished_in_window: 0,
        }
    }

    fn finished(&mut self, ran: Duration, now: Moment) {
        // Time alone would forget all about a function that seldom runs.
        if self.finished_in_window >= RECENT_BODIES && now >= self.window_began + RECENT_TIME {
            self.longest_before = std::mem::take(&mut self.longest);
            (self.window_began, self.finished_in_window) = (now, 0);
        }
        self.longest = self.longest.max(ran);
        self.finished_in_window = self.finished_in_window.saturating_add(1);
        self.has_finished_one = true;
    }

    /// The body that was cut counts too: where a database has stalled, no other shows that.
    fn linger_after(&mut self, ran: Duration) -> Duration {
        self.longest = self.longest.max(ran);
        let [least, most] = LINGER;
        let least = match self.has_finished_one {
            true => least,
            false => FIRST_LINGER,
        };
        (self.longest.max(self.longest_before) * LINGER_FACTOR).clamp(least, most)
    }
}

impl Aftermath {
    pub fn add(&mut self, more: Self) {
        self.lingers_until = self.lingers_until.max(more.lingers_until);
        self.rest_of_lease |= more.rest_of_lease;
    }

    pub fn linger_left(self, now: Moment) -> Duration {
        self.lingers_until.map_or(Duration::ZERO, |end| end - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    struct Function {
        times: BodyTimes,
        now: Moment,
    }

    impl Function {
        fn new() -> Self {
            let (times, now) = (BodyTimes::default(), Moment::now());
            Self { times, now }
        }

        fn run(&mut self, site: &'static str, millis: u64) -> StartedBody {
            let body = StartedBody::new(Site::Named(site), &Options::default(), self.now);
            self.now = self.now + ms(millis);
            body
        }

        fn finish(&mut self, millis: u64) {
            let body = self.run("f", millis);
            self.times.finish(body, self.now);
        }

        fn linger(&mut self, site: &'static str, ran: u64, lease: u64) -> Duration {
            let body = self.run(site, ran);
            let aftermath = self.times.cut(body, ms(lease), false, self.now);
            aftermath.linger_left(self.now)
        }
    }

    #[test]
    fn it_is_four_times_the_longest_body_within_its_limits() {
        let mut function = Function::new();
        assert_eq!(function.linger("f", 5, 60_000), ms(5000));
        assert_eq!(function.linger("f", 5, 300), ms(300));
        function.finish(5);
        assert_eq!(function.linger("f", 5, 60_000), ms(1000));
        assert_eq!(function.linger("f", 500, 60_000), ms(2000));
        function.finish(3000);
        assert_eq!(function.linger("f", 5, 60_000), ms(12_000));
        assert_eq!(function.linger("other", 5, 60_000), ms(5000));
        assert_eq!(function.linger("f", 9000, 60_000), ms(30_000));
    }

    #[test]
    fn a_long_body_is_forgotten_only_after_much_time_and_many_others() {
        for (count, each, linger) in [(10_000, 1, 12_000), (31, 0, 12_000), (500, 100, 1000)] {
            let mut function = Function::new();
            function.finish(3000);
            for _ in 0..count {
                function.finish(each);
                if each == 0 {
                    function.now = function.now + ms(3_600_000);
                }
            }
            assert_eq!(function.linger("f", 5, 60_000), ms(linger));
        }
    }
}
