//! The code that the attribute emits. In outline:
//!
//! ```text
//! let mut call = Call::new();
//! let output = call.supervise(async move {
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
//! owned outside it, so that it outlives them on every way out. A blocking function has a closure
//! in place of the block. Under `on_cancel = "finish"`, all that comes before the `match` is a
//! future of its own, which can move to a task. Under `remember`, the output is shown to the call
//! just before the `match`, and an error may turn out to be an earlier call's result.

mod keys;
mod request;

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Lifetime, ReturnType, Signature, Type, parse_quote_spanned};

use crate::arguments::{Names, drop_receiver, move_into_body};
use crate::function::{ENTRY, Function, Shape, in_braces};
use crate::options::Options;
use crate::validation;

pub fn expand(
    mut function: Function,
    shape: Shape,
    options: &Options,
    names: &Names,
) -> TokenStream {
    let output = match &shape {
        Shape::AsyncFn | Shape::Blocking => output_of(&function.sig),
        Shape::AsyncTrait(boxed) => boxed.output.clone(),
    };
    // With no return type to blame, an error goes on the function's name.
    let output = output.unwrap_or_else(|| parse_quote_spanned!(function.sig.ident.span()=> ()));
    let diverges =
        matches!(&function.sig.output, ReturnType::Type(_, it) if matches!(**it, Type::Never(_)));
    let site = Site {
        exit: (!diverges).then(|| quote!(return)),
        options,
        names,
        output,
        function: function.sig.ident.unraw().to_string(),
    };
    function.body = match shape {
        Shape::Blocking if options.or_else.is_some() => {
            let block = site.blocking_with_fallback(&mut function);
            site.around(&in_braces(function.braces, &block))
        }
        Shape::AsyncFn | Shape::Blocking => {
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
    function.body = match function.shape(false) {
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
    /// `return`, or clippy's `implicit_return` would blame the user for our last expression. A
    /// function that returns `!` has none, as it would be unreachable.
    exit: Option<TokenStream>,
    function: String,
}

impl Site<'_> {
    /// Owns the lock while `block` runs, then releases it and makes the return value.
    fn around(&self, block: &TokenStream) -> TokenStream {
        let private = self.private(Span::call_site());
        let [owner, call, kept, fallback, output] = [
            "__lock_owner",
            CALL,
            "__lock_kept",
            FALLBACK,
            "__lock_output",
        ]
        .map(local);
        let (error, on_error) = self.on_error();
        let kept = Vec::from_iter(self.options.or_else.iter().map(|_| &kept));
        let borrow_fallback = quote!(#(let #fallback = &#kept;)*);
        let mutability = (!self.options.runs_to_end()).then(|| quote!(mut));
        let declare = quote! {
            #(let #kept = #private::Fallback::new();)*
            #borrow_fallback
            let #mutability #owner = #private::Call::new();
            let #call = &#owner;
        };
        // Clippy checks how a body returns only if its block or closure has the user's span.
        let (users, exit) = (block.span(), &self.exit);
        let (closure, future) = (
            quote_spanned!(users=> move ||),
            quote_spanned!(users=> async move),
        );
        if self.options.blocking {
            let remember = self.remember(quote!(::core::option::Option::Some(&#output)));
            return quote! {
                #declare
                let #output = #call.supervise_blocking(#closure #block);
                #remember
                #exit match #owner.finish_blocking() {
                    ::core::result::Result::Err(#error) => #on_error,
                    _ => #output,
                }
            };
        }
        let remember = self.remember(quote!(#output.as_ref()));
        let on_error = self.replay_or(quote!(&#owner), &error, on_error);
        let mut run = quote! {
            #declare
            let #output = #call.supervise(#future #block).await;
            #remember
        };
        if self.options.runs_to_end() {
            let [surroundings, started] = ["__lock_surroundings", STARTED].map(local);
            run = quote! {
                let #surroundings = #private::Surroundings::capture();
                let #started = #surroundings.body_started();
                let (#output, mut #owner, #(#kept)*) = #surroundings.run_to_end(async move {
                    #run
                    (#output, #owner, #(#kept)*)
                }).await;
                #borrow_fallback
            };
        }
        quote! {
            #run
            #exit match (#owner.finish().await, #output) {
                (::core::result::Result::Err(#error), _) => #on_error,
                (_, ::core::option::Option::Some(#output)) => #output,
                _ => #private::unreported(),
            }
        }
    }

    /// A refusal leaves the arguments' scope before `or_else` runs, which may need what they hold.
    fn blocking_with_fallback(&self, function: &mut Function) -> TokenStream {
        let (arguments, drop_receiver) = (move_into_body(function), drop_receiver(function));
        let (fix_type, entry, body) = (self.fix_output_type(), self.entry(), function.block());
        let (error, on_error) = self.on_refusal();
        let (refused, output, value) = (refused(), &self.output, local("__lock_value"));
        let exit = &self.exit;
        // The arm that is never taken keeps the `return` reachable after a body that diverges.
        quote! {
            #fix_type
            let #error = #refused: {
                #arguments
                #entry
                return match ::core::option::Option::None::<#output> {
                    ::core::option::Option::None => #body,
                    ::core::option::Option::Some(#value) => #value,
                };
            };
            #drop_receiver
            #exit #on_error
        }
    }

    /// A name for a `LockError`, and the return value that is made of it.
    fn on_error(&self) -> (Ident, TokenStream) {
        let span = ours(self.output.span());
        let error = Ident::new("__lock_error", span);
        let value = if self.options.or_else.is_some() {
            let fallback = local(FALLBACK);
            quote!(#fallback.call(#error))
        } else {
            let (output, private) = (&self.output, self.private(span));
            let carrier = quote_spanned!(span=> <#output as #private::CarriesLockError>);
            quote_spanned!(span=> #carrier::from_lock_error(#error))
        };
        (error, value)
    }

    /// [`on_error`](Self::on_error) inside a blocking body that did not get its lock.
    fn on_refusal(&self) -> (Ident, TokenStream) {
        let (error, on_error) = self.on_error();
        let value = self.replay_or(local(CALL).into_token_stream(), &error, on_error);
        (error, value)
    }

    /// The return type as one that can be remembered, if the function asks for that.
    fn remembered(&self) -> Option<TokenStream> {
        let (output, span) = (&self.output, ours(self.output.span()));
        let private = self.private(span);
        (self.options.remember.as_ref())
            .map(|_| quote_spanned!(span=> <#output as #private::Remembered>))
    }

    fn remember(&self, output: TokenStream) -> Option<TokenStream> {
        let (remembered, call) = (self.remembered()?, local(CALL));
        Some(quote!(#remembered::remember(#call, #output);))
    }

    fn replay_or(&self, call: TokenStream, error: &Ident, on_error: TokenStream) -> TokenStream {
        let Some(remembered) = self.remembered() else {
            return on_error;
        };
        let value = local("__lock_value");
        quote! {
            match #remembered::replay(#call, #error) {
                ::core::result::Result::Ok(#value) => #value,
                ::core::result::Result::Err(#error) => #on_error,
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
        let take_lock = if self.options.blocking {
            let ((error, on_error), refused) = (self.on_refusal(), refused());
            let leave = match self.options.or_else {
                Some(_) => quote!(break #refused #error),
                None => quote!(return #on_error),
            };
            quote! {
                if let ::core::result::Result::Err(#error) = #call.enter_blocking(#lock) {
                    #leave;
                }
            }
        } else {
            quote!(#call.enter(#lock).await;)
        };
        let warnings = self.warnings();
        let mut enter = quote! {{
            #warnings
            #fallback
            let #lock = #request;
            #take_lock
        }};
        if let Some(when) = &self.options.when {
            let when = self.typed(when, quote!(::core::primitive::bool));
            enter = quote!(if #when #enter);
        }
        if self.options.runs_to_end() {
            let started = local(STARTED);
            enter = quote!({ #enter #started.set(); });
        }
        let guard = self.options.guard.iter();
        quote! {
            let #entry = #enter;
            #(let #guard = #call.held();)*
        }
    }

    /// On stable Rust a macro can warn only by using something deprecated.
    fn warnings(&self) -> TokenStream {
        let warn = |(at, message): (Span, String)| {
            let name = Ident::new("SuspectKey", at);
            quote!({
                #[deprecated(note = #message)]
                struct SuspectKey;
                let _ = #name;
            })
        };
        let warnings = validation::warnings(self.options, self.names);
        warnings.into_iter().map(warn).collect()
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
const STARTED: &str = "__lock_started";

/// A variable that the user's code can neither see nor shadow.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// The label of the block that a blocking function with `or_else` leaves when it is refused.
fn refused() -> Lifetime {
    Lifetime::new("'__lock_refused", Span::mixed_site())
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
