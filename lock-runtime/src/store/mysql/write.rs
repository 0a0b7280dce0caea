//! The transaction that makes a batch of changes.
//!
//! It first locks the rows that exist, in the order of their hashes, so that two batches don't
//! deadlock. A row's entries are one text, in which each ends with a newline. The conditions are
//! searches in that text, which can't match by chance since every entry names its owner.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::script::{NOW, Reply, incomplete, literal};
use crate::store::rows::format::{FORMAT, WAITER};
use crate::store::rows::{Change, Edit, FirstHolder, SoleHolder, Written};
use crate::store::{Key, StoreError};

/// The SHA-256 of a key, which fits an index as a long key would not.
pub(super) type KeyHash = [u8; 32];

/// Changes beyond this many bytes are left to the next round, as a request's size is limited.
const MOST_BYTES: usize = 1 << 20;
/// The server's stack limits how deep an expression may be.
const MOST_NESTED_CALLS: usize = 32;

pub(super) fn hash(key: &Key) -> KeyHash {
    Sha256::digest(&**key).into()
}

pub(super) fn is_among<'a>(hashes: impl IntoIterator<Item = &'a KeyHash>) -> String {
    let literals = Vec::from_iter(hashes.into_iter().map(literal));
    format!("key_hash IN ({})", literals.join(","))
}

/// Each list is in the order of the hashes.
#[derive(Default)]
pub(super) struct Transaction<'a> {
    new: Vec<(KeyHash, &'a Key, Option<&'a FirstHolder>)>,
    leaving: Vec<(KeyHash, &'a Key, &'a SoleHolder)>,
    edits: Vec<(KeyHash, &'a Key, &'a Edit)>,
}

impl<'a> Transaction<'a> {
    pub fn new(changes: &'a [(Key, Change)]) -> Self {
        let mut sorted = Vec::from_iter(changes.iter().map(|(key, it)| (hash(key), key, it)));
        sorted.sort_unstable_by_key(|it| it.0);
        let (mut this, mut bytes) = (Self::default(), 0);
        for (hash, key, change) in sorted {
            match change {
                _ if bytes > MOST_BYTES => break,
                Change::Create(holder) => {
                    bytes += key.len() + holder.as_ref().map_or(0, |it| it.undated_entry.len());
                    this.new.push((hash, key, holder.as_ref()));
                }
                Change::DeleteSole(holder) => this.leaving.push((hash, key, holder)),
                Change::Edit(edit) => {
                    let texts = [&edit.required, &edit.expired, &edit.added];
                    bytes += texts.into_iter().flatten().map(String::len).sum::<usize>();
                    this.edits.push((hash, key, edit));
                }
                _ => {}
            }
        }
        this
    }

    pub fn hashes(&self) -> Vec<(KeyHash, Key)> {
        let new = self.new.iter().map(|it| (it.0, it.1.clone()));
        let leaving = self.leaving.iter().map(|it| (it.0, it.1.clone()));
        let edits = self.edits.iter().map(|it| (it.0, it.1.clone()));
        new.chain(leaving).chain(edits).collect()
    }

    /// `None` if there is nothing to write.
    pub fn script(&self, patience: Duration) -> Option<String> {
        let hashes = self.hashes();
        if hashes.is_empty() {
            return None;
        }
        // InnoDB's own limit is in whole seconds. Each server takes the other's limit for a comment.
        let (millis, seconds) = (patience.as_millis().max(1), patience.as_secs_f64());
        let mut script = format!(
            "BEGIN; /*M! SET STATEMENT max_statement_time = {seconds:.6} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({millis}) */ key_hash, version FROM lock_records WHERE {} \
             FOR UPDATE; ",
            is_among(hashes.iter().map(|it| &it.0))
        );
        script += &self.insertion();
        script += &self.deletion();
        for (hash, _, edit) in &self.edits {
            script += &edition(hash, edit);
        }
        let may_be_empty = self.edits.iter().filter(|it| it.2.added.is_empty());
        if may_be_empty.clone().next().is_some() {
            let rows = is_among(may_be_empty.map(|it| &it.0));
            script += &format!(
                "DELETE FROM lock_records WHERE {rows} AND entries = '' AND format = {FORMAT}; "
            );
        }
        Some(script + "COMMIT")
    }

