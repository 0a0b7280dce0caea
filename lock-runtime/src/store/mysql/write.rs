//! The transaction that makes a batch of changes.
//!
//! It locks the rows that exist, in the order of their hashes, so that two batches don't deadlock.
//! Each row that it writes gets one new version, which shows afterwards what was made. A row's entries
//! are one text, and the conditions are searches in it. None matches by chance, as entries name owners.

use std::collections::HashMap;
use std::time::Duration;

use super::script::{NOW, Results, literal, next};
use crate::store::rows::format::{FORMAT, WAITER};
use crate::store::rows::key_hash::{KeyHash, hash};
use crate::store::rows::{Change, Edit, Written};
use crate::store::{Key, StoreError};

/// A request's size is limited, so changes beyond this many bytes are left to the next round.
const MOST_BYTES: usize = 1 << 20;

/// Each heartbeat puts its whole row into the binary log twice, so a long text is stored compressed.
pub(super) const ENTRIES: &str =
    "IF(LEFT(entries, 1) = 'z', UNCOMPRESS(SUBSTRING(entries, 2)), entries)";
const NEW_ENTRIES: &str = "IF(LENGTH(@new) > 2000, CONCAT('z', COMPRESS(@new)), @new)";

/// The server would scan a small table, and then wait for rows of other keys.
pub(super) const BY_HASH: &str = "lock_records FORCE INDEX (PRIMARY)";

pub(super) fn is_among(hashes: &[KeyHash]) -> String {
    format!(
        "key_hash IN ({})",
        Vec::from_iter(hashes.iter().map(literal)).join(",")
    )
}

/// `None` if there is nothing to write.
pub(super) fn script(
    changes: &[(Key, Change)],
    version: i64,
    patience: Duration,
) -> Option<String> {
    let mut sorted = Vec::from_iter(changes.iter().map(|(key, it)| (hash(key), key, it)));
    sorted.sort_unstable_by_key(|it| it.0);
    let (mut all, mut new, mut leaving) = (Vec::new(), Vec::new(), Vec::new());
    let (mut values, mut texts, mut body) = (String::new(), String::new(), String::new());
    for (hash, key, change) in sorted {
        match change {
            _ if values.len() + body.len() > MOST_BYTES => break,
            Change::Create(holder) => {
                let entries = lines(holder.iter().map(|it| &it.undated_entry));
                let (key, life) = (literal(&**key), holder.as_ref().map_or(0, |it| it.life));
                values += &format!(
                    ",({},{key},{FORMAT},{version},0,{life},{entries})",
                    literal(hash)
                );
                new.push(hash);
            }
            Change::DeleteSole(holder) => {
                texts += &format!(" WHEN {} THEN {}", literal(hash), literal(&holder.text));
                leaving.push(hash);
            }
            Change::Edit(edit) => body += &edition(&hash, edit, version),
            _ => continue,
        }
        all.push(hash);
    }
    // An `INSERT` reads the clock before it waits for its row, and another client's whole hold could
    // pass in between. So a row is added, and then given the time. A plain `INSERT` would deadlock.
    if let Some(values) = values.strip_prefix(',') {
        body += &format!(
            "INSERT INTO lock_records (key_hash, lock_key, format, version, last_token, expires_at, entries) \
             VALUES {values} ON DUPLICATE KEY UPDATE format = format; \
             UPDATE {BY_HASH} SET last_token = {NOW}, expires_at = expires_at + last_token, \
             entries = IF(entries = '', '', CONCAT(last_token, entries)) WHERE {} AND version = {version}; ",
            is_among(&new)
        );
    }
    if !leaving.is_empty() {
        body += &format!(
            "DELETE lock_records FROM {BY_HASH} WHERE {} AND format = {FORMAT} AND LOCATE(x'0a', entries) = LENGTH(entries) \
             AND IF(LOCATE(CASE key_hash{texts} END, entries), SUBSTRING_INDEX(entries, ' ', 1) \
               + SUBSTRING_INDEX(SUBSTRING_INDEX(entries, ' ', 2), ' ', -1), 0) > {NOW}; ",
            is_among(&leaving)
        );
    }
    // InnoDB's own limit is in whole seconds. Each server takes the other's limit for a comment.
    let (millis, seconds) = (patience.as_millis().max(1), patience.as_secs_f64());
    let rows = format!(
        "key_hash, version, last_token FROM {BY_HASH} WHERE {}",
        is_among(&all)
    );
    (!all.is_empty()).then(|| {
        format!(
            "BEGIN; /*M! SET STATEMENT max_statement_time = {seconds:.6} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({millis}) */ {rows} FOR UPDATE; {body}SELECT {rows}; COMMIT"
        )
    })
}

