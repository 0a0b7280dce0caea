//! One request that a test takes through a [`Proxy`](crate::Proxy) step by step.

use tokio::sync::watch;

use crate::wait::PATIENCE;

/// Holds back a request, and then its answer. Later requests on its connection wait for both.
#[derive(Clone)]
pub struct Intercept(watch::Sender<Step>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Expected,
    RequestHeld,
    RequestLetGo,
    AnswerHeld,
    AnswerLetGo,
    Answered,
}

impl Intercept {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(Step::Expected))
    }

    /// Returns once the client has sent the request.
    pub async fn sent(&self) {
        self.expect(Step::RequestHeld).await;
    }

    /// Gives the server the request, and returns once the server has answered it.
    pub async fn run(&self) {
        self.sent().await;
        self.advance(Step::RequestLetGo);
        self.expect(Step::AnswerHeld).await;
    }

    /// Runs the request if it has not run, and gives the client the answer.
    pub async fn answer(&self) {
        self.run().await;
        self.advance(Step::AnswerLetGo);
        self.expect(Step::Answered).await;
    }

    /// Ends only with the answer, so the connection stays open even if the client has hung up.
    pub(crate) async fn hold_request(&self, deliver: impl Future<Output = ()>) {
        self.advance(Step::RequestHeld);
        self.reached(Step::RequestLetGo).await;
        deliver.await;
        self.reached(Step::Answered).await;
    }

    /// Whether the next piece from the server is the answer.
    pub(crate) fn awaits_answer(&self) -> bool {
        *self.0.borrow() == Step::RequestLetGo
    }

    pub(crate) async fn hold_answer(&self, deliver: impl Future<Output = ()>) {
        self.advance(Step::AnswerHeld);
        self.reached(Step::AnswerLetGo).await;
        deliver.await;
        self.advance(Step::Answered);
    }

    fn advance(&self, to: Step) {
        self.0.send_modify(|step| *step = to.max(*step));
    }

    async fn reached(&self, step: Step) {
        let mut steps = self.0.subscribe();
        let reached = steps.wait_for(|now| *now >= step).await;
        reached.expect("we have the sender");
    }

    async fn expect(&self, step: Step) {
        let reached = tokio::time::timeout(PATIENCE, self.reached(step)).await;
        assert!(reached.is_ok(), "gave up waiting for {step:?}");
    }
}
