//! Lays out a survey as lines of text. Every line is escaped.

use std::time::{Duration, SystemTime};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::survey::{Survey, held_since};
use crate::print::state;
use crate::text::escaped;
use lock_runtime::{Holder, LockError, LockInfo};

/// Each of the two tables has a blank line and a heading above it.
const HEADING_ROWS: usize = 4;
/// A key this wide or narrower is not cut where there is no screen to fit.
const PLAIN_KEY_WIDTH: usize = 200;

pub(super) struct View {
    scope: String,
    /// The last one that succeeded.
    survey: Option<Survey>,
    outage: Option<LockError>,
}

impl View {
    pub fn new(prefix: &str, starts_with: &str) -> Self {
        let mut scope = String::new();
        if !starts_with.is_empty() {
            scope += &format!(" starting with {starts_with:?}");
        }
        if !prefix.is_empty() {
            scope += &format!(" under the prefix {prefix:?}");
        }
        Self {
            scope,
            survey: None,
            outage: None,
        }
    }

    pub fn update(&mut self, round: Result<Survey, LockError>) {
        self.outage = round.map(|survey| self.survey = Some(survey)).err();
    }

    /// At most `rows` lines, and none wider than `columns`.
    pub fn fitted(&self, rows: usize, columns: usize) -> Vec<String> {
        let mut lines = vec![self.summary()];
        if let Some(error) = &self.outage {
            lines.push(escaped(&format!("ERROR, trying again: {error}")));
        }
        if let Some(survey) = &self.survey {
            let room = rows.saturating_sub(lines.len() + HEADING_ROWS);
            // A table gets half of the room, and whatever the other leaves over.
            let oldest = survey.oldest_holds.len().min(room / 2);
            let contended = survey.most_waiters.len().min(room - oldest);
            let oldest = room.saturating_sub(contended.max(1));
            lines.extend(tables(survey, [contended, oldest], columns * 2 / 5));
        }
        lines
            .iter()
            .take(rows)
            .map(|line| cut(line, columns))
            .collect()
    }

    pub fn plain(&self, most: usize) -> Vec<String> {
        let tables =
            (self.survey.iter()).flat_map(|survey| tables(survey, [most; 2], PLAIN_KEY_WIDTH));
        [self.summary()].into_iter().chain(tables).collect()
    }

    fn summary(&self) -> String {
        let Some(survey) = &self.survey else {
            return "Listing the locks".into();
        };
        escaped(&format!(
            "{}  keys{}: {}  waiters: {}  every {}",
            humantime::format_rfc3339_seconds(survey.at),
            self.scope,
            survey.keys,
            survey.waiters,
            span(survey.took + survey.pause()),
        ))
    }
}

fn tables(survey: &Survey, counts: [usize; 2], widest_key: usize) -> Vec<String> {
    let shown = |locks: &[LockInfo], count| {
        let cells = |lock| cells(lock, survey.at);
        Vec::from_iter(locks.iter().take(count).map(cells))
    };
    let tables = [
        (
            "MOST WAITERS",
            &survey.most_waiters,
            shown(&survey.most_waiters, counts[0]),
        ),
        (
            "OLDEST HOLDS",
            &survey.oldest_holds,
            shown(&survey.oldest_holds, counts[1]),
        ),
    ];
    let keys = tables
        .iter()
        .flat_map(|(.., rows)| rows)
        .map(|row| row[0].width());
    let key_width = keys
        .max()
        .unwrap_or(0)
        .min(widest_key)
        .max(tables[0].0.len());
    let line = |[key, waiting, held, mode, holder]: [String; 5]| {
        let key = cut(&key, key_width);
        let padding = " ".repeat(key_width.saturating_sub(key.width()));
        format!("{key}{padding}  {waiting:>7}  {held:>7}  {mode:8}  {holder}")
    };
    let mut lines = Vec::new();
    for (title, all, rows) in tables {
        lines.push(String::new());
        lines.push(line(
            [title, "WAITING", "HELD", "MODE", "HOLDER"].map(String::from),
        ));
        lines.extend(rows.into_iter().map(line));
        lines.extend(all.is_empty().then(|| "(none)".into()));
    }
    lines
}

fn cells(lock: &LockInfo, now: SystemTime) -> [String; 5] {
    // The server's clock may be ahead of ours.
    let age = held_since(lock).map(|since| now.duration_since(since).unwrap_or_default());
    let holder = match &*lock.holders {
        [] => "(changing hands)".into(),
        [only] => briefly(only),
        [oldest, others @ ..] => format!("(+{}) {}", others.len(), briefly(oldest)),
    };
    [
        escaped(&lock.key),
        lock.waiters.len().to_string(),
        age.map_or("-".into(), span),
        lock.holders.first().map_or("-".into(), state),
        escaped(&holder),
    ]
}

/// The function comes last, because it is the longest part and the first to be cut.
fn briefly(holder: &Holder) -> String {
    let (Some(host), Some(pid), Some(function)) = (holder.host(), holder.pid(), holder.function())
    else {
        return holder.to_string();
    };
    let note = holder.note().map(|note| format!(" {note:?}"));
    format!("{host}:{pid}{} {function}", note.unwrap_or_default())
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Counts a terminal's cells, of which a Chinese character takes two.
fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fitting = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used < width
    });
    fitting.chain(['…']).collect()
}
