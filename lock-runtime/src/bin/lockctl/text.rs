//! Keeps passwords and terminal commands out of what is printed.

use lock_runtime::__private::diagnosis::is_url;

/// Whether a terminal would act on it: a control character, or one that reorders or breaks lines.
pub(super) fn is_command(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_command(c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

/// Taken as a key, a misplaced URL would be printed, password and all.
pub(super) fn key(text: &str) -> Result<String, &'static str> {
    match is_url(text) {
        true => Err("a server's URL goes in LOCK_URL or --url"),
        false => Ok(text.to_owned()),
    }
}
