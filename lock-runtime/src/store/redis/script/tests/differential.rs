//! Holds the script to the rules in `store::record`: both get the same random operations, and must
//! give the same replies, notices and entries.
//!
//! `DIFFERENTIAL_SEEDS=0..10000` runs those seeds; a failure names its own.

mod choices;

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use lock_testkit::{Redis, each_seed};

use super::Stage;
use crate::model::{Access, Site};
use crate::store::record::{Entry, Mark, Micros, Neighbours, Notices, Record, Role};
use crate::store::{Blocked, Claim, ClientId, Hint, Identity, Leaving, Op, Owner, Place, Reply};

/// Time moves in steps of this, and no duration is a multiple of it, so that the script's rounding
/// to milliseconds decides nothing.
const TICK: Micros = 7000;

#[test]
fn the_script_follows_the_rules() {
    let redis = Redis::start();
    let mut seen = BTreeMap::new();
    each_seed("DIFFERENTIAL_SEEDS", 0..90, |seed| {
        let mut trial = Trial::new(&redis, seed);
        for _ in 0..500 {
            // An index remembers the latest place after its waiter has left, which shows only in
            // the places given out after the clock has stepped back. They keep their order.
            if !(trial.is_crowd && trial.has_stepped_back) {
                trial.step(&mut seen);
            }
        }
    });
    println!("{seen:?}");
    let wanted = [
        "called",
        "handed",
        "handed by a shortcut",
        "handed by the index",
        "lingered",
        "paged",
        "paused",
        "permits differ",
        "replayed",
        "resumed",
        "returned",
        "revoked",
        "stepped back",
        "unlisted",
        "waited by a shortcut",
    ];
    assert!(wanted.iter().all(|it| seen.contains_key(it)), "{seen:?}");
}

struct Trial {
    random: Rng,
    stage: Stage,
    actors: Vec<Actor>,
    accesses: &'static [Access],
    record: Record,
    /// Whether the key has had an index. The script then finds a dead entry only when it gets to
    /// it, so it may call waiters in at other times, and knows expiries only within bounds.
    is_crowd: bool,
    has_stepped_back: bool,
    /// Whether holds leave results and vouchers.
    has_legacies: bool,
}

/// A process with one owner at a time.
struct Actor {
    identity: Identity,
    claim: Claim,
    place: Place,
    takes_hand_over: bool,
}

impl Trial {
    fn new(redis: &Redis, seed: u64) -> Self {
        use Access::{Permit, Read, Write};
        let mut random = Rng::with_seed(seed);
        let mixes: [&[_]; 7] = [
            &[Write],
            &[Write],
            &[Write, Read],
            &[Read, Read, Read, Read, Read, Read, Read, Read, Read, Write],
            &[Permit(2)],
            &[Permit(9)],
            &[Write, Read, Permit(5), Permit(5), Permit(2)],
        ];
        let accesses = mixes[random.usize(..mixes.len())];
        let count = [3, 3, 12, 70][random.usize(..4)];
        let able = random.usize(..=count * 2);
        let actor = |index| Actor {
            identity: Identity::new(index as u128),
            claim: Claim {
                owner: Owner(1),
                access: accesses[index % accesses.len()],
                site: Site::Named("shop::claim it"),
                note: (index % 3 == 0).then(|| "a \x1e1;2;3 \x1f note;L".into()),
            },
            place: Place::BACK,
            takes_hand_over: index < able,
        };
        let mut stage = Stage::new(redis);
        stage.deaf = Some(random.u128(..6));
        Self {
            stage,
            actors: (0..count).map(actor).collect(),
            accesses,
            record: Record::default(),
            is_crowd: false,
            has_stepped_back: false,
            has_legacies: seed % 3 == 2,
            random,
        }
    }

