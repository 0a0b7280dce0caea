//! The attribute's options, each read and checked by itself.

use std::time::Duration;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, LitStr, Path, Result, Token};

use crate::duration;
use crate::key::{Key, literal, unwrap};
use crate::spelling::nearest;

/// Each option with an example of its value, and what other lock libraries call it.
const OPTIONS: [(&str, &str, &[&str]); 20] = [
    ("key", "\"lock:order:<id>\"", &["name", "value"]),
    (
        "lease",
        "\"30s\"",
        &["ttl", "expire", "expiry", "lease_time"],
    ),
    (
        "wait",
        "\"5s\"",
        &["timeout", "wait_time", "acquire_timeout"],
    ),
    ("renew", "false", &["watchdog", "auto_renew"]),
    ("max_hold", "\"2m\"", &["lock_at_most_for"]),
    ("min_hold", "\"1m\"", &["lock_at_least_for"]),
    (
        "remember",
        "\"24h\"",
        &["idempotent", "once", "run_once", "cache"],
    ),
    ("resume", "&voucher", &["voucher"]),
    ("on_lost", "\"finish\"", &[]),
    ("on_cancel", "\"finish\"", &["on_drop"]),
    ("reentrant", "false", &["recursive"]),
    ("await_release", "false", &["wait_release"]),
    ("blocking", "true", &["sync"]),
    ("guard", "held", &[]),
    ("manager", "self.locks", &["client"]),
    ("or_else", "|error| ...", &["fallback", "on_error"]),
    ("when", "!dry_run", &["condition", "if"]),
    ("mode", "\"read\"", &["lock_type"]),
    ("permits", "3", &["semaphore"]),
    ("crate", "my_locks", &[]),
];

#[derive(Default)]
pub struct Options {
    /// The names of those given, in order.
    pub given: Vec<Ident>,
    pub keys: Vec<Key>,
    pub keys_are_listed: bool,
    pub lease: Option<Time>,
    pub wait: Option<Time>,
    pub renew: Option<Expr>,
    pub max_hold: Option<Time>,
    pub min_hold: Option<Time>,
    pub remember: Option<Time>,
    pub resume: Option<Expr>,
    /// A variant of `OnLost`.
    pub on_lost: Option<Ident>,
    /// A variant of `OnCancel`, or `Finish`.
    pub on_cancel: Option<Ident>,
    pub reentrant: Option<Expr>,
    pub await_release: Option<Expr>,
    pub blocking: bool,
    pub guard: Option<Ident>,
    pub manager: Option<Expr>,
    pub or_else: Option<Expr>,
    pub when: Option<Expr>,
    /// A variant of `Mode`.
    pub mode: Option<Ident>,
    pub permits: Option<Expr>,
    pub runtime: Option<Path>,
}

pub enum Time {
    Literal(Duration, Span),
    Computed(Box<Expr>),
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let setting = Setting::parse(input, &options.given)?;
            options.given.push(setting.name.clone());
            options.set(&setting)?;
        }
        if options.keys.is_empty() {
            let message = "the lock needs a key; add `key = \"lock:order:<id>\"`, \
                           where `id` is an argument";
            return Err(Error::new(Span::call_site(), message));
        }
        Ok(options)
    }
}

impl Options {
    fn set(&mut self, setting: &Setting) -> Result<()> {
        match &*setting.name.to_string() {
            "key" => (self.keys, self.keys_are_listed) = Key::parse_all(&setting.value)?,
            "lease" => self.lease = Some(setting.time()?),
            "wait" => self.wait = Some(setting.time()?),
            "renew" => self.renew = Some(setting.condition()?),
            "max_hold" => self.max_hold = Some(setting.time()?),
            "min_hold" => self.min_hold = Some(setting.time()?),
            "remember" => self.remember = Some(setting.time()?),
            "resume" => self.resume = Some(setting.expression()?),
            "on_lost" => self.on_lost = Some(setting.variant(&["Cancel", "Finish"])?),
            "on_cancel" => {
                self.on_cancel = Some(setting.variant(&["Linger", "Release", "Finish", "Expire"])?)
            }
            "reentrant" => self.reentrant = Some(setting.condition()?),
            "await_release" => self.await_release = Some(setting.condition()?),
            "blocking" => self.blocking = setting.flag()?,
            "guard" => self.guard = Some(setting.identifier()?),
            "manager" => self.manager = Some(setting.expression()?),
            "or_else" => self.or_else = Some(setting.function()?),
            "when" => self.when = Some(setting.condition()?),
            "mode" => self.mode = Some(setting.variant(&["Read", "Write"])?),
            "permits" => self.permits = Some(setting.permits()?),
            "crate" => self.runtime = Some(setting.path()?),
            _ => return Err(unknown_option(&setting.name)),
        }
        Ok(())
    }