    /// An `INSERT` reads the clock before it waits for its row, and another client's whole hold could
    /// pass in between. So a row is added with a `last_token` of 0, and then given the time. A plain
    /// `INSERT` would also deadlock with those of other clients.
    fn insertion(&self) -> String {
        if self.new.is_empty() {
            return String::new();
        }
        let values = Vec::from_iter(self.new.iter().map(|(hash, key, holder)| {
            let (hash, key) = (literal(hash), literal(key.as_bytes()));
            let entries = lines(holder.map(|it| &it.undated_entry));
            let life = holder.map_or(0, |it| it.life);
            format!("({hash},{key},{FORMAT},0,0,{life},{entries})")
        }));
        let are_new = is_among(self.new.iter().map(|it| &it.0)) + " AND last_token = 0";
        format!(
            "INSERT INTO lock_records (key_hash, lock_key, format, version, last_token, expires_at, entries) \
             VALUES {} ON DUPLICATE KEY UPDATE format = format; {}\
             UPDATE lock_records SET last_token = LAST_INSERT_ID({NOW}), version = last_token, \
             expires_at = expires_at + last_token, \
             entries = IF(entries = '', '', CONCAT(last_token, entries)) WHERE {are_new}; ",
            values.join(","),
            which_of(self.new.len(), &are_new),
        )
    }

    fn deletion(&self) -> String {
        if self.leaving.is_empty() {
            return String::new();
        }
        // The text's place in the list is that of the row's hash.
        let hashes = Vec::from_iter(self.leaving.iter().map(|it| literal(it.0))).join(",");
        let texts = Vec::from_iter(self.leaving.iter().map(|it| literal(&it.2.text))).join(",");
        let are_sole = format!(
            "key_hash IN ({hashes}) AND format = {FORMAT} \
             AND LOCATE(x'0a', entries) = LENGTH(entries) \
             AND LOCATE(ELT(FIELD(key_hash, {hashes}), {texts}), entries) \
             AND SUBSTRING_INDEX(entries, ' ', 1) \
               + SUBSTRING_INDEX(SUBSTRING_INDEX(entries, ' ', 2), ' ', -1) > @now"
        );
        let which = which_of(self.leaving.len(), &are_sole);
        format!("SET @now = {NOW}; {which}DELETE FROM lock_records WHERE {are_sole}; ")
    }

    /// Reads the replies in the order of [`script`](Self::script). It leaves out the keys whose
    /// answer is `No`.
    pub fn outcomes(&self, replies: Vec<Reply>) -> Result<HashMap<Key, Written>, StoreError> {
        let mut replies = replies.into_iter();
        let mut after = |skipped| replies.nth(skipped).ok_or_else(incomplete);
        let versions: HashMap<KeyHash, i64> = HashMap::from_iter(after(2)?.parsed()?);
        let mut outcomes = HashMap::new();
        let mut changed = |keys: Vec<(KeyHash, &Key)>, written: fn(u64) -> Written| {
            let (mut reply, mut listed) = (after(1)?, HashSet::from([keys[0].0]));
            if keys.len() > 1 {
                (listed, reply) = (HashSet::from_iter(reply.parsed()?), after(0)?);
            }
            let made =
                (keys.into_iter()).filter(|it| reply.changed_rows > 0 && listed.contains(&it.0));
            outcomes.extend(made.map(|it| (it.1.clone(), written(reply.number))));
            Ok::<_, StoreError>(())
        };
        if !self.new.is_empty() {
            let keys = self.new.iter().map(|it| (it.0, it.1));
            changed(keys.collect(), |token| Written::Created { token })?;
        }
        if !self.leaving.is_empty() {
            let keys = self.leaving.iter().map(|it| (it.0, it.1));
            changed(keys.collect(), |_| Written::Yes)?;
        }
        for (hash, key, edit) in &self.edits {
            let removals = (edit.required.len() + edit.expired.len()).div_ceil(MOST_NESTED_CALLS);
            let written = match after(removals.max(1))?.changed_rows {
                0 => Written::No,
                _ if versions.get(hash) == Some(&edit.seen_version) => Written::Yes,
                _ => Written::OnChangedRow,
            };
            outcomes.insert((*key).clone(), written);
        }
        Ok(outcomes)
    }
}

