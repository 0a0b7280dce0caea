//! Spans, events and metrics. docs/observability.md lists them.

use std::time::Duration;

use tracing::{Span, debug, debug_span, warn};

use crate::engine::Clock;
use crate::error::LockError;
use crate::model::{LOG_TARGET, Moment, Site};

const MAX_NAME: usize = 256;

/// One call, from asking for its lock to giving it up.
///
/// Its spans are never entered, so that `Span::current()` in a body is still the body's own.
#[derive(Debug)]
pub(crate) struct Observation {
    /// The template, or else the site. A whole `Label` would enlarge every locked function's future.
    #[cfg(feature = "metrics")]
    series: Site,
    /// The gauge that counts the call now. It is kept, so that the same recorder takes the call off.
    #[cfg(feature = "metrics")]
    gauge: Option<metrics::Gauge>,
    clock: Clock,
    span: Span,
    stage: Stage,
    since: Moment,
}

/// What metrics are grouped by. Unlike keys, there are only so many.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Label {
    pub site: Site,
    /// `None` for the builder.
    pub template: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Holding,
    Ended,
}

impl Observation {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn waiting(label: Label, keys: &[String], is_standby: bool, clock: Clock) -> Self {
        #[cfg(feature = "metrics")]
        let series = label.template.map_or(label.site, Site::Named);
        Self {
            #[cfg(feature = "metrics")]
            series,
            // A standby for leader waits for ever, and would look like a stuck caller.
            #[cfg(feature = "metrics")]
            gauge: (!is_standby).then(|| raise("distributed_lock_waiting", series)),
            clock,
            span: debug_span!(target: LOG_TARGET, "lock.wait", ?keys, function = %label.site),
            stage: Stage::Waiting,
            since: clock.now(),
        }
    }

    pub fn started(&self) -> Moment {
        self.since
    }

    pub fn acquired(&mut self, keys: &[String], token: u64, now: Moment) {
        let waited = now - self.since;
        self.end_stage(Stage::Holding);
        self.since = now;
        debug!(target: LOG_TARGET, parent: &self.span, ?keys, token, ?waited, "lock acquired");
        self.span = debug_span!(target: LOG_TARGET, "lock.hold", ?keys, token);
    }

    pub fn not_acquired(&mut self, error: &LockError) {
        self.end_stage(Stage::Ended);
        debug!(target: LOG_TARGET, parent: &self.span, %error, waited = ?self.elapsed(), "lock not acquired");
        self.count(match error {
            LockError::Busy { .. } => "busy",
            LockError::Unavailable { .. } => "unavailable",
            LockError::AlreadyDone { .. } => "replayed",
            LockError::Lapsed { .. } => "lapsed",
            LockError::ShutDown { .. } => "shut_down",
            _ => "refused",
        });
    }

    pub fn hold_ended(mut self, loss: Option<&LockError>) {
        self.end_stage(Stage::Ended);
        if let Some(error) = loss {
            warn!(target: LOG_TARGET, %error, held = ?self.elapsed(), "call ended without its lock");
            self.count("lost");
        } else {
            debug!(target: LOG_TARGET, parent: &self.span, held = ?self.elapsed(), "lock released");
            self.count("released");
        }
    }

    pub fn body_dropped(mut self) {
        self.end_stage(Stage::Ended);
        debug!(target: LOG_TARGET, parent: &self.span, held = ?self.elapsed(), "call dropped with its lock");
        self.count("dropped");
    }

    /// Reading the clock is a fair share of a local pass, so it is left to whoever wants the figure.
    fn elapsed(&self) -> Duration {
        self.clock.now() - self.since
    }

    fn end_stage(&mut self, next: Stage) {
        #[cfg(feature = "metrics")]
        {
            let name = match self.stage {
                Stage::Waiting => "distributed_lock_wait_seconds",
                Stage::Holding | Stage::Ended => "distributed_lock_hold_seconds",
            };
            metrics::histogram!(name, "key" => text(self.series)).record(self.elapsed());
            self.gauge.iter().for_each(|gauge| gauge.decrement(1));
            self.gauge =
                (next == Stage::Holding).then(|| raise("distributed_lock_held", self.series));
        }
        self.stage = next;
    }

    #[cfg(feature = "metrics")]
    fn count(&self, outcome: &'static str) {
        let key = text(self.series);
        metrics::counter!("distributed_lock_calls_total", "key" => key, "outcome" => outcome)
            .increment(1);
    }

    #[cfg(not(feature = "metrics"))]
    fn count(&self, _outcome: &'static str) {}
}

impl Drop for Observation {
    fn drop(&mut self) {
        if self.stage == Stage::Waiting {
            self.end_stage(Stage::Ended);
            self.count("cancelled");
        }
    }
}

impl Label {
    /// Gives the reason if the builder's `name` can't be stored beside a holder's other fields.
    pub fn check(&self) -> Result<(), String> {
        match (self.site, self.template) {
            (Site::Named(name), None)
                if name.trim().is_empty()
                    || name.len() > MAX_NAME
                    || name.contains(char::is_control) =>
            {
                Err(format!(
                    "a name must not be blank, have a control character or be over {MAX_NAME} bytes"
                ))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(feature = "metrics")]
fn raise(name: &'static str, series: Site) -> metrics::Gauge {
    let gauge = metrics::gauge!(name, "key" => text(series));
    gauge.increment(1);
    gauge
}

#[cfg(feature = "metrics")]
fn text(series: Site) -> metrics::SharedString {
    match series {
        Site::Named(name) => name.into(),
        Site::Call(_) => series.to_string().into(),
    }
}
