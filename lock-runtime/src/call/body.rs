//! A body under its lock: what both the attribute and `Lock::run` expand to.
//!
//! Every locked function instantiates the generic code here, so it is kept thin.

use std::future::pending;
use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::chain::{self, Extension};
use super::{Hold, HoldView, Reentry, Refusal, Spec, acquire, acquire_blocking};
use crate::error::LockError;
use crate::model::{OnLost, Options, ResultText};
use crate::store::Lane;

/// One call's lock, or why it has none. It is empty until then, and under `when(false)`.
/// Dropping it gives up the lock, so it must outlive the body.
///
/// The builder takes the lock and then makes the body. The attribute takes the lock from inside
/// the body, where the arguments are.
#[derive(Debug, Default)]
pub struct Call {
    entry: OnceLock<Result<Entered, Refusal>>,
    /// Set while the body is being run, and left set if it returns or panics. So if a call ends
    /// with its lock and without this flag, a drop or a loss has cut its body short at an await.
    is_running: AtomicBool,
}

#[derive(Debug)]
struct Entered {
    hold: Hold,
    on_lost: OnLost,
    remember: Option<Duration>,
}

impl Entered {
    fn new(hold: Hold, options: &Options) -> Self {
        Self {
            hold,
            on_lost: options.on_lost,
            remember: options.remember,
        }
    }

    fn report(&self, release: Result<(), LockError>) -> Result<(), LockError> {
        match self.on_lost {
            OnLost::Cancel => release,
            OnLost::Finish => Ok(()),
        }
    }
}

impl Call {
    /// A call whose body will enter by itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// A call that has won `hold`, or that skips its lock, and whose body is about to start.
    pub(crate) fn with(hold: Option<Hold>, options: &Options) -> Self {
        let entered = hold.map(|hold| Ok(Entered::new(hold, options)));
        Self {
            entry: entered.map_or_else(OnceLock::new, OnceLock::from),
            is_running: AtomicBool::new(true),
        }
    }

    /// Takes the lock from inside the future that [`supervise`](Self::supervise) runs.
    /// Without the lock it never returns, and `supervise` gives that future up.
    pub(crate) fn enter_spec(&self, mut spec: Spec) -> impl Future<Output = ()> {
        // In place, this would more than double the future of a call that holds its lock.
        Box::pin(async move {
            let hold = acquire(&mut spec, Reentry::Allowed).await;
            if self.record_entry(hold, &spec.options).is_err() || self.has_lost() {
                // This needs no waker: the supervisor looks at the entry as soon as the poll ends.
                pending().await
            }
        })
    }

    /// Takes the lock from inside the closure that `supervise_blocking` runs.
    pub(crate) fn enter_spec_blocking(&self, mut spec: Spec) -> Result<(), LockError> {
        let hold = acquire_blocking(&mut spec, Reentry::Allowed);
        self.record_entry(hold, &spec.options)
    }

    fn record_entry(
        &self,
        hold: Result<Hold, Refusal>,
        options: &Options,
    ) -> Result<(), LockError> {
        assert!(
            self.is_running.load(Relaxed),
            "a body can take its lock only while its `Call` supervises it",
        );
        let entry = hold.map(|hold| Entered::new(hold, options));
        let entered = self.entry.get_or_init(|| entry).as_ref();
        chain::join_extension(&entered.map_err(|it| it.error.clone())?.hold.uses);
        Ok(())
    }

    fn entered(&self) -> Option<&Entered> {
        self.entry.get()?.as_ref().ok()
    }

    /// Whether a loss forbids the body to go on.
    fn has_lost(&self) -> bool {
        self.entered().is_some_and(|entered| {
            entered.on_lost == OnLost::Cancel && entered.hold.view.loss().is_some()
        })
    }

    /// The body's view of its lock, if it has one.
    pub(crate) fn view(&self) -> Option<HoldView> {
        self.entered().map(|entered| entered.hold.view.clone())
    }