/// An `UPDATE` or a `DELETE` tells only how many rows it changed. For one row, that is enough.
fn which_of(rows: usize, condition: &str) -> String {
    match rows {
        1 => String::new(),
        _ => format!("SELECT key_hash FROM lock_records WHERE {condition} FOR UPDATE; "),
    }
}

fn lines<'a>(entries: impl IntoIterator<Item = &'a String>) -> String {
    literal(String::from_iter(
        entries.into_iter().flat_map(|it| [it, "\n"]),
    ))
}

/// Puts the entries that stay into `@rest`, and then updates the row if the conditions hold.
///
/// Every edit changes `version`, so the row is as it was read if that is. Otherwise its expiry is not
/// known, and can only rise. That delays nothing but a sweep.
fn edition(hash: &KeyHash, edit: &Edit) -> String {
    let row = format!("key_hash = {} AND format = {FORMAT}", literal(hash));
    let mut script = String::new();
    let mut rest = format!("(SELECT entries FROM lock_records WHERE {row} FOR UPDATE)");
    for (index, entry) in edit.required.iter().chain(&edit.expired).enumerate() {
        if index > 0 && index % MOST_NESTED_CALLS == 0 {
            script += &format!("SET @rest = {rest}; ");
            rest = "@rest".into();
        }
        rest = format!("REPLACE({rest}, {}, '')", lines([entry]));
    }

    let mut conditions = vec![row, "@rest IS NOT NULL".into()];
    let is_there = |entry| format!("LOCATE({}, entries)", lines([entry]));
    conditions.extend(edit.required.iter().map(is_there));
    let has_no_entry = |owner| format!("LOCATE({}, @rest) = 0", literal(owner));
    conditions.extend(edit.added_owners().map(has_no_entry));
    let mut last_token = "last_token".into();
    if let Some(grant) = &edit.grant {
        let count = |text: &str| {
            let (length, text) = (text.len(), literal(text));
            format!("(LENGTH(@rest) - LENGTH(REPLACE(@rest, {text}, ''))) DIV {length}")
        };
        let holders = format!("{} - {}", count("\n"), count(WAITER));
        let (alike, alike_waiters) = (&grant.access, format!("{WAITER},{}", grant.access));
        let added = edit.added.iter().filter(|it| !it.contains(WAITER)).count() as i64;
        conditions.push(format!("{holders} <= {}", grant.capacity - added));
        conditions.push(format!(
            "{holders} = {} - {}",
            count(alike),
            count(&alike_waiters)
        ));
        conditions.extend(grant.seen_token.map(|seen| format!("last_token = {seen}")));
        last_token = format!("GREATEST(last_token + 1, {})", grant.token);
    }
    let (seen, expires) = (edit.seen_version, edit.expires);
    format!(
        "{script}SET @rest = {rest}; UPDATE lock_records \
         SET expires_at = IF(version = {seen}, {expires}, GREATEST(expires_at, {expires})), \
         version = GREATEST(version + 1, {NOW}), last_token = {last_token}, \
         entries = CONCAT(@rest, {}) WHERE {}; ",
        lines(&edit.added),
        conditions.join(" AND "),
    )
}
