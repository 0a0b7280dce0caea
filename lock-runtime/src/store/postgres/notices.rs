//! Notices by `NOTIFY`. Each manager listens on a channel of its own.
//!
//! A payload is a key and a hint, with spaces between the words. The key is `=` and its
//! percent-encoded text, or, if that is too long for a payload, `#` and its hash.

use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::PostgresStore;
use super::task::{KeyHash, Task};
use crate::store::{ClientId, Hint, Key, Notice, Owner};

/// The server refuses a payload of 8,000 bytes.
const LONGEST_KEY: usize = 7000;
/// With these and all that is not ASCII, a payload passes through a database of any encoding.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(super) enum Incoming {
    Payload(String),
    Notice(Notice),
}

#[derive(Debug, PartialEq)]
enum Subject {
    Key(Key),
    Hash(KeyHash),
}

pub(super) fn channel(client: ClientId) -> String {
    format!("lock_{:032x}", client.0)
}

pub(super) fn payload(task: &Task, hint: Hint) -> String {
    encode(&task.key, &task.hash, hint)
}

fn encode(key: &str, hash: &KeyHash, hint: Hint) -> String {
    let mut subject = format!("={}", percent_encode(key.as_bytes(), ESCAPED));
    if subject.len() > LONGEST_KEY {
        subject = format!("#{}", percent_encode(hash, ESCAPED));
    }
    match hint {
        Hint::Admitted(owner) | Hint::Granted { owner, .. } => {
            format!("{subject} admitted {}", owner.0)
        }
        Hint::Retry(pause) => format!("{subject} retry {}", pause.as_millis()),
        Hint::Check => format!("{subject} check"),
    }
}

fn decode(payload: &str) -> Option<(Subject, Hint)> {
    let words: Vec<_> = payload.split(' ').collect();
    let (subject, hint) = words.split_first()?;
    let subject = match subject.split_at_checked(1)? {
        ("=", key) => Subject::Key(percent_decode_str(key).decode_utf8().ok()?.into()),
        ("#", hash) => Subject::Hash(Vec::from_iter(percent_decode_str(hash)).try_into().ok()?),
        _ => return None,
    };
    let hint = match hint {
        ["admitted", owner] => Hint::Admitted(Owner(owner.parse().ok()?)),
        ["retry", pause] => Hint::Retry(Duration::from_millis(pause.parse::<u32>().ok()?.into())),
        ["check"] => Hint::Check,
        _ => return None,
    };
    Some((subject, hint))
}

impl PostgresStore {
    pub(super) fn receive(&self, incoming: Incoming) {
        // The store keeps the receiver.
        let _ = self.dialer.incoming.send(incoming);
    }

    pub(super) async fn deliver_notices(&self, notify: &(dyn Fn(Notice) + Sync)) {
        let mut incoming = self.incoming.lock().await;
        while let Some(next) = incoming.recv().await {
            let notice = match next {
                Incoming::Notice(notice) => Some(notice),
                Incoming::Payload(payload) => self.notice_in(&payload).await,
            };
            notice.into_iter().for_each(notify);
        }
    }

    async fn notice_in(&self, payload: &str) -> Option<Notice> {
        let (hash, hint) = match decode(payload)? {
            (Subject::Key(key), hint) => return Some(Notice::Key(key, hint)),
            (Subject::Hash(hash), hint) => (hash, hint),
        };
        let mut rows = self.cleanup.current()?.read(&[hash]).await.ok()??;
        Some(match rows.remove(&hash) {
            Some(row) => Notice::Key(row.key, hint),
            // The row went with a forced release, so only a check of every hold can find the key.
            None => Notice::Reconnected,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::task::hash;
    use super::*;

    #[test]
    fn every_hint_and_key_fits_a_payload_and_comes_back() {
        let retry = Hint::Retry(Duration::from_millis(25));
        let (short, long) = ("a b%20'\0é#", "é".repeat(4096));
        for hint in [Hint::Admitted(Owner(u64::MAX)), retry, Hint::Check] {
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
