//! The checks of options against their limits, each other and the function's arguments.

use std::time::Duration;

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Lit, Result, Signature};

use crate::arguments::{Names, first_borrow};
use crate::key::{Key, Strings, as_string, has_word, leaves, literal};
use crate::options::{Options, Time};
use crate::other_syntax;
use crate::spelling::{fold, nearest};
use crate::template::{self, Part, Placeholder, Template};

// The runtime has the same limits, for values that are computed.
const MIN_LEASE: Duration = Duration::from_millis(100);
const MIN_REMEMBER: Duration = Duration::from_secs(1);
const MAX_LEASE: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn check(options: &Options, names: &Names, sig: &Signature) -> Result<()> {
    for key in &options.keys {
        match key {
            Key::Template(template) => {
                check_template(key, template, options.keys_are_listed, names)
                    .map_err(|message| Error::new(template.literal.span(), message))?
            }
            Key::Computed(expr) => check_computed(key, expr, names)?,
        }
    }
    check_times(options)?;
    check_conflicts(options)?;
    check_outliving(options)?;
    check_on_cancel(options, sig)?;
    match &options.guard {
        Some(guard) if names.variable(&guard.unraw().to_string()).is_some() => Err(Error::new(
            guard.span(),
            format!("the guard would hide the argument `{guard}`; give it another name"),
        )),
        _ => Ok(()),
    }
}

/// Where to warn of a key that compiles but looks mistaken, and what to say.
pub fn warnings(options: &Options, names: &Names) -> Vec<(Span, String)> {
    let warning = |key: &Key| {
        let doubt = |text: &String| other_syntax::doubt(text, key, names);
        match key {
            Key::Template(template) => {
                let message = template.parts.iter().find_map(|part| match part {
                    Part::Text(text) => doubt(text),
                    Part::Value(_) => None,
                })?;
                Some((template.literal.span(), message))
            }
            Key::Computed(expr) if key.is_constant(names) => {
                Some((expr.span(), Strings::of(expr).plain.iter().find_map(doubt)?))
            }
            // It may fill in any syntax by itself.
            Key::Computed(_) => None,
        }
    };
    options.keys.iter().filter_map(warning).collect()
}

/// Refuses a template inside an expression, whose placeholders nothing would fill in.
fn check_computed(key: &Key, expr: &Expr, names: &Names) -> Result<()> {
    let leaves = leaves(expr.to_token_stream());
    let is_concat = matches!(expr, Expr::Macro(_)) && has_word(expr, "concat");
    let text = String::from_iter(leaves.iter().filter_map(as_string).map(|text| text.value()));
    // `TEMPLATE.replace("<id>", id)` fills its placeholder in by itself.
    let unfilled = template::scattered_placeholders(&text).find(|placeholder| {
        is_concat
            || names.variable(&placeholder.name).is_some() && !has_word(expr, &placeholder.name)
    });
    let verdict = match unfilled {
        Some(placeholder) => Err(format!(
            "`{placeholder}` is plain text in a computed key, the same for every call; write the \
             template as one string literal, where `<NAME>` can name a constant"
        )),
        None => (Strings::of(expr).plain.iter())
            .try_for_each(|text| other_syntax::refuse_unformatted(text, key, names)),
    };
    verdict.map_err(|message| Error::new_spanned(expr, message))
}

type Verdict = std::result::Result<(), String>;

