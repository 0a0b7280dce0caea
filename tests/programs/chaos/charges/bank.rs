//! A bank that knows no idempotency keys: it takes the money each time that it is asked.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::messages::{Attempt, Receipt};
use super::tally::Tally;
use crate::connection::{Connection, listen};

const LONGEST_WAIT_FOR_A_CHARGE: Duration = Duration::from_secs(40);

pub struct Bank {
    tally: Arc<Mutex<Tally>>,
    random: Mutex<Rng>,
    /// The cashier whose next charge is to be held, and whom to give it.
    trap: Mutex<Option<(usize, mpsc::Sender<HeldCharge>)>>,
}

/// The money is taken, and the body waits for its receipt until this is dropped.
pub struct HeldCharge {
    pub charge: usize,
    pub receipt: Receipt,
    _hold: oneshot::Sender<()>,
}

impl Bank {
    pub async fn open(tally: Arc<Mutex<Tally>>, random: Rng) -> Result<(Arc<Self>, SocketAddr)> {
        let bank = Arc::new(Self {
            tally,
            random: Mutex::new(random),
            trap: Mutex::default(),
        });
        let serving = bank.clone();
        let address = listen(move |body| serving.clone().serve(body)).await?;
        Ok((bank, address))
    }

    /// Lets a fault come between the work and its record, where it can do the most harm.
    pub fn hold_a_charge(&self, cashier: usize) -> Result<HeldCharge> {
        let (sender, held) = mpsc::channel();
        *self.trap.lock().unwrap() = Some((cashier, sender));
        let held = held.recv_timeout(LONGEST_WAIT_FOR_A_CHARGE);
        held.with_context(|| format!("no progress: cashier {cashier} makes no charge"))
    }

    async fn serve(self: Arc<Self>, mut body: Connection) -> Result<()> {
        let attempt: Attempt = body.receive().await?;
        let mut random = self.random.lock().unwrap().fork();
        let delay = Duration::from_millis(random.u64(..60));
        if random.u8(..8) == 0 {
            self.tally.lock().unwrap().decline(attempt);
            sleep(delay).await;
            return body.send(&None::<Receipt>).await;
        }

        let receipt = format!("receipt-{:016x}", random.u64(..));
        self.tally.lock().unwrap().take_money(attempt, &receipt);
        let trap = (self.trap.lock().unwrap()).take_if(|(cashier, _)| *cashier == attempt.cashier);
        match trap {
            Some((_, coordinator)) => {
                let (hold, let_go) = oneshot::channel();
                let _ = coordinator.send(HeldCharge {
                    charge: attempt.charge,
                    receipt: receipt.clone(),
                    _hold: hold,
                });
                let _ = let_go.await;
            }
            None => sleep(delay).await,
        }
        self.tally.lock().unwrap().give_receipt(attempt);
        body.send(&Some(receipt)).await
    }
}
