//! A body under its lock: what both the attribute and [`Lock::run`] expand to.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::acquire::{Reentry, acquire};
use crate::clock::Clock;
use crate::frame::Frame;
use crate::observe::Label;
use crate::store::Site;
use crate::{Held, Lock, LockError, LockGuard, LockManager, OnLost, ambient};

/// Starts the builder for an attribute. With no `manager` it uses the scoped or global one.
pub fn site_lock(
    manager: Option<LockManager>,
    function: &'static str,
    template: &'static str,
    keys: Vec<String>,
) -> Lock {
    let label = Label {
        site: Site::Function(function),
        template: Some(template),
    };
    Lock::new(manager.or_else(ambient::manager), label, keys)
}

/// Takes the lock, or enters a hold of the call chain.
pub async fn enter(mut lock: Lock) -> Result<Entered, LockError> {
    if lock.options.skip {
        return Ok(Entered::unlocked());
    }
    Ok(Entered {
        guard: acquire(&mut lock, Reentry::Allowed).await?,
        on_lost: lock.options.on_lost,
    })
}

/// A call that may run its body. Dropping it releases the lock, so it must outlive the body.
#[derive(Debug)]
pub struct Entered {
    guard: LockGuard,
    on_lost: OnLost,
}

impl Entered {
    fn unlocked() -> Self {
        Self {
            guard: LockGuard {
                frames: Vec::new(),
                held: Held::new(Vec::new(), 0, Clock::System),
                observation: None,
            },
            on_lost: OnLost::Finish,
        }
    }

    /// The body's view of its lock.
    pub fn held(&self) -> Held {
        self.guard.held.clone()
    }

    /// Runs the body in the call chain. Gives `None` if a loss cancelled it.
    pub fn watch<F: Future>(&self, body: F) -> Watch<'_, F> {
        Watch {
            body,
            watcher: Watcher {
                call: self,
                lost: None,
            },
        }
    }

    /// Releases the lock. An error is a loss that the call must report.
    pub async fn finish(mut self) -> Result<(), LockError> {
        let outcome = self.guard.end().await;
        match self.on_lost {
            OnLost::Cancel => outcome,
            OnLost::Finish => Ok(()),
        }
    }
}

pin_project! {
    /// The future of [`Entered::watch`]. It holds the body in place, where an `async fn` would
    /// hold it twice.
    pub struct Watch<'a, F> {
        #[pin]
        body: F,
        watcher: Watcher<'a>,
    }
}

struct Watcher<'a> {
    call: &'a Entered,
    /// Made when the body first waits.
    lost: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync + 'a>>>,
}

impl<F: Future> Future for Watch<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.watcher.must_cancel() {
            return Poll::Ready(None);
        }
        let _in_chain = Frame::extend_chain(&this.watcher.call.guard.frames);
        match this.body.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => this.watcher.poll_cancel(cx).map(|()| None),
        }
    }
}

impl Watcher<'_> {
    fn must_cancel(&self) -> bool {
        self.call.on_lost == OnLost::Cancel && self.call.guard.held.loss().is_some()
    }

    fn poll_cancel(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.call.on_lost == OnLost::Finish {
            return Poll::Pending;
        }
        let held = &self.call.guard.held;
        let lost = self.lost.get_or_insert_with(|| Box::pin(held.lost()));
        lost.as_mut().poll(cx)
    }
}