fn check_template(key: &Key, template: &Template, is_listed: bool, names: &Names) -> Verdict {
    let is_constant = key.is_constant(names);
    for part in &template.parts {
        match part {
            Part::Value(placeholder) => check_name(placeholder, key, names)?,
            Part::Text(text) => other_syntax::refuse(text, is_constant, names)?,
        }
    }
    check_separators(template, names)?;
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

/// A constant is as good as text, so only two values that vary need something between them.
fn check_separators(template: &Template, names: &Names) -> Verdict {
    let varies = |value: &Placeholder| value.each || names.variable(&value.name).is_some();
    for pair in template.parts.windows(2) {
        if let [Part::Value(first), Part::Value(second)] = pair
            && varies(first)
            && varies(second)
        {
            return Err(format!(
                "`{first}{second}` gives the same key for 1 and 23 as for 12 and 3; \
                 put a separator between them: `{first}:{second}`"
            ));
        }
    }
    Ok(())
}

fn check_name(placeholder: &Placeholder, key: &Key, names: &Names) -> Verdict {
    let name = &placeholder.name;
    if names.variable(name).is_some() {
        return Ok(());
    }
    let respelt = |argument| placeholder.to_string().replacen(name, argument, 1);
    if placeholder.names_a_constant() {
        // A macro can't see whether there is such a constant. If there is, and the argument was
        // meant, every call would share one lock.
        let is_meant = |argument: &&str| fold(argument) == fold(name) && !key.uses(argument);
        return names.iter().find(is_meant).map_or(Ok(()), |argument| {
            Err(format!(
                "`{name}` is not an argument of this function; did you mean `{}`? For a constant, \
                 write its path, as in `<self::{name}>`, or rename the argument",
                respelt(argument),
            ))
        });
    }
    let fix = if let Some(near) = nearest(name, names.iter()) {
        format!("did you mean `{}`?", respelt(near))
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
        &options.remember,
        &|time| (MIN_REMEMBER..=MAX_LEASE).contains(&time),
        "a result is kept for \"1s\" to \"30d\"; write a duration between those",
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
    const ONE_RUNS: &str = "one call runs while the others wait, so the key can't be shared";
    const ONE_RESUMES: &str = "a voucher is for an exclusive hold, so the key can't be shared";
    const CONFLICTS: [(&str, &str, &str); 7] = [
        ("remember", "mode", ONE_RUNS),
        ("remember", "permits", ONE_RUNS),
        (
            "remember",
            "min_hold",
            "the result keeps the key taken, so remove `min_hold`",
        ),
        ("resume", "mode", ONE_RESUMES),
        ("resume", "permits", ONE_RESUMES),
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

/// What `remember` and `resume` need, beyond the absence of other options.
fn check_outliving(options: &Options) -> Result<()> {
    let name = (options.given.iter()).find(|name| *name == "remember" || *name == "resume");
    if let Some(name) = name.filter(|_| options.keys_are_listed) {
        let message = format!("`{name}` needs one key, not a list; write `key = \"...\"`");
        return Err(Error::new(name.span(), message));
    }
    match (&options.await_release, &options.remember) {
        (Some(value), Some(_)) if matches!(literal(value), Some(Lit::Bool(it)) if !it.value) => {
            let message = "with `remember` the call must wait until its result is stored; \
                           remove `await_release`";
            Err(Error::new_spanned(value, message))
        }
        _ => Ok(()),
    }
}

fn check_on_cancel(options: &Options, sig: &Signature) -> Result<()> {
    let on_cancel = options.given.iter().find(|name| *name == "on_cancel");
    if let Some(on_cancel) = on_cancel.filter(|_| options.blocking && options.runs_to_end()) {
        let message = "a blocking function always runs to its end; remove `on_cancel`";
        return Err(Error::new(on_cancel.span(), message));
    }
    match first_borrow(sig).filter(|_| options.runs_to_end()) {
        Some(borrow) if on_cancel.is_none() => Err(Error::new_spanned(
            borrow,
            "with `remember` the body runs on if its caller leaves, so it can't borrow; take this \
             by value or in an `Arc` (`self: Arc<Self>`), or keep the borrow and add `on_cancel = \
             \"linger\"`, so that a dropped body stops and a retry runs it again",
        )),
        Some(borrow) if options.remember.is_some() => Err(Error::new_spanned(
            borrow,
            "with `on_cancel = \"finish\"` the body can outlive its caller, so it can't borrow; \
             take this by value or in an `Arc` (`self: Arc<Self>`), or keep the borrow and write \
             `on_cancel = \"linger\"`",
        )),
        Some(borrow) => Err(Error::new_spanned(
            borrow,
            "with `on_cancel = \"finish\"` the body can outlive its caller, so it can't borrow; \
             take this by value or in an `Arc` (`self: Arc<Self>`), or keep the borrow and remove \
             `on_cancel`, so that the key of a dropped body lingers",
        )),
        None => Ok(()),
    }
}
