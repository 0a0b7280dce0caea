//! The `#[distributed_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

#![warn(missing_docs)]

mod arguments;
mod automock;
mod duration;
mod expansion;
mod function;
mod key;
mod options;
mod other_syntax;
mod spelling;
mod template;
mod validation;

use proc_macro::TokenStream;

/// Runs a function under a lock that holds across processes.
///
/// The lock is taken when the future is first polled and renewed while the body runs. It is
/// released after the body and its arguments are dropped, on every way out. If the body is cut
/// short, the key first lingers for a second or more, so that a write on its way can land.
///
/// ```
/// use lock_runtime::{LockError, LockManager, distributed_lock};
///
/// #[distributed_lock(key = "lock:coupon:<coupon_id>", lease = "30s", wait = "5s")]
/// async fn claim(coupon_id: u64, user: &str) -> Result<String, LockError> {
///     Ok(format!("{user} claimed {coupon_id}"))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// // In production: `LockManager::connect("redis://127.0.0.1:6379").await?`.
/// lock_runtime::set_global(LockManager::in_memory())?;
/// assert_eq!(claim(42, "ann").await?, "ann claimed 42");
/// # Ok(())
/// # }
/// ```
///
/// The function returns `Result<T, E>` with `E: From<LockError>`, or anything at all with
/// `or_else`. It may be a free function or a method, also in a trait or under `#[async_trait]`.
///
/// # Options
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `key = "…"` | required | The key's template, or any other `Display` expression. A list takes all its keys or none. |
/// | `lease = "30s"` | the manager's | How long the lock outlives a dead holder. Unlike in Redisson, it leaves renewal on. |
/// | `wait = "5s"` | `"0s"` | How long to wait for a busy lock, or `"forever"`. |
/// | `renew = false` | `true` | Fixes the lease: the lock is lost when it ends. |
/// | `max_hold = "2m"` | none | The lock is lost this long after it was won. |
/// | `min_hold = "1m"` | none | The key stays taken at least this long, though the call returns. |
/// | `remember = "24h"` | none | The function runs until it has succeeded once for the key, and every other call gets that `Ok` for this long. It needs the feature `serde`, and makes `"finish"` the default of `on_cancel`. |
/// | `resume = &voucher` | none | Takes back a lock that was detached, ahead of all who wait. |
/// | `on_lost = "finish"` | `"cancel"` | Lets the body run on after a loss, instead of dropping it. |
/// | `on_cancel = "finish"` | `"linger"` | If the caller drops the call, the body runs on in a task. Otherwise it is dropped, and the key stays taken for a while (`"linger"`), for its lease (`"expire"`), or not at all (`"release"`). |
/// | `reentrant = false` | `true`, unless `blocking` | A nested call on the same key is busy, instead of entering. |
/// | `await_release = false` | `true` | The call returns as soon as its release is on its way. |
/// | `blocking = true` | `false` | For a plain `fn`, which waits on its thread and needs no runtime. |
/// | `guard = held` | none | Gives the body a `Held`, with the fencing token. |
/// | `manager = self.locks` | scoped, else global | The `LockManager`, or a pointer to one. |
/// | `or_else = fallback` | none | Turns a `LockError` into the return value. |
/// | `when = !dry_run` | `true` | When false, the body runs with no lock. Not with `guard`. |
/// | `mode = "read"` | `"write"` | Readers share the key; a writer has it alone. |
/// | `permits = 3` | none | Up to this many holders at once. Not with `mode`. |
/// | `crate = my_locks` | `::lock_runtime` | The path of a renamed or re-exported dependency. |
///
/// A duration is a string such as `"500ms"` or `"1m 30s"`, or any expression of type `Duration`.
/// Case doesn't matter in the string, but `"5M"` is refused as ambiguous. Each option's expression is
/// evaluated once, at the first poll, and none is under `when = false`. The manager is cloned then,
/// so a `&mut self` body works.
///
/// Waiting is fair, and the default options lose no update: see
/// "Guarantees" on the front page of `lock_runtime`.
///
/// # Keys
///
/// `<id>` is an argument or a name in an argument's pattern, `<user.id>` or `<self.tenant>` a field,
/// `<email.trim()>` a method with no arguments, and `<REGION>` a constant. Each is written with
/// `Display`, once, at entry. In a list, `<ids..>` makes a key for each item of a collection. `<<`
/// and `>>` are a literal `<` and `>`; braces are always literal. Any expression that is not a
/// string literal, such as `key = order_key(id)`, is the key itself.
///
/// A field may be behind a pointer, or a tuple's, as in `<pair.0>`. A name in upper case is a
/// constant, a static or a const generic. Where an argument
/// `region` could be meant instead, write a path: `<self::REGION>`. A string literal in parentheses,
/// or passed through `macro_rules!`, is still a template.
///
/// A collection is anything that a `for` loop takes by reference, or an iterator that is `Clone`, as
/// in `<seats.keys()..>`. It may be behind `&`, `Arc`, `Rc` or `Cow`. An `Option` is a collection of no
/// item or one. A generic collection needs `for<'a> &'a C: IntoIterator`.
///
/// ```
/// use lock_runtime::{LockManager, distributed_lock};
///
/// struct Bank {
///     locks: LockManager,
///     branch: String,
/// }
///
/// impl Bank {
///     #[distributed_lock(
///         key = ["{<self.branch>}:account:<from>", "{<self.branch>}:account:<to..>"],
///         manager = self.locks,
///         guard = held,
///         or_else = |error| Err(format!("{from} paid no one: {error}")),
///     )]
///     async fn pay(&self, from: u64, to: &[u64]) -> Result<u64, String> {
///         Ok(held.fencing_token())
///     }
/// }
/// ```
///
/// # Compile errors
///
/// A mistake in a key or an option gives one error, which says what to write:
///
/// ```compile_fail
/// # use lock_runtime::{LockError, distributed_lock};
/// // `{id}` is plain text here, so every `id` would share one lock; write `<id>`
/// #[distributed_lock(key = "lock:coupon:{id}")]
/// async fn claim(id: u64) -> Result<(), LockError> {
///     Ok(())
/// }
/// ```
///
/// | Part | Refused |
/// |---|---|
/// | Key | A blank key; an unclosed or empty placeholder; a stray `>`; two arguments with nothing between them; an unknown argument or field; `<ID>` in a key that leaves out an argument `id`; a value without `Display`, such as an `Option`; a method with arguments; a placeholder inside an expression, as in `concat!("order:", "<id>")` |
/// | Another syntax | An argument's name as `{id}`, `#id`, `$id`, `${id}`, `#{id}` or `<<id>>`, or, in a key with no placeholder, `{}`, `{:?}`, `%s`, `%d`, `#p0` or `#a0`. Also in a computed key that lacks its `format!`, as in `"order:{id}".to_string()`. Each would make one lock for all ids. |
/// | Duration | No unit, an unknown unit, or a value out of range |
/// | Option | Unknown, repeated, or of the wrong type; `mode` with `permits`; `guard` with `when`; `min_hold` over `max_hold`; a guard with an argument's name; `on_cancel = "finish"` with `blocking` or a borrowed argument |
/// | Function | Not `async` and not `blocking`, or both; no body; a return type that can't carry a `LockError` |
///
/// Text that looks like a placeholder but names no argument, such as `"order:{0}"`, `"coupon:{cupon_id}"`,
/// `"job:${job.name}"` or `"order:#orderId"`, compiles with a `deprecated` warning, since it could be a hash
/// tag. So does a computed key that has such a string and uses no argument. In a template that also names an
/// argument, only `${…}`, `#{…}`, a mark that goes by position (`{}`, `{0}`, `%s`) and a near miss of an
/// argument's name get the warning. If you mean the text, put it in a constant, whose value is never doubted.
///
/// # Under `on_cancel = "finish"`
///
/// - The body must be `Send + 'static`. It is boxed, and polled in place until its caller drops it.
/// - It takes along its scoped manager, its span and the holds of the calls around it, but no other
///   task-local. It keeps those holds until it ends, and may run beside an outer body that went on.
/// - If there is no runtime at the drop, or the runtime drops the task, it acts as `"expire"`.
/// - A loss still follows `on_lost`. After the move the loss is logged, and `or_else` is not called.
/// - It can't go with `blocking`. Of two `#[distributed_lock]` on one `#[async_trait]` method, only the
///   lower can have it, and it covers both locks.
///
/// # Beside other attributes
///
/// It works on any receiver, in a function that `macro_rules!` makes, and on editions 2021 and 2024.
/// Of two attributes, the lower wraps the upper. So with `#[tracing::instrument(err)]` below it, the
/// span covers the wait and records a `LockError`. A list of keys is safer than two
/// `#[distributed_lock]` with the same options, as it can't deadlock.
///
/// `#[automock]` can't go on an impl that has a locked method, as it copies the attribute onto a field.
/// Put it on a trait and keep the lock in the impl, or use `mockall::mock!`. The mock takes no lock.
///
/// Arguments drop in the same order as without the attribute, with two exceptions. Both concern what a
/// pattern leaves unbound, like the other fields in `Order { id, .. }`. With another attribute macro
/// below, those parts drop just after the release. Under `#[async_trait]`, they drop before the lock is
/// taken. Bind the whole argument if that matters.
///
/// # Cost
///
/// Except under `on_cancel = "finish"`, the attribute doesn't box or spawn the body, and adds no `Send`
/// or `'static` bound. The future holds the body once, plus about 300 bytes and one more copy of the
/// arguments. A chain of some twenty locked functions can reach the compiler's `recursion_limit`;
/// raise it as the error says.
///
/// # Limits
///
/// The lock covers the body alone: commit a transaction inside it, and don't count on the lock in
/// a task that it spawns or a stream that it returns. The return value is kept while the release
/// is awaited, so one that is not `Send` makes the future not `Send`.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let (options, item) = (options.into(), item.into());
    if let Some(refusal) = automock::refuse(&options, &item) {
        return refusal.into();
    }
    try_expand(&options, &item)
        .unwrap_or_else(|error| expansion::stand_in(&error, &options, item))
        .into()
}

