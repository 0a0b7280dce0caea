//! The checks of options against their limits, each other and the function's arguments.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::{Error, Result};

use crate::arguments::Names;
use crate::options::{Options, Time};
use crate::template::{Part, Placeholder, Template, leading_path};

// The runtime has the same limits, for values that are computed.
const MIN_LEASE: Duration = Duration::from_millis(100);
const MAX_LEASE: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn check(options: &Options, names: &Names) -> Result<()> {
    for template in &options.keys {
        check_template(template, options.keys_are_listed, names)
            .map_err(|message| Error::new(template.literal.span(), message))?;
    }
    check_times(options)?;
    check_conflicts(options)?;
    match &options.guard {
        Some(guard) if names.variable(&guard.unraw().to_string()).is_some() => Err(Error::new(
            guard.span(),
            format!("the guard would hide the argument `{guard}`; give it another name"),
        )),
        _ => Ok(()),
    }
}

type Verdict = std::result::Result<(), String>;

fn check_template(template: &Template, is_listed: bool, names: &Names) -> Verdict {
    let is_constant = template.placeholders().next().is_none();
    for part in &template.parts {
        match part {
            Part::Value(placeholder) => check_name(placeholder, names)?,
            Part::Text(text) => check_other_syntax(text, is_constant, names)?,
        }
    }
    let mut collections = template.placeholders().filter(|value| value.each);
    match (collections.next(), collections.next()) {
        (Some(first), Some(second)) => Err(format!(
            "a key can repeat over one collection, not both `{first}` and `{second}`; \
             give each a key of its own in the list"
        )),
        (Some(each), None) if !is_listed => Err(format!(
            "`{each}` makes several keys, so it goes in a list; write `key = [{}]`",
            template.literal.token(),
        )),
        _ => Ok(()),
    }
}

fn check_name(placeholder: &Placeholder, names: &Names) -> Verdict {
    let name = &placeholder.name;
    if names.variable(name).is_some() {
        return Ok(());
    }
    let fix = if let Some(near) = nearest(name, names.iter()) {
        let meant = placeholder.to_string().replacen(name, near, 1);
        format!("did you mean `{meant}`?")
    } else if names.iter().next().is_none() {
        "it has none, so add one or remove the placeholder".to_owned()
    } else {
        let all = Vec::from_iter(names.iter()).join("`, `");
        format!("a placeholder can start with `{all}`")
    };
    Err(format!(
        "`{name}` is not an argument of this function; {fix}"
    ))
}

/// Finds an argument written as a placeholder of `format!`, Spring or a shell.
fn check_other_syntax(text: &str, is_constant: bool, names: &Names) -> Verdict {
    const SYNTAXES: [(&str, &str); 6] = [
        ("${", "}"),
        ("#{", "}"),
        ("{", "}"),
        ("<", ">"),
        ("#", ""),
        ("$", ""),
    ];
    let starts = text.char_indices().map(|(start, _)| &text[start..]);
    for (rest, (open, close)) in starts.flat_map(|rest| SYNTAXES.map(|syntax| (rest, syntax))) {
        let Some(inside) = rest.strip_prefix(open) else {
            continue;
        };
        let inside = match close {
            "" => leading_path(inside),
            close => inside.split_once(close).map_or("", |(inside, _)| inside),
        };
        let path = inside.trim_start().trim_start_matches("r#");
        let path = leading_path(path);
        let root = path.split('.').next().unwrap_or(path);
        // `{user:profile}` is a hash tag, unlike `{id:?}`, `{ids[index]}` or `${id:default}`.
        let after = inside.split_once(path).map_or("", |(_, after)| after);
        let is_tag = matches!(open, "{" | "<")
            && !after.starts_with(['(', '['])
            && after.chars().filter(|c| c.is_alphabetic()).count() > 1;
        let argument = names.iter().find(|name| fold(name) == fold(root));
        if let Some(argument) = argument.filter(|_| !root.is_empty() && !is_tag) {
            let written = match open {
                "<" => format!("<<{inside}>>"),
                _ => format!("{open}{inside}{close}"),
            };
            let path = match path.rsplit_once('.') {
                Some((receiver, _)) if rest.contains(&format!("{path}(")) => receiver,
                _ => path,
            };
            let meant = path.replacen(root, argument, 1);
            let tag = match open {
                "{" => format!(" (`{{<{meant}>}}` for a hash tag)"),
                _ => String::new(),
            };
            return Err(format!(
                "`{written}` is plain text here, so every `{argument}` would share one lock; \
                 write `<{meant}>`{tag}, or rename the argument if you mean the text"
            ));
        }
    }
    match (positional(text), names.iter().find(|name| *name != "self")) {
        (Some(written), Some(argument)) if is_constant => Err(format!(
            "`{written}` is plain text here, so every call would share one lock; \
             name the argument, as in `<{argument}>`"
        )),
        _ => Ok(()),
    }
}

