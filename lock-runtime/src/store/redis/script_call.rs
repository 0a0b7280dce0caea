//! One call of the lock script, through redirects and a broken connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use redis::{Cmd, Value};
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::acks;
use super::connection::fault::{self, Reason, Refusal};
use super::connection::multiplexed::{Connection, Link};
use super::nodes::{Node, Nodes};
use super::script::wire;
use super::state::StoreState;
use super::topology::cluster;
use crate::store::{Answer, Lane, Op, Reply, Request, StoreError};

const MAX_REDIRECTS: u8 = 5;
/// Behind a proxy, the script that another call has sent may have gone to another server.
const MAX_SCRIPT_MISSES: u8 = 3;

pub(super) type Respond<'a> = &'a (dyn Fn(Vec<Answer>) + Sync);

/// Its requests are for one server, and on a cluster for one slot.
pub(super) struct ScriptCall<'a> {
    nodes: &'a Nodes,
    /// Those not answered yet. Never empty before the call ends.
    requests: Vec<Request>,
    needs_acks: bool,
    deadline: Instant,
    node: Arc<Node>,
    /// The node is importing the slot.
    asking: bool,
    redirects: u8,
    /// An earlier send may have run.
    repeated: bool,
}

enum Outcome {
    Answered,
    SendAgain,
    /// The slot has moved to a node that the routes don't know as a primary.
    NewPrimary,
    /// Each key needs a call of its own.
    Split,
    Failed(StoreError),
}

impl<'a> ScriptCall<'a> {
    pub fn new(
        nodes: &'a Nodes,
        requests: Vec<Request>,
        needs_acks: bool,
        deadline: Instant,
    ) -> Self {
        Self {
            nodes,
            node: nodes.for_key(&requests[0].key),
            requests,
            needs_acks,
            deadline,
            asking: false,
            redirects: 0,
            repeated: false,
        }
    }

    pub async fn run(mut self, respond: Respond<'a>) {
        let fault = loop {
            match self.send(respond).await {
                Outcome::Answered => return,
                Outcome::SendAgain => {}
                Outcome::NewPrimary => match Box::pin(self.learn_routes()).await {
                    Ok(()) => {}
                    Err(fault) => break fault.unsent(),
                },
                Outcome::Split => return self.run_by_key(respond).await,
                Outcome::Failed(fault) => break fault,
            }
        };
        if fault.is_transient() {
            self.store().routes_in_doubt.notify_one();
        }
        respond(self.fail(fault, |_| true));
    }

    /// Takes out the requests that are `affected`, and answers them with the fault.
    fn fail(&mut self, fault: StoreError, affected: fn(&Op) -> bool) -> Vec<Answer> {
        let fault = fault.perhaps_sent_if(self.repeated);
        let failed = self.requests.extract_if(.., |it| affected(&it.op));
        failed.map(|it| (it, Err(fault.clone()))).collect()
    }

    /// Only the routes show whether the node was promoted, and so is due a grace period.
    async fn learn_routes(&mut self) -> Result<(), StoreError> {
        let link = self.node.route.link();
        let routes = timeout_at(self.deadline, cluster::ask(link)).await;
        let routes = routes.unwrap_or_else(|_| Err(link.endpoint.timed_out()))?;
        self.store().set_routes(routes);
        self.node = self.nodes.for_key(&self.requests[0].key);
        Ok(())
    }

