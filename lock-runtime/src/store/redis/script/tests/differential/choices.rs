//! Draws who acts next in a trial, and what it asks for.

use std::time::Duration;

use super::Trial;
use crate::model::timing::COURTEOUS_STREAK;
use crate::model::{Access, Bequest, Legacy, ResultText, VoucherId};
use crate::store::record::{Entry, Mark, Role};
use crate::store::{HandOver, InLine, Keep, Leaving, Op, Place};

/// None is a multiple of the trial's tick.
const DURATIONS: [u64; 4] = [100, 1300, 3000, 30_000];

impl Trial {
    /// Often a holder, so that a long line moves.
    pub(super) fn choose_actor(&mut self) -> usize {
        match self.record.holders.first() {
            Some(holder) if holder.mark != Mark::Detached && self.random.u8(..5) == 0 => {
                holder.client.0 as usize
            }
            _ => self.random.usize(..self.actors.len()),
        }
    }

    pub(super) fn choose_legacy_op(&mut self, index: usize) -> Option<Op> {
        let (random, actor) = (&mut self.random, &mut self.actors[index]);
        let (claim, first) = (actor.claim.clone(), self.record.holders.first());
        let is_its = |it: &Entry| it.client == actor.identity.client && it.owner == claim.owner;
        let own = self.record.entries().find(|it| is_its(it));
        // An owner that waits in line never resumes.
        let is_waiting = own.is_some_and(|it| it.role == Role::Waiter);
        if !self.has_legacies || claim.access != Access::Write || is_waiting || random.bool() {
            return None;
        }
        let time = Duration::from_millis(DURATIONS[random.usize(..3)]);
        let voucher = VoucherId([random.u8(1..3); 24]);
        let settle = |content| Op::Settle {
            claim: claim.clone(),
            token: first.map_or(1, |it| it.since),
            legacy: Legacy { content, time },
        };
        let owner = claim.owner;
        let has_resumed = own.is_some_and(|it| matches!(it.mark, Mark::Resumed(_)));
        Some(match random.u8(if has_resumed { 3..20 } else { 0..10 }) {
            0 => settle(Bequest::Result(ResultText::new(
                ["", "[\"é \"]"][index % 2],
            ))),
            1..4 => settle(Bequest::Voucher(voucher)),
            4..7 => Op::Resume {
                claim,
                ttl: time,
                voucher,
            },
            7..9 | 10.. => Op::Release {
                owner,
                leaving: Leaving::Returning(voucher),
            },
            9 => Op::Release {
                owner,
                leaving: Leaving::Revoking(voucher),
            },
        })
    }

    pub(super) fn choose_op(&mut self, index: usize) -> Op {
        let (random, actor) = (&mut self.random, &mut self.actors[index]);
        let is_its = |entry: &&Entry| {
            entry.client == actor.identity.client && entry.owner == actor.claim.owner
        };
        let entry = self.record.entries().find(is_its);
        let time = Duration::from_millis(DURATIONS[random.usize(..DURATIONS.len())]);
        let hand_over = actor.takes_hand_over.then(|| HandOver {
            request: random.u32(1..9),
            // The key lives only as long as its holder, and must outlast the line.
            lease: time.max(Duration::from_millis(1300)),
        });
        let place = match random.u8(..4) {
            0 => actor.place,
            _ => Place::BACK,
        };
        // No two waiters have the same place.
        let is_taken = |entry: &Entry| entry.since == place.0;
        let place = Some(place).filter(|_| !self.record.entries().any(is_taken));
        let is_far = random.u8(..5) == 0;
        let line = InLine {
            place: place.unwrap_or(Place::BACK),
            hand_over: hand_over.filter(|_| !is_far),
            is_far,
        };
        let (claim, role) = (actor.claim.clone(), entry.map(|entry| entry.role));
        match (random.u8(..100), role) {
            (0, _) => Op::ForceRelease,
            (1..3, _) => Op::Inspect,
            (3..6, _) | (6..25, Some(Role::Holder { .. })) => Op::Renew {
                claim,
                ttl: time,
                token: entry.map_or(1, |entry| entry.since),
            },
            (90.., _) | (35.., Some(Role::Holder { .. })) => {
                // A manager knows of its own expiry, and never asks a brief release about it.
                let field = format!("lr1:{}:{}", actor.identity.id, claim.owner.0);
                let is_gone = !self.stage.hash().contains_key(&field);
                let is_brief_hold = |entry: &Entry| {
                    matches!(entry.role, Role::Holder { .. })
                        && entry.access == Access::Write
                        && (entry.since..entry.expires).contains(&self.stage.now)
                        && u128::from(self.stage.now - entry.since) < COURTEOUS_STREAK.as_micros()
                };
                let brief = (is_gone || entry.is_some_and(is_brief_hold)) && random.bool();
                actor.claim.owner.0 += u64::from(random.u8(..10) > 0);
                if actor.claim.owner != claim.owner {
                    actor.claim.access = self.accesses[random.usize(..self.accesses.len())];
                }
                let keeps = !brief && random.u8(..10) == 0;
                let [min_hold, linger] =
                    [(); 2].map(|()| Duration::from_millis([0, 100, 1300][random.usize(..3)]));
                let ends_soon = entry.is_some_and(|it| it.expires < self.stage.now + 3_000_000);
                let keep = Keep {
                    min_hold,
                    linger,
                    rest_of_lease: ends_soon && random.bool(),
                };
                Op::Release {
                    owner: claim.owner,
                    leaving: match brief {
                        true => Leaving::Brief,
                        false => Leaving::Keeping(if keeps { keep } else { Keep::default() }),
                    },
                }
            }
            _ => Op::Acquire {
                claim,
                ttl: time,
                line: (random.u8(..8) > 0).then_some(line),
                remembers: false,
            },
        }
    }
}