/// From the rows as they were before and after.
pub(super) fn outcomes(
    changes: &[(Key, Change)],
    version: i64,
    mut results: Results,
) -> Result<Vec<Written>, StoreError> {
    let by_hash = |rows: Vec<(KeyHash, i64, u64)>| rows.into_iter().map(|it| (it.0, (it.1, it.2)));
    let before: HashMap<_, _> = by_hash(next(&mut results)?).collect();
    let after: HashMap<_, _> = by_hash(next(&mut results)?).collect();
    let outcome = |hash, change: &_| match (change, before.get(&hash), after.get(&hash)) {
        (_, Some(_), None) => Written::Yes,
        (_, _, now) if now.is_none_or(|it| it.0 != version) => Written::No,
        (Change::Create(_), _, Some(&(_, token))) => Written::Created { token },
        (Change::Edit(edit), Some(old), _) if old.0 == edit.seen_version => Written::Yes,
        _ => Written::OnChangedRow,
    };
    Ok(changes
        .iter()
        .map(|it| outcome(hash(&it.0), &it.1))
        .collect())
}

fn lines<'a>(entries: impl IntoIterator<Item = &'a String>) -> String {
    literal(String::from_iter(
        entries.into_iter().flat_map(|it| [it, "\n"]),
    ))
}

/// Puts the entries that stay into `@rest`, and updates the row if it is as it was read, or if the
/// conditions hold. In that case its expiry is not known, and can only rise, which delays a sweep.
fn edition(hash: &KeyHash, edit: &Edit, version: i64) -> String {
    let row = format!("key_hash = {} AND format = {FORMAT}", literal(hash));
    let mut script = format!(
        "SET @old = (SELECT {ENTRIES} FROM lock_records WHERE {row} FOR UPDATE); SET @rest = @old; "
    );
    // The server's stack limits how deep an expression may be.
    for removed in Vec::from_iter(edit.required.iter().chain(&edit.expired)).chunks(32) {
        let without = |rest, entry: &&_| format!("REPLACE({rest}, {}, '')", lines([*entry]));
        script += &format!(
            "SET @rest = {}; ",
            removed.iter().fold("@rest".into(), without)
        );
    }
    let is_there = |entry| format!(" AND LOCATE({}, @old)", lines([entry]));
    let is_absent = |owner| format!(" AND NOT LOCATE({}, @rest)", literal(owner));
    let mut conditions = String::from_iter(edit.required.iter().map(is_there));
    conditions.extend(edit.added_owners().map(is_absent));
    let mut last_token = "last_token".into();
    if let Some(grant) = &edit.grant {
        let count = |text: &str| {
            let (length, text) = (text.len(), literal(text));
            format!("(LENGTH(@rest) - LENGTH(REPLACE(@rest, {text}, ''))) DIV {length}")
        };
        let holders = format!("{} - {}", count("\n"), count(WAITER));
        let (alike, waiting) = (
            count(&grant.access),
            count(&format!("{WAITER},{}", grant.access)),
        );
        let room =
            grant.capacity - edit.added.iter().filter(|it| !it.contains(WAITER)).count() as i64;
        conditions += &format!(" AND {holders} <= {room} AND {holders} = {alike} - {waiting}");
        conditions.extend(grant.seen_token.map(|it| format!(" AND last_token = {it}")));
        last_token = format!("GREATEST(last_token + 1, {})", grant.token);
    }
    let (seen, expires, added) = (edit.seen_version, edit.expires, lines(&edit.added));
    script += &format!(
        "SET @new = CONCAT(@rest, {added}); \
         UPDATE lock_records SET expires_at = IF(version = {seen}, {expires}, GREATEST(expires_at, {expires})), \
         version = {version}, last_token = {last_token}, entries = {NEW_ENTRIES} \
         WHERE {row} AND @new IS NOT NULL AND IF(version = {seen}, TRUE, TRUE{conditions}); "
    );
    if edit.added.is_empty() {
        script += &format!(
            "DELETE FROM lock_records WHERE {row} AND version = {version} AND entries = ''; "
        );
    }
    script
}