    /// Whether `on_cancel = "finish"`, which is the default of an async function that remembers.
    pub fn runs_to_end(&self) -> bool {
        match &self.on_cancel {
            Some(name) => name == "Finish",
            None => self.remember.is_some() && !self.blocking,
        }
    }

    /// The name after `guard =`, even among options that don't parse.
    pub fn find_guard(options: &TokenStream) -> Option<Ident> {
        let tokens = Vec::from_iter(options.clone());
        tokens.windows(3).find_map(|window| match window {
            [TokenTree::Ident(name), TokenTree::Punct(_), guard] if name == "guard" => {
                let guard = guard.to_token_stream();
                let quoted = || syn::parse2::<LitStr>(guard.clone())?.parse();
                syn::parse2(guard.clone()).or_else(|_| quoted()).ok()
            }
            _ => None,
        })
    }
}

/// One `name = value` with a known name.
struct Setting {
    name: Ident,
    example: &'static str,
    value: Expr,
}

impl Setting {
    fn parse(input: ParseStream, given: &[Ident]) -> Result<Self> {
        if let Ok(key) = input.fork().parse::<LitStr>() {
            let message = format!("options have names; write `key = {}`", key.token());
            return Err(Error::new(key.span(), message));
        }
        let name = input.call(Ident::parse_any).map_err(|error| {
            Error::new(error.span(), "expected an option, like `wait = \"5s\"`")
        })?;
        let Some(&(_, example, _)) = OPTIONS.iter().find(|(known, ..)| name == known) else {
            return Err(unknown_option(&name));
        };
        if given.contains(&name) {
            let fix = match name == "key" {
                true => "list the keys in one: `key = [\"a:<a>\", \"b:<b>\"]`",
                false => "remove one",
            };
            let message = format!("`{name}` is given twice; {fix}");
            return Err(Error::new(name.span(), message));
        }
        let malformed = |span| Error::new(span, format!("write this as `{name} = {example}`"));
        if input.parse::<Token![=]>().is_err() || input.is_empty() || input.peek(Token![,]) {
            return Err(malformed(name.span()));
        }
        let start = input.span();
        let value = input.parse().map_err(|error| match name == "key" {
            true => malformed(start),
            false => error,
        })?;
        if !input.is_empty() && input.parse::<Token![,]>().is_err() {
            return Err(match input.peek2(Token![=]) {
                true => input.error("expected a comma before this option"),
                false => malformed(input.span()),
            });
        }
        Ok(Self {
            name,
            example,
            value,
        })
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new_spanned(&self.value, message)
    }

    fn expected(&self, what: &str) -> Error {
        let Self { name, example, .. } = self;
        self.error(format!("`{name}` takes {what}, as in `{name} = {example}`"))
    }

    fn time(&self) -> Result<Time> {
        let name = &self.name;
        let (number, unit) = match literal(&self.value) {
            None => return Ok(Time::Computed(Box::new(self.value.clone()))),
            Some(Lit::Str(text)) => {
                return Ok(Time::Literal(self.duration(&text.value())?, text.span()));
            }
            Some(Lit::Int(number)) => (number.base10_digits(), number.suffix()),
            Some(Lit::Float(number)) => (number.base10_digits(), number.suffix()),
            Some(_) => return Err(self.expected("a duration")),
        };
        let text = format!("{number}{unit}");
        self.duration(&text)?;
        Err(self.error(format!(
            "a duration goes in quotes; write `{name} = \"{text}\"`"
        )))
    }