    fn step(&mut self, seen: &mut BTreeMap<&str, u32>) {
        let mut see = |what, happened| *seen.entry(what).or_default() += u32::from(happened);
        let stepped_back = self.pass_time();
        self.has_stepped_back |= stepped_back;
        let index = self.choose_actor();
        let op = (self.choose_legacy_op(index)).unwrap_or_else(|| self.choose_op(index));
        self.record.neighbours = match self.random.u8(..40) {
            0 => Neighbours::Waiting,
            _ => Neighbours::Possible,
        };
        // The script's token is the time, whatever came before.
        self.record.last_token = 0;

        let was_detached = (self.record.entries())
            .any(|it| it.mark == Mark::Detached && it.expires > self.stage.now);
        let identity = self.actors[index].identity.clone();
        let listens = |client: ClientId| Some(client.0 % 16) != self.stage.deaf;
        let (reply, notices) = (self.record).apply(&identity, "k", &op, self.stage.now, &listens);
        self.stage.is_awaited = self.record.neighbours == Neighbours::Waiting;
        let batches: [&[_]; 3] = [&["k"], &["k", "neighbour"], &["neighbour", "k"]];
        let keys = batches[self.random.usize(..3)];
        let (mut script_replies, script_notices) = self.stage.run_batch(&identity, &op, keys);
        let script_reply = script_replies.remove(usize::from(keys[0] != "k"));
        let hash = self.stage.hash();
        self.is_crowd |= hash.contains_key("lr1:index");
        let context = format!("at {}, {op:?} of {index} left {hash:#?}", self.stage.now);
        self.compare_replies(&reply, &script_reply, &context);
        for neighbours in &script_replies {
            let (free, _) = Record::default().apply(&identity, "", &op, self.stage.now, &|_| true);
            self.compare_replies(&free, neighbours, &context);
        }
        self.compare_notices(&op, &notices, &script_notices, &context);
        self.compare_entries(&reply, &hash, &context);

        if let Reply::Blocked(blocked) = &reply {
            self.actors[index].place = blocked.place;
        }
        let has = |wanted: fn(&Hint) -> bool| notices.iter().any(|(_, hint)| wanted(hint));
        let by_shortcut = !self.stage.was_general;
        see(
            "waited by a shortcut",
            by_shortcut && matches!(reply, Reply::Blocked(_)),
        );
        let kind = ["handed by a shortcut", "handed by the index"]
            [usize::from(hash.contains_key("lr1:index"))];
        see(kind, by_shortcut && !notices.is_empty());
        see("called", has(|hint| matches!(hint, Hint::CalledIn(_))));
        see("handed", has(|hint| matches!(hint, Hint::Granted { .. })));
        see(
            "lingered",
            self.record.entries().any(|it| it.mark == Mark::Lingers),
        );
        see(
            "replayed",
            matches!(
                reply,
                Reply::Blocked(Blocked {
                    result: Some(_),
                    ..
                })
            ),
        );
        see(
            "resumed",
            matches!((&op, &reply), (Op::Resume { .. }, Reply::Granted { .. })),
        );
        let is_detached = self.record.entries().any(|it| it.mark == Mark::Detached);
        if let Op::Release { leaving, .. } = op {
            let has_changed = was_detached != is_detached;
            see(
                "returned",
                has_changed && matches!(leaving, Leaving::Returning(_)),
            );
            see(
                "revoked",
                has_changed && matches!(leaving, Leaving::Revoking(_)),
            );
        }
        see("paged", hash.contains_key("lr1:line:3"));
        see(
            "paused",
            matches!(reply, Reply::Released { pause: Some(_), .. }),
        );
        see("permits differ", matches!(reply, Reply::PermitsDiffer(_)));
        see("stepped back", stepped_back);
        see(
            "unlisted",
            hash.contains_key("lr1:index") && self.record.holders.len() > 4,
        );
        seen.retain(|_, count| *count > 0);
    }

    /// True if the clock stepped back.
    fn pass_time(&mut self) -> bool {
        let steps_back = !self.is_crowd && self.actors.len() <= 3 && self.random.u8(..100) == 0;
        let longest = if self.random.u8(..60) == 0 { 250 } else { 2 };
        match steps_back {
            true => self.stage.now -= TICK * self.random.u64(500..500_000),
            false => self.stage.now += TICK * self.random.u64(1..=longest),
        }
        // The key takes the line with it, but never a holder.
        if self.stage.now >= self.stage.key_ends {
            let mut holders = self.record.holders.iter();
            assert!(holders.all(|holder| holder.expires <= self.stage.now));
            self.record = Record::default();
            self.stage.delete_key();
        }
        steps_back
    }

