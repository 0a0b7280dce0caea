//! The Rust in these pages is compiled and run as tests. Only a library can have such tests.
//!
//! `scripts/check-manual` checks that no page with Rust is missing here. Some need axum.

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/attribute.md")]
    struct Attribute;
    #[doc = include_str!("../../docs/builder.md")]
    struct Builder;
    #[doc = include_str!("../../docs/fence.md")]
    struct Fence;
    #[cfg(feature = "service")]
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/java.md")]
    struct Java;
    #[doc = include_str!("../../docs/once.md")]
    struct Once;
    #[cfg(feature = "service")]
    #[doc = include_str!("../../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../../docs/stores.md")]
    struct Stores;
    #[cfg(feature = "service")]
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../docs/internals/writing-a-store.md")]
    struct WritingAStore;
}
