//! The examples, end-to-end tests and benchmarks of `lock-runtime`.