    fn compare_replies(&self, rules: &Reply, script: &Reply, context: &str) {
        let compare_obstacles = |rules: &Blocked, script: &Blocked| {
            assert_eq!(rules.place, script.place, "{context}");
            assert_eq!(rules.result, script.result, "{context}");
            assert!(rules.is_far == script.is_far || self.is_crowd, "{context}");
            let holders = self.record.holders.iter().map(Entry::describe);
            let mut obstacles = holders.chain([rules.holder.clone()]);
            assert!(
                obstacles.any(|it| it == script.holder),
                "{script:?} {context}"
            );
            let [exact, told] = [rules, script].map(|it| {
                let is_told = !it.is_far || !self.record.holders.is_empty();
                assert_eq!(it.expires_in.is_some(), is_told, "{context}");
                it.expires_in.map(|time| time.as_millis())
            });
            let Some((exact, told)) = exact.zip(told) else {
                return;
            };
            assert!(told <= exact + 2, "{rules:?} {script:?} {context}");
            assert!(told >= exact || self.is_crowd, "{script:?} {context}");
        };
        match (rules, script) {
            (Reply::Blocked(rules), Reply::Blocked(script)) => compare_obstacles(rules, script),
            (Reply::Inspected(Some(rules)), Reply::Inspected(Some(script))) => {
                let holders = |info: &crate::LockInfo| {
                    std::collections::HashSet::<_>::from_iter(info.holders.clone())
                };
                assert_eq!(holders(rules), holders(script), "{context}");
                assert_eq!(rules.waiters, script.waiters, "{context}");
            }
            _ => assert_eq!(format!("{rules:?}"), format!("{script:?}"), "{context}"),
        }
    }

    fn compare_notices(&self, op: &Op, rules: &Notices, script: &Notices, context: &str) {
        let is_lax = self.is_crowd && matches!(op, Op::Acquire { .. });
        let [rules, script] = [rules, script].map(|notices| {
            let notices = notices.iter();
            let notices =
                notices.filter(|(_, hint)| !(is_lax && matches!(hint, Hint::CalledIn(_))));
            let mut notices = Vec::from_iter(notices.map(|notice| format!("{notice:?}")));
            notices.sort();
            notices
        });
        assert_eq!(rules, script, "{context}");
    }

    /// Reads the hash as docs/internals/redis-format.md describes it.
    fn compare_entries(&self, reply: &Reply, hash: &HashMap<String, String>, context: &str) {
        let stored = hash.iter().filter(|(field, _)| *field != "lr1:chain");
        let stored: BTreeMap<_, _> = stored
            .map(|(field, value)| {
                let entry = value.rsplit('\x1d').next().unwrap();
                let parts = Vec::from_iter(entry.split(' '));
                let [since, life] = [1, 2].map(|index| parts[index].parse::<i64>().unwrap());
                let expires = match field.starts_with("lr2:") {
                    true => self.stage.key_ends,
                    false => (since + life * 1000) as u64,
                };
                (field.clone(), (parts[0], since as u64, expires))
            })
            .filter(|(_, (.., expires))| *expires > self.stage.now)
            .collect();
        let live = Vec::from_iter(
            self.record
                .entries()
                .filter(|it| it.expires > self.stage.now),
        );
        assert_eq!(stored.len(), live.len(), "{live:#?} {context}");
        for entry in &live {
            let format = 1 + u8::from(matches!(entry.mark, Mark::Finished(_)));
            let field = format!("lr{format}:{:032x}:{}", entry.client.0, entry.owner.0);
            let role = match entry.role {
                Role::Holder { .. } => "h",
                Role::Waiter => "w",
                Role::Keeper => "k",
            };
            let is_same = stored.get(&field).is_some_and(|it| {
                (it.0, it.1) == (role, entry.since) && it.2.abs_diff(entry.expires) < 2000
            });
            assert!(is_same, "{entry:?} {context}");
        }

        if matches!(reply, Reply::Released { found: true, .. }) {
            assert_eq!(hash.is_empty(), live.is_empty(), "{context}");
            // A sharer's renewal reads no other entry, so it can't shorten the key's life after
            // the clock has stepped back. The next change of holders does.
            let is_shared = (self.record.holders.iter()).any(|it| it.access != Access::Write);
            let is_exact = !(self.is_crowd || self.has_stepped_back && is_shared);
            if let Some(last) = self.record.expires().filter(|_| is_exact) {
                assert!(
                    self.stage.key_ends < last + 2000,
                    "the key outlives its entries {context}"
                );
            }
        }
    }
}
