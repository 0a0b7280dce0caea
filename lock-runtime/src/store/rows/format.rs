//! An entry as a row stores it: format 1, which docs/internals/table-formats.md describes.
//!
//! An entry is one line of ASCII: when it was written, how long it lasts from then, and JSON. The
//! times in the JSON are offsets from the first number. So the server can work out a row's expiry,
//! and can put its own time before the entry of a new row.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Access, ResultText, Who};
use crate::store::record::{Entry, Mark, Micros, Record, Role};
use crate::store::{ClientId, Owner};

/// The layout of a row that this version writes. Rows of any other format are left alone.
pub const FORMAT: i16 = 1;
/// Only a waiter's entry contains this, and there a comma and the text of its access follow.
// No user's text can contain it, since JSON escapes its quotation marks.
pub const WAITER: &str = r#""role":"waiter""#;
/// An entry's JSON names its owner, and then goes on with this.
pub(crate) const AFTER_OWNER: &str = r#","role":"#;

/// Ends the `function` of a finished key's keeper. A version that knows no `result` drops that field
/// if it rewrites the entry, but keeps this, and the work is still not done twice.
const FINISHED: &str = "\x1efinished";

/// Later than any real time, and low enough that adding a lease can't overflow.
const END_OF_TIME: Micros = 1 << 60;

/// The client's id and then the owner's number, both big-endian.
pub(crate) type OwnerId = [u8; 24];

/// What a row holds.
pub(super) struct Content {
    /// Each entry with its text, by which a write names it.
    pub entries: Vec<(Entry, String)>,
    pub last_token: u64,
    pub version: i64,
}