    fn duration(&self, text: &str) -> Result<Duration> {
        if !text.trim().eq_ignore_ascii_case("forever") {
            return duration::parse(text).map_err(|message| self.error(message));
        }
        Err(self.error(match &*self.name.to_string() {
            "wait" => return Ok(Duration::MAX),
            "lease" => {
                "a lease is how long the lock outlives a dead holder, and is renewed for as long \
                 as the body runs; write a duration such as \"30s\""
            }
            "max_hold" => "a hold has no limit by default; remove `max_hold`",
            _ => "only `wait` can be \"forever\"; write a duration of up to \"30d\"",
        }))
    }

    fn variant(&self, variants: &[&str]) -> Result<Ident> {
        if let Some(Lit::Str(text)) = literal(&self.value)
            && let Some(variant) = variants
                .iter()
                .find(|variant| variant.eq_ignore_ascii_case(text.value().trim()))
        {
            return Ok(Ident::new(variant, Span::call_site()));
        }
        let choice = |variant: &&str| format!("`{} = \"{}\"`", self.name, variant.to_lowercase());
        let choices = Vec::from_iter(variants.iter().map(choice));
        Err(self.error(format!("write {}", choices.join(" or "))))
    }

    /// Decides which code is emitted, so it can't be computed.
    fn flag(&self) -> Result<bool> {
        match literal(&self.value) {
            Some(Lit::Bool(flag)) => Ok(flag.value),
            _ => Err(self.expected("`true` or `false` with no quotes")),
        }
    }

    fn expression(&self) -> Result<Expr> {
        match literal(&self.value) {
            Some(Lit::Str(_)) => Err(self.expected("Rust code with no quotes")),
            _ => Ok(self.value.clone()),
        }
    }

    fn function(&self) -> Result<Expr> {
        match literal(&self.value) {
            None | Some(Lit::Str(_)) => self.expression(),
            Some(value) => Err(self.error(format!(
                "`or_else` takes a function of the error; write `or_else = |_| {}`",
                value.to_token_stream(),
            ))),
        }
    }

    fn condition(&self) -> Result<Expr> {
        match literal(&self.value) {
            None | Some(Lit::Bool(_)) => Ok(self.value.clone()),
            Some(_) => Err(self.expected("a `bool` with no quotes")),
        }
    }

    fn permits(&self) -> Result<Expr> {
        let is_negative = matches!(unwrap(&self.value), Expr::Unary(negated)
            if matches!(negated.op, syn::UnOp::Neg(_)));
        match literal(&self.value) {
            None if !is_negative => Ok(self.value.clone()),
            Some(Lit::Int(n)) if n.base10_parse::<u32>().is_ok_and(|n| n > 0) => {
                Ok(self.value.clone())
            }
            _ => Err(self.expected("a `u32` of at least 1")),
        }
    }

    fn identifier(&self) -> Result<Ident> {
        syn::parse2(self.value.to_token_stream())
            .map_err(|_| self.expected("the name of a new variable"))
    }

    fn path(&self) -> Result<Path> {
        let path = match literal(&self.value) {
            Some(Lit::Str(quoted)) => quoted.parse(),
            _ => syn::parse2(self.value.to_token_stream()),
        };
        path.map_err(|_| self.expected("the path of the `lock_runtime` crate"))
    }
}

fn unknown_option(name: &Ident) -> Error {
    let typed = name.to_string();
    let known = OPTIONS.iter().map(|(known, ..)| *known);
    let by_alias = OPTIONS
        .iter()
        .find(|(.., aliases)| nearest(&typed, aliases.iter().copied()).is_some());
    let fix = match nearest(&typed, known.clone()).or(by_alias.map(|(known, ..)| *known)) {
        Some(known) => format!("did you mean `{known}`?"),
        None => format!("the options are {}", Vec::from_iter(known).join(", ")),
    };
    Error::new(name.span(), format!("unknown option `{name}`; {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_option_is_read_and_no_other() {
        let is_read = |name| {
            let setting = Setting {
                name: Ident::new(name, Span::call_site()),
                example: "",
                value: syn::parse_quote!(value),
            };
            let outcome = Options::default().set(&setting);
            !outcome.is_err_and(|error| error.to_string().starts_with("unknown option"))
        };
        for (name, ..) in OPTIONS {
            assert!(is_read(name), "`set` has no arm for `{name}`");
        }
        assert!(!is_read("unlisted"));
    }
}