fn try_expand(
    options: &proc_macro2::TokenStream,
    item: &proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    let function = function::Function::parse(item.clone())?;
    let options: options::Options = syn::parse2(options.clone())?;
    let shape = function.shape(options.blocking)?;
    let names = arguments::Names::of(&function, &shape);
    validation::check(&options, &names, &function.sig)?;
    Ok(expansion::expand(function, shape, &options, &names))
}

/// Up to eight of `pieces`, at random.
#[cfg(test)]
fn noise(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
    let length = random.usize(..=8);
    (0..length)
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::*;

    #[test]
    fn no_key_or_duration_makes_the_macro_panic() {
        let key_pieces = Vec::from_iter(
            "<|>|<id|<self|<id>|.|..|0|4294967296|r#|_|crate|{|}|#|$| |\n|\0|é|²|券|\u{301}|🔒|'|\"|id|()|(|::|A|<A|<crate::A>|<id.x()>|${"
                .split('|'),
        );
        let time_pieces = [
            "1",
            "0",
            ".",
            " ",
            "s",
            "M",
            "İ",
            "y",
            "ns",
            "18446744073709551615",
        ];
        let item = quote!(
            async fn f(&self, id: u8, _: u8) -> R {}
        );
        let mut random = fastrand::Rng::with_seed(3);
        let mut expanded = 0;
        for _ in 0..4_000 {
            let _ = duration::parse(&noise(&mut random, &time_pieces));
            let key = noise(&mut random, &key_pieces);
            if let Ok(tokens) = try_expand(&quote!(key = [#key]), &item) {
                assert!(syn::parse2::<syn::ImplItemFn>(tokens).is_ok(), "{key:?}");
                expanded += 1;
            }
        }
        assert!((400..3_600).contains(&expanded), "{expanded}");
    }
}
