//! Makes a named test of each case, in the crate that has the store.

/// Makes the module `$name`, with a test `TOPIC::CASE` for each case.
///
/// `$start` is an expression that starts a [`Store`](crate::Store). It sees the items of the calling
/// module, and runs outside any tokio runtime. The cases that run at the same time share that
/// store, and it is started again if a case finds none running.
#[macro_export]
macro_rules! suite {
    ($name:ident, $start:expr $(,)?) => {
        $crate::suite_without_rows!($name, $start, contract);
    };
}

/// The suite for Redis and memory, which have no backend whose contract could be checked.
#[doc(hidden)]
#[macro_export]
macro_rules! suite_without_rows {
    ($name:ident, $start:expr $(, $further_topic:ident)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            static STORE: $crate::SharedStore = $crate::SharedStore::new(|| $start);

            $crate::blocking!();
            $crate::cancelling!();
            $crate::exclusion!();
            $crate::leading!();
            $crate::lifetime!();
            $crate::lingering!();
            $crate::modes!();
            $crate::non_reentrant!();
            $crate::once!();
            $crate::operating!();
            $crate::reentry!();
            $crate::several_keys!();
            $crate::vouchers!();
            $crate::watching!();
            $($crate::$further_topic!();)?
        }
    };
}

/// Lists a topic's cases. One that is left out is reported as dead code.
///
/// It defines a macro with the topic's name, which makes the topic's module of tests.
macro_rules! cases {
    ($topic:ident: $($case:ident),* $(,)?) => {
        cases![$topic(Managers): $($case),*];
    };
    ($topic:ident($subject:ident): $($case:ident),* $(,)?) => {
        /// The cases with one signature, and visible to other crates.
        pub mod boxed {
            $(pub fn $case(subject: super::$subject) -> futures_util::future::BoxFuture<'static, ()> {
                Box::pin(super::$case(subject))
            })*
        }

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $topic {
            () => {
                mod $topic {
                    $(#[test]
                    fn $case() {
                        let name = concat!(stringify!($topic), ".", stringify!($case));
                        super::STORE.run(name, $crate::cases::$topic::boxed::$case);
                    })*
                }
            };
        }
    };
}