    fn run_by_key(mut self, respond: Respond<'a>) -> BoxFuture<'a, ()> {
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for request in self.requests.drain(..) {
            by_key.entry(request.key.clone()).or_default().push(request);
        }
        let call = |requests| Self {
            requests,
            node: self.node.clone(),
            ..self
        };
        let calls: Vec<_> = by_key.into_values().map(call).collect();
        Box::pin(async move {
            join_all(calls.into_iter().map(|call| call.run(respond))).await;
        })
    }

    async fn send(&mut self, respond: Respond<'_>) -> Outcome {
        let node = self.node.clone();
        // A call that waits for replicas borrows a connection. Renewals all wait, so they share the
        // one that is sure to be open.
        if !self.needs_acks || node.route.lane == Lane::Renewals {
            return self.send_on(node.route.link(), respond).await;
        }
        let Ok(loan) = timeout(self.patience(), node.pool.borrow()).await else {
            let fault = StoreError::transient("every connection is waiting for the replicas");
            return Outcome::Failed(fault.unsent());
        };
        self.send_on(&loan, respond).await
    }

    async fn send_on(&mut self, link: &Link, respond: Respond<'_>) -> Outcome {
        let may_grant = self.requests.iter().any(|it| it.op.is_acquire());
        let route = &self.node.route;
        let connection = match route.connection(link, may_grant, self.deadline).await {
            Ok(connection) => connection,
            Err(fault) => return Outcome::Failed(fault),
        };
        if may_grant && let Err(fault) = connection.server.grace.check() {
            // This is no longer the server that was silent.
            connection.endpoint.pace.brake.lift();
            respond(self.fail(fault, Op::is_acquire));
            if self.requests.is_empty() {
                return Outcome::Answered;
            }
        }
        // The address may have moved to a proxy since the batch was put together.
        if self.has_several_keys()
            && !self.store().is_cluster()
            && !connection.server.facts.keeps_keys_together()
        {
            return Outcome::Split;
        }

        let (sent, reply) = (Instant::now(), self.evaluate(&connection));
        let on_silence = || {
            self.node.pool.suspect_idle();
            self.store().routes_in_doubt.notify_one();
        };
        let reply = connection.await_reply(reply, self.patience(), self.deadline, on_silence);
        let values = match reply
            .await
            .inspect(|_| connection.endpoint.pace.served(sent))
        {
            Ok(Value::Array(values)) if values.len() == self.requests.len() => values,
            Ok(Value::ServerError(error)) => return self.refused(Refusal::of(&error), &connection),
            Ok(_) => {
                return Outcome::Failed(fault::unexpected(self.node.address(), "the lock script"));
            }
            Err(fault) => return self.broke(fault),
        };
        if let Err(fault) = self.still_primary(&connection) {
            return Outcome::Failed(fault);
        }

        let requests = std::mem::take(&mut self.requests).into_iter().zip(values);
        let answers = requests.map(|(request, value)| {
            let reply = self.decode(&request, value, &connection);
            (request, reply)
        });
        if !self.needs_acks {
            respond(answers.collect());
            return Outcome::Answered;
        }

        let (holds, others): (Vec<_>, _) = answers.partition(|(_, reply)| {
            matches!(
                reply,
                Ok(Reply::Granted { .. } | Reply::Renewed(true) | Reply::Settled(true))
            )
        });
        respond(others);
        if !holds.is_empty() {
            if let Err(fault) = Box::pin(self.confirm(&connection)).await {
                self.requests = holds.into_iter().map(|(request, _)| request).collect();
                return Outcome::Failed(fault);
            }
            respond(holds);
        }
        Outcome::Answered
    }

    async fn evaluate(&self, connection: &Connection) -> Result<Value, StoreError> {
        let send = async |name, script| {
            let command = self.command(name, script);
            if self.asking {
                Box::pin(send_asking(connection, command)).await
            } else {
                connection.send(&command).await
            }
        };
        for _ in 0..MAX_SCRIPT_MISSES {
            let loads = connection.script_loads();
            match send("EVALSHA", &*self.store().script_hash).await? {
                Value::ServerError(error) if Refusal::of(&error).reason == Reason::NoScript => {}
                reply => return Ok(reply),
            }
            // Several calls may find the script missing. One sends its text, and the others try again.
            if connection.claim_script_load(loads) {
                break;
            }
        }
        // Unlike SCRIPT LOAD, this needs no further permission and no further round trip.
        send("EVAL", wire::SCRIPT).await
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let count = self.requests.len();
        let mut command = Cmd::with_capacity(4 + count * 6, 64 + count * 192);
        command.arg(name).arg(script);
        let store = self.store();
        let setting = wire::Setting {
            is_cluster: store.is_cluster(),
            pauses: store.pauses,
        };
        wire::encode(&mut command, &store.identity, setting, &self.requests);
        command
    }

    fn decode(
        &self,
        request: &Request,
        value: Value,
        connection: &Connection,
    ) -> Result<Reply, StoreError> {
        match wire::decode(request, value) {
            Ok(Reply::Released { pause, .. }) if self.repeated => {
                Ok(Reply::Released { found: true, pause })
            }
            Ok(Reply::Blocked(mut blocked)) => {
                blocked.is_far &= self.store().hears_notices.load(Ordering::Relaxed);
                if blocked.is_far {
                    connection.endpoint.pace.far_back();
                }
                Ok(Reply::Blocked(blocked))
            }
            Ok(reply) => Ok(reply),
            Err(message) => Err(self.server_fault(Refusal::new(&message), connection)),
        }
    }

    /// A connection can die unseen while it is idle, so the requests get one more try on a new one.
    fn broke(&mut self, fault: StoreError) -> Outcome {
        let is_repeatable = |request: &Request| !matches!(request.op, Op::ForceRelease);
        if fault.is_disconnection() && !self.repeated && self.requests.iter().all(is_repeatable) {
            self.repeated = true;
            self.node.pool.suspect_idle();
            self.node = self.nodes.for_key(&self.requests[0].key);
            self.asking = false;
            return Outcome::SendAgain;
        }
        Outcome::Failed(fault)
    }

    /// Handles an error that the server gave in place of running the script.
    fn refused(&mut self, refusal: Refusal, connection: &Connection) -> Outcome {
        use Reason::{Ask, CrossSlot, KeyDenied, Moved, TryAgain};
        match refusal.reason {
            CrossSlot if self.has_several_keys() => {
                connection.server.facts.set_keeps_keys_together(false);
                Outcome::Split
            }
            KeyDenied | TryAgain | Ask if self.has_several_keys() => Outcome::Split,
            Moved | Ask if !self.store().is_cluster() => {
                let advice = "write redis+cluster:// in the URL, and allow CLUSTER SLOTS";
                let fault = format!("{} is a node of a cluster; {advice}", self.node.address());
                Outcome::Failed(StoreError::rejected(fault).unsent())
            }
            Moved | Ask if self.redirect(&refusal).is_some() => {
                self.asking = refusal.reason == Ask;
                if self.asking {
                    return Outcome::SendAgain;
                }
                self.store().routes_in_doubt.notify_one();
                match self.store().is_primary(self.node.address()) {
                    true => Outcome::SendAgain,
                    false => Outcome::NewPrimary,
                }
            }
            _ => Outcome::Failed(self.server_fault(refusal, connection).unsent()),
        }
    }

    fn redirect(&mut self, refusal: &Refusal) -> Option<()> {
        self.node = self.nodes.at(&refusal.redirect(self.node.address())?);
        self.redirects += 1;
        (self.redirects <= MAX_REDIRECTS).then_some(())
    }

    fn server_fault(&self, refusal: Refusal, connection: &Connection) -> StoreError {
        // The same name may lead to the new primary by now, and a new login may be accepted.
        let is_logged_out = refusal.reason == Reason::NotLoggedIn;
        if refusal.reason == Reason::NotPrimary || is_logged_out {
            connection.retire();
            self.node.pool.suspect_idle();
            self.store().demoted.notify_one();
        }
        let fault = refusal.at(self.node.address());
        match is_logged_out && self.store().dialer.credentials.is_some() {
            true => StoreError::transient("the login has expired").caused_by(fault),
            false => fault,
        }
    }

    async fn confirm(&self, connection: &Connection) -> Result<(), StoreError> {
        let limit = self.deadline.saturating_duration_since(Instant::now()) / 2;
        let replicas = self.store().replica_acks;
        let confirm = acks::confirm(connection, self.node.address(), replicas, limit);
        let outcome = timeout_at(self.deadline, confirm).await;
        outcome.unwrap_or_else(|_| {
            connection.pulse.suspect();
            Err(connection.endpoint.timed_out())
        })?;
        self.still_primary(connection)
    }

    fn still_primary(&self, connection: &Connection) -> Result<(), StoreError> {
        if connection.server.superseded.is_cancelled() || self.store().has_left(self.node.address())
        {
            return Err(StoreError::superseded());
        }
        Ok(())
    }

    fn has_several_keys(&self) -> bool {
        let first = &self.requests[0].key;
        self.requests[1..].iter().any(|other| other.key != *first)
    }

    /// How long a silence may last. It ends a little before the manager sends the requests again.
    fn patience(&self) -> Duration {
        let timeout = self.store().dialer.timeout;
        let patience = self.requests.iter().filter_map(|request| request.patience);
        let patience = patience.min().filter(|time| *time < timeout);
        patience.map_or(timeout, |time| time * 7 / 8)
    }

    fn store(&self) -> &'a StoreState {
        &self.nodes.store
    }
}

/// Sends a command to a Cluster node that is importing its slot.
async fn send_asking(connection: &Connection, command: Cmd) -> Result<Value, StoreError> {
    let mut commands = redis::pipe();
    commands.cmd("ASKING").add_command(command);
    let mut replies = connection.send_all(&commands).await?;
    Ok(replies.pop().unwrap_or(Value::Nil))
}
