//! The code that the attribute emits. In outline:
//!
//! ```text
//! let mut call = Call::new();
//! let output = call.watch(async move {
//!     let (a, b) = __arg0;                          // the arguments, as locals
//!     call.enter(site_lock(..).lease(..)).await;    // goes on only with the lock
//!     { body }
//! }).await;                                         // body and arguments are dropped
//! match call.finish().await {                       // the release
//!     Ok(()) => output,
//!     Err(error) => or_else(error),
//! }
//! ```
//!
//! The lock is asked for inside the block, where the arguments have their names and types, and is
//! owned outside it, so that it outlives them on every way out.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, ReturnType, Signature, Type, parse_quote_spanned};

use crate::arguments::{Names, move_into_body};
use crate::function::{ENTRY, Function, Shape, in_braces};
use crate::options::{Options, Time};
use crate::template::{Part, Placeholder, Template};

pub fn expand(
    mut function: Function,
    shape: Shape,
    options: &Options,
    names: &Names,
) -> TokenStream {
    let output = match &shape {
        Shape::AsyncFn => output_of(&function.sig),
        Shape::AsyncTrait(boxed) => boxed.output.clone(),
    };
    // With no return type to blame, an error goes on the function's name.
    let output = output.unwrap_or_else(|| parse_quote_spanned!(function.sig.ident.span()=> ()));
    let site = Site {
        options,
        names,
        output,
        function: function.sig.ident.unraw().to_string(),
    };
    function.body = match shape {
        Shape::AsyncFn => {
            let arguments = move_into_body(&mut function);
            let (fix_type, entry) = (site.fix_output_type(), site.entry());
            let body = function.block();
            // A match arm drops its temporaries before the arguments in every edition.
            let block = quote!(#fix_type #arguments #entry match () { () => #body });
            site.around(&in_braces(function.braces, &block))
        }
        Shape::AsyncTrait(mut boxed) => {
            boxed.insert(site.entry());
            // Coverage counts only the lines that are between a block's braces.
            boxed.future.brace_token = function.braces;
            let future = site.around(&boxed.future.to_token_stream());
            let future = in_braces(function.braces, &future);
            with_argument(function.body, quote!(async move #future))
        }
    };
    function.into_token_stream()
}

/// The item as it was written, with the error in it. Editors keep working, and the compiler
/// finds nothing more to report: no missing function or guard, and no unused argument.
pub fn stand_in(error: &Error, options: &TokenStream, item: TokenStream) -> TokenStream {
    let error = error.to_compile_error();
    let Ok(mut function) = Function::parse(item.clone()) else {
        return quote!(#error #item);
    };
    let guard = Options::find_guard(options).unwrap_or_else(|| local("__lock_error"));
    let (error, body) = (quote!(let #guard = #error;), &function.body);
    function.body = match function.shape() {
        // Inside the future, so that an attribute below still knows the shape.
        Ok(Shape::AsyncTrait(mut boxed)) => {
            boxed.insert(error);
            let future = boxed.future;
            with_argument(function.body, quote!(async move #future))
        }
        _ => quote!(#error #body),
    };
    function.into_token_stream()
}

/// One use of the attribute.
struct Site<'a> {
    options: &'a Options,
    names: &'a Names,
    /// The return type, in a form that an expression may name.
    output: Type,
    function: String,
}

impl Site<'_> {
    /// Owns the lock while `block` runs, then releases it and makes the return value.
    fn around(&self, block: &TokenStream) -> TokenStream {
        let private = self.private(Span::call_site());
        let [owner, call, fallback, output] =
            ["__lock_owner", CALL, FALLBACK, "__lock_output"].map(local);
        let span = ours(self.output.span());
        let error = Ident::new("__lock_error", span);
        let (declare, on_error) = if self.options.or_else.is_some() {
            let declare = quote!(let #fallback = &#private::Fallback::new(););
            (declare, quote!(#fallback.call(#error)))
        } else {
            let (output, private) = (&self.output, self.private(span));
            let carrier = quote_spanned!(span=> <#output as #private::CarriesLockError>);
            (
                quote!(),
                quote_spanned!(span=> #carrier::from_lock_error(#error)),
            )
        };
        quote! {
            #declare
            let mut #owner = #private::Call::new();
            let #call = &#owner;
            let #output = #call.watch(async move #block).await;
            match (#owner.finish().await, #output) {
                (::core::result::Result::Err(#error), _) => #on_error,
                (_, ::core::option::Option::Some(#output)) => #output,
                _ => #private::unreported(),
            }
        }
    }

    /// A return that is never taken. It gives the block its type before the body is checked,
    /// which coercions and `?` need.
    fn fix_output_type(&self) -> TokenStream {
        let output = &self.output;
        let value = Ident::new("__lock_value", ours(output.span()));
        quote_spanned! {ours(output.span())=>
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
                return #value;
            }
        }
    }

    /// Evaluates the options and takes the lock.
    fn entry(&self) -> TokenStream {
        let [entry, call, lock] = [ENTRY, CALL, "__lock"].map(local);
        let (request, fallback) = (self.request(), self.fallback());
        let mut enter = quote! {{
            #fallback
            let #lock = #request;
            #call.enter(#lock).await;
        }};
        if let Some(when) = &self.options.when {
            let when = self.typed(when, quote!(::core::primitive::bool));
            enter = quote!(if #when #enter);
        }
        let guard = self.options.guard.iter();
        quote! {
            let #entry = #enter;
            #(let #guard = #call.held();)*
        }
    }

    fn fallback(&self) -> Option<TokenStream> {
        let or_else = self.options.or_else.as_ref()?;
        let (output, private) = (&self.output, self.private(or_else.span()));
        let span = ours(or_else.span());
        let (fallback, error) = (local(FALLBACK), Ident::new("__lock_error", span));
        let or_else = self.names.localize(or_else);
        Some(quote_spanned! {span=>
            #private::OrElse::keep(
                (move |#error| #private::or_else::<#output>(#error, #or_else),),
                #fallback,
            );
        })
    }

    /// The runtime's `Lock` builder, filled in.
    fn request(&self) -> TokenStream {
        let Self { options, .. } = self;
        let private = self.private(Span::call_site());
        let manager = match &options.manager {
            Some(manager) => {
                let (span, manager) = (ours(manager.span()), self.names.localize(manager));
                let (value, borrowed) = (local("__lock_value"), quote_spanned!(span=> &(#manager)));
                quote!({
                    let #value: &#private::LockManager = #borrowed;
                    ::core::option::Option::Some(::core::clone::Clone::clone(#value))
                })
            }
            None => quote!(::core::option::Option::None),
        };
        let function = format!("::{}", self.function);
        let templates = options.keys.iter().map(|key| key.literal.value());
        let templates = Vec::from_iter(templates).join(", ");
        let (keys, settings) = (self.keys(), self.settings());
        quote! {
            #private::site_lock(
                #manager,
                ::core::concat!(::core::module_path!(), #function),
                #templates,
                #keys,
            )
            #settings
        }
    }

    fn settings(&self) -> TokenStream {
        let Self { options, .. } = self;
        let private = self.private(Span::call_site());
        let time = |time: &Time| match time {
            Time::Computed(expr) => self.typed(expr, quote!(::core::time::Duration)),
            Time::Literal(duration, _) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                quote!(::core::time::Duration::new(#seconds, #nanos))
            }
        };
        let [lease, wait, max_hold, min_hold] = [
            &options.lease,
            &options.wait,
            &options.max_hold,
            &options.min_hold,
        ]
        .map(|option| option.iter().map(time));
        let renew = options.renew.iter();
        let renew = renew.map(|expr| self.typed(expr, quote!(::core::primitive::bool)));
        let permits = options.permits.iter();
        let permits = permits.map(|expr| self.typed(expr, quote!(::core::primitive::u32)));
        let (on_lost, mode) = (options.on_lost.iter(), options.mode.iter());
        quote! {
            #(.lease(#lease))*
            #(.wait(#wait))*
            #(.renew(#renew))*
            #(.max_hold(#max_hold))*
            #(.min_hold(#min_hold))*
            #(.on_lost(#private::OnLost::#on_lost))*
            #(.mode(#private::Mode::#mode))*
            #(.permits(#permits))*
        }
    }

    fn keys(&self) -> TokenStream {
        let (private, keys) = (self.private(Span::call_site()), local(KEYS));
        let each_key = self.options.keys.iter().map(|key| self.key(key));
        quote!({
            let mut #keys = #private::Keys::new();
            #(#each_key)*
            #keys.into_vec()
        })
    }

    fn key(&self, template: &Template) -> TokenStream {
        let at = template.literal.span();
        let (span, private, keys) = (ours(at), self.private(at), local(KEYS));
        let item = Ident::new("__lock_item", span);
        let parts = template.parts.iter().map(|part| match part {
            Part::Text(text) => quote!(#keys.text(#text);),
            Part::Value(placeholder) if placeholder.each => quote!(#keys.text(&#item);),
            Part::Value(placeholder) => {
                let value = self.value(placeholder, at);
                quote_spanned!(span=> #private::KeyPart::write(&#value, &mut #keys);)
            }
        });
        let key = quote!(#(#parts)* #keys.end_key(););
        match template.placeholders().find(|placeholder| placeholder.each) {
            Some(collection) => {
                let collection = self.value(collection, at);
                quote_spanned! {span=>
                    for #item in #private::Collection::items(&#collection) { #key }
                }
            }
            None => key,
        }
    }

    /// Resolves as the argument does, whichever macro wrote it, and is blamed on the template.
    fn value(&self, placeholder: &Placeholder, at: Span) -> TokenStream {
        let mut variable = self.names.variable(&placeholder.name).cloned();
        if let Some(variable) = &mut variable {
            variable.set_span(variable.span().located_at(at));
        }
        let members = placeholder.members(ours(at));
        quote_spanned!(at=> #variable #(.#members)*)
    }

    /// An option's expression, such that a wrong type is a plain mismatch on its own tokens and
    /// its temporaries are gone before the next await.
    fn typed(&self, expr: &Expr, expected: TokenStream) -> TokenStream {
        let (value, expr) = (local("__lock_value"), self.names.localize(expr));
        quote!({ let #value: #expected = #expr; #value })
    }

    /// The path of the runtime's hidden module, for code that is blamed on `at`.
    fn private(&self, at: Span) -> TokenStream {
        match &self.options.runtime {
            Some(runtime) => quote_spanned!(ours(at)=> #runtime::__private),
            None => quote_spanned!(ours(at)=> ::lock_runtime::__private),
        }
    }
}

const CALL: &str = "__lock_call";
const FALLBACK: &str = "__lock_fallback";
const KEYS: &str = "__lock_keys";

/// A variable that the user's code can neither see nor shadow.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Errors here are shown at the user's tokens, while lints know it for generated code.
fn ours(at: Span) -> Span {
    Span::mixed_site().located_at(at)
}

/// Replaces the argument of a call such as `Box::pin(..)`.
fn with_argument(call: TokenStream, argument: TokenStream) -> TokenStream {
    let mut tokens = Vec::from_iter(call);
    if let Some(TokenTree::Group(parentheses)) = tokens.last_mut() {
        let span = parentheses.span();
        *parentheses = Group::new(parentheses.delimiter(), argument);
        parentheses.set_span(span);
    }
    TokenStream::from_iter(tokens)
}

fn output_of(sig: &Signature) -> Option<Type> {
    struct InferUnnameable;

    impl VisitMut for InferUnnameable {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) | Type::Never(_) => {
                    *ty = parse_quote_spanned!(ours(ty.span())=> _)
                }
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    let ReturnType::Type(_, mut output) = sig.output.clone() else {
        return None;
    };
    InferUnnameable.visit_type_mut(&mut output);
    Some(*output)
}
