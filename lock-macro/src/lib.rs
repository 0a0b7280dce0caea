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
///
/// # Keys
///
/// `<id>` is an argument or a name in an argument's pattern, `<user.id>` or `<self.tenant>` a field,
/// `<email.trim()>` a method with no arguments, and `<REGION>` a constant. Each is written with
/// `Display`, once, at entry. In a list, `<ids..>` makes a key for each item of a collection. `<<`
/// and `>>` are a literal `<` and `>`; braces are always literal. Any expression that is not a
/// string literal, such as `key = order_key(id)`, is the key itself.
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
/// A mistake in a key or an option is a compile error:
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
