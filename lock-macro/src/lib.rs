//! The `#[distributed_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

#![warn(missing_docs)]

mod arguments;
mod duration;
mod expansion;
mod function;
mod options;
mod template;
mod validation;

use proc_macro::TokenStream;

/// Runs an async function under a distributed lock.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let (options, item) = (options.into(), item.into());
    try_expand(&options, &item)
        .unwrap_or_else(|error| expansion::stand_in(&error, &options, item))
        .into()
}

fn try_expand(
    options: &proc_macro2::TokenStream,
    item: &proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    let function = function::Function::parse(item.clone())?;
    let shape = function.shape()?;
    let names = arguments::Names::of(&function, &shape);
    let options = syn::parse2(options.clone())?;
    validation::check(&options, &names)?;
    Ok(expansion::expand(function, shape, &options, &names))
}
