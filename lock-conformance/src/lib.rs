//! Tests that a [backend](lock_runtime::backend) for `lock-runtime` keeps locks as it must.
//!
//! These are the tests that the library's own stores pass. Call [`suite!`] in a test file, and run
//! `cargo test -- --test-threads 24`: the cases share one store, and mostly wait.
//!
//! ```
//! # mod tests {
//! # use lock_runtime::backend::{Backend, DialRequest, Opened, StoreError};
//! # struct MyBackend;
//! # #[async_trait::async_trait]
//! # impl Backend for MyBackend {
//! #     fn name(&self) -> &'static str { "Mine" }
//! #     fn address(&self) -> &str { "here" }
//! #     async fn dial(&self, _: DialRequest) -> Result<Opened, StoreError> {
//! #         Err(StoreError::rejected("this is only an example"))
//! #     }
//! # }
//! # struct MyServer;
//! # impl MyServer {
//! #     fn start() -> Self { Self }
//! #     fn backend(&self) -> MyBackend { MyBackend }
//! #     fn keys(&self) -> Vec<String> { Vec::new() }
//! # }
//! use lock_conformance::Store;
//! use lock_runtime::LockManager;
//!
//! lock_conformance::suite!(my_store, {
//!     let server = MyServer::start();
//!     Store::on(LockManager::builder_for(server.backend()), server, MyServer::keys)
//! });
//! # }
//! ```
//!
//! The topic `contract` calls the backend directly, and compares each write with
//! [`Change::apply`](lock_runtime::backend::Change::apply). Get it to pass first. The other topics
//! use locks through managers. No case crashes a server, so none can show that writes are durable.

#![warn(missing_docs)]

#[macro_use]
mod macros;

#[doc(hidden)]
pub mod cases;
mod contract;
mod harness;
#[doc(hidden)]
pub mod support;

#[doc(hidden)]
pub use harness::SharedStore;
pub use harness::Store;