#[derive(Serialize, Deserialize)]
struct Fields<'a> {
    client: Cow<'a, str>,
    owner: u64,
    role: StoredRole,
    access: StoredAccess,
    since: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lingers: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    detached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed: Option<i64>,
    pid: u32,
    host: Cow<'a, str>,
    function: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredRole {
    Waiter,
    Holder(i64),
    Keeper,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredAccess {
    Write,
    Read,
    Permits(u32),
}

impl From<Access> for StoredAccess {
    fn from(access: Access) -> Self {
        match access {
            Access::Write => Self::Write,
            Access::Read => Self::Read,
            Access::Permit(permits) => Self::Permits(permits),
        }
    }
}

/// The text that only an entry with this access contains.
pub(super) fn access_text(access: Access) -> String {
    format!(
        r#""access":{}"#,
        serde_json::json!(StoredAccess::from(access))
    )
}

impl Content {
    /// `None` if these are not entries of this format.
    pub fn decode(texts: Vec<String>, last_token: i64, version: i64) -> Option<Self> {
        let decoded = texts.into_iter().map(|text| Some((decode(&text)?, text)));
        let mut entries = decoded.collect::<Option<Vec<_>>>()?;
        entries.sort_by_key(|(e, _)| (e.role == Role::Waiter, e.since, e.client, e.owner));
        let last_token = time(0, last_token)?;
        Some(Self {
            entries,
            last_token,
            version,
        })
    }

    /// An owner of version 0.1 may have joined the line twice. Only its first entry counts.
    pub fn record(&self) -> Record {
        let mut seen = BTreeSet::new();
        let entries = self.entries.iter().map(|(entry, _)| entry);
        let (waiters, holders) = (entries.filter(|entry| seen.insert((entry.client, entry.owner))))
            .cloned()
            .partition(|entry| entry.role == Role::Waiter);
        Record {
            holders,
            waiters,
            last_token: self.last_token,
            is_row: true,
            ..Record::default()
        }
    }
}

pub(super) fn owner_id(client: ClientId, owner: Owner) -> OwnerId {
    let mut id = [0; 24];
    id[..16].copy_from_slice(&client.0.to_be_bytes());
    id[16..].copy_from_slice(&owner.0.to_be_bytes());
    id
}

/// The JSON of this owner's entry starts with this text and then its token's offset, if it holds.
pub(super) fn holder_prefix(client: ClientId, owner: Owner) -> String {
    let (client, owner) = (client.0, owner.0);
    format!(r#"{{"client":"{client:032x}","owner":{owner}{AFTER_OWNER}{{"holder":"#)
}

/// The part of an entry that names its owner.
pub(super) fn owner_text(entry: &str) -> Option<&str> {
    entry.get(entry.find('{')?..entry.find(AFTER_OWNER)? + AFTER_OWNER.len())
}

pub(super) fn expiry(entry: &str) -> Micros {
    let numbers = entry.split(' ').take(2).flat_map(str::parse);
    numbers.fold(0, Micros::saturating_add)
}

/// Set if the record has one entry, and a release would just remove it.
pub(super) fn sole_owner(record: &Record) -> Option<OwnerId> {
    let mut entries = record.entries();
    match (entries.next()?, entries.next()) {
        (entry, None) if entry.role != Role::Keeper => Some(owner_id(entry.client, entry.owner)),
        _ => None,
    }
}

pub(super) fn encode(entry: &Entry) -> String {
    format!("{}{}", entry.written, encode_undated(entry))
}

/// All of an entry's text but the time that it starts with.
pub(super) fn encode_undated(entry: &Entry) -> String {
    let offset = |time: Micros| time as i64 - entry.written as i64;
    let (function, result) = match &entry.mark {
        Mark::Finished(result) => {
            let function = [&entry.who.function, FINISHED].concat();
            (function.into(), Some(result.as_str().into()))
        }
        _ => (Cow::Borrowed(&*entry.who.function), None),
    };
    let fields = Fields {
        client: format!("{:032x}", entry.client.0).into(),
        owner: entry.owner.0,
        role: match entry.role {
            Role::Waiter => StoredRole::Waiter,
            Role::Holder { token } => StoredRole::Holder(offset(token)),
            Role::Keeper => StoredRole::Keeper,
        },
        access: entry.access.into(),
        since: offset(entry.since),
        lingers: entry.mark == Mark::Lingers,
        detached: entry.mark == Mark::Detached,
        resumed: match entry.mark {
            Mark::Resumed(left) => Some(left as i64),
            _ => None,
        },
        pid: entry.who.pid,
        host: Cow::Borrowed(&entry.who.host),
        function,
        note: entry.who.note.as_deref().map(Cow::Borrowed),
        result,
    };
    let json = serde_json::to_string(&fields).expect("numbers and strings are valid JSON");
    format!(" {} {}", offset(entry.expires), in_ascii(json))
}

/// ASCII passes through a database of any encoding.
fn in_ascii(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

fn decode(text: &str) -> Option<Entry> {
    let (written, rest) = text.split_once(' ').filter(|_| !text.contains('\n'))?;
    let (life, json) = rest.split_once(' ')?;
    let written = time(0, written.parse().ok()?)?;
    let fields: Fields<'_> = serde_json::from_str(json).ok()?;
    let finisher = fields.function.strip_suffix(FINISHED);
    let mark = match (finisher, fields.resumed) {
        (Some(_), _) => Mark::Finished(ResultText::new(&fields.result.unwrap_or_default())),
        (_, Some(left)) => Mark::Resumed(time(0, left)?),
        _ if fields.detached => Mark::Detached,
        _ if fields.lingers => Mark::Lingers,
        _ => Mark::None,
    };
    Some(Entry {
        client: ClientId(u128::from_str_radix(&fields.client, 16).ok()?),
        owner: Owner(fields.owner),
        role: match fields.role {
            StoredRole::Waiter => Role::Waiter,
            StoredRole::Holder(token) => Role::Holder {
                token: time(written, token)?,
            },
            StoredRole::Keeper => Role::Keeper,
        },
        access: match fields.access {
            StoredAccess::Write => Access::Write,
            StoredAccess::Read => Access::Read,
            StoredAccess::Permits(permits) => Access::Permit(permits),
        },
        since: time(written, fields.since)?,
        expires: time(written, life.parse().ok()?)?,
        written,
        hand_over: None,
        mark,
        who: Who {
            pid: fields.pid,
            host: fields.host.into_owned(),
            function: finisher.unwrap_or(&fields.function).to_owned(),
            note: fields.note.map(Into::into),
        },
    })
}

fn time(base: Micros, offset: i64) -> Option<Micros> {
    (base.checked_add_signed(offset)).filter(|time| *time < END_OF_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries like these are in people's databases: later versions must go on reading them.
    const FORMAT_1: [&str; 3] = [
        concat!(
            r#"1005 900 {"client":"000000000000000000000000000000ab","owner":7,"#,
            r#""role":{"holder":-4},"access":{"permits":2},"since":-5,"pid":42,"host":"h","#,
            r#""function":"f","note":"\"\n\u00e9\ud83d\udd12\u0000"}"#,
        ),
        concat!(
            r#"1005 800 {"client":"000000000000000000000000000000ab","owner":8,"role":"keeper","#,
            r#""access":"read","since":0,"pid":42,"host":"h","function":"f"}"#,
        ),
        concat!(
            r#"1000 1200 {"client":"000000000000000000000000000000cd","owner":1,"role":"waiter","#,
            r#""access":"write","since":-30,"request":3,"pid":9,"host":"i","function":"g"}"#,
        ),
    ];

    fn record_of(texts: &[&str]) -> Option<Record> {
        let texts = texts.iter().map(|text| text.to_string()).collect();
        Some(Content::decode(texts, 1001, 0)?.record())
    }

    #[test]
    fn format_1_is_read_in_any_order_and_written_back() {
        let [holder, keeper, waiter] = FORMAT_1;
        let record = record_of(&[waiter, keeper, holder]).unwrap();
        let seen = record.entries().map(|e| (e.role, e.since, e.expires));
        let expected = [
            (Role::Holder { token: 1001 }, 1000, 1905),
            (Role::Keeper, 1005, 1805),
            (Role::Waiter, 970, 2200),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
        assert_eq!(record.holders[0].who.note.as_deref(), Some("\"\né🔒\0"));
        // A waiter's `request` asks for a hand-over, which we neither give nor ask for.
        let written = FORMAT_1.map(|text| text.replace(r#""request":3,"#, ""));
        assert_eq!(Vec::from_iter(record.entries().map(encode)), written);
    }

    #[test]
    fn a_keeper_says_whether_it_lingers() {
        let lingering = FORMAT_1[1].replace(r#""pid""#, r#""lingers":true,"pid""#);
        for (text, lingers) in [(FORMAT_1[1], false), (&lingering, true)] {
            let keeper = &record_of(&[text]).unwrap().holders[0];
            assert_eq!(keeper.describe().is_lingering(), lingers);
            assert_eq!(encode(keeper), text);
        }
    }

    #[test]
    fn finished_detached_and_resumed_entries_are_read_and_written_back() {
        let [holder, keeper, _] = FORMAT_1;
        let bare = keeper.replace(r#""f"}"#, r#""f\u001efinished"}"#);
        let finished = bare.replace('}', r#","result":"[\"\u00e9\"]"}"#);
        let with = |text: &str, field| text.replace(r#""pid""#, &format!(r#"{field},"pid""#));
        let cases = [
            (finished, Mark::Finished(ResultText::new(r#"["é"]"#))),
            (with(keeper, r#""detached":true"#), Mark::Detached),
            (with(holder, r#""resumed":70"#), Mark::Resumed(70)),
        ];
        for (text, mark) in cases {
            let entry = &record_of(&[&text]).unwrap().holders[0];
            assert_eq!((&entry.mark, &*entry.who.function), (&mark, "f"));
            assert_eq!(encode(entry), text);
        }
        let rewritten = &record_of(&[&bare]).unwrap().holders[0];
        assert_eq!(rewritten.mark, Mark::Finished(ResultText::default()));
    }

    #[test]
    fn an_owner_that_joined_twice_has_one_place() {
        let again = FORMAT_1[2].replace("-30", "-20");
        let record = record_of(&[&again, FORMAT_1[2]]).unwrap();
        assert_eq!(Vec::from_iter(record.entries().map(|e| e.since)), [970]);
    }

    #[test]
    fn damaged_entries_are_not_read() {
        let out_of_range = FORMAT_1[0].replace("900", &i64::MAX.to_string());
        let (bad_client, two_lines) = (
            FORMAT_1[0].replace("ab", "xy"),
            [FORMAT_1[0], "\n"].concat(),
        );
        for text in ["", "1 2 {}", &bad_client, &out_of_range, &two_lines] {
            assert_eq!(record_of(&[text]), None, "{text}");
        }
    }
}
