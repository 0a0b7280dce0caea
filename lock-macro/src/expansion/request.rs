//! The code that evaluates the options.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use super::{Site, local, ours};
use crate::key::Key;
use crate::options::Time;

impl Site<'_> {
    /// The runtime's `Lock` builder, filled in.
    pub(super) fn request(&self) -> TokenStream {
        let Self { options, .. } = self;
        let private = self.private(Span::call_site());
        let manager = match &options.manager {
            Some(manager) => {
                let manager = self.cloned(manager, quote!(LockManager));
                quote!(::core::option::Option::Some(#manager))
            }
            None => quote!(::core::option::Option::None),
        };
        let function = format!("::{}", self.function);
        let templates = options.keys.iter().map(Key::label);
        let templates = Vec::from_iter(templates).join(", ");
        let (keys, settings) = (self.keys(), self.settings());
        let lock = quote! {
            #private::site_lock(
                #manager,
                ::core::concat!(::core::module_path!(), #function),
                #templates,
                #keys,
            )
            #settings
        };
        match options.remember.as_ref().map(|time| self.time(time)) {
            Some(time) => quote!(#private::remembering(#lock, #time)),
            None => lock,
        }
    }

    /// A clone of a value of one of the runtime's types, or of what a pointer to one leads to.
    fn cloned(&self, expr: &Expr, expected: TokenStream) -> TokenStream {
        let (span, expr) = (ours(expr.span()), self.names.localize(expr));
        let (value, borrowed) = (local("__lock_value"), quote_spanned!(span=> &(#expr)));
        let private = self.private(Span::call_site());
        quote!({
            let #value: &#private::#expected = #borrowed;
            ::core::clone::Clone::clone(#value)
        })
    }

    fn time(&self, time: &Time) -> TokenStream {
        match time {
            Time::Computed(expr) => self.typed(expr, quote!(::core::time::Duration)),
            Time::Literal(duration, _) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                quote!(::core::time::Duration::new(#seconds, #nanos))
            }
        }
    }

    fn settings(&self) -> TokenStream {
        let Self { options, .. } = self;
        let private = self.private(Span::call_site());
        let [lease, wait, max_hold, min_hold] = [
            &options.lease,
            &options.wait,
            &options.max_hold,
            &options.min_hold,
        ]
        .map(|option| option.iter().map(|time| self.time(time)));
        let condition = |expr| self.typed(expr, quote!(::core::primitive::bool));
        let [renew, reentrant, await_release] =
            [&options.renew, &options.reentrant, &options.await_release]
                .map(|option| option.iter().map(condition));
        // A body that should run to its end leaves its key to expire if no runtime will run it.
        let on_cancel = match options.runs_to_end() {
            true => vec![quote!(Expire)],
            false => Vec::from_iter(options.on_cancel.iter().map(|variant| quote!(#variant))),
        };
        let resume = options
            .resume
            .iter()
            .map(|voucher| self.cloned(voucher, quote!(Voucher)));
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
            #(.on_cancel(#private::OnCancel::#on_cancel))*
            #(.reentrant(#reentrant))*
            #(.await_release(#await_release))*
            #(.mode(#private::Mode::#mode))*
            #(.permits(#permits))*
            #(.resume(&#resume))*
        }
    }
}