/// Finds a placeholder that goes by position, in `format!`, `printf` or Spring.
fn positional(text: &str) -> Option<&'static str> {
    let is_in_text = |mark: &&str| {
        let ends_in_letter = mark.ends_with(char::is_alphanumeric);
        let mut followers = text.split(*mark).skip(1);
        // Not the `%d` of `100%done`.
        followers.any(|after| !(ends_in_letter && after.starts_with(char::is_alphanumeric)))
    };
    let marks = ["{}", "{:?}", "%s", "%d", "#p0", "#a0"];
    marks.into_iter().find(is_in_text)
}

fn check_times(options: &Options) -> Result<()> {
    let require = |time: &Option<Time>, is_valid: &dyn Fn(Duration) -> bool, message| match time {
        Some(Time::Literal(value, span)) if !is_valid(*value) => Err(Error::new(*span, message)),
        _ => Ok(()),
    };
    require(
        &options.lease,
        &|lease| lease >= MIN_LEASE,
        "this lease is too short to renew; write \"100ms\" or more",
    )?;
    require(
        &options.lease,
        &|lease| lease <= MAX_LEASE,
        "this lease is too long; write \"30d\" or less, as it is renewed while the body runs",
    )?;
    require(
        &options.max_hold,
        &|max_hold| !max_hold.is_zero(),
        "a `max_hold` of zero loses the lock at once; remove it to have no limit",
    )?;
    require(
        &options.min_hold,
        &|min_hold| min_hold <= MAX_LEASE,
        "this `min_hold` is too long; write \"30d\" or less",
    )?;
    require(
        &options.min_hold,
        &|min_hold| !matches!(options.max_hold, Some(Time::Literal(max, _)) if max < min_hold),
        "`min_hold` is longer than `max_hold`; shorten it, or raise `max_hold`",
    )
}

fn check_conflicts(options: &Options) -> Result<()> {
    const CONFLICTS: [(&str, &str, &str); 2] = [
        (
            "mode",
            "permits",
            "keep `mode` for readers and writers, or `permits` for a number of equal holders",
        ),
        (
            "guard",
            "when",
            "a call that skips the lock has no guard, so remove one of them",
        ),
    ];
    for (first, second, fix) in CONFLICTS {
        let given = options.given.iter();
        let mut given = given.filter(|name| *name == first || *name == second);
        if let Some(later) = given.nth(1) {
            let message = format!("`{first}` and `{second}` don't go together; {fix}");
            return Err(Error::new(later.span(), message));
        }
    }
    Ok(())
}

/// The candidate that `typed` is a likely misspelling or shortening of.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let folded = fold(typed);
    let scored = candidates.map(|name| (strsim::osa_distance(&folded, &fold(name)), name));
    let is_near = |(distance, name): &(usize, &str)| {
        *distance <= folded.chars().count().max(3) / 3 || name.split('_').any(|word| word == typed)
    };
    scored.filter(is_near).min().map(|(_, name)| name)
}

/// Makes `couponId` and `coupon_id` the same.
fn fold(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}