    /// Notes that the body has succeeded. True if the call's release will store this result.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    pub(crate) fn succeed(&self, result: ResultText) -> bool {
        let Some(Entered {
            hold,
            remember: Some(time),
            ..
        }) = self.entered()
        else {
            return false;
        };
        hold.succeed(result, *time);
        true
    }

    /// The result of an earlier call, if that is why this one has no lock.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    pub(crate) fn earlier_result(&self) -> Option<&ResultText> {
        self.entry.get()?.as_ref().err()?.result.as_ref()
    }

    /// Runs the body in the call chain. Gives `None` if the lock was refused or a loss cancelled it.
    pub fn supervise<F>(&self, body: F) -> Supervised<'_, F> {
        Supervised {
            body,
            supervisor: Supervisor {
                call: self,
                hold_ended: None,
            },
        }
    }

    /// Runs a blocking body in the call chain. Nothing can cancel it.
    pub fn supervise_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        let _in_chain = self.resume();
        body()
    }

    fn resume(&self) -> Extension {
        self.is_running.store(true, Relaxed);
        chain::extend(self.entered().map_or(&[], |entered| &entered.hold.uses))
    }

    /// Releases the lock. An error is a refusal or a loss that the call must report.
    pub async fn finish(&mut self) -> Result<(), LockError> {
        self.note_if_cut();
        match self.entry.get_mut() {
            None => Ok(()),
            Some(Err(refusal)) => Err(refusal.error.clone()),
            Some(Ok(entered)) => {
                let release = entered.hold.release(Lane::Caller).await;
                entered.report(release)
            }
        }
    }

    /// [`finish`](Self::finish) for a blocking body, which has reported any refusal itself.
    pub fn finish_blocking(&mut self) -> Result<(), LockError> {
        let Some(Ok(entered)) = self.entry.get_mut() else {
            return Ok(());
        };
        let release = entered.hold.release_blocking();
        entered.report(release)
    }

    /// Releases the lock, and says whether the body had it to its end, whatever `on_lost` is.
    pub(crate) async fn finish_intact(&mut self) -> bool {
        self.note_if_cut();
        match self.entry.get_mut() {
            Some(Ok(entered)) => entered.hold.release(Lane::Caller).await.is_ok(),
            _ => false,
        }
    }

    fn note_if_cut(&mut self) {
        if !*self.is_running.get_mut()
            && let Some(Ok(entered)) = self.entry.get_mut()
        {
            entered.hold.cut_body();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.note_if_cut();
    }
}

pin_project! {
    /// The future of [`Call::supervise`]. It holds the body in place, where an `async fn` would
    /// hold it twice.
    pub struct Supervised<'a, F> {
        #[pin]
        body: F,
        supervisor: Supervisor<'a>,
    }
}

impl<F: Future> Future for Supervised<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.supervisor.call.has_lost() {
            return Poll::Ready(None);
        }
        let _in_chain = this.supervisor.call.resume();
        match this.body.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => this.supervisor.suspend(cx).map(|()| None),
        }
    }
}

struct Supervisor<'a> {
    call: &'a Call,
    /// Made when the body first waits.
    hold_ended: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync + 'a>>>,
}

impl Supervisor<'_> {
    /// Follows a poll that left the body waiting. Ready if the body must be given up instead.
    fn suspend(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.call.is_running.store(false, Relaxed);
        match self.call.entry.get() {
            Some(Err(_)) => Poll::Ready(()),
            Some(Ok(entered)) => match entered.on_lost {
                OnLost::Cancel => {
                    let view = &entered.hold.view;
                    let ended = self
                        .hold_ended
                        .get_or_insert_with(|| Box::pin(view.ended()));
                    ended.as_mut().poll(cx)
                }
                OnLost::Finish => Poll::Pending,
            },
            // It still waits for its lock, or skips it.
            None => Poll::Pending,
        }
    }
}
