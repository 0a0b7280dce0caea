//! Notices by `NOTIFY`. Each manager listens on a channel of its own.
//!
//! A payload is a key and a hint, with spaces between the words. The key is `=` and its
//! percent-encoded text, or, if that is too long for a payload, `#` and its hash.

use std::sync::Weak;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::connection::Connection;
use super::table::{ADMITTED, CHANNEL, Query};
use crate::store::{ClientId, Hint, Key, Notice, Owner};

/// The server refuses a payload of 8,000 bytes.
const LONGEST_KEY: usize = 7000;
/// These are escaped, and all that is not ASCII, so that any encoding of the database will do.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

#[derive(Debug, PartialEq)]
enum Subject {
    Key(Key),
    Hash(Vec<u8>),
}

pub(super) fn channel(client: ClientId) -> String {
    format!("{CHANNEL}{:032x}", client.0)
}

/// The first word of a payload.
pub(super) fn subject(key: &str, hash: &[u8]) -> String {
    let subject = format!("={}", percent_encode(key.as_bytes(), ESCAPED));
    match subject.len() > LONGEST_KEY {
        true => format!("#{}", percent_encode(hash, ESCAPED)),
        false => subject,
    }
}

pub(super) fn encode(key: &str, hash: &[u8], hint: Hint) -> String {
    let subject = subject(key, hash);
    match hint {
        Hint::CalledIn(owner) | Hint::Granted { owner, .. } => {
            format!("{subject} {ADMITTED} {}", owner.0)
        }
        Hint::Retry(pause) => format!("{subject} retry {}", pause.as_millis()),
        Hint::Check | Hint::Undone(_) => format!("{subject} check"),
    }
}

fn decode(payload: &str) -> Option<(Subject, Hint)> {
    let words: Vec<_> = payload.split(' ').collect();
    let (subject, hint) = words.split_first()?;
    let subject = match subject.split_at_checked(1)? {
        ("=", key) => Subject::Key(percent_decode_str(key).decode_utf8().ok()?.into()),
        ("#", hash) => Subject::Hash(
            Some(Vec::from_iter(percent_decode_str(hash))).filter(|it| it.len() == 32)?,
        ),
        _ => return None,
    };
    let hint = match hint {
        [ADMITTED, owner] => Hint::CalledIn(Owner(owner.parse().ok()?)),
        ["retry", pause] => Hint::Retry(Duration::from_millis(pause.parse::<u32>().ok()?.into())),
        ["check"] => Hint::Check,
        _ => return None,
    };
    Some((subject, hint))
}

/// Turns the payloads that arrive on `connection` into notices.
pub(super) async fn deliver(
    mut payloads: UnboundedReceiver<String>,
    connection: Weak<Connection>,
    sink: UnboundedSender<Notice>,
) {
    while let Some(payload) = payloads.recv().await {
        if let Some(notice) = notice_in(&payload, &connection).await {
            let _ = sink.send(notice);
        }
    }
}

async fn notice_in(payload: &str, connection: &Weak<Connection>) -> Option<Notice> {
    let (hash, hint) = match decode(payload)? {
        (Subject::Key(key), hint) => return Some(Notice::Key(key, hint)),
        (Subject::Hash(hash), hint) => (hash, hint),
    };
    let connection = connection.upgrade()?;
    let rows = connection.run(Query::Read, &[&vec![hash]]).await.ok()?;
    Some(match rows.first() {
        Some(row) => Notice::Key(connection.key_in(row).ok()?, hint),
        // The row went with a forced release, so only a check of every hold can find the key.
        None => Notice::Reconnected,
    })
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn every_hint_and_key_fits_a_payload_and_comes_back() {
        let hash = |key: &str| Sha256::digest(key).to_vec();
        let retry = Hint::Retry(Duration::from_millis(25));
        let (short, long) = ("a b%20'\0é#", "é".repeat(4096));
        for hint in [Hint::CalledIn(Owner(u64::MAX)), retry, Hint::Check] {
            let subjects = [Subject::Key(short.into()), Subject::Hash(hash(&long))];
            for (key, subject) in [short, &long].into_iter().zip(subjects) {
                let payload = encode(key, &hash(key), hint);
                assert!(payload.len() < 8000 && payload.is_ascii() && !payload.contains('\0'));
                assert_eq!(decode(&payload), Some((subject, hint)));
            }
        }
    }

    #[test]
    fn other_payloads_are_ignored() {
        for payload in ["", "é", "=k", "=k granted 1", "#short check", "=k retry -1"] {
            assert_eq!(decode(payload), None, "{payload}");
        }
    }
}
